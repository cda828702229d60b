// Chooses the attention kernel that suits the card, the dtype and the shape.
#include "core/error.hpp"
#include "cuda/attention/launchers.hpp"
#include "cuda/runtime/cuda_backend.hpp"

namespace finetune::cuda {
namespace {

void check_shape(const Attention& attention) {
  expect(attention.head_size % kCudaHeadSizeMultiple == 0 && attention.head_size <= kCudaMaxHeadSize,
         "the head size is one that the CUDA kernels take");
  expect(attention.softcap >= 0, "the soft cap is not negative");
  expect(attention.q.rows <= attention.k.rows && attention.k.rows <= kGiB, "queries are among at most 2^30 keys");
}

}  // namespace

void CudaBackend::attention(Tensor out, Tensor lse, const Attention& attention) {
  if (attention.q.elements() == 0) return;
  check_shape(attention);
  if (attention.own_keys ||
      (fast_attention_ && attention.q.rows <= kMaxDecodedQueries && attention.dropout.probability == 0)) {
    return flash_decode(workspace(), out, lse, attention);
  }
  if (fast_attention_ && suits_tensor_cores(card_, attention, {out})) {
    return mma_attention(stream(), card_, out, lse, attention);
  }
  flash_attention(stream(), out, lse, attention);
}

void CudaBackend::attention_backward(const AttentionGradients& gradients, Tensor scratch, Tensor out_gradient,
                                     Tensor out, Tensor lse, const Attention& attention) {
  if (attention.q.elements() == 0) return;
  check_shape(attention);
  expect(attention.q.rows == attention.k.rows, "attention's backward pass has as many keys as queries");
  const AttentionBackward backward{gradients, scratch, out_gradient, out, lse};
  if (fast_attention_ &&
      suits_tensor_cores(card_, attention, {gradients.q, gradients.k, gradients.v, out_gradient, out})) {
    return mma_attention_backward(workspace(), card_, backward, attention);
  }
  flash_attention_backward(workspace(), card_, backward, attention);
}

}  // namespace finetune::cuda
