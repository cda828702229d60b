// Attention for a few queries against a long cache, where a tile of queries would be almost empty.
//
// So that one query can keep a card busy, its keys are split into parts. A block takes one part for the query heads
// that share a key head, so the cache is read once. It deals the keys out to groups of 16 lanes, each with a running
// softmax of its own, and merges those at the end. A second launch merges the parts by their log-sums.
#include "cuda/attention/head.cuh"

namespace finetune::cuda {
namespace {

constexpr int kGroups = 16;
constexpr int kThreads = kGroups * kLanesAcross;
constexpr int kWarps = kThreads / kWarp;
constexpr int kHeadPacks = kMostChunks * kLanesAcross;
constexpr int64_t kLeastKeysInPart = 128;
constexpr int64_t kMostParts = 64;
static_assert(kHeadPacks == kWarp && kGroups == kLanesAcross, "a warp spans a head, and a group has a lane for each");

struct HeadRow {
  Floats<4> chunks[kMostChunks] = {};
};

__device__ HeadRow load_row(const Tensor& head, int token) {
  HeadRow row;
#pragma unroll
  for (int chunk = 0; chunk < kMostChunks; ++chunk) {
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
    const float fade = expf(maximum - new_maximum);
    const float weight = expf(score - new_maximum);
    maximum = new_maximum;
    total = fade * total + weight;
#pragma unroll
    for (int chunk = 0; chunk < kMostChunks; ++chunk) {
      sum.chunks[chunk] = fade * sum.chunks[chunk] + weight * value.chunks[chunk];
    }
  }
};

// One head's results, in shared memory. Two groups have a row of `sums` between them.
struct BlockSoftmax {
  Floats<4> sums[kWarps][kHeadPacks];
  float maxima[kGroups];
  float totals[kGroups];

  __device__ float maximum() const { return reduce_lanes<Max, kLanesAcross>(maxima[lane_across()]); }

  __device__ void enter(const GroupSoftmax& group) {
    static_assert(kMostChunks == 2, "each half of the warp adds up one chunk");
    const float fade = expf(group.maximum - maximum());
    const bool upper = own_lane() >= kLanesAcross;
    sums[own_warp()][own_lane()] = map(
        [=](float low, float high) {
          return fade * (upper ? high : low) + __shfl_xor_sync(0xffffffffU, fade * (upper ? low : high), kLanesAcross);
        },
        group.sum.chunks[0], group.sum.chunks[1]);
    if (lane_across() == 0) totals[lane_group()] = fade * group.total;
  }
};

// The grid is queries by sets of up to kHeads heads by parts. `out` and `log_sums` have all the queries of one part,
// then those of the next.
template <int kHeads>
__global__ void __launch_bounds__(kThreads) decode_kernel(Tensor out, Tensor log_sums, Heads heads) {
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
      for (int chunk = 0; chunk < kMostChunks; ++chunk) dot += sum_of(queries[i][own_col(chunk) / 4] * k.chunks[chunk]);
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
  const float log_sum = softmax.maximum() + logf(total);
  Floats<4> sum = {};
#pragma unroll
  for (int warp = 0; warp < kWarps; ++warp) sum = sum + softmax.sums[warp][own_lane()];
  const int row = blockIdx.z * heads.queries + query;
  store(heads.of(out, own_head), row, 4 * own_lane(), 1 / total * sum);
  if (own_lane() == 0) heads.statistic(log_sums, row, own_head) = log_sum;
}

// A warp for each query in each head.
__global__ void merge_parts_kernel(Tensor out, Tensor log_sums, Tensor part_outs, Tensor part_log_sums, Heads heads) {
  const int query = blockIdx.x;
  const int head = blockIdx.y;
  const int rows = static_cast<int>(part_outs.rows);
  float maximum = Max::kIdentity;
  for (int row = query + own_lane() * heads.queries; row < rows; row += kWarp * heads.queries) {
    maximum = fmaxf(maximum, heads.statistic(part_log_sums, row, head));
  }
  maximum = reduce_lanes<Max>(maximum);

  Floats<4> sum = {};
  float total = 0;
#pragma unroll 4
  for (int row = query; row < rows; row += heads.queries) {
    const float weight = expf(heads.statistic(part_log_sums, row, head) - maximum);
    const Floats<4> part = load_fp32(heads.of(part_outs, head), row, 4 * own_lane());
    if (weight != 0) sum = sum + weight * part;  // a part with no keys holds 0 / 0
    total += weight;
  }
  store(heads.of(out, head), query, 4 * own_lane(), 1 / total * sum);
  if (own_lane() == 0) heads.statistic(log_sums, query, head) = maximum + logf(total);
}

void attend_in_parts(cudaStream_t stream, Tensor out, Tensor log_sums, const Heads& heads, int64_t parts) {
  const auto grid = [&](int together) {
    return Grid{dim3(heads.queries, heads.all.kv_heads() * ceil_div(heads.per_kv_head, together), parts),
                dim3(kThreads)};
  };
  if (heads.per_kv_head == 1) return launch<decode_kernel<1>>(stream, grid(1), out, log_sums, heads);
  launch<decode_kernel<kWarps>>(stream, grid(kWarps), out, log_sums, heads);
}

}  // namespace

void attend_query_by_query(Workspace workspace, Tensor out, Tensor log_sums, const Attention& attention) {
  const Heads heads(attention);
  const int64_t floats_in_part = out.elements() + log_sums.elements();
  const int64_t parts =
      std::min({attention.k.rows / kLeastKeysInPart, kMostParts, Workspace::kFloats / floats_in_part});
  if (parts <= 1) return attend_in_parts(workspace.stream, out, log_sums, heads, 1);

  const Tensor part_outs = Tensor::dense(workspace.floats, DType::f32, parts * out.rows, out.cols);
  const Tensor part_log_sums =
      Tensor::dense(workspace.floats + part_outs.elements(), DType::f32, part_outs.rows, heads.count);
  attend_in_parts(workspace.stream, part_outs, part_log_sums, heads, parts);
  launch<merge_parts_kernel>(workspace.stream, {dim3(heads.queries, heads.count), dim3(kWarp)}, out, log_sums,
                             part_outs, part_log_sums, heads);
}

}  // namespace finetune::cuda
