// Chooses between cuBLASLt, whose epilogue adds a bias and a residual for nothing, and the plain GEMM, for which a
// kernel first puts them in the output.
#include "core/contract.hpp"
#include "cuda/ops/shared.hpp"
#include "cuda/runtime/cuda_backend.hpp"

namespace finetune::cuda {

bool CudaBackend::try_epilogue(Tensor out, Tensor a, Tensor b, GemmArgs args) {
  const bool gains = args.write == Write::replace && (args.bias || (args.residual && args.residual.data != out.data));
  if (!fast_gemms_ || !gains || out.cols > Workspace::kFloats) return false;
  const Tensor bias = args.bias;
  // An epilogue's bias has the output's dtype.
  if (bias && out.dtype != DType::f32) args.bias = Tensor::dense(workspace().floats, out.dtype, 1, out.cols);
  return cublas_lt_.gemm(out, a, b, args, [&] {
    if (bias.data != args.bias.data) copy(args.bias, bias, Write::replace);
  });
}

void CudaBackend::matmul(Tensor out, Tensor a, Tensor b, const GemmArgs& args) {
  expect(selected_ == Stream::compute, "only the compute stream runs GEMMs");
  const int64_t depth = args.transpose_a ? a.rows : a.cols;
  expect(out.rows == (args.transpose_a ? a.cols : a.rows) && out.cols == (args.transpose_b ? b.rows : b.cols) &&
             depth == (args.transpose_b ? b.cols : b.rows),
         "the shapes of a GEMM agree");
  expect(a.dtype == b.dtype && (out.dtype == a.dtype || out.dtype == DType::f32), "the dtypes of a GEMM agree");
  if (out.elements() == 0 || (depth > 0 && try_epilogue(out, a, b, args))) return;

  const Tensor base = args.write == Write::add ? out : args.residual;
  if (args.bias) {
    spread_row(stream(), out, args.bias, base);
  } else if (base && base.data != out.data) {
    copy(out, base, Write::replace);
  }
  const bool adds = args.bias || base;
  if (depth == 0) {
    if (!adds) zero(out);
    return;
  }
  cublas_.gemm(out, a, b, args, adds ? 1 : 0);
}

}  // namespace finetune::cuda
