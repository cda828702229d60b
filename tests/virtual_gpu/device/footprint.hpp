// The bytes that one operation reads and writes.
#pragma once

#include <cstddef>
#include <cstdint>
#include <optional>
#include <vector>

namespace virtual_gpu {

struct Range {
  uint64_t begin = 0;
  uint64_t end = 0;

  static Range of(const void* pointer, size_t bytes) {
    return {reinterpret_cast<uint64_t>(pointer), reinterpret_cast<uint64_t>(pointer) + bytes};
  }
  bool overlaps(Range other) const { return begin < other.end && other.begin < end; }
};

class RangeSet {
 public:
  void add(Range range);
  void add(const RangeSet& other);
  void add_rows(const void* first, size_t row_bytes, size_t pitch, size_t rows);

  // Sorts and merges. Both sets need it before first_common_byte.
  void normalize();
  std::optional<uint64_t> first_common_byte(const RangeSet& other) const;
  const std::vector<Range>& ranges() const { return ranges_; }

 private:
  std::vector<Range> ranges_;
  size_t normalized_size_ = 0;
};

struct Footprint {
  RangeSet reads;
  RangeSet writes;

  void add(const Footprint& other) {
    reads.add(other.reads);
    writes.add(other.writes);
  }
};

}  // namespace virtual_gpu
