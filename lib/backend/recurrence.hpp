// The arguments of the operations that carry something from one token to the next. Their tokens are a flat list of
// packed rows, and whatever is carried starts afresh at a position of 0.
#pragma once

#include "core/arithmetic.hpp"
#include "core/tensor.hpp"

namespace finetune {

constexpr int kMaxTaps = 4;

// A causal depthwise convolution, as torch.nn.Conv1d has it: a channel's last tap weighs the token's own input. It
// takes one of two forms:
//
//   with gates   out = out_gate * (convolve(in_gate * x) + bias)
//   without      out = silu(convolve(x) + bias)
//
// `x` and `in_gate` may have more rows than there are tokens. Those come first, and are what a cache kept of the text.
struct ShortConvolution {
  Tensor x;
  Tensor in_gate = {};
  Tensor out_gate = {};
  Tensor weight = {};     // dense fp32 [channels, taps]
  Tensor bias = {};       // optional, fp32
  Tensor positions = {};  // int32, one per token
};

// Those of the inputs are replaced. Those of the parameters are added to, and are absent when these are frozen.
struct ShortConvolutionGradients {
  Tensor x;
  Tensor in_gate = {};
  Tensor out_gate = {};
  Tensor weight = {};
  Tensor bias = {};
};

// The delta rule takes this many tokens as one set of GEMMs.
constexpr int kDeltaChunk = 32;
constexpr int kMaxDeltaHeadSize = 128;
// Added to the squared length of a query or a key.
constexpr float kDeltaEpsilon = 1e-6F;

// The gated delta rule. Each value head has a state S of key_size x value_size. With q and k scaled to unit length, a
// token does this:
//
//   S *= exp(-exp(log_rate) * softplus(decay + decay_bias))
//   S += k^T (sigmoid(step) * (v - k S))
//   out = q S / sqrt(key_size)
//
// q and k may have fewer heads than v, each serving that many neighbouring value heads. Neither size of head exceeds
// kMaxDeltaHeadSize. `step` and `decay` have any dtype, and all else is fp32.
struct DeltaRule {
  Tensor q, k, v;
  Tensor step, decay;           // [tokens, heads]
  Tensor log_rate, decay_bias;  // one per head
  Tensor positions;             // int32, one per token
  int64_t key_size = 0;
  Tensor state = {};  // [heads * key_size, value_size], before the first token; absent for zeros

  FINETUNE_HOST_DEVICE int64_t tokens() const { return v.rows; }
  FINETUNE_HOST_DEVICE int64_t chunks() const { return ceil_div(v.rows, kDeltaChunk); }
  FINETUNE_HOST_DEVICE int64_t heads() const { return step.cols; }
  int64_t key_heads() const { return k.cols / key_size; }
  int64_t value_size() const { return v.cols / heads(); }
};

struct DeltaRuleGradients {
  Tensor step, decay;           // replaced
  Tensor log_rate, decay_bias;  // added to; absent when frozen
  // Like the state. It goes in as the gradient of the state after the last token, and comes out as that of the first.
  Tensor state;
};

// Dense fp32 room for one call. It holds two states for every chunk, so callers take a long text in segments.
struct DeltaRuleScratch {
  // take(rows, cols) gives a tensor.
  template <class Take>
  static DeltaRuleScratch for_forward(const DeltaRule& rule, const Take& take) {
    return {.terms = take(rule.chunks() * rule.heads() * kTermRows, kDeltaChunk)};
  }
  template <class Take>
  static DeltaRuleScratch for_backward(const DeltaRule& rule, const Take& take) {
    const auto states = [&] { return take(rule.chunks() * rule.heads() * rule.key_size, rule.value_size()); };
    const auto for_heads = [&](int64_t size) { return take(rule.tokens(), rule.heads() * size); };
    return {for_forward(rule, take).terms,
            states(),
            states(),
            for_heads(rule.value_size()),
            for_heads(rule.value_size()),
            for_heads(rule.key_size),
            for_heads(rule.key_size),
            take(rule.chunks(), 2 * rule.heads())};
  }

  // Two square tiles, and a few numbers for each token.
  static constexpr int kTermRows = 2 * kDeltaChunk + 8;

  Tensor terms;                               // for each chunk and head, what does not depend on the state
  Tensor states = {}, state_gradients = {};   // at each chunk's start, and at its end
  Tensor deltas = {}, error_gradients = {};   // what each token writes, and the gradient of its weighted error
  Tensor q_gradients = {}, k_gradients = {};  // of the scaled q and k, for each value head
  Tensor rate_gradients = {};                 // each chunk's part of those of `log_rate`, then of `decay_bias`
};

}  // namespace finetune
