#include "backend/cross_check.hpp"

#include <algorithm>
#include <cmath>
#include <utility>

#include "core/error.hpp"

namespace finetune {
namespace {

// Of the length of the difference, over that of the result. On the same inputs, two back ends' 16-bit results are at
// most a unit in the last place apart, and their fp32 ones differ by the order of a sum.
double tolerance_for(const Call& call, DType result) {
  const bool is_attention = call.kind == OperationClass::attention;
  const DType rounded = is_attention ? call.dtype : result;
  const double unit = rounded == DType::bf16 ? 0x1p-7 : rounded == DType::f16 ? 0x1p-10 : 0x1p-12;
  // Tensor cores also round the probabilities and their gradients.
  return is_attention ? 2 * unit : unit;
}

// A single element may stray this many times further, measured against the largest.
constexpr double kElementMargin = 2;

struct Difference {
  bool is_within(double tolerance) const {
    return std::sqrt(squares) <= tolerance * std::sqrt(wanted_squares) && worst <= kElementMargin * tolerance * largest;
  }

  void add(int64_t at, double got, double wanted) {
    const double gap = std::isnan(got) ? INFINITY : std::abs(got - wanted);
    squares += gap * gap;
    wanted_squares += wanted * wanted;
    largest = std::max(largest, std::abs(wanted));
    if (gap > worst) std::tie(worst, worst_at, worst_got, worst_wanted) = std::tuple(gap, at, got, wanted);
  }

  double squares = 0, wanted_squares = 0, largest = 0;
  double worst = 0, worst_got = 0, worst_wanted = 0;
  int64_t worst_at = 0;
};

Difference compare(Tensor shape, const std::byte* got, const std::byte* wanted) {
  Difference difference;
  std::vector<float> got_row(static_cast<size_t>(shape.cols));
  std::vector<float> wanted_row(got_row.size());
  for (int64_t row = 0; row < shape.rows; ++row) {
    const int64_t start = row * shape.stride * size_of(shape.dtype);
    if (shape.dtype != DType::u8) {
      convert(got_row.data(), DType::f32, got + start, shape.dtype, shape.cols);
      convert(wanted_row.data(), DType::f32, wanted + start, shape.dtype, shape.cols);
    }
    for (int64_t col = 0; col < shape.cols; ++col) {
      if (shape.dtype == DType::u8) {
        // An 8-bit moment may round to the next code, and a signed one wraps round at zero.
        const int ours = std::to_integer<int>(got[start + col]);
        const int theirs = std::to_integer<int>(wanted[start + col]);
        wanted_row[col] = static_cast<float>(theirs);
        got_row[col] = static_cast<float>(((ours - theirs + 1) & 0xff) <= 2 ? theirs : ours);
      }
      difference.add(row * shape.cols + col, got_row[col], wanted_row[col]);
    }
  }
  return difference;
}

std::string describe(Tensor tensor) {
  return fmt::format("{} x {} {}", tensor.rows, tensor.cols, name_of(tensor.dtype));
}

// From its first element to its last.
Tensor bytes_of(Tensor tensor) {
  return Tensor::dense(tensor.data, DType::u8, 1,
                       ((tensor.rows - 1) * tensor.stride + tensor.cols) * size_of(tensor.dtype));
}

void judge(const Call& call, Tensor result, const std::byte* got, const std::byte* wanted) {
  const Difference difference = compare(result, got, wanted);
  const double tolerance = tolerance_for(call, result.dtype);
  if (difference.is_within(tolerance)) return;
  std::string inputs;
  for (const Tensor& input : call.reads) {
    if (input) inputs += (inputs.empty() ? ", from " : " and ") + describe(input);
  }
  throw Mismatch(call.kind,
                 fmt::format("{} gave {:.6g} for {:.6g} at [{}, {}] of {}{}; in all it is off by {:.2g} of its length, "
                             "where rounding explains {:.2g}",
                             call.name, difference.worst_got, difference.worst_wanted,
                             difference.worst_at / result.cols, difference.worst_at % result.cols, describe(result),
                             inputs, std::sqrt(difference.squares / difference.wanted_squares), tolerance));
}

}  // namespace

Allocation CrossCheck::allocate(int64_t bytes, Place place) {
  if (place != Place::device || bytes > spare_.bytes()) return inner().allocate(bytes, place);
  return {std::exchange(spare_, {}).data, [](void*) {}};
}

void CrossCheck::take_results(const Call& call) {
  std::vector<Tensor> results;
  std::ranges::copy_if(call.writes, std::back_inserter(results),
                       [](const Tensor& tensor) { return tensor.elements() > 0; });
  const size_t first = results_;
  for (const Tensor& result : results) {
    std::vector<std::byte> got(static_cast<size_t>(bytes_of(result).cols));
    inner().download(got.data(), bytes_of(result));
    if (expected_ == nullptr) {
      recording_.push_back(std::move(got));
      continue;
    }
    expect(results_ < expected_->size() && (*expected_)[results_].size() == got.size(),
           "both back ends get the same calls");
    judge(call, result, got.data(), (*expected_)[results_++].data());
  }
  // Only now, because one result may lie between the rows of another.
  for (size_t i = first; i < results_; ++i) inner().upload(bytes_of(results[i - first]), (*expected_)[i].data());
}

}  // namespace finetune
