// The tokens of one pass. Rows stand end to end with no padding; a position of 0 marks where each starts.
#pragma once

#include <span>
#include <vector>

#include "model/layers/pass.hpp"
#include "model/spec.hpp"

namespace finetune {

// Some of the tokens of a text whose earlier ones are in a cache.
struct CachedRun {
  int64_t slot = 0;
  int64_t cache_row = 0;  // of the text's first token
  int64_t cached = 0;     // how many come before these
  int64_t count = 0;
  int64_t text_length = 0;  // these may not be its last
};

struct TokenBatch {
  // The batch that needs the most memory of any with `sequences` of at most `length` tokens, for dry runs.
  static TokenBatch largest(int64_t sequences, int64_t length);

  // `labels` are unshifted, as in transformers: a token is trained to predict the next one's, unless it is negative.
  void add_row(std::span<const TokenId> row_ids, std::span<const TokenId> labels, int64_t first_slot);

  std::vector<TokenId> ids;
  std::vector<int32_t> positions;
  std::vector<int32_t> slots;       // each token's place in the global batch, which keys its dropout
  std::vector<int32_t> predictors;  // the tokens that have a target
  std::vector<TokenId> targets;
  // The most targets that any rank has in this micro-batch. All run the head as often, because it may communicate.
  int64_t max_targets = 0;
  // When generating: whose tokens these are, in order. Those of one token come first.
  std::vector<CachedRun> runs = {};
};

struct AttentionMask {
  Tensor window_left;  // how many earlier tokens each one attends to
  int64_t seen_pairs = 0;
};

// A TokenBatch in the arena.
struct DeviceTokens {
  // `for_backward` adds what scatters and dropout need.
  DeviceTokens(const Pass& pass, const ModelSpec& spec, const TokenBatch& batch, bool for_backward);

  int64_t count() const { return ids.indices.cols; }

  RowIndex ids;
  RowIndex learning_ids;  // for the backward pass: the same, with no row for the padding token
  RowIndex positions;
  Tensor rope_rows;  // of RoPE's tables: the positions, unless a text is long for LongRoPE
  RowIndex predictors;
  std::map<int64_t, AttentionMask> masks;  // for each `window` that a layer has
  Tensor targets;
  Tensor slots;
  int64_t max_targets;
  std::vector<CachedRun> runs;
  Tensor cache_rows;  // int32: where each token is kept, if there are runs
};

}  // namespace finetune
