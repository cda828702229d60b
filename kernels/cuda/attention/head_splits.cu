// The pass that finds the gradients of k and v has a block for each tile of each key head, which is too few for a model
// with two such heads. So several blocks share a key head's query heads. Each leaves its part in the workspace, and one
// more launch adds the parts up in a fixed order.
#include "cuda/attention/launchers.hpp"
#include "cuda/runtime/launch.cuh"
#include "cuda/runtime/pack.cuh"

namespace finetune::cuda {
namespace {

// Early keys are seen by more queries than late ones, so it takes more than one wave of blocks to even the work out.
constexpr int64_t kWaves = 2;

template <DType kType>
__global__ void add_splits_kernel(AttentionGradients sums, AttentionBackward parts) {
  for_each_pack<4>(sums.k, [&](int64_t row, int64_t col) {
    Floats<4> k = {};
    Floats<4> v = {};
    for (int split = 0; split < parts.splits; ++split) {
      k = k + load_fp32<Fit::whole>(parts.gradients.k, split * sums.k.rows + row, col);
      v = v + load_fp32<Fit::whole>(parts.gradients.v, split * sums.k.rows + row, col);
    }
    store<kType>(sums.k, row, col, k);
    store<kType>(sums.v, row, col, v);
  });
}

}  // namespace

void with_head_splits(const Workspace& workspace, dim3 key_blocks, int64_t resident_blocks,
                      const AttentionBackward& backward, const Attention& attention,
                      const std::function<void(const AttentionBackward&)>& launch_passes) {
  const int64_t per_kv_head = attention.heads() / attention.kv_heads();
  const int64_t room = workspace.bytes / (2 * attention.k.elements() * size_of(DType::f32));
  const int64_t blocks = int64_t{key_blocks.x} * key_blocks.y * key_blocks.z;
  const int64_t most = std::max<int64_t>(1, std::min(ceil_div(kWaves * resident_blocks, blocks), room));
  const int64_t splits = ceil_div(per_kv_head, ceil_div(per_kv_head, most));
  if (splits == 1) return launch_passes(backward);

  AttentionBackward parts = backward;
  parts.splits = static_cast<int>(splits);
  parts.gradients.k = Tensor::dense(workspace.floats, DType::f32, splits * attention.k.rows, attention.k.cols);
  parts.gradients.v = parts.gradients.k;
  parts.gradients.v.data = workspace.floats + parts.gradients.k.elements();
  launch_passes(parts);
  with_dtype(attention.k.dtype, [&]<DType kType>() {
    launch<add_splits_kernel<kType>>(workspace.stream, pack_grid(attention.k, 4), backward.gradients, parts);
  });
}

}  // namespace finetune::cuda
