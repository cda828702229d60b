// The gated delta rule's forward pass, in two launches. The first works out, for all chunks at once, what does not
// depend on the state. In the second, a block carries 32 columns of one head's state through the chunks in its
// registers.
#include "cuda/recurrence/delta_chunk.cuh"
#include "cuda/runtime/cuda_backend.hpp"

namespace finetune::cuda {
namespace recurrence {
namespace {

// (I + A)^-1 by forward substitution. Each lane of one warp takes a column.
__device__ void write_inverse(Terms& terms, const Square& a) {
  float column[kSide];
#pragma unroll
  for (int i = 0; i < kSide; ++i) {
    column[i] = i == own_lane() ? 1 : 0;
#pragma unroll
    for (int j = 0; j < i; ++j) column[i] -= a[i][j] * column[j];
    terms.inverse[i][own_lane() / 4][own_lane() % 4] = column[i];
  }
}

__global__ void __launch_bounds__(kThreads) delta_terms_kernel(DeltaRuleScratch scratch, SizedRule rule) {
  __shared__ Decays decays;
  __shared__ Square a;
  const ChunkOfHead chunk{rule, blockIdx.x};
  TileProducts product;
  decays.fill(chunk);
  const Scores scores(chunk, product);
  put_square(a, decays.for_keys() * scores.of_keys);
  const Fragment m = decays.for_queries() * scores.of_queries;
  Terms& terms = chunk.terms(scratch);
#pragma unroll
  for (int i = 0; i < 2; ++i) {
    const int row = fragment_row() + i;
    terms.scores[row][fragment_pack()] = m.rows[i];
    if (fragment_pack() != 0) continue;
    terms.step[row] = decays.step[row];
    terms.kept[row] = decays.kept[row];
    terms.query_kept[row] = scores.query_scales[i] * decays.kept[row];
    terms.key_kept[row] = scores.key_scales[i] * decays.kept[row];
    terms.key_lasting[row] = scores.key_scales[i] * decays.lasting[row];
  }
  __syncthreads();
  if (own_warp() == 0) write_inverse(terms, a);
}

__global__ void __launch_bounds__(kThreads, kMinBlocks)
    delta_scan_kernel(Tensor out, Tensor last_state, DeltaRuleScratch scratch, SizedRule rule) {
  TileProducts product;
  StateColumns state;
  state.load(rule.state, {rule, 0});
#pragma unroll 1
  for (int64_t index = 0; index < rule.chunks(); ++index) {
    const ChunkOfHead chunk{rule, index};
    const Terms& terms = chunk.terms(scratch);
    const KeyTiles k(chunk.keys());
    const Fragment v = chunk.values(rule.v).load(blockIdx.x);
    const Fragment inverse = load_tile(terms.inverse);
    state.store(scratch.states, chunk);

    Fragment predicted;
    state.for_each(rule, [&](int tile, const Fragment& s) { predicted = product(k[tile], s, predicted); });
    const Fragment deltas = product(inverse, own_rows(terms.step) * (v - own_rows(terms.key_kept) * predicted));
    chunk.values(scratch.deltas).store(blockIdx.x, deltas);
    if (out.data != nullptr) {
      const KeyTiles q(chunk.queries());
      Fragment result = product(load_tile(terms.scores), deltas);
      const RowValues kept = own_rows(terms.query_kept);
      state.for_each(rule, [&](int tile, const Fragment& s) { result = product(kept * q[tile], s, result); });
      chunk.values(out).store(blockIdx.x, result);
    }
    const Fragment written = own_rows(terms.key_lasting) * deltas;
    const float kept = terms.kept[kSide - 1];
    state.for_each(rule, [&](int tile, Fragment& s) { s = product(Transposed{k[tile]}, written, kept * s); });
  }
  state.store(last_state, {rule, 0});
}

}  // namespace

void scan_forwards(cudaStream_t stream, Tensor out, Tensor last_state, const DeltaRuleScratch& scratch,
                   const SizedRule& rule) {
  launch<delta_terms_kernel>(stream, chunk_grid(rule), scratch, rule);
  launch<delta_scan_kernel>(stream, scan_grid(rule), out, last_state, scratch, rule);
}

}  // namespace recurrence

void CudaBackend::delta_rule(Tensor out, Tensor last_state, const DeltaRuleScratch& scratch, const DeltaRule& rule) {
  recurrence::scan_forwards(stream(), out, last_state, scratch, recurrence::SizedRule(rule));
}

}  // namespace finetune::cuda
