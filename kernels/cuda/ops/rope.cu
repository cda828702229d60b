// The bias of q, k and v, the QK norms and RoPE in one launch, and their backward pass in another.
//
// A thread owns four neighbouring pairs of one head, which are a pack from each half of what rotates or else of
// what does not, and walks down the tokens. So its bias, its norm's weights and their gradient stay in registers. A
// block takes 16 tokens at a time, whose angles all its heads share through shared memory.
#include <bit>

#include "core/contract.hpp"
#include "cuda/ops/shared.hpp"
#include "cuda/runtime/cuda_backend.hpp"
#include "cuda/runtime/pack.cuh"
#include "cuda/runtime/reduce.cuh"

namespace finetune::cuda {
namespace {

constexpr int kThreads = 256;
// Left to guess, ptxas spills to make room for more.
constexpr int kMinBlocksPerSm = 2;
constexpr int kTileTokens = 16;
// Their reads are all under way before the first is written, which the compiler cannot arrange for work in place.
constexpr int kTokensAtOnce = 2;
// With norms, each block of the backward pass leaves partial sums.
constexpr int64_t kMaxSummingBlocks = 1024;
static_assert(kMaxSummingBlocks * 2 * kCudaMaxHeadSize <= Workspace::kFloats);

struct Pairs {
  Floats<4> front, back;
};

__device__ Pairs operator+(const Pairs& a, const Pairs& b) { return {a.front + b.front, a.back + b.back}; }
__device__ Pairs operator*(const Pairs& a, const Pairs& b) { return {a.front * b.front, a.back * b.back}; }
__device__ Pairs operator*(float scale, const Pairs& a) { return {scale * a.front, scale * a.back}; }

// A thread's place among the heads. One that lies past the last head or pair reads zeros and writes nothing.
class OwnPairs {
 public:
  // Each head has `lanes` neighbouring threads, a power of two. The heads span `cols` columns.
  __device__ OwnPairs(const Rope& rope, int lanes, int64_t cols)
      : head_col((int64_t{blockIdx.y} * kThreads + threadIdx.x) / lanes * rope.head_size),
        half(static_cast<int>(rope.head_size / 2)),
        pair(threadIdx.x % lanes * 4),
        rotates(pair < rope.table.cols / 2),
        front(pair + (rotates ? 0 : static_cast<int>(rope.table.cols / 2))),
        back(pair + (rotates ? static_cast<int>(rope.table.cols / 2) : half)),
        lanes_(lanes),
        active_(head_col < cols && pair < half) {}

  // From a tensor in which the head starts at column `col`.
  template <DType kType>
  __device__ Pairs load_at(const Tensor& tensor, int64_t row, int64_t col) const {
    if (!active_ || row >= tensor.rows) return {};
    return {cuda::load<kType, 4>(tensor, row, col + front), cuda::load<kType, 4>(tensor, row, col + back)};
  }
  template <DType kType>
  __device__ Pairs load(const Tensor& tensor, int64_t row) const {
    return load_at<kType>(tensor, row, head_col);
  }
  template <DType kType>
  __device__ void store(const Tensor& tensor, int64_t row, const Pairs& values) const {
    if (!active_ || row >= tensor.rows) return;
    cuda::store<kType>(tensor, row, head_col + front, values.front);
    cuda::store<kType>(tensor, row, head_col + back, values.back);
  }

  // The whole block calls these two.
  __device__ float mean_over_head(const Pairs& terms) const {
    static_assert(kCudaMaxHeadSize <= 2 * kWarp * 8, "a head takes at most two warps");
    float sum = sum_of(terms.front + terms.back);
    for (int distance = min(lanes_, kWarp) / 2; distance > 0; distance /= 2)
      sum += __shfl_xor_sync(0xffffffffU, sum, distance);
    if (lanes_ > kWarp) {
      __shared__ float of_warp[kThreads / kWarp];
      __syncthreads();
      if (own_lane() == 0) of_warp[own_warp()] = sum;
      __syncthreads();
      sum += of_warp[own_warp() ^ 1];
    }
    return sum / static_cast<float>(2 * half);
  }
  __device__ float inverse_deviation(const Pairs& x, float epsilon) const {
    return 1 / sqrtf(mean_over_head(x * x) + epsilon);
  }

  __device__ Pairs norm_weights(const Rope& rope) const {
    Tensor weight = rope.key_weight;
    if (head_col < rope.query_cols) weight.data = rope.query_weight.data;
    const float offset = rope.weight_offset;
    const Floats<4> offsets{offset, offset, offset, offset};
    return load_at<DType::f32>(weight, 0, 0) + Pairs{offsets, offsets};
  }

