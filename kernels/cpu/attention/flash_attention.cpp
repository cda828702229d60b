// FlashAttention: causal attention a tile of scores at a time, so memory is linear in the length.
//
// Forward, a task owns a few queries of one head and walks their keys with an online softmax. Backward recomputes the
// probabilities from the log-sum-exp (lse) in two passes: tasks that own queries produce dq, then tasks that own keys
// produce dk and dv. No two tasks write the same element, so the result does not depend on the threads.
#include <cmath>
#include <limits>

#include "cpu/runtime/chunks.hpp"
#include "cpu/runtime/cpu_backend.hpp"
#include "cpu/runtime/tiles.hpp"
#include "cpu/simd/simd.hpp"

namespace finetune::cpu {
namespace {

constexpr int64_t kOwned = 64;    // rows a task owns
constexpr int64_t kWalked = 256;  // rows of the other side that it takes at once

struct Range {
  int64_t first;
  int64_t end;

  int64_t size() const { return end - first; }
};

Range owned_range(int64_t tile, int64_t rows) { return {tile * kOwned, std::min((tile + 1) * kOwned, rows)}; }

template <class Body>
void walk(Range whole, const Body& body) {
  for (int64_t first = whole.first; first < whole.end; first += kWalked) {
    body(Range{first, std::min(first + kWalked, whole.end)});
  }
}

// One query head and the key head that serves it.
struct Head {
  const Attention& all;
  int64_t index;

  float scale() const { return all.scale != 0 ? all.scale : 1 / std::sqrt(static_cast<float>(all.head_size)); }
  bool is_capped() const { return all.softcap != 0; }

  Tensor of_queries(Tensor x, Range rows) const {
    return x.slice_rows(rows.first, rows.size()).slice_cols(index * all.head_size, all.head_size);
  }
  Tensor of_keys(Tensor x, Range rows) const {
    return Head{all, index / (all.heads() / all.kv_heads())}.of_queries(x, rows);
  }

  int64_t own_key(int64_t query) const {
    return all.own_keys ? all.own_keys.row<int32_t>()[query] : query + all.k.rows - all.q.rows;
  }
  int64_t first_key(int64_t query) const { return own_key(query) - all.window_left.row<int32_t>()[query]; }
  Range keys_seen_by(Range queries) const { return {first_key(queries.first), own_key(queries.end - 1) + 1}; }
  Range queries_seeing(Range keys) const {
    Range queries = keys;
    while (queries.end < all.q.rows && first_key(queries.end) < keys.end) ++queries.end;
    return queries;
  }

  // Zeroes the entries of a query's row of the tile that it may not see, and returns the columns of the others.
  Range mask(float* row, int64_t query, Range keys) const {
    const int64_t first = std::clamp<int64_t>(first_key(query) - keys.first, 0, keys.size());
    const int64_t end = std::clamp<int64_t>(own_key(query) + 1 - keys.first, first, keys.size());
    std::fill(row, row + first, 0.0F);
    std::fill(row + end, row + keys.size(), 0.0F);
    return {first, end};
  }

