// The bias of q, k and v, the QK norms and RoPE in one launch, and their backward pass in another.
//
// A thread owns four neighbouring pairs of one head, which are a pack from each of its halves, and walks down the
// tokens. So its bias, its norm's weights and their gradient stay in registers. A block takes 16 tokens at a time,
// whose angles all its heads share through shared memory.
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
constexpr int kHeadPacks = 128 / 4;
// With norms, each block of the backward pass leaves partial sums.
constexpr int64_t kMaxSummingBlocks = 1024;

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
  __device__ OwnPairs(int head_size, int lanes, int64_t cols)
      : head_col((int64_t{blockIdx.y} * kThreads + threadIdx.x) / lanes * head_size),
        half(head_size / 2),
        pair(threadIdx.x % lanes * 4),
        lanes_(lanes),
        active_(head_col < cols && pair < half) {}

  // From a tensor in which the head starts at column `col`.
  template <DType kType>
  __device__ Pairs load_at(const Tensor& tensor, int64_t row, int64_t col) const {
    if (!active_ || row >= tensor.rows) return {};
    return {cuda::load<kType, 4>(tensor, row, col + pair), cuda::load<kType, 4>(tensor, row, col + half + pair)};
  }
  template <DType kType>
  __device__ Pairs load(const Tensor& tensor, int64_t row) const {
    return load_at<kType>(tensor, row, head_col);
  }
  template <DType kType>
  __device__ void store(const Tensor& tensor, int64_t row, const Pairs& values) const {
    if (!active_ || row >= tensor.rows) return;
    cuda::store<kType>(tensor, row, head_col + pair, values.front);
    cuda::store<kType>(tensor, row, head_col + half + pair, values.back);
  }

  // Every lane of the warp calls these two.
  __device__ float mean_over_head(const Pairs& terms) const {
    float sum = sum_of(terms.front + terms.back);
    for (int distance = lanes_ / 2; distance > 0; distance /= 2) sum += __shfl_xor_sync(0xffffffffU, sum, distance);
    return sum / static_cast<float>(2 * half);
  }
  __device__ float inverse_deviation(const Pairs& x, float epsilon) const {
    return 1 / sqrtf(mean_over_head(x * x) + epsilon);
  }

  __device__ Pairs norm_weights(const Rope& rope) const {
    Tensor weight = rope.key_weight;
    if (head_col < rope.query_cols) weight.data = rope.query_weight.data;
    return load_at<DType::f32>(weight, 0, 0);
  }

  const int64_t head_col;
  const int half, pair;

 private:
  int lanes_;
  bool active_;
};

// The cosines and sines of a tile's tokens, in shared memory.
struct TileAngles {
  // The whole block calls this.
  __device__ void fetch(const Rope& rope, int64_t first_row, int64_t rows) {
    if (rope.table.data == nullptr) return;
    const int packs = static_cast<int>(rope.head_size / 4);
    __syncthreads();
    for (int i = threadIdx.x; i < kTileTokens * packs && first_row + i / packs < rows; i += kThreads) {
      of_token[i / packs][i % packs] =
          load_fp32(rope.table, element<int32_t>(rope.positions, first_row + i / packs), i % packs * 4);
    }
    __syncthreads();
  }

  __device__ Pairs rotate(const Pairs& x, int token, const OwnPairs& own, float direction) const {
    const int pair = min(own.pair, own.half - 4);
    const Floats<4> cosines = of_token[token][pair / 4];
    const Floats<4> sines = direction * of_token[token][(own.half + pair) / 4];
    return {x.front * cosines + -1.0F * x.back * sines, x.back * cosines + x.front * sines};
  }

  Floats<4> of_token[kTileTokens][kHeadPacks];
};

// Calls write(row, token in its tile, read(row)) for this block's rows, and for a few past the last so that warps stay
// together.
template <class Read, class Write>
__device__ void for_each_token(TileAngles& angles, const Rope& rope, int64_t rows, Read read, Write write) {
  for (int64_t first = int64_t{blockIdx.x} * kTileTokens; first < rows; first += int64_t{gridDim.x} * kTileTokens) {
    angles.fetch(rope, first, rows);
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
  __shared__ TileAngles angles;
  const OwnPairs own(static_cast<int>(rope.head_size), lanes, qkv.cols);
  const bool is_value = own.head_col >= out.cols;
  const Tensor target = is_value ? qkv : out;
  const Pairs bias = own.load<DType::f32>(rope.bias, 0);
  const Pairs weights = kNormed ? own.norm_weights(rope) : Pairs{};
  const auto read = [&](int64_t row) { return own.load<kType>(qkv, row); };
  for_each_token(angles, rope, qkv.rows, read, [&](int64_t row, int token, Pairs x) {
    x = x + bias;
    if constexpr (kNormed) {
      const float inverse_deviation = own.inverse_deviation(x, rope.epsilon);
      if (!is_value) x = inverse_deviation * x * weights;
    }
    if (!is_value && rope.table.data != nullptr) x = angles.rotate(x, token, own, 1);
    own.store<kType>(target, row, x);
  });
}

// Adds up the block's heads. Its row of `per_block` gets the sums for the queries' weight, and then for the keys'.
__device__ void store_weight_sums(const Tensor& per_block, const Pairs& own_sums, const Rope& rope, int lanes) {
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
  const int col = (for_keys ? size : 0) + 4 * lane;
  store_as(per_block, row, col, total.front);
  store_as(per_block, row, col + size / 2, total.back);
}

template <DType kType, bool kNormed>
__global__ void __launch_bounds__(kThreads, kMinBlocksPerSm)
    rope_backward_kernel(Tensor gradient, Tensor per_block, Tensor qkv, Rope rope, int lanes) {
  struct Inputs {
    Pairs gradient, x;
  };
  __shared__ TileAngles angles;
  const OwnPairs own(static_cast<int>(rope.head_size), lanes, gradient.cols);
  const Pairs bias = kNormed ? own.load<DType::f32>(rope.bias, 0) : Pairs{};
  const Pairs weights = kNormed ? own.norm_weights(rope) : Pairs{};
  Pairs weight_sums = {};
  const auto read = [&](int64_t row) {
    return Inputs{own.load<kType>(gradient, row), kNormed ? own.load<kType>(qkv, row) : Pairs{}};
  };
  for_each_token(angles, rope, gradient.rows, read, [&](int64_t row, int token, const Inputs& inputs) {
    Pairs result = inputs.gradient;
    if (rope.table.data != nullptr && row < gradient.rows) result = angles.rotate(result, token, own, -1);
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
  if (kNormed && per_block.data != nullptr) store_weight_sums(per_block, weight_sums, rope, lanes);
}

int lanes_for(const Rope& rope) {
  expect(rope.head_size % kCudaHeadSizeMultiple == 0 && rope.head_size <= 4 * kHeadPacks,
         "the head size is one that the CUDA kernels take");
  return static_cast<int>(std::bit_ceil(static_cast<uint64_t>(rope.head_size / 8)));
}

Grid grid_for(const Tensor& heads, const Rope& rope) {
  return {dim3(ceil_div(heads.rows, kTileTokens), ceil_div(heads.cols / rope.head_size * lanes_for(rope), kThreads)),
          dim3(kThreads)};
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
