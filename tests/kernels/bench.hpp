// Runs an operation on the back end that FINETUNE_TEST_DEVICE names, `cpu` or `cuda`, and judges what it wrote.
#pragma once

#include <functional>
#include <limits>
#include <ostream>
#include <string>
#include <vector>

#include "backend/backend.hpp"
#include "kernels/estimate.hpp"

namespace finetune {

std::ostream& operator<<(std::ostream& out, DType dtype);

namespace test {

constexpr double kNan = std::numeric_limits<double>::quiet_NaN();
constexpr double kInfinity = std::numeric_limits<double>::infinity();

bool testing_cuda();
// Opened on the first call. With `cuda` and no usable card it throws.
Backend& tested_device();

enum class Layout {
  dense,
  padded,     // rows start on 16 bytes, with a gap after each
  unaligned,  // an odd stride, from one element past the start of the allocation
  far         // a stride so long that the last row starts past element 2^31; needs at least 3 rows
};

struct Shape {
  int64_t rows;
  int64_t cols;
  Layout layout = Layout::dense;
};

std::ostream& operator<<(std::ostream& out, Layout layout);
std::ostream& operator<<(std::ostream& out, const Shape& shape);

// Empty, tiny, ragged, wider than a block, and in every layout.
std::vector<Shape> awkward_shapes();

// The tensors of one run. Each has its own allocation of exactly its size, so that a sanitizer sees an overrun; only
// `far` ones share. Gaps between rows hold NaN, which spoils a result that reads them.
class Bench {
 public:
  Bench(Backend& device, Layout layout) : device_(device), layout_(layout) {}

  Backend* operator->() const { return &device_; }
  Backend& device() const { return device_; }

  // In the bench's layout.
  Tensor place(const Matrix& values, DType dtype = DType::f32) { return place_in(layout_, values, dtype); }
  Tensor blank(int64_t rows, int64_t cols, DType dtype = DType::f32) { return place(Matrix(rows, cols, kNan), dtype); }
  // With no gaps, but misaligned if the bench's layout is.
  Tensor place_dense(const Matrix& values, DType dtype = DType::f32);
  Tensor blank_dense(int64_t rows, int64_t cols) { return place_dense(Matrix(rows, cols, kNan)); }
  Tensor integers(const std::vector<int32_t>& values) { return place_dense(row_of(values), DType::i32); }

  Matrix read(const Tensor& tensor);
  // Whether every byte that belongs to no tensor is as it was.
  bool gaps_are_intact();

 private:
  struct Placed {
    Allocation memory;
    int64_t bytes;
    Tensor tensor;
  };

  Tensor place_in(Layout layout, const Matrix& values, DType dtype);
  Tensor place_far(const Matrix& values, DType dtype);

  Backend& device_;
  Layout layout_;
  std::vector<Placed> placed_;
  int64_t far_tensors_ = 0;
};

// Places the inputs, calls an operation and returns its outputs.
using Run = std::function<std::vector<Tensor>(Bench&)>;

// Empty if all is well, and otherwise the first fault. The outputs must lie within `expected`'s errors, be NaN or
// infinite exactly where it is, leave the gaps alone, repeat bit for bit, and on CUDA agree with the CPU's.
std::string faults(Layout layout, const Run& run, const std::vector<Matrix>& expected);

// Whether every output holds a NaN or an infinity, which is what loss scaling needs to see.
bool all_overflow(const Run& run);

// Dropout as backend/operands.hpp words it, with slots that are neither small nor in order.
struct DropoutPlan {
  static int32_t slot(int64_t token) { return static_cast<int32_t>(token * 7919 % 100003); }
  Estimate factor(int64_t token, int64_t stream, int64_t index) const;
  Dropout place(Bench& bench, int64_t tokens) const;

  float probability = 0;
  uint64_t key = 0x123456789abcdef0;
};

}  // namespace test
}  // namespace finetune