  void drop(float* values, int64_t query, int64_t first_key_index, int64_t count) const {
    if (all.dropout.probability == 0) return;
    const uint64_t key =
        dropout_key(all.dropout.key, all.dropout.slots.row<int32_t>()[query], static_cast<int32_t>(index));
    simd::drop(values, values, all.dropout.probability, key, own_key(query) - first_key_index, -1, count);
  }
};

void attend(Tensor out, Tensor lse, const Head& head, Range queries, Tiles tiles) {
  const Tensor q = tiles.widen(head.of_queries(head.all.q, queries));
  const Tensor mixed = tiles.take_zeroed(q.rows, q.cols);
  std::array<float, kOwned> largest;
  std::array<float, kOwned> sums{};
  largest.fill(-std::numeric_limits<float>::infinity());

  walk(head.keys_seen_by(queries), [&](Range keys) {
    Tiles inner = tiles;
    const Tensor scores = inner.take(q.rows, keys.size());
    const Tensor k = head.of_keys(head.all.k, keys);
    const Tensor v = head.of_keys(head.all.v, keys);
    // Decoding has one query, which is not worth widening the keys and values for.
    if (q.rows == 1) {
      simd::dot_rows(scores.row<float>(), q.row<float>(), k);
      simd::scale(scores.row<float>(), scores.row<float>(), head.scale(), scores.cols);
    } else {
      gemm(scores, q, inner.widen(k), {.transpose_b = true, .scale = head.scale()});
    }
    for (int64_t i = 0; i < q.rows; ++i) {
      const Range seen = head.mask(scores.row<float>(i), queries.first + i, keys);
      if (seen.size() == 0) continue;
      float* row = scores.row<float>(i) + seen.first;
      if (head.is_capped()) simd::soft_cap(row, nullptr, row, head.all.softcap, seen.size());
      const float new_largest = std::max(largest[i], simd::max(row, seen.size()));
      const float rescale = std::exp(largest[i] - new_largest);
      largest[i] = new_largest;
      sums[i] = sums[i] * rescale + simd::exp_shifted(row, row, new_largest, seen.size());
      simd::scale(mixed.row<float>(i), mixed.row<float>(i), rescale, mixed.cols);
      head.drop(row, queries.first + i, keys.first + seen.first, seen.size());
    }
    if (q.rows == 1) return simd::mix_rows(mixed.row<float>(), scores.row<float>(), v);
    gemm(mixed, scores, inner.widen(v), {.write = Write::add});
  });

  for (int64_t i = 0; i < q.rows; ++i) {
    simd::scale(mixed.row<float>(i), mixed.row<float>(i), 1 / sums[i], mixed.cols);
    lse.row<float>(queries.first + i)[head.index] = largest[i] + std::log(sums[i]);
  }
  copy_tile(head.of_queries(out, queries), mixed);
}

struct BackwardInputs {
  Tensor out_gradient;
  Tensor lse;
  Tensor deltas;  // for each query and head, out . out_gradient: the mean gradient of its probabilities
};

// Everything about one tile that either pass needs, in fp32.
struct BackwardTile {
  BackwardTile(const BackwardInputs& inputs, const Head& head, Range queries, Range keys, Tiles tiles)
      : q(tiles.widen(head.of_queries(head.all.q, queries))),
        k(tiles.widen(head.of_keys(head.all.k, keys))),
        out_gradient(tiles.widen(head.of_queries(inputs.out_gradient, queries))),
        probabilities(tiles.take(q.rows, k.rows)),
        score_gradient(tiles.take(q.rows, k.rows)) {
    gemm(probabilities, q, k, {.transpose_b = true, .scale = head.scale()});
    gemm(score_gradient, out_gradient, tiles.widen(head.of_keys(head.all.v, keys)), {.transpose_b = true});
    float* slopes = tiles.take(1, k.rows).row<float>();  // of the soft cap, in one row
    for (int64_t i = 0; i < q.rows; ++i) {
      const int64_t query = queries.first + i;
      const Range seen = head.mask(probabilities.row<float>(i), query, keys);
      head.mask(score_gradient.row<float>(i), query, keys);
      float* probability = probabilities.row<float>(i) + seen.first;
      float* gradient = score_gradient.row<float>(i) + seen.first;
      if (head.is_capped()) simd::soft_cap(probability, slopes, probability, head.all.softcap, seen.size());
      simd::exp_shifted(probability, probability, inputs.lse.row<float>(query)[head.index], seen.size());
      head.drop(gradient, query, keys.first + seen.first, seen.size());
      simd::standardise(gradient, gradient, inputs.deltas.row<float>(query)[head.index], head.scale(), seen.size());
      simd::multiply(gradient, gradient, probability, seen.size());
      if (head.is_capped()) simd::multiply(gradient, gradient, slopes, seen.size());
      head.drop(probability, query, keys.first + seen.first, seen.size());
    }
  }

