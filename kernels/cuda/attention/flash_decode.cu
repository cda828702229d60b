// Flash-Decoding: attention for a few queries against a long KV cache, where a tile of queries would be almost empty.
//
// So that one query can keep a card busy, its keys are divided into splits. A block takes one split for the query heads
// that share a key head, so the cache is read once. It deals the keys out to groups of 16 lanes, each with an online
// softmax of its own, and merges those at the end. A second launch merges the splits by their log-sum-exp (lse).
#include "cuda/attention/head.cuh"

namespace finetune::cuda {
namespace {

constexpr int kGroups = 16;
constexpr int kThreads = kGroups * kLanesAcross;
constexpr int kWarps = kThreads / kWarp;
constexpr int kHeadPacks = kMaxChunks * kLanesAcross;
constexpr int64_t kMinKeysInSplit = 128;
constexpr int64_t kMaxSplits = 64;
static_assert(kHeadPacks == kWarp && kGroups == kLanesAcross, "a warp spans a head, and a group has a lane for each");

struct HeadRow {
  Floats<4> chunks[kMaxChunks] = {};
};

__device__ HeadRow load_row(const Tensor& head, int token) {
  HeadRow row;
#pragma unroll
  for (int chunk = 0; chunk < kMaxChunks; ++chunk) {
    if (own_col(chunk) < head.cols) row.chunks[chunk] = load<4>(head, token, own_col(chunk));
  }
  return row;
}

// One head's softmax over the keys of one group.
struct GroupSoftmax {
  HeadRow sum;
  float maximum = Max::kIdentity;
  float total = 0;

  __device__ void add(float score, const HeadRow& value) {
    const float new_maximum = fmaxf(maximum, score);
    const float rescale = expf(maximum - new_maximum);
    const float weight = expf(score - new_maximum);
    maximum = new_maximum;
    total = rescale * total + weight;
#pragma unroll
    for (int chunk = 0; chunk < kMaxChunks; ++chunk) {
      sum.chunks[chunk] = rescale * sum.chunks[chunk] + weight * value.chunks[chunk];
    }
  }
};

// One head's results, in shared memory. Two groups have a row of `sums` between them.
struct BlockSoftmax {
  Floats<4> acc[kWarps][kHeadPacks];
  float maxima[kGroups];
  float totals[kGroups];

  __device__ float maximum() const { return reduce_lanes<Max, kLanesAcross>(maxima[lane_across()]); }

