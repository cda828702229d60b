#include "data/rows.hpp"

#include <sys/mman.h>

#include <algorithm>
#include <cerrno>
#include <cstring>
#include <unordered_set>

#include "core/arithmetic.hpp"
#include "core/error.hpp"

namespace finetune {
namespace {

// One touch can make this much of a file resident: the kernel maps the neighbouring pages that it has.
constexpr int64_t kRegionBytes = 2 * kMiB;
constexpr size_t kMaxResidentRegions = 16;

}  // namespace

int64_t Row::targets() const {
  if (labels.empty()) return 0;
  return std::count_if(labels.begin() + 1, labels.end(), [](TokenId label) { return label != kIgnoredLabel; });
}

std::vector<Row> Row::texts() const {
  if (second == 0) return {*this};
  const auto cut = static_cast<size_t>(second);
  return {{ids.first(cut), labels.first(cut)}, {ids.subspan(cut), labels.subspan(cut)}};
}

class Rows::Mapping {
 public:
  Mapping(File file, int64_t bytes) : file_(std::move(file)), bytes_(static_cast<size_t>(std::max<int64_t>(bytes, 1))) {
    start_ = ::mmap(nullptr, bytes_, PROT_READ, MAP_SHARED, file_.descriptor(), 0);
    if (start_ == MAP_FAILED) {
      throw RunError("{}: cannot map it into memory: {}; check ulimit -v", file_.path().string(), std::strerror(errno));
    }
  }
  Mapping(const Mapping&) = delete;
  ~Mapping() { ::munmap(start_, bytes_); }

  const File& file() const { return file_; }

  // Pages that were read would count as this process's memory for good, so they are handed back now and then. They
  // stay in the system's cache, and rows that point into them stay valid.
  const TokenId* tokens_at(int64_t first) {
    if (regions_.insert(first * int64_t{sizeof(TokenId)} / kRegionBytes).second &&
        regions_.size() > kMaxResidentRegions) {
      ::madvise(start_, bytes_, MADV_DONTNEED);
      regions_.clear();
    }
    return static_cast<const TokenId*>(start_) + first;
  }

 private:
  File file_;
  size_t bytes_;
  void* start_;
  std::unordered_set<int64_t> regions_;
};

Rows::Rows(File file, RowCounts counts, RowNotes notes)
    : mapping_(std::make_shared<Mapping>(std::move(file), counts.stored_tokens * int64_t{sizeof(TokenId)})),
      counts_(counts),
      notes_(std::move(notes)) {}

RowEntry Rows::entry(int64_t index) const {
  expect(index >= 0 && index < size(), "a row's index is in range");
  constexpr int64_t kEntryBytes = sizeof(RowEntry);
  RowEntry found;
  mapping_->file().read_at(counts_.stored_tokens * int64_t{sizeof(TokenId)} + index * kEntryBytes, &found, kEntryBytes);
  return found;
}

Row Rows::operator[](int64_t index) const {
  const RowEntry found = entry(index);
  const TokenId* ids = mapping_->tokens_at(found.first);
  const auto count = static_cast<size_t>(found.size);
  const TokenId* labels = found.has_labels != 0 ? ids + count : ids;
  return {{ids, count},
          {labels, count},
          found.opens_with_context != 0,
          found.second,
          {reinterpret_cast<const char*>(labels + count), static_cast<size_t>(found.source_bytes)}};
}

}  // namespace finetune