  const int64_t head_col;
  const int half, pair;
  const bool rotates;
  const int front, back;  // within the head

 private:
  int lanes_;
  bool active_;
};

// The cosines and sines of a tile's tokens, in shared memory.
class TileAngles {
 public:
  static int shared_bytes(const Rope& rope) { return static_cast<int>(kTileTokens * rope.table.cols * sizeof(float)); }

  __device__ explicit TileAngles(const Rope& rope) : rope_(rope), packs_(static_cast<int>(rope.table.cols / 4)) {}

  // The whole block calls this.
  __device__ void fetch(int64_t first_row, int64_t rows) const {
    if (packs_ == 0) return;
    __syncthreads();
    for (int i = threadIdx.x; i < kTileTokens * packs_ && first_row + i / packs_ < rows; i += kThreads) {
      angles()[i] = load_fp32(rope_.table, element<int32_t>(rope_.positions, first_row + i / packs_), i % packs_ * 4);
    }
    __syncthreads();
  }

  // Also gives the queries their scale. `row` exists.
  __device__ Pairs rotate(Pairs x, int64_t row, int token, const OwnPairs& own, float direction) const {
    if (own.rotates) {
      const Floats<4> cosines = angles()[token * packs_ + own.front / 4];
      const Floats<4> sines = direction * angles()[token * packs_ + own.back / 4];
      x = {x.front * cosines + -1.0F * x.back * sines, x.back * cosines + x.front * sines};
    }
    if (rope_.query_scales.data == nullptr || own.head_col >= rope_.query_cols) return x;
    return element<float>(rope_.query_scales, element<int32_t>(rope_.positions, row)) * x;
  }

 private:
  static __device__ Floats<4>* angles() {
    extern __shared__ Floats<4> tile_angles[];
    return tile_angles;
  }

