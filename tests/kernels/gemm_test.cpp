// GEMMs.
#include "cpu/gemm/onednn.hpp"
#include "kernels/choices.hpp"

namespace finetune::test {
namespace {

// Cards before Ampere have no bf16 GEMMs, and the program never asks them for any.
std::vector<DType> gemm_dtypes() {
  if (testing_cuda() && tested_device().info().compute_capability < 80) return {DType::f32, DType::f16};
  return {DType::f32, DType::f16, DType::bf16};
}

struct GemmShape {
  Shape out;
  int64_t depth;
};

std::ostream& operator<<(std::ostream& stream, const GemmShape& shape) {
  return stream << shape.out << ", depth " << shape.depth;
}

}  // namespace

TEST_CASE("matmul multiplies in every transposition, with a bias, a scale and into a sum", "[matmul]") {
  CHOOSE(shape, GemmShape{{0, 5}, 3}, GemmShape{{4, 0}, 3}, GemmShape{{3, 5}, 0}, GemmShape{{1, 1}, 1},
         GemmShape{{1, 70}, 33}, GemmShape{{1, 2101, Layout::unaligned}, 19}, GemmShape{{16, 24}, 64},
         GemmShape{{2, 3}, 2500}, GemmShape{{35, 9, Layout::padded}, 21}, GemmShape{{7, 13, Layout::unaligned}, 10},
         GemmShape{{3, 4, Layout::far}, 5});
  CHOOSE(dtype, from_range(gemm_dtypes()));
  const Matrix a = random_matrix(1, shape.out.rows, shape.depth, dtype);
  const Matrix b = random_matrix(2, shape.depth, shape.out.cols, dtype);
  const Matrix bias = random_matrix(3, 1, b.cols);
  const Matrix before = random_matrix(4, a.rows, b.cols, dtype);
  const Matrix plain = a * b;
  constexpr float kScale = -1.7F;
  const Matrix scaled = map([](Estimate x) { return kScale * x; }, plain);
  const Matrix biases = Matrix(a.rows, 1, 1) * bias;

  CHOOSE(transpose_a, false, true);
  CHOOSE(transpose_b, false, true);
  const Run run = [&](Bench& bench) {
    const Tensor left = bench.place(transpose_a ? a.transposed() : a, dtype);
    const Tensor right = bench.place(transpose_b ? b.transposed() : b, dtype);
    Outputs results;
    for (const Tensor& added : {Tensor{}, bench.place(bias)}) {
      const auto multiply = [&](Tensor out, Write write, float scale = 1) {
        bench->matmul(out, left, right, {transpose_a, transpose_b, write, added, scale});
        results.push_back(out);
      };
      multiply(bench.blank(a.rows, b.cols, dtype), Write::replace);
      multiply(bench.blank(a.rows, b.cols), Write::replace);
      multiply(bench.place(before), Write::add);
      multiply(bench.place(before, dtype), Write::add, kScale);
    }
    return results;
  };
  // A bias may be rounded to the output's dtype before it is added, as it is under PyTorch's autocast.
  CHECK(faults(shape.out.layout, run,
               {stored_as(dtype, plain), plain, before + plain, stored_as(dtype, before + scaled),
                stored_as(dtype, plain + stored_as(dtype, biases)), plain + biases, before + biases + plain,
                stored_as(dtype, stored_as(dtype, before + biases) + scaled)}) == kNone);
}

TEST_CASE("matmul adds a residual from elsewhere, or from the output itself", "[matmul]") {
  CHOOSE(shape, GemmShape{{3, 5}, 0}, GemmShape{{1, 70}, 33}, GemmShape{{16, 24}, 64},
         GemmShape{{35, 9, Layout::padded}, 21}, GemmShape{{7, 13, Layout::unaligned}, 10});
  CHOOSE(dtype, from_range(gemm_dtypes()));
  CHOOSE(biased, false, true);
  const Matrix a = random_matrix(1, shape.out.rows, shape.depth, dtype);
  const Matrix b = random_matrix(2, shape.depth, shape.out.cols, dtype);
  const Matrix bias = biased ? random_matrix(3, 1, b.cols) : Matrix(1, b.cols);
  const Matrix residual = random_matrix(4, a.rows, b.cols);
  const Run run = [&](Bench& bench) {
    Outputs results = {bench.blank(a.rows, b.cols), bench.place(residual), bench.place(residual)};
    GemmArgs args{.transpose_b = true, .bias = biased ? bench.place(bias) : Tensor{}, .scale = 0.5F};
    for (const int i : {0, 1}) {
      args.residual = results[2 - i];
      bench->matmul(results[i], bench.place(a, dtype), bench.place(b.transposed(), dtype), args);
    }
    return results;
  };
  const Matrix sum = residual + Matrix(a.rows, 1, 1) * bias + map([](Estimate x) { return 0.5 * x; }, a * b);
  CHECK(faults(shape.out.layout, run, {sum, sum, residual}) == kNone);
}

TEST_CASE("matmul does a layer's three GEMMs at a size that is worth a processor's bf16 instructions", "[matmul]") {
  const DType dtype = gemm_dtypes().back();
  const Matrix x = random_matrix(1, 37, 64, dtype);
  const Matrix weight = random_matrix(2, 96, 64, dtype);
  const Matrix out_gradient = random_matrix(3, x.rows, weight.rows, dtype);
  const Matrix before = random_matrix(4, weight.rows, weight.cols);
  const Run run = [&](Bench& bench) {
    Outputs out = {bench.blank(x.rows, weight.rows, dtype), bench.blank(x.rows, x.cols, dtype), bench.place(before)};
    const Tensor incoming = bench.place(out_gradient, dtype);
    bench->matmul(out[0], bench.place(x, dtype), bench.place(weight, dtype), {.transpose_b = true});
    bench->matmul(out[1], incoming, bench.place(weight, dtype), {});
    bench->matmul(out[2], incoming, bench.place(x, dtype), {.transpose_a = true, .write = Write::add});
    return out;
  };
  CHECK(faults(Layout::dense, run,
               {stored_as(dtype, x * weight.transposed()), stored_as(dtype, out_gradient * weight),
                before + out_gradient.transposed() * x}) == kNone);
}

// Such sizes would take the virtual GPU too long.
TEST_CASE("matmul on the CPU spans several blocks of the output and stretches of the depth", "[matmul]") {
  if (testing_cuda()) return;
  CHOOSE(shape, GemmShape{{401, 35, Layout::unaligned}, 37}, GemmShape{{18, 420}, 33}, GemmShape{{67, 33}, 1061});
  CHOOSE(transposed, false, true);
  const Matrix a = random_matrix(1, shape.out.rows, shape.depth, DType::bf16);
  const Matrix b = random_matrix(2, shape.depth, shape.out.cols, DType::bf16);
  const Matrix bias = random_matrix(3, 1, b.cols);
  const Matrix before = random_matrix(4, a.rows, b.cols);
  const Run run = [&](Bench& bench) {
    const Tensor out = bench.place(before);
    bench->matmul(out, bench.place(transposed ? a.transposed() : a, DType::bf16),
                  bench.place(transposed ? b.transposed() : b, DType::bf16),
                  {transposed, transposed, Write::add, bench.place(bias)});
    return Outputs{out};
  };
  CHECK(faults(shape.out.layout, run, {before + Matrix(a.rows, 1, 1) * bias + a * b}) == kNone);
}

// Any processor can take this way in fp32, and bf16 differs only by a tag.
TEST_CASE("oneDNN's matmul primitive gets strides, transpositions, a bias, a scale and a sum", "[matmul]") {
  if (testing_cuda()) return;
  CHOOSE(shape, GemmShape{{16, 24}, 64}, GemmShape{{35, 9, Layout::padded}, 21},
         GemmShape{{7, 13, Layout::unaligned}, 10});
  CHOOSE(transpose_a, false, true);
  CHOOSE(transpose_b, false, true);
  const Matrix a = random_matrix(1, shape.out.rows, shape.depth);
  const Matrix b = random_matrix(2, shape.depth, shape.out.cols);
  const Matrix bias = random_matrix(3, 1, b.cols);
  const Matrix before = random_matrix(4, a.rows, b.cols);
  const Run run = [&](Bench& bench) {
    const Tensor left = bench.place(transpose_a ? a.transposed() : a);
    const Tensor right = bench.place(transpose_b ? b.transposed() : b);
    Outputs out = {bench.blank(a.rows, b.cols), bench.place(before), bench.place(before)};
    REQUIRE(cpu::try_onednn_matmul(out[0], left, right, {transpose_a, transpose_b}));
    REQUIRE(cpu::try_onednn_matmul(out[1], left, right, {transpose_a, transpose_b, Write::add, bench.place(bias)}));
    REQUIRE(cpu::try_onednn_matmul(out[2], left, right, {transpose_a, transpose_b, Write::add, {}, 0.5F}));
    return out;
  };
  const Matrix plain = a * b;
  CHECK(faults(shape.out.layout, run,
               {plain, before + Matrix(a.rows, 1, 1) * bias + plain,
                before + map([](Estimate x) { return 0.5 * x; }, plain)}) == kNone);
}

TEST_CASE("matmul sums beyond fp16's range, and overflows only when the result does", "[matmul]") {
  Matrix a(3, 64, 256);
  const Matrix b = tabulate(64, 2, [](int64_t row, int64_t col) { return col == 0 && row >= 32 ? -256 : 256; });
  a(1, 5) = kNan;
  const Run run = [&](Bench& bench) {
    const Tensor out = bench.blank(3, 2, DType::f16);
    bench->matmul(out, bench.place(a, DType::f16), bench.place(b, DType::f16), {});
    return Outputs{out};
  };
  const auto result = [](int64_t row, int64_t col) { return row == 1 ? kNan : col == 0 ? 0 : kInfinity; };
  CHECK(faults(Layout::dense, run, {tabulate(3, 2, result)}) == kNone);
}

}  // namespace finetune::test
