// Attention's backward pass on tensor cores, in the two passes of attention_backward.cu: a block owns queries in the
// first and keys in the second, so nothing needs atomics.
#include "cuda/attention/mma_tiles.cuh"

namespace finetune::cuda {
namespace {

// The dot product of each of a lane's two rows of `a` with the same row of `b`.
template <DType kType, int kSize>
__device__ Floats<2> row_dots(const StripFragments<kSize>& a, const StripFragments<kSize>& b) {
  Floats<2> dots = {};
#pragma unroll
  for (int n = 0; n < kSize / 2; ++n) {
    const int slice = n / 8;
    const int tile = n / 2 % 4;
    dots[tile % 2] += widen<kType>(a[slice][tile], n % 2) * widen<kType>(b[slice][tile], n % 2);
  }
  return map([](float dot) { return reduce_lanes<Sum, kLanesInRow>(dot); }, dots);
}

template <DType kType, int kSize>
__device__ void find_query_gradients(const AttentionBackward& backward, const Heads& heads) {
  __shared__ typename StripProducts<kType, kSize>::Shared shared;
  StripProducts<kType, kSize> products(shared);
  const QueryTile tile(heads);
  const QueryStrip strip(heads, tile);
  const HeadChunks keys(heads, heads.all.k, tile.kv_head);
  const HeadChunks values(heads, heads.all.v, tile.kv_head);
  products.request(keys, values, tile.first_key, tile.key_end);
  StripFragments<kSize> outs, out_gradients, queries;
  products.load(outs, {heads, backward.out, tile.head}, strip.first, heads.queries);
  products.load(out_gradients, {heads, backward.out_gradient, tile.head}, strip.first, heads.queries);
  const Floats<2> out_dots = row_dots<kType, kSize>(outs, out_gradients);
  products.load(queries, {heads, heads.all.q, tile.head}, strip.first, heads.queries);

  Floats<2> log_sums;
#pragma unroll
  for (int half = 0; half < 2; ++half) {
    const int query = strip.first + sum_row(half);
    log_sums[half] = kLog2E * heads.statistic(backward.log_sums, min(query, heads.queries - 1), tile.head);
    if (sum_col() == 0 && query < heads.queries) heads.out_dot(backward, query, tile.head) = out_dots[half];
  }

  StripSums<kSize> sums = {};
#pragma unroll 1
  for (int key = tile.first_key; key < tile.key_end; key += kStep) {
    products.receive();
    if (key + kStep < tile.key_end) products.request(keys, values, key + kStep, tile.key_end);
    if (!strip.sees_any(key)) continue;
    Pairs dots = {};
    Pairs gradients = {};  // of the weights, and then of the scores
    products.add_dot_products(dots, queries, Side::left);
    products.add_dot_products(gradients, out_gradients, Side::right);
    strip.hide_unseen(dots, key);
    strip.apply_dropout(gradients, key);
    for_each_own_pair([&](int n, int i, int half, int) {
      const float softmax = power_of_two(fmaf(kLog2E * heads.scale, dots[n][i], -log_sums[half]));
      gradients[n][i] = softmax * (gradients[n][i] - out_dots[half]);
    });
    products.add_weighted_tokens(sums, gradients, Side::left);
  }
  products.store({heads, backward.gradients.q, tile.head}, strip.first, heads.queries, sums,
                 {heads.scale, heads.scale});
}

// What the second pass needs to know of a step's queries, in shared memory.
struct alignas(16) StepNotes {
  float log_sums[kStep];  // in units of log 2. Infinite past the last query, which leaves no weight there
  float out_dots[kStep];
  int reaches[kStep];
  uint64_t dropout_keys[kStep];
};

// One query's entry on its way there. The first warp has a lane for each.
class QueryNote {
 public:
  __device__ void request(const AttentionBackward& backward, const Heads& heads, int first, int head) {
    if (threadIdx.x >= kStep) return;
    const int query = min(first + own_lane(), heads.queries - 1);
    log_sum_ = first + own_lane() == query ? heads.statistic(backward.log_sums, query, head) : INFINITY;
    out_dot_ = heads.out_dot(backward, query, head);
    reach_ = element<int32_t>(heads.all.reach, query);
    if (heads.all.dropout.probability > 0) slot_ = element<int32_t>(heads.all.dropout.slots, query);
  }

  __device__ void enter(StepNotes& notes, const Dropout& dropout, int head) const {
    if (threadIdx.x >= kStep) return;
    notes.log_sums[threadIdx.x] = kLog2E * log_sum_;
    notes.out_dots[threadIdx.x] = out_dot_;
    notes.reaches[threadIdx.x] = reach_;
    if (dropout.probability > 0) notes.dropout_keys[threadIdx.x] = dropout_key(dropout.key, slot_, head);
  }