  const Rope& rope_;
  int packs_;
};

// Calls write(row, token in its tile, read(row)) for this block's rows, and for a few past the last so that warps stay
// together.
template <class Read, class Write>
__device__ void for_each_token(const TileAngles& angles, int64_t rows, Read read, Write write) {
  for (int64_t first = int64_t{blockIdx.x} * kTileTokens; first < rows; first += int64_t{gridDim.x} * kTileTokens) {
    angles.fetch(first, rows);
#pragma unroll 1
    for (int token = 0; token < kTileTokens && first + token < rows; token += kTokensAtOnce) {
      decltype(read(first)) inputs[kTokensAtOnce];
#pragma unroll
      for (int i = 0; i < kTokensAtOnce; ++i) inputs[i] = read(first + token + i);
#pragma unroll
      for (int i = 0; i < kTokensAtOnce; ++i) write(first + token + i, token + i, inputs[i]);
    }
  }
}

template <DType kType, bool kNormed>
__global__ void __launch_bounds__(kThreads, kMinBlocksPerSm) rope_kernel(Tensor out, Tensor qkv, Rope rope, int lanes) {
  const TileAngles angles(rope);
  const OwnPairs own(rope, lanes, qkv.cols);
  const bool is_value = own.head_col >= out.cols;
  const Tensor target = is_value ? qkv : out;
  const Pairs bias = own.load<DType::f32>(rope.bias, 0);
  const Pairs weights = kNormed ? own.norm_weights(rope) : Pairs{};
  const auto read = [&](int64_t row) { return own.load<kType>(qkv, row); };
  for_each_token(angles, qkv.rows, read, [&](int64_t row, int token, Pairs x) {
    x = x + bias;
    if constexpr (kNormed) {
      const float inverse_deviation = own.inverse_deviation(x, rope.epsilon);
      if (!is_value) x = inverse_deviation * x * weights;
    }
    if (!is_value && row < qkv.rows) x = angles.rotate(x, row, token, own, 1);
    own.store<kType>(target, row, x);
  });
}

// Adds up the block's heads. Its row of `per_block` gets the sums for the queries' weight, and then for the keys'.
__device__ void store_weight_sums(const Tensor& per_block, const Pairs& own_sums, const OwnPairs& own, const Rope& rope,
                                  int lanes) {
  __shared__ Pairs of_thread[kThreads];
  of_thread[threadIdx.x] = own_sums;
  __syncthreads();
  const int size = static_cast<int>(rope.head_size);
  const int lane = threadIdx.x % lanes;
  const bool for_keys = threadIdx.x >= lanes;
  if (threadIdx.x >= 2 * lanes || 8 * lane >= size) return;
  const int heads = kThreads / lanes;
  Pairs total = {};
  for (int head = 0; head < heads; ++head) {
    const bool is_key = (int64_t{blockIdx.y} * heads + head) * size >= rope.query_cols;
    if (is_key == for_keys) total = total + of_thread[head * lanes + lane];
  }
  const int64_t row = blockIdx.y * gridDim.x + blockIdx.x;
  const int col = for_keys ? size : 0;
  store_as(per_block, row, col + own.front, total.front);
  store_as(per_block, row, col + own.back, total.back);
}

template <DType kType, bool kNormed>
__global__ void __launch_bounds__(kThreads, kMinBlocksPerSm)
    rope_backward_kernel(Tensor gradient, Tensor per_block, Tensor qkv, Rope rope, int lanes) {
  struct Inputs {
    Pairs gradient, x;
  };
  const TileAngles angles(rope);
  const OwnPairs own(rope, lanes, gradient.cols);
  const Pairs bias = kNormed ? own.load<DType::f32>(rope.bias, 0) : Pairs{};
  const Pairs weights = kNormed ? own.norm_weights(rope) : Pairs{};
  Pairs weight_sums = {};
  const auto read = [&](int64_t row) {
    return Inputs{own.load<kType>(gradient, row), kNormed ? own.load<kType>(qkv, row) : Pairs{}};
  };
  for_each_token(angles, gradient.rows, read, [&](int64_t row, int token, const Inputs& inputs) {
    Pairs result = inputs.gradient;
    if (row < gradient.rows) result = angles.rotate(result, row, token, own, -1);
    if constexpr (kNormed) {
      const Pairs x = inputs.x + bias;
      const float inverse_deviation = own.inverse_deviation(x, rope.epsilon);
      const Pairs normalised = inverse_deviation * x;
      if (row < gradient.rows && own.head_col < gradient.cols) weight_sums = weight_sums + result * normalised;
      const Pairs weighted = result * weights;
      result = inverse_deviation * (weighted + -own.mean_over_head(weighted * normalised) * normalised);
    }
    own.store<kType>(gradient, row, result);
  });
  if (kNormed && per_block.data != nullptr) store_weight_sums(per_block, weight_sums, own, rope, lanes);
}

int lanes_for(const Rope& rope) {
  expect(rope.head_size % kCudaHeadSizeMultiple == 0 && rope.head_size <= kCudaMaxHeadSize &&
             rope.table.cols % kCudaHeadSizeMultiple == 0,
         "the head size is one that the CUDA kernels take");
  return static_cast<int>(std::bit_ceil(static_cast<uint64_t>(rope.head_size / 8)));
}

Grid grid_for(const Tensor& heads, const Rope& rope) {
  return {dim3(ceil_div(heads.rows, kTileTokens), ceil_div(heads.cols / rope.head_size * lanes_for(rope), kThreads)),
          dim3(kThreads), TileAngles::shared_bytes(rope)};
}

}  // namespace

void CudaBackend::rope(Tensor out, Tensor qkv, const Rope& rope) {
  if (!rope.bias) qkv = qkv.slice_cols(0, out.cols);
  const Grid grid = grid_for(qkv, rope);
  with_dtype(out.dtype, [&]<DType kType>() {
    if (rope.query_weight) return launch<rope_kernel<kType, true>>(stream(), grid, out, qkv, rope, lanes_for(rope));
    launch<rope_kernel<kType, false>>(stream(), grid, out, qkv, rope, lanes_for(rope));
  });
}

void CudaBackend::rope_backward(Tensor gradient, const RopeGradients& gradients, Tensor qkv, const Rope& rope) {
  if (gradient.elements() == 0) return;
  const int64_t size = rope.head_size;
  Grid grid = grid_for(gradient, rope);
  Tensor per_block;
  if (gradients.query_weight || gradients.key_weight) {
    expect(grid.blocks.y <= kMaxSummingBlocks, "a token's heads fit the blocks that sum");
    grid.blocks.x = std::min<int64_t>(grid.blocks.x, kMaxSummingBlocks / grid.blocks.y);
    per_block = Tensor::dense(workspace().floats, DType::f32, int64_t{grid.blocks.x} * grid.blocks.y, 2 * size);
  }
  with_dtype(gradient.dtype, [&]<DType kType>() {
    if (rope.query_weight) {
      return launch<rope_backward_kernel<kType, true>>(stream(), grid, gradient, per_block, qkv, rope, lanes_for(rope));
    }
    launch<rope_backward_kernel<kType, false>>(stream(), grid, gradient, per_block, qkv, rope, lanes_for(rope));
  });
  if (gradients.query_weight) add_column_sums_directly(stream(), gradients.query_weight, per_block.slice_cols(0, size));
  if (gradients.key_weight) add_column_sums_directly(stream(), gradients.key_weight, per_block.slice_cols(size, size));
}

}  // namespace finetune::cuda