  __device__ void enter(const GroupSoftmax& group) {
    static_assert(kMaxChunks == 2, "each half of the warp adds up one chunk");
    const float rescale = expf(group.maximum - maximum());
    const bool upper = own_lane() >= kLanesAcross;
    acc[own_warp()][own_lane()] = map(
        [=](float low, float high) {
          return rescale * (upper ? high : low) +
                 __shfl_xor_sync(0xffffffffU, rescale * (upper ? low : high), kLanesAcross);
        },
        group.sum.chunks[0], group.sum.chunks[1]);
    if (lane_across() == 0) totals[lane_group()] = rescale * group.total;
  }
};

// The grid is queries by sets of up to kHeads heads by splits. `out` and `lse` have all the queries of one split,
// then those of the next.
template <int kHeads>
__global__ void __launch_bounds__(kThreads) decode_kernel(Tensor out, Tensor lse, Heads heads) {
  static_assert(kHeads <= kWarps, "a warp loads and finishes each head");
  __shared__ Floats<4> queries[kHeads][kHeadPacks];
  __shared__ BlockSoftmax of_block[kHeads];
  const int query = blockIdx.x;
  const int sets = (heads.per_kv_head + kHeads - 1) / kHeads;
  const int kv_head = blockIdx.y / sets;
  const int first_head = kv_head * heads.per_kv_head + blockIdx.y % sets * kHeads;
  const int count = min(kHeads, (kv_head + 1) * heads.per_kv_head - first_head);
  const int own_head = first_head + own_warp();
  if (own_warp() < count) {
    queries[own_warp()][own_lane()] = load<4>(heads.of(heads.all.q, own_head), query, 4 * own_lane());
  }
  __syncthreads();

  const int first_seen = heads.first_key(query);
  const int share = (heads.own_key(query) - first_seen + gridDim.z) / gridDim.z;
  const int begin = first_seen + blockIdx.z * share;
  const int end = min(begin + share, heads.own_key(query) + 1);
  GroupSoftmax of_group[kHeads];
  // All groups make the same number of turns, so that the shuffles stay convergent.
#pragma unroll 1
  for (int first = begin; first < end; first += kGroups) {
    const int key = first + lane_group();
    const HeadRow k = key < end ? load_row(heads.of(heads.all.k, kv_head), key) : HeadRow{};
    const HeadRow v = key < end ? load_row(heads.of(heads.all.v, kv_head), key) : HeadRow{};
#pragma unroll
    for (int i = 0; i < kHeads; ++i) {
      if (i >= count) continue;
      float dot = 0;
#pragma unroll
      for (int chunk = 0; chunk < kMaxChunks; ++chunk) dot += sum_of(queries[i][own_col(chunk) / 4] * k.chunks[chunk]);
      dot = reduce_lanes<Sum, kLanesAcross>(dot);
      of_group[i].add(key < end ? heads.scale * dot : -INFINITY, v);
    }
  }

#pragma unroll
  for (int i = 0; i < kHeads; ++i) {
    if (lane_across() == 0) of_block[i].maxima[lane_group()] = of_group[i].maximum;
  }
  __syncthreads();
#pragma unroll
  for (int i = 0; i < kHeads; ++i) {
    if (i < count) of_block[i].enter(of_group[i]);
  }
  __syncthreads();

  if (own_warp() >= count) return;
  const BlockSoftmax& softmax = of_block[own_warp()];
  const float total = reduce_lanes<Sum, kLanesAcross>(softmax.totals[lane_across()]);
  const float row_lse = softmax.maximum() + logf(total);
  Floats<4> sum = {};
#pragma unroll
  for (int warp = 0; warp < kWarps; ++warp) sum = sum + softmax.acc[warp][own_lane()];
  const int row = blockIdx.z * heads.queries + query;
  store(heads.of(out, own_head), row, 4 * own_lane(), 1 / total * sum);
  if (own_lane() == 0) heads.statistic(lse, row, own_head) = row_lse;
}

// A warp for each query in each head.
__global__ void merge_splits_kernel(Tensor out, Tensor lse, Tensor split_outs, Tensor split_lse, Heads heads) {
  const int query = blockIdx.x;
  const int head = blockIdx.y;
  const int rows = static_cast<int>(split_outs.rows);
  float maximum = Max::kIdentity;
  for (int row = query + own_lane() * heads.queries; row < rows; row += kWarp * heads.queries) {
    maximum = fmaxf(maximum, heads.statistic(split_lse, row, head));
  }
  maximum = reduce_lanes<Max>(maximum);

  Floats<4> sum = {};
  float total = 0;
#pragma unroll 4
  for (int row = query; row < rows; row += heads.queries) {
    const float weight = expf(heads.statistic(split_lse, row, head) - maximum);
    const Floats<4> split = load_fp32(heads.of(split_outs, head), row, 4 * own_lane());
    if (weight != 0) sum = sum + weight * split;  // a split with no keys holds 0 / 0
    total += weight;
  }
  store(heads.of(out, head), query, 4 * own_lane(), 1 / total * sum);
  if (own_lane() == 0) heads.statistic(lse, query, head) = maximum + logf(total);
}

void decode_splits(cudaStream_t stream, Tensor out, Tensor lse, const Heads& heads, int64_t splits) {
  const auto grid = [&](int together) {
    return Grid{dim3(heads.queries, heads.all.kv_heads() * ceil_div(heads.per_kv_head, together), splits),
                dim3(kThreads)};
  };
  if (heads.per_kv_head == 1) return launch<decode_kernel<1>>(stream, grid(1), out, lse, heads);
  launch<decode_kernel<kWarps>>(stream, grid(kWarps), out, lse, heads);
}

}  // namespace

void flash_decode(Workspace workspace, Tensor out, Tensor lse, const Attention& attention) {
  const Heads heads(attention);
  const int64_t floats_in_split = out.elements() + lse.elements();
  const int64_t splits =
      std::min({attention.k.rows / kMinKeysInSplit, kMaxSplits, Workspace::kFloats / floats_in_split});
  if (splits <= 1) return decode_splits(workspace.stream, out, lse, heads, 1);

  const Tensor split_outs = Tensor::dense(workspace.floats, DType::f32, splits * out.rows, out.cols);
  const Tensor split_lse =
      Tensor::dense(workspace.floats + split_outs.elements(), DType::f32, split_outs.rows, heads.count);
  decode_splits(workspace.stream, split_outs, split_lse, heads, splits);
  launch<merge_splits_kernel>(workspace.stream, {dim3(heads.queries, heads.count), dim3(kWarp)}, out, lse, split_outs,
                              split_lse, heads);
}

}  // namespace finetune::cuda
