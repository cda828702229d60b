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
// With a pack in each lane, a warp spans so many columns of a head.
constexpr int kSpan = 4 * kWarp;
constexpr int64_t kMinKeysInSplit = 128;
constexpr int64_t kMaxSplits = 64;
static_assert(kSpan == 2 * kChunk && kGroups == kLanesAcross, "a warp is two groups, and a group has a lane for each");

template <int kSpans>
struct HeadRow {
  Floats<4> chunks[2 * kSpans] = {};
};

template <int kSpans>
__device__ HeadRow<kSpans> load_row(const Tensor& head, int token) {
  HeadRow<kSpans> row;
#pragma unroll
  for (int chunk = 0; chunk < 2 * kSpans; ++chunk) {
    if (own_col(chunk) < head.cols) row.chunks[chunk] = load<4>(head, token, own_col(chunk));
  }
  return row;
}

// One head's softmax over the keys of one group.
template <int kSpans>
struct GroupSoftmax {
  HeadRow<kSpans> sum;
  float maximum = Max::kIdentity;
  float total = 0;

  __device__ void add(float score, const HeadRow<kSpans>& value) {
    const float new_maximum = fmaxf(maximum, score);
    const float rescale = expf(maximum - new_maximum);
    const float weight = expf(score - new_maximum);
    maximum = new_maximum;
    total = rescale * total + weight;
#pragma unroll
    for (int chunk = 0; chunk < 2 * kSpans; ++chunk) {
      sum.chunks[chunk] = rescale * sum.chunks[chunk] + weight * value.chunks[chunk];
    }
  }
};

// One head's results, in shared memory. Two groups have a row of `acc` between them.
template <int kSpans>
struct BlockSoftmax {
  Floats<4> acc[kWarps][kSpans][kWarp];
  float maxima[kGroups];
  float totals[kGroups];

  __device__ float maximum() const { return reduce_lanes<Max, kLanesAcross>(maxima[lane_across()]); }

  __device__ void enter(const GroupSoftmax<kSpans>& group) {
    const float rescale = expf(group.maximum - maximum());
    const bool upper = own_lane() >= kLanesAcross;
    // Each half of the warp adds up one chunk of a span.
#pragma unroll
    for (int span = 0; span < kSpans; ++span) {
      acc[own_warp()][span][own_lane()] = map(
          [=](float low, float high) {
            return rescale * (upper ? high : low) +
                   __shfl_xor_sync(0xffffffffU, rescale * (upper ? low : high), kLanesAcross);
          },
          group.sum.chunks[2 * span], group.sum.chunks[2 * span + 1]);
    }
    if (lane_across() == 0) totals[lane_group()] = rescale * group.total;
  }
};