  Tensor q, k, out_gradient;
  Tensor probabilities;   // after dropout
  Tensor score_gradient;  // of q . k before scaling
};

void query_gradient(Tensor q_gradient, Tensor out, const BackwardInputs& inputs, const Head& head, Range queries,
                    Tiles tiles) {
  Tiles inner = tiles;
  const Tensor result = inner.widen(head.of_queries(out, queries));
  const Tensor incoming = inner.widen(head.of_queries(inputs.out_gradient, queries));
  for (int64_t i = 0; i < queries.size(); ++i) {
    inputs.deltas.row<float>(queries.first + i)[head.index] =
        simd::dot(result.row<float>(i), incoming.row<float>(i), result.cols);
  }
  const Tensor sums = tiles.take_zeroed(queries.size(), head.all.head_size);
  walk(head.keys_seen_by(queries), [&](Range keys) {
    const BackwardTile tile(inputs, head, queries, keys, tiles);
    gemm(sums, tile.score_gradient, tile.k, {.write = Write::add});
  });
  copy_tile(head.of_queries(q_gradient, queries), sums);
}

// Sums over the query heads that share `first_head`'s keys.
void key_gradients(const AttentionGradients& gradients, const BackwardInputs& inputs, const Head& first_head,
                   Range keys, Tiles tiles) {
  const Attention& all = first_head.all;
  const Tensor k_sums = tiles.take_zeroed(keys.size(), all.head_size);
  const Tensor v_sums = tiles.take_zeroed(keys.size(), all.head_size);
  for (int64_t sibling = 0; sibling < all.heads() / all.kv_heads(); ++sibling) {
    const Head head{all, first_head.index + sibling};
    walk(head.queries_seeing(keys), [&](Range queries) {
      const BackwardTile tile(inputs, head, queries, keys, tiles);
      gemm(k_sums, tile.score_gradient, tile.q, {.transpose_a = true, .write = Write::add});
      gemm(v_sums, tile.probabilities, tile.out_gradient, {.transpose_a = true, .write = Write::add});
    });
  }
  copy_tile(first_head.of_keys(gradients.k, keys), k_sums);
  copy_tile(first_head.of_keys(gradients.v, keys), v_sums);
}

}  // namespace

void CpuBackend::attention(Tensor out, Tensor lse, const Attention& attention) {
  if (attention.own_keys) {
    return for_each_task(out.rows * attention.heads(), workspace_.get(), [&](int64_t task, Tiles tiles) {
      const int64_t query = task / attention.heads();
      attend(out, lse, {attention, task % attention.heads()}, {query, query + 1}, tiles);
    });
  }
  const int64_t tiles_down = ceil_div(out.rows, kOwned);
  for_each_task(tiles_down * attention.heads(), workspace_.get(), [&](int64_t task, Tiles tiles) {
    attend(out, lse, {attention, task / tiles_down}, owned_range(task % tiles_down, out.rows), tiles);
  });
}

void CpuBackend::attention_backward(const AttentionGradients& gradients, Tensor scratch, Tensor out_gradient,
                                    Tensor out, Tensor lse, const Attention& attention) {
  const BackwardInputs inputs{out_gradient, lse, scratch};
  const int64_t tiles_down = ceil_div(out.rows, kOwned);
  for_each_task(tiles_down * attention.heads(), workspace_.get(), [&](int64_t task, Tiles tiles) {
    const Head head{attention, task / tiles_down};
    query_gradient(gradients.q, out, inputs, head, owned_range(task % tiles_down, out.rows), tiles);
  });
  for_each_task(tiles_down * attention.kv_heads(), workspace_.get(), [&](int64_t task, Tiles tiles) {
    const Head first_head{attention, task / tiles_down * (attention.heads() / attention.kv_heads())};
    key_gradients(gradients, inputs, first_head, owned_range(task % tiles_down, out.rows), tiles);
  });
}

}  // namespace finetune::cpu
