#include "data/readers/byte_stream.hpp"

#include <unistd.h>

#include <algorithm>
#include <array>
#include <cerrno>
#include <cstring>

#include "core/arithmetic.hpp"
#include "core/error.hpp"
#include "core/pipes.hpp"

namespace finetune {
namespace {

// Prose shrinks to a third, and padded rows of ids to a fiftieth. A small file does no harm however well it shrinks.
constexpr int64_t kMaxGrowth = 200;
constexpr int64_t kAlwaysUnpackedBytes = 32 * kMiB;
// Enough for compressed Parquet in a compressed archive.
constexpr size_t kMaxLayers = 4;

class FileBytes final : public ByteStream {
 public:
  explicit FileBytes(const fs::path& path) : ByteStream(path.string()), file_(path, File::Mode::read) {}

  File whole_file() override {
    std::error_code unknown;
    if (!fs::is_regular_file(readable_path(file_.path()), unknown)) return ByteStream::whole_file();
    return {file_.path(), File::Mode::read};
  }

 private:
  std::string read_block() override {
    std::string block(kBlockBytes, '\0');
    size_t filled = 0;
    while (filled < block.size()) {
      const ssize_t count = ::read(file_.descriptor(), block.data() + filled, block.size() - filled);
      if (count == 0) break;
      if (count < 0 && errno == EINTR) continue;
      if (count < 0) throw RunError("{}: cannot read: {}", name(), std::strerror(errno));
      filled += static_cast<size_t>(count);
    }
    block.resize(filled);
    return block;
  }

  File file_;
};

}  // namespace

// The bytes so far at each depth of unpacking, from those on the disk inwards. An archive's members count together.
struct ByteStream::Growth {
  std::array<int64_t, kMaxLayers + 1> bytes{};
};

ByteStream::ByteStream(std::string name) : name_(std::move(name)), growth_(std::make_shared<Growth>()) {}

ByteStream::ByteStream(std::string name, const ByteStream& source)
    : name_(std::move(name)), growth_(source.growth_), depth_(source.depth_ + 1) {
  if (depth_ > kMaxLayers) throw InputError("{}: is packed in more than {} layers; unpack it first", name_, kMaxLayers);
}

int64_t ByteStream::max_growth() const { return kMaxGrowth; }

void ByteStream::reached(int64_t position) {
  if (depth_ == 1) growth_->bytes[0] = std::max(growth_->bytes[0], position);
}

std::string_view ByteStream::opening() {
  if (!opening_) opening_ = next_block();
  return *opening_;
}

std::string ByteStream::next_block() {
  if (opening_) return *std::exchange(opening_, std::nullopt);
  std::string block = read_block();
  growth_->bytes[depth_] += std::ssize(block);
  if (growth_->bytes[depth_] > std::max(kAlwaysUnpackedBytes, max_growth() * growth_->bytes[0])) {
    throw InputError("{}: unpacks to more than {} times its size; if that is as it should be, {} first", name_,
                     max_growth(), is_converted() ? "save it as JSON Lines" : "unpack it");
  }
  return block;
}

File ByteStream::whole_file() {
  File copy = nameless_file(temporary_folder());
  for (std::string block; !(block = next_block()).empty();) copy.append(block);
  return copy;
}

std::unique_ptr<ByteStream> open_file_bytes(const fs::path& path) { return std::make_unique<FileBytes>(path); }

void fail_unpacking(const std::string& name, std::string_view what, std::string_view cause) {
  throw InputError("{}: {} is damaged ({:.200}); copy or download it again", name, what, cause);
}

}  // namespace finetune
