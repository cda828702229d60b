// The grouped arguments of the back end's operations.
#pragma once

#include "core/random.hpp"
#include "core/tensor.hpp"

namespace finetune {

// Whether an operation replaces its output or adds to it. Only fp32 outputs are added to, except by `matmul`, `copy`
// and `copy_rounded`.
enum class Write { replace, add };

// Picks a row of a table for each token. The table may be a slice: it then holds the rows from `first_row` on, and
// tokens whose index lies outside it are left alone.
struct RowIndex {
  Tensor indices;  // int32, one per token
  Tensor order;    // int32: the tokens, stably sorted by index. Only scatters need it
  int64_t first_row = 0;
  float scale = 1;
};

// Element `index` of a token survives when random_bits(dropout_key(key, slot, stream), index) is at least
// dropout_threshold(probability), and is then divided by 1 - probability.
struct Dropout {
  float probability = 0;  // 0 turns it off, and `slots` may then be absent
  uint64_t key = 0;
  Tensor slots;  // int32: each token's place in the global batch

  Dropout of_rows(int64_t first, int64_t count) const { return {probability, key, slots.slice_cols(first, count)}; }
};

FINETUNE_HOST_DEVICE constexpr uint64_t dropout_key(uint64_t key, int32_t slot, int32_t stream) {
  return derive_key(key, (static_cast<uint64_t>(stream) << 32) + static_cast<uint32_t>(slot));
}

FINETUNE_HOST_DEVICE constexpr uint32_t dropout_threshold(float probability) {
  return static_cast<uint32_t>(probability * 4294967296.0F);
}

// RMSNorm is LayerNorm with the mean taken to be 0.
enum class NormKind { layer, rms };

// The vectors are fp32.
struct Norm {
  Tensor weight;
  Tensor bias;  // optional
  float epsilon = 0;
  NormKind kind = NormKind::layer;
  float weight_offset = 0;  // is added to the weight
  // The forward pass alone reads these, and both are optional.
  Tensor row_scales = {};  // dense: what each row was multiplied by, which the epsilon then follows
  Tensor residual = {};    // fp32: is added to the output
};

// Where a norm's backward pass adds its parameters' gradients; absent when they are frozen.
struct NormGradients {
  Tensor weight;
  Tensor bias;
};

// The gradient of a residual branch: that of the stream, times the branch's dropout mask and its scale.
struct BranchGradient {
  Tensor values;
  Dropout dropout = {};
  float scale = 1;
};

// What a norm's backward pass can write on the way, for the GEMMs that follow it. Both are optional, and `out` is typed
// like the gradient of the norm's output. One of them may be that gradient.
struct NormByproducts {
  Tensor out;  // of the forward pass
  BranchGradient branch = {};
};

struct GemmArgs {
  bool transpose_a = false;
  bool transpose_b = false;
  Write write = Write::replace;
  Tensor bias = {};  // optional, fp32: added to every row
  float scale = 1;   // of the product alone
  // Optional, and only for an fp32 output that is replaced: an fp32 matrix to add. It may be the output itself.
  Tensor residual = {};
};

// A matrix with an optional fp32 vector added to every row as it is read, which saves the bias a pass of its own.
struct Biased {
  Tensor values;
  Tensor bias = {};
};

enum class Activation { gelu_tanh, gelu_erf, relu, silu, sigmoid };

// A gated linear unit: activation(gate) * up.
struct Gating {
  Activation activation = Activation::silu;
  // Optional, dense fp32, and written by the forward pass. Each row of the product is multiplied by its `row_scale`,
  // which keeps a product of two large factors within fp16 and loses no bit.
  Tensor row_scales = {};
};

// The largest power of two, up to 1, that brings `largest` below 64. A row that was scaled any less would have a
// gradient too small for fp16.
FINETUNE_HOST_DEVICE constexpr float row_scale(float largest) {
  float scale = 1;
  while (scale * largest >= 64 && scale > 0x1p-40F) scale /= 2;
  return scale;
}

// All that happens to a token's queries, keys and values between their projection and attention. Each step is optional,
// and the vectors are fp32.
struct Rope {
  int64_t head_size = 0;  // one that attention takes
  int64_t query_cols = 0;
  // First, this is added to all three.
  Tensor bias = {};
  // Then each head of the queries and of the keys goes through RMSNorm.
  Tensor query_weight = {};
  Tensor key_weight = {};
  float epsilon = 0;
  // Then, in those heads, elements j and j + table.cols / 2 rotate as a pair by the j-th angle, and the rest stay.
  Tensor table = {};        // fp32: a position's cosines, then its sines. A row's length is one that a head may have
  Tensor positions = {};    // int32, one per token
  float weight_offset = 0;  // is added to the norms' weights
  // Last, the queries are multiplied by their position's.
  Tensor query_scales = {};
};

// Absent when the weights are absent or frozen.
struct RopeGradients {
  Tensor query_weight;
  Tensor key_weight;
};

// Causal attention over a flat list of tokens.
//
// Query i sits at key number `i + k.rows - q.rows` (a KV cache has more keys than queries). It sees that key and the
// window_left[i] keys before it, which is how rows of unequal length share a batch with no padding. The first key a
// query sees never comes before that of the query ahead of it.
//
// q has heads * head_size columns. k and v may have fewer heads, each serving that many neighbouring query heads.
// For dropout, the stream is the query's head and the index is how far the key lies behind the query.
struct Attention {
  Tensor q, k, v;      // one dtype; usually column slices of a wider matrix
  Tensor window_left;  // int32, one per query
  int64_t head_size = 0;
  Dropout dropout = {};
  float scale = 0;         // of the scores; 0 means 1 / sqrt(head_size)
  int64_t seen_pairs = 0;  // of a query and a key, in one head. Only estimates of time read it
  float softcap = 0;       // unless it is 0, a scaled score becomes softcap * tanh(score / softcap)

