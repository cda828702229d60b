// The gated delta rule's backward pass. The forward scan runs again and leaves the state at each chunk's start, and a
// scan backwards leaves its gradient at each chunk's end. With both, all chunks find the other gradients at once. The
// last launch sums those of the value heads that share a query and a key.
#include "cuda/ops/shared.hpp"
#include "cuda/recurrence/delta_chunk.cuh"
#include "cuda/runtime/cuda_backend.hpp"

namespace finetune::cuda {
namespace recurrence {
namespace {

__global__ void __launch_bounds__(kThreads, kMinBlocks)
    delta_scan_back_kernel(Tensor state_gradient, DeltaRuleScratch scratch, Tensor out_gradient, SizedRule rule) {
  TileProducts product;
  StateColumns gradient;
  gradient.load(state_gradient, {rule, 0});
#pragma unroll 1
  for (int64_t index = rule.chunks() - 1; index >= 0; --index) {
    const ChunkOfHead chunk{rule, index};
    const Terms& terms = chunk.terms(scratch);
    const KeyTiles k(chunk.keys());
    const Fragment incoming = chunk.values(out_gradient).load(blockIdx.x);
    const Fragment m = load_tile(terms.scores);
    const Fragment inverse = load_tile(terms.inverse);
    gradient.store(scratch.state_gradients, chunk);

    Fragment of_deltas;
    gradient.for_each(rule, [&](int tile, const Fragment& s) { of_deltas = product(k[tile], s, of_deltas); });
    const KeyTiles q(chunk.queries());
    of_deltas = product(Transposed{m}, incoming, own_rows(terms.key_lasting) * of_deltas);
    const Fragment x = product(Transposed{inverse}, of_deltas);
    const Fragment of_values = own_rows(terms.step) * x;
    chunk.values(scratch.error_gradients).store(blockIdx.x, x);
    chunk.values(rule.v).store(blockIdx.x, of_values);

    const Fragment of_recalled = own_rows(terms.query_kept) * incoming;
    const Fragment of_predicted = -1.0F * own_rows(terms.key_kept) * of_values;
    const float kept = terms.kept[kSide - 1];
    gradient.for_each(rule, [&](int tile, Fragment& s) {
      s = product(Transposed{k[tile]}, of_predicted, product(Transposed{q[tile]}, of_recalled, kept * s));
    });
  }
  gradient.store(state_gradient, {rule, 0});
}

// For each product of decay factors, and for each step, the gradient of its logarithm.
struct LogGradients {
  float kept[kSide], lasting[kSide], step[kSide];
  Square between;
};

__device__ void store_one(const Tensor& tensor, int64_t row, int64_t col, float value) {
  store<4>({tensor.data, tensor.dtype, tensor.rows, col + 1, tensor.stride}, row, col, {value});
}

// For the first warp, with a lane for each token.
__device__ void write_rate_gradients(const DeltaRuleGradients& gradients, Tensor per_chunk, const ChunkOfHead& chunk,
                                     const DeltaRates& rates, LogGradients& of_log) {
  const int token = own_lane();
  // Element [i][j] becomes the sum over the products that end at token i and have token j's factor in them.
  float sum = of_log.kept[token];
#pragma unroll 4
  for (int j = 0; j < kSide; ++j) {
    const float own = of_log.between[token][j] + (token == kSide - 1 ? of_log.lasting[j] : 0);
    of_log.between[token][j] = j <= token ? sum : 0;
    sum += own;
  }
  __syncwarp();
  float of_log_factor = 0;
#pragma unroll 4
  for (int i = 0; i < kSide; ++i) of_log_factor += of_log.between[i][token];

  const float of_decay = of_log_factor * rates.log_factor_slope;
  if (token < chunk.count()) {
    store_one(gradients.step, chunk.first() + token, blockIdx.y, of_log.step[token] * rates.log_step_slope);
    store_one(gradients.decay, chunk.first() + token, blockIdx.y, of_decay);
  }
  const float of_log_rate = reduce_lanes<Sum>(of_log_factor * rates.log_factor);
  const float of_bias = reduce_lanes<Sum>(of_decay);
  if (token < 2)
    *address_of<float>(per_chunk, chunk.index, token * gridDim.y + blockIdx.y) = token == 0 ? of_log_rate : of_bias;
}

__global__ void __launch_bounds__(kThreads, kMinBlocks)
    delta_gradients_kernel(DeltaRuleGradients gradients, DeltaRuleScratch scratch, Tensor out_gradient,
                           SizedRule rule) {
  __shared__ Decays decays;
  __shared__ LogGradients of_log;
  const ChunkOfHead chunk{rule, blockIdx.x};
  TileProducts product;
  const DeltaRates rates = decays.fill(chunk);
  const Scores scores(chunk, product);
  const auto incoming = [&](int tile) { return chunk.values(out_gradient).load(tile); };
  const auto x = [&](int tile) { return chunk.values(scratch.error_gradients).load(tile); };
  const auto deltas = [&](int tile) { return chunk.values(scratch.deltas).load(tile); };

  // The gradients of Q K^T and of K K^T.
  Fragment of_queries, of_keys;
  RowValues of_log_step = {};
#pragma unroll 1
  for (int tile = 0; tile < rule.value_tiles; ++tile) {
    const Fragment u = deltas(tile), of_errors = x(tile);
    of_queries = product(incoming(tile), Transposed{u}, of_queries);
    of_keys = product(of_errors, Transposed{u}, of_keys);
    of_log_step = of_log_step + partial_sums(of_errors * u);
  }
  of_queries = decays.for_queries() * of_queries;
  of_keys = -1.0F * decays.for_keys() * of_keys;
  put_square(of_log.between, of_queries * scores.of_queries + of_keys * scores.of_keys);

  const RowValues kept = own_rows(decays.kept);
  RowValues of_log_kept = {}, of_log_lasting = {};
  float of_whole_decay = 0;
#pragma unroll 1
  for (int key_tile = 0; key_tile < rule.key_tiles; ++key_tile) {
    Fragment recalled, predicted, written;  // the gradients of Q and K through Q S, K S and S'
#pragma unroll 1
    for (int tile = 0; tile < rule.value_tiles; ++tile) {
      const Fragment s = chunk.state(scratch.states, key_tile).load(tile);
      const Fragment of_next = chunk.state(scratch.state_gradients, key_tile).load(tile);
      const Fragment of_out = incoming(tile), of_errors = x(tile), u = deltas(tile);
      recalled = product(of_out, Transposed{s}, recalled);
      predicted = product(of_errors, Transposed{s}, predicted);
      written = product(u, Transposed{of_next}, written);
      const RowValues overlap = partial_sums(s * of_next);
      of_whole_decay += overlap[0] + overlap[1];
    }
    recalled = kept * recalled;
    predicted = -1.0F * kept * own_rows(decays.step) * predicted;
    written = own_rows(decays.lasting) * written;
    const Fragment q = scores.query_scales * chunk.queries().load(key_tile);
    const Fragment k = scores.key_scales * chunk.keys().load(key_tile);
    of_log_kept = of_log_kept + partial_sums(q * recalled + k * predicted);
    of_log_lasting = of_log_lasting + partial_sums(k * written);
    chunk.of_head(scratch.q_gradients, blockIdx.y, rule.key_size).store(key_tile, product(of_queries, k, recalled));
    Fragment of_k = product(Transposed{of_queries}, q, predicted + written);
    of_k = product(of_keys, k, product(Transposed{of_keys}, k, of_k));
    chunk.of_head(scratch.k_gradients, blockIdx.y, rule.key_size).store(key_tile, of_k);
  }

  of_whole_decay = reduce_block<Sum>(of_whole_decay) * decays.kept[kSide - 1];
  const auto put_sums = [](float* of_each_row, const RowValues& parts) {
    const RowValues sums = sum_across(parts);
    if (fragment_pack() < 2) of_each_row[fragment_row() + fragment_pack()] = fragment_pack() == 0 ? sums[0] : sums[1];
  };
  if (threadIdx.x == kThreads - 1) of_log_kept[1] += of_whole_decay;
  put_sums(of_log.kept, of_log_kept);
  put_sums(of_log.lasting, of_log_lasting);
  put_sums(of_log.step, of_log_step);
  __syncthreads();
  if (own_warp() == 0) write_rate_gradients(gradients, scratch.rate_gradients, chunk, rates, of_log);
}

// Replaces a token's query and key by their gradients. A warp takes one token of key head blockIdx.y.
__global__ void __launch_bounds__(kThreads) delta_unscale_kernel(DeltaRuleScratch scratch, SizedRule rule) {
  static_assert(kMaxDeltaHeadSize <= 4 * kWarp, "a lane has one pack of a head");
  const int64_t token = int64_t{blockIdx.x} * (kThreads / kWarp) + own_warp();
  if (token >= rule.tokens()) return;
  const auto head_of = [&](const Tensor& all, int64_t head) {
    return Tensor{address_of<float>(all, token, head * rule.key_size), DType::f32, 1, rule.key_size, 0};
  };
  const auto go_back = [&](const Tensor& vectors, const Tensor& parts, float length) {
    const Floats<4> values = load_fp32(head_of(vectors, blockIdx.y), 0, 4 * own_lane());
    Floats<4> sum = {};
#pragma unroll 1
    for (int part = 0; part < rule.group; ++part)
      sum = sum + load_fp32(head_of(parts, blockIdx.y * rule.group + part), 0, 4 * own_lane());
    const float inverse = inverse_length(reduce_lanes<Sum>(sum_of(values * values)));
    const float along = inverse * inverse * reduce_lanes<Sum>(sum_of(values * sum));
    store_as(head_of(vectors, blockIdx.y), 0, 4 * own_lane(), length * inverse * (sum + -along * values));
  };
  go_back(rule.q, scratch.q_gradients, rule.query_length);
  go_back(rule.k, scratch.k_gradients, 1);
}

}  // namespace
}  // namespace recurrence

void CudaBackend::delta_rule_backward(const DeltaRuleGradients& gradients, const DeltaRuleScratch& scratch,
                                      Tensor out_gradient, const DeltaRule& rule) {
  using namespace recurrence;
  if (rule.tokens() == 0) return;
  const SizedRule sized(rule);
  scan_forwards(stream(), {}, {}, scratch, sized);
  launch<delta_scan_back_kernel>(stream(), scan_grid(sized), gradients.state, scratch, out_gradient, sized);
  launch<delta_gradients_kernel>(stream(), chunk_grid(sized), gradients, scratch, out_gradient, sized);
  const Grid by_tokens{dim3(ceil_div(rule.tokens(), kThreads / kWarp), rule.key_heads()), dim3(kThreads)};
  launch<delta_unscale_kernel>(stream(), by_tokens, scratch, sized);
  const int64_t heads = rule.heads();
  if (gradients.log_rate)
    add_column_sums_directly(stream(), gradients.log_rate, scratch.rate_gradients.slice_cols(0, heads));
  if (gradients.decay_bias)
    add_column_sums_directly(stream(), gradients.decay_bias, scratch.rate_gradients.slice_cols(heads, heads));
}

}  // namespace finetune::cuda