 private:
  float log_sum_ = 0;
  float out_dot_ = 0;
  int32_t reach_ = 0;
  int32_t slot_ = 0;
};

// How many steps of queries, from `first_key` on, see any key of its tile. Once a query starts past those keys, so do
// all that follow. A lane tries each step.
__device__ int steps_that_see(const Heads& heads, int first_key) {
  for (int steps = 0;; steps += kWarp) {
    const int query = first_key + (steps + own_lane()) * kStep;
    const unsigned seeing =
        __ballot_sync(0xffffffffU, query < heads.queries && heads.first_key(query) < first_key + kTile);
    if (seeing != 0xffffffffU) return steps + __popc(seeing);
  }
}

// A head of 128 leaves too few registers for both sums, so blockIdx.z chooses one.
constexpr int kWidestHeadWithBothSums = 80;
enum class Wanted { keys, values, both };

template <DType kType, int kSize>
struct KeyPassMemory {
  typename StripProducts<kType, kSize>::Shared strips;
  StepNotes notes_of_turn[2];
};

// Here a strip's tokens are keys and a step's are queries.
template <Wanted kWanted, DType kType, int kSize>
__device__ void find_key_gradients(KeyPassMemory<kType, kSize>& shared, const AttentionBackward& backward,
                                   const Heads& heads) {
  constexpr bool kKeys = kWanted != Wanted::values;
  constexpr bool kValues = kWanted != Wanted::keys;
  StripProducts<kType, kSize> products(shared.strips);
  QueryNote note;
  const auto request = [&](int first, int head) {
    products.request({heads, heads.all.q, head}, {heads, backward.out_gradient, head}, first, heads.queries);
    note.request(backward, heads, first, head);
  };

  const int kv_head = blockIdx.y;
  const int tile_key = blockIdx.x * kTile;
  const int strip_key = tile_key + own_warp() * kStripTokens;
  const int query_end = tile_key + steps_that_see(heads, tile_key) * kStep;
  const int head_end = (kv_head + 1) * heads.per_kv_head;
  int next_head = kv_head * heads.per_kv_head;
  int next_first = tile_key;
  request(next_first, next_head);
  StripFragments<kSize> keys, values;
  products.load(keys, {heads, heads.all.k, kv_head}, strip_key, heads.queries);
  if (kKeys) products.load(values, {heads, heads.all.v, kv_head}, strip_key, heads.queries);

  StripSums<kSize> key_sums = {};
  StripSums<kSize> value_sums = {};
#pragma unroll 1
  for (int turn = 0; next_head < head_end; turn ^= 1) {
    const int first = next_first;
    StepNotes& notes = shared.notes_of_turn[turn];
    note.enter(notes, heads.all.dropout, next_head);
    products.receive();
    next_first += kStep;
    if (next_first == query_end) {
      next_first = tile_key;
      ++next_head;
    }
    if (next_head < head_end) request(next_first, next_head);

    // How far the strip's first key lies behind the step's first query.
    const int behind = first - strip_key;
    if (behind + kStep <= 0 || behind - (kStripTokens - 1) > notes.reaches[0]) continue;
    Pairs weights = {};
    Pairs gradients = {};  // of the weights, and then of the scores
    products.add_dot_products(weights, keys, Side::left);
    if (kKeys) products.add_dot_products(gradients, values, Side::right);
    if (behind < kStripTokens - 1 || behind + kStep - 1 > notes.reaches[kStep - 1]) {
      for_each_own_pair([&](int n, int i, int half, int token) {
        const unsigned distance = behind + token - sum_row(half);
        if (distance > static_cast<unsigned>(notes.reaches[token])) weights[n][i] = -INFINITY;
      });
    }
    const auto weigh = [&](auto dropout_factor) {
      for_each_own_pair([&](int n, int i, int half, int token) {
        const float softmax = power_of_two(fmaf(kLog2E * heads.scale, weights[n][i], -notes.log_sums[token]));
        const float factor = dropout_factor(half, token);
        weights[n][i] = softmax * factor;
        gradients[n][i] = softmax * (factor * gradients[n][i] - notes.out_dots[token]);
      });
    };
    if (heads.all.dropout.probability > 0) {
      weigh([&](int half, int token) {
        return DropoutMask(heads.all.dropout, notes.dropout_keys[token]).drawn(behind + token - sum_row(half));
      });
    } else {
      weigh([](int, int) { return 1.0F; });
    }
    if (kValues) products.add_weighted_tokens(value_sums, weights, Side::right);
    if (kKeys) products.add_weighted_tokens(key_sums, gradients, Side::left);
  }
  const AttentionGradients& out = backward.gradients;
  if (kKeys) products.store({heads, out.k, kv_head}, strip_key, heads.queries, key_sums, {heads.scale, heads.scale});
  if (kValues) products.store({heads, out.v, kv_head}, strip_key, heads.queries, value_sums, {1, 1});
}

template <class Format>
__global__ void __launch_bounds__(kStripThreads, kLeastBlocks)
    strip_query_gradient_kernel(AttentionBackward backward, Heads heads) {
  if constexpr (Format::kCompiled) {
    find_query_gradients<Format::kType, Format::kSize>(backward, heads);
  } else {
    __trap();
  }
}

template <class Format>
__global__ void __launch_bounds__(kStripThreads, kLeastBlocks)
    strip_key_gradient_kernel(AttentionBackward backward, Heads heads) {
  if constexpr (Format::kCompiled) {
    __shared__ KeyPassMemory<Format::kType, Format::kSize> shared;
    if constexpr (Format::kSize <= kWidestHeadWithBothSums) {
      find_key_gradients<Wanted::both>(shared, backward, heads);
    } else if (blockIdx.z == 0) {
      find_key_gradients<Wanted::keys>(shared, backward, heads);
    } else {
      find_key_gradients<Wanted::values>(shared, backward, heads);
    }
  } else {
    __trap();
  }
}

}  // namespace

void attention_backward_on_tensor_cores(cudaStream_t stream, const AttentionBackward& backward,
                                        const Attention& attention) {
  const Heads heads(attention);
  const Grid of_queries = tile_grid(heads.queries, heads.count, kStripThreads);
  Grid of_keys = tile_grid(heads.queries, attention.kv_heads(), kStripThreads);
  of_keys.blocks.z = attention.head_size <= kWidestHeadWithBothSums ? 1 : 2;
  with_head_format(attention, [&]<class Format>(Format) {
    launch<strip_query_gradient_kernel<Format>>(stream, of_queries, backward, heads);
    launch<strip_key_gradient_kernel<Format>>(stream, of_keys, backward, heads);
  });
}

}  // namespace finetune::cuda