  // Optional, int32, and only without dropout: the key at which each query sits instead, in any order. Each query is
  // then that of another text in a cache of several.
  Tensor own_keys = {};

  int64_t heads() const { return q.cols / head_size; }
  int64_t kv_heads() const { return k.cols / head_size; }
};

struct AttentionGradients {
  Tensor q, k, v;
};

enum class Summand { values, squares };

// The first `size` columns of a matrix of logits. Unless `softcap` is 0, each counts as softcap * tanh(logit /
// softcap).
struct LogitColumns {
  int64_t size = 0;
  float softcap = 0;
};

// Row t has the weight scale * each[t].
struct RowWeights {
  float scale = 1;
  Tensor each = {};  // optional, dense fp32
};

// How a token is chosen from a row of logits. The steps come in this order, which is that of transformers, and keep
// any ties at their borders.
struct Sampling {
  // A repeated token's logit is divided by this, or multiplied by it if negative.
  float repetition_penalty = 1;
  float temperature = 0;  // 0 takes the largest logit, and of equals the first
  int32_t top_k = 0;      // 0 is off
  float top_p = 1;
  float min_p = 0;  // as a share of the likeliest token's probability
};

// What differs from row to row.
struct SampledRows {
  // int32: the repeated tokens, and the complement (~id) of each that is never chosen. A row lists none twice.
  Tensor listed;
  Tensor list_ends;  // int32: where each row's part of that ends
  // Dense fp32, from 0 up to 1. The token is the first at which the cumulative probability passes this.
  Tensor draws;
};

// Element i of a vector is rounded by random_bits(key, first + i), so the pieces that it is cut into change nothing.
struct Rounding {
  uint64_t key = 0;
  int64_t first = 0;

  FINETUNE_HOST_DEVICE uint32_t bits_for(int64_t i) const { return random_bits(key, static_cast<uint32_t>(first + i)); }
  Rounding from(int64_t i) const { return {key, first + i}; }
};

enum class OptimizerKind { adamw, adamw8bit, adagrad };

// One update, as torch.optim.AdamW and torch.optim.Adagrad define it. backend/optimizer_math.hpp has the formulas.
struct OptimizerStep {
  OptimizerKind kind = OptimizerKind::adamw;
  int64_t step = 1;  // from 1
  double learning_rate = 0;
  double beta1 = 0;
  double beta2 = 0;
  double epsilon = 0;
  double weight_decay = 0;
  double gradient_scale = 1;  // undoes the loss scale and clips
  Rounding rounding = {};     // of 16-bit master weights
};

// Vectors of equal length, a multiple of kQuantisationBlock. All zero before the first step.
struct OptimizerState {
  Tensor first;   // AdamW's first moment, fp32 or uint8; absent for Adagrad
  Tensor second;  // AdamW's second moment, fp32 or uint8; Adagrad's sum of squares
  Tensor scales;  // adamw8bit only, fp32: two per block, of `first` and then of `second`
};

constexpr int64_t kQuantisationBlock = 256;

}  // namespace finetune
