// The whole model: its three uses of the embedding, the blocks and the head.
#pragma once

#include <functional>

#include "model/layers/block.hpp"
#include "model/layers/token_batch.hpp"

namespace finetune {

// Enough to keep the GEMMs efficient when generating or scoring.
constexpr int64_t kTokensAtOnce = 256;

struct BackwardOptions {
  float loss_scale = 1;  // what the summed loss is multiplied by before it is differentiated
  float dropout = 0;
  uint64_t dropout_key = 0;
  int64_t recomputed_blocks = 0;  // the first this many keep only their input
};

// Each block's keys and values, side by side, for the tokens so far.
struct KvCache {
  KvCache(const Pass& pass, const ModelSpec& spec, int64_t capacity);

  std::vector<Tensor> blocks;
  int64_t length = 0;
};

// Keeps the first `kept` tokens of a text, appends `ids`, and returns the logits for the token after them.
using Continuation = std::function<std::vector<float>(int64_t kept, std::span<const TokenId> ids)>;

class Transformer {
 public:
  // `slice_tokens` is how many tokens' logits exist at once.
  Transformer(const Pass& pass, const Architecture& model, int64_t slice_tokens)
      : pass_(pass), model_(model), slice_tokens_(slice_tokens) {}

  // Adds the batch's summed loss to `loss_sum`, which is fp32 [1].
  void add_loss(Tensor loss_sum, const TokenBatch& batch) const;
  // The same, and adds its gradient to the parameters'.
  void add_loss_and_gradient(Tensor loss_sum, const TokenBatch& batch, const BackwardOptions& options) const;
  // Finds where an overflow starts. `sums` is fp32, and gets the residual stream's sum before the first block and
  // after each one.
  void add_stream_sums(Tensor sums, const TokenBatch& batch) const;
  // Zeros for the above, from the arena.
  Tensor take_stream_sums() const;
  // The first module whose sum is not finite, or else the head.
  std::string first_overflow(Tensor sums) const;
  // A Continuation of the text in `cache`. Logits that are not finite are a RunError.
  std::vector<float> extend(KvCache& cache, int64_t kept, std::span<const TokenId> ids) const;

 private:
  struct Training;

  void acquire_resident() const;
  BlockInputs block_inputs(const DeviceTokens& tokens, const Dropout& dropout) const;
  Tensor forward(const DeviceTokens& tokens, const KvCache* cache, Tensor sums = {}) const;
  std::vector<float> append(KvCache& cache, std::span<const TokenId> ids) const;
  void train_from(int64_t index, Tensor x, const Training& training) const;
  GroupId group_after(int64_t index) const;

  Pass pass_;
  const Architecture& model_;
  int64_t slice_tokens_;
};

}  // namespace finetune