// The grid is queries by sets of up to kHeads heads by splits. `out` and `lse` have all the queries of one split,
// then those of the next.
template <int kHeads, int kSpans>
__global__ void __launch_bounds__(kThreads) decode_kernel(Tensor out, Tensor lse, Heads heads) {
  static_assert(kHeads * kSpans <= kWarps, "a warp loads and finishes each span of each head");
  __shared__ Floats<4> queries[kHeads][kSpans * kWarp];
  __shared__ BlockSoftmax<kSpans> of_block[kHeads];
  const int query = blockIdx.x;
  const int sets = (heads.per_kv_head + kHeads - 1) / kHeads;
  const int kv_head = blockIdx.y / sets;
  const int first_head = kv_head * heads.per_kv_head + blockIdx.y % sets * kHeads;
  const int count = min(kHeads, (kv_head + 1) * heads.per_kv_head - first_head);
  const int in_set = own_warp() / kSpans;
  const int own_head = first_head + in_set;
  const int own_pack = threadIdx.x % (kSpans * kWarp);
  if (in_set < count) {
    queries[in_set][own_pack] = load<4>(heads.of(heads.all.q, own_head), query, 4 * own_pack);
  }
  __syncthreads();

  const Tensor& own_keys = heads.all.own_keys;
  const int own_key = own_keys.data != nullptr ? element<int32_t>(own_keys, query) : heads.own_key(query);
  const int first_seen = max(0, own_key - element<int32_t>(heads.all.window_left, query));
  const int share = (own_key - first_seen + gridDim.z) / gridDim.z;
  const int begin = first_seen + blockIdx.z * share;
  const int end = min(begin + share, own_key + 1);
  GroupSoftmax<kSpans> of_group[kHeads];
  // All groups make the same number of turns, so that the shuffles stay convergent.
#pragma unroll 1
  for (int first = begin; first < end; first += kGroups) {
    const int key = first + lane_group();
    const auto k = key < end ? load_row<kSpans>(heads.of(heads.all.k, kv_head), key) : HeadRow<kSpans>{};
    const auto v = key < end ? load_row<kSpans>(heads.of(heads.all.v, kv_head), key) : HeadRow<kSpans>{};
#pragma unroll
    for (int i = 0; i < kHeads; ++i) {
      if (i >= count) continue;
      float dot = 0;
#pragma unroll
      for (int chunk = 0; chunk < 2 * kSpans; ++chunk) dot += sum_of(queries[i][own_col(chunk) / 4] * k.chunks[chunk]);
      dot = reduce_lanes<Sum, kLanesAcross>(dot);
      if (heads.is_capped()) dot = heads.capped(dot);
      of_group[i].add(key < end ? heads.score_scale * dot : -INFINITY, v);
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

  if (in_set >= count) return;
  const BlockSoftmax<kSpans>& softmax = of_block[in_set];
  const float total = reduce_lanes<Sum, kLanesAcross>(softmax.totals[lane_across()]);
  const float row_lse = softmax.maximum() + logf(total);
  Floats<4> sum = {};
#pragma unroll
  for (int warp = 0; warp < kWarps; ++warp) sum = sum + softmax.acc[warp][own_warp() % kSpans][own_lane()];
  const int row = blockIdx.z * heads.queries + query;
  store(heads.of(out, own_head), row, 4 * own_pack, 1 / total * sum);
  if (own_pack == 0) heads.statistic(lse, row, own_head) = row_lse;
}

// A block for each query in each head, with a warp for each span.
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
    const Floats<4> split = load_fp32(heads.of(split_outs, head), row, 4 * threadIdx.x);
    if (weight != 0) sum = sum + weight * split;  // a split with no keys holds 0 / 0
    total += weight;
  }
  store(heads.of(out, head), query, 4 * threadIdx.x, 1 / total * sum);
  if (threadIdx.x == 0) heads.statistic(lse, query, head) = maximum + logf(total);
}

void decode_splits(cudaStream_t stream, Tensor out, Tensor lse, const Heads& heads, int64_t splits) {
  const auto decode = [&]<int kSpans, int kHeads = kWarps / kSpans>() {
    const dim3 blocks(heads.queries, heads.all.kv_heads() * ceil_div(heads.per_kv_head, kHeads), splits);
    launch<decode_kernel<kHeads, kSpans>>(stream, {blocks, dim3(kThreads)}, out, lse, heads);
  };
  if (heads.all.head_size > 2 * kSpan) return decode.operator()<kCudaMaxHeadSize / kSpan>();
  if (heads.all.head_size > kSpan) return decode.operator()<2>();
  if (heads.per_kv_head > 1) return decode.operator()<1>();
  decode.operator()<1, 1>();
}

}  // namespace

void flash_decode(Workspace workspace, Tensor out, Tensor lse, const Attention& attention) {
  const Heads heads(attention);
  const int64_t floats_in_split = out.elements() + lse.elements();
  const int64_t keys = attention.own_keys ? attention.seen_pairs / out.rows : attention.k.rows;
  const int64_t splits = std::min({keys / kMinKeysInSplit, kMaxSplits, Workspace::kFloats / floats_in_split});
  if (splits <= 1) return decode_splits(workspace.stream, out, lse, heads, 1);

  const Tensor split_outs = Tensor::dense(workspace.floats, DType::f32, splits * out.rows, out.cols);
  const Tensor split_lse =
      Tensor::dense(workspace.floats + split_outs.elements(), DType::f32, split_outs.rows, heads.count);
  decode_splits(workspace.stream, split_outs, split_lse, heads, splits);
  const Grid grid{dim3(heads.queries, heads.count), dim3(threads_for(attention.head_size, 4, kMaxBlock))};
  launch<merge_splits_kernel>(workspace.stream, grid, out, lse, split_outs, split_lse, heads);
}

}  // namespace finetune::cuda
