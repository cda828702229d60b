#include "kernels/bench.hpp"

#include <algorithm>
#include <array>
#include <cmath>
#include <cstdlib>
#include <cstring>
#include <iostream>

#include "backend/cuda_module.hpp"
#include "core/error.hpp"
#include "cpu/open.hpp"

namespace finetune {

std::ostream& operator<<(std::ostream& out, DType dtype) { return out << name_of(dtype); }

namespace test {
namespace {

using Bytes = std::vector<uint8_t>;

constexpr uint8_t kGap = 0xff;  // NaN in every floating-point dtype

// Far tensors interleave in one allocation: rows are whole periods apart, and each tensor has a lane of the period.
constexpr int64_t kFarElements = int64_t{1} << 31;
constexpr int64_t kFarLane = 16 * kKiB;
constexpr int64_t kFarPeriod = 16 * kFarLane;
constexpr int64_t kFarBytes = 4 * kFarElements + 256 * kFarPeriod;

struct Rig {
  std::unique_ptr<Backend> device;
  Allocation far_memory = {};

  // Null on a card too small for it.
  std::byte* far() {
    const bool fits = device->info().kind == DeviceKind::cpu || device->info().total_bytes > kFarBytes + 2 * kGiB;
    if (!far_memory && fits) far_memory = device->allocate(kFarBytes, Place::device);
    return static_cast<std::byte*>(far_memory.get());
  }
};

Rig& cpu_rig() {
  static Rig rig{cpu::open(2)};
  return rig;
}

Rig& tested_rig() {
  if (!testing_cuda()) return cpu_rig();
  static Rig rig{cuda_module().open(0)};
  return rig;
}

void encode(uint8_t* out, double value, DType dtype) {
  const auto put = [&](auto element) { std::memcpy(out, &element, sizeof element); };
  const bool unset = std::isnan(value);
  if (dtype == DType::f32) put(static_cast<float>(value));
  if (dtype == DType::f16) put(float_to_f16(static_cast<float>(value)));
  if (dtype == DType::bf16) put(float_to_bf16(static_cast<float>(value)));
  if (dtype == DType::i32) put(unset ? -1 : static_cast<int32_t>(value));
  if (dtype == DType::u8) put(unset ? kGap : static_cast<uint8_t>(value));
}

double decode(const uint8_t* in, DType dtype) {
  const auto get = [&](auto element) {
    std::memcpy(&element, in, sizeof element);
    return element;
  };
  if (dtype == DType::f32) return get(float{});
  if (dtype == DType::f16) return f16_to_float(get(uint16_t{}));
  if (dtype == DType::bf16) return bf16_to_float(get(uint16_t{}));
  return dtype == DType::i32 ? get(int32_t{}) : *in;
}

void encode_row(uint8_t* out, const Matrix& values, int64_t row, DType dtype) {
  for (int64_t col = 0; col < values.cols; ++col) encode(out + col * size_of(dtype), values(row, col).value, dtype);
}

struct Outcome {
  std::vector<Matrix> outputs;
  bool gaps_are_intact = true;
};

Outcome outcome_of(Backend& device, Layout layout, const Run& run) {
  Bench bench(device, layout);
  Outcome outcome;
  for (const Tensor& output : run(bench)) outcome.outputs.push_back(bench.read(output));
  outcome.gaps_are_intact = bench.gaps_are_intact();
  return outcome;
}

bool within(double tolerance, double a, double b) {
  if (std::isnan(a) || std::isnan(b)) return std::isnan(a) && std::isnan(b);
  if (std::isinf(a) || std::isinf(b)) return a == b;
  return a == b || std::abs(a - b) <= tolerance;
}

// The first element where `got` and `wanted` differ by more than `errors` times the error in `bounds`.
std::string difference(const char* source, const std::vector<Matrix>& got, const std::vector<Matrix>& wanted,
                       const std::vector<Matrix>& bounds, double errors) {
  expect(got.size() == wanted.size(), "a test expects as many outputs as it makes");
  for (size_t output = 0; output < got.size(); ++output) {
    const Matrix& a = got[output];
    const Matrix& b = wanted[output];
    expect(a.rows == b.rows && a.cols == b.cols, "a test expects the shapes that it makes");
    for (int64_t i = 0; i < a.rows * a.cols; ++i) {
      const double tolerance = errors * bounds[output].values[i].error;
      if (within(tolerance, a.values[i].value, b.values[i].value)) continue;
      return fmt::format("output {} at [{}, {}] is {:.9g}, but {} gives {:.9g}, give or take {:.3g}", output,
                         i / a.cols, i % a.cols, a.values[i].value, source, b.values[i].value, tolerance);
    }
  }
  return {};
}

}  // namespace

bool testing_cuda() {
  const char* setting = std::getenv("FINETUNE_TEST_DEVICE");
  return setting != nullptr && std::string_view(setting) == "cuda";
}

Backend& tested_device() {
  const char* setting = std::getenv("FINETUNE_TEST_DEVICE");
  if (setting != nullptr && !testing_cuda() && std::string_view(setting) != "cpu") {
    throw InputError("FINETUNE_TEST_DEVICE is \"{}\"; set it to cpu or cuda", setting);
  }
  return *tested_rig().device;
}

std::ostream& operator<<(std::ostream& out, Layout layout) {
  return out << std::array{"dense", "padded", "unaligned", "far"}.at(static_cast<size_t>(layout));
}

std::ostream& operator<<(std::ostream& out, const Shape& shape) {
  return out << shape.rows << " x " << shape.cols << ", " << shape.layout;
}

std::vector<Shape> awkward_shapes() {
  return {{0, 8},
          {3, 0},
          {1, 1},
          {7, 13},
          {9, 64},
          {2, 4103},
          {19, 37, Layout::padded},
          {5, 264, Layout::unaligned},
          {3, 21, Layout::far}};
}

Tensor Bench::place_dense(const Matrix& values, DType dtype) {
  Matrix flat = values;
  flat.rows = 1;
  flat.cols = values.rows * values.cols;
  const Tensor row = place_in(layout_ == Layout::unaligned ? layout_ : Layout::dense, flat, dtype);
  return Tensor::dense(row.data, dtype, values.rows, values.cols);
}

Tensor Bench::place_in(Layout layout, const Matrix& values, DType dtype) {
  if (layout == Layout::far && values.rows >= 3) return place_far(values, dtype);
  const int64_t size = size_of(dtype);
  const int64_t lead = layout == Layout::unaligned ? 1 : 0;
  int64_t stride = values.cols;
  if (layout == Layout::padded) stride = round_up(values.cols + 1, 16 / size);
  if (layout == Layout::unaligned) stride = (values.cols + 1) | 1;

  Bytes image((lead + (values.rows == 0 ? 0 : (values.rows - 1) * stride + values.cols)) * size, kGap);
  for (int64_t row = 0; row < values.rows; ++row) {
    encode_row(image.data() + (lead + row * stride) * size, values, row, dtype);
  }
  Allocation memory = device_.allocate(std::ssize(image), Place::device);
  device_.upload(Tensor::dense(memory.get(), DType::u8, 1, std::ssize(image)), image.data());
  const Tensor tensor{static_cast<std::byte*>(memory.get()) + lead * size, dtype, values.rows, values.cols, stride};
  placed_.push_back({std::move(memory), std::ssize(image), tensor});
  return tensor;
}

Tensor Bench::place_far(const Matrix& values, DType dtype) {
  std::byte* memory = (device_.info().kind == DeviceKind::cpu ? cpu_rig() : tested_rig()).far();
  const int64_t size = size_of(dtype);
  const int64_t pitch = round_up(ceil_div(kFarElements * size, values.rows - 1), kFarPeriod);
  const int64_t lane = far_tensors_++ * kFarLane;
  expect(values.cols * size <= kFarLane && lane < kFarPeriod && (values.rows - 1) * pitch + kFarPeriod <= kFarBytes,
         "a far tensor is small");
  const Tensor tensor{memory + lane, dtype, values.rows, values.cols, pitch / size};
  Bytes image(values.cols * size);
  for (int64_t row = 0; row < values.rows; ++row) {
    encode_row(image.data(), values, row, dtype);
    device_.upload(tensor.slice_rows(row, 1), image.data());
  }
  return tensor;
}

Matrix Bench::read(const Tensor& tensor) {
  const int64_t size = size_of(tensor.dtype);
  Bytes image(tensor.bytes());
  if (tensor.is_dense()) {
    device_.download(image.data(), tensor);
  } else {
    for (int64_t row = 0; row < tensor.rows; ++row) {
      device_.download(image.data() + row * tensor.cols * size, tensor.slice_rows(row, 1));
    }
  }
  return tabulate(tensor.rows, tensor.cols, [&](int64_t row, int64_t col) {
    return decode(image.data() + (row * tensor.cols + col) * size, tensor.dtype);
  });
}

bool Bench::gaps_are_intact() {
  for (const auto& [memory, bytes, tensor] : placed_) {
    if (bytes == tensor.bytes()) continue;
    Bytes image(bytes);
    device_.download(image.data(), Tensor::dense(memory.get(), DType::u8, 1, bytes));
    for (int64_t row = 0; row < tensor.rows; ++row) {
      const int64_t start = tensor.row<uint8_t>(row) - static_cast<uint8_t*>(memory.get());
      std::fill_n(image.begin() + start, tensor.cols * size_of(tensor.dtype), kGap);
    }
    if (std::count(image.begin(), image.end(), kGap) != bytes) return false;
  }
  return true;
}

std::string faults(Layout layout, const Run& run, const std::vector<Matrix>& expected) {
  Backend& device = tested_device();
  if (layout == Layout::far && tested_rig().far() == nullptr) {
    std::cerr << "warning: this card is too small to test offsets past 2^31 elements\n";
    layout = Layout::padded;
  }
  const Outcome first = outcome_of(device, layout, run);
  if (!first.gaps_are_intact) return "bytes outside the tensors were written";
  std::string fault = difference("the reference", first.outputs, expected, expected, 1);
  if (fault.empty()) {
    fault = difference("a second run", first.outputs, outcome_of(device, layout, run).outputs, expected, 0);
  }
  if (fault.empty() && testing_cuda()) {
    fault = difference("the CPU", first.outputs, outcome_of(*cpu_rig().device, layout, run).outputs, expected, 2);
  }
  return fault;
}

bool all_overflow(const Run& run) {
  const std::vector<Matrix> outputs = outcome_of(tested_device(), Layout::dense, run).outputs;
  return std::all_of(outputs.begin(), outputs.end(), [](const Matrix& output) {
    return std::any_of(output.values.begin(), output.values.end(), [](Estimate x) { return !std::isfinite(x.value); });
  });
}

Estimate DropoutPlan::factor(int64_t token, int64_t stream, int64_t index) const {
  if (probability == 0) return 1;
  const uint32_t bits =
      random_bits(dropout_key(key, slot(token), static_cast<int32_t>(stream)), static_cast<uint32_t>(index));
  return bits >= dropout_threshold(probability) ? 1 / (Estimate(1) - probability) : 0;
}

Dropout DropoutPlan::place(Bench& bench, int64_t tokens) const {
  if (probability == 0) return {};
  const Matrix slots = tabulate(1, tokens, [](int64_t, int64_t token) { return slot(token); });
  return {probability, key, bench.place_dense(slots, DType::i32)};
}

}  // namespace test
}  // namespace finetune
