// The whole model, from token ids to the loss or to logits: the embedding, the blocks and the head.
#pragma once

#include <functional>

#include "model/layers/head.hpp"

namespace finetune {

// Enough to keep the GEMMs efficient when generating or scoring.
constexpr int64_t kTokensAtOnce = 256;

// How much each target's cross-entropy counts in what is differentiated. With no `each`, they all count once.
struct TargetWeights {
  // Gives a weight for each of the batch's targets. It gets their log-probabilities if `needs_scores` is set, which
  // may cost more forward passes of the head, and makes the host wait.
  std::function<std::vector<float>(std::span<const float> log_probs)> each;
  bool needs_scores = false;
  float temperature = 1;  // divides the logits
};

struct BackwardOptions {
  float loss_scale = 1;  // what the weighted sum is multiplied by before it is differentiated
  TargetWeights weights;
  float dropout = 0;
  uint64_t dropout_key = 0;
  int64_t recomputed_blocks = 0;  // activation checkpointing: the first this many keep only their input
  int64_t offloaded_inputs = 0;   // of those, the first this many keep it in host RAM; the last of them never does
};

// What each block's mixer keeps of several texts, each in a slot.
struct KvCache {
  KvCache(const Pass& pass, const Architecture& model, int64_t slots, int64_t capacity);

  std::vector<Tensor> blocks;  // a row for each token, slot after slot; absent for a mixer that keeps none
  std::vector<Tensor> states;  // a row for each slot; absent unless the mixer is recurrent
};

class Transformer {
 public:
  // `slice_tokens` is how many tokens' logits exist at once. A block that saves no activations takes
  // `feed_forward_tokens` through its feed-forward at once, or all if that is 0.
  Transformer(const Pass& pass, const Architecture& model, int64_t slice_tokens, int64_t feed_forward_tokens)
      : pass_(pass), model_(model), slice_tokens_(slice_tokens), feed_forward_tokens_(feed_forward_tokens) {}

  // Adds the batch's summed cross-entropy to `loss_sum`, which is fp32 [1].
  void add_loss(Tensor loss_sum, const TokenBatch& batch) const;
  // Each target's log-probability. With `as_in_training`, the logits are rounded as they are there.
  std::vector<float> score(const TokenBatch& batch, float temperature, bool as_in_training) const;
  // As `add_loss`, and adds the gradient of the weighted sum to the parameters'.
  void add_loss_and_gradient(Tensor loss_sum, const TokenBatch& batch, const BackwardOptions& options) const;
  // Finds where an overflow starts. `sums` is fp32, and gets the residual stream's sum before the first block and
  // after each one.
  void add_stream_sums(Tensor sums, const TokenBatch& batch) const;
  // Zeros for the above, from the arena.
  Tensor take_stream_sums() const;
  // The first module whose sum is not finite, or else the head.
  std::string first_overflow(Tensor sums) const;

  // Runs a batch's `runs` and adds them to `cache`. Returns the residual stream, from the arena. The caller then runs
  // the head `head_slices` times. `sums` is optional, and is as above.
  Tensor extend(const KvCache& cache, const TokenBatch& batch, int64_t head_slices, Tensor sums = {}) const;

 private:
  struct Training;

  void begin_pass(const PassShape& shape) const;
  void forward_to_loss(const DeviceTokens& tokens, HeadLoss loss) const;
  std::vector<float> download_log_probs(Tensor losses) const;
  Tensor forward(const DeviceTokens& tokens, int64_t head_slices, const KvCache* cache, Tensor sums = {}) const;
  void run_block(int64_t index, const LayerInputs& inputs, Tensor out, Tensor x) const;
  void recompute_and_go_back(int64_t index, Tensor x, const Training& training) const;
  void train_offloaded(Tensor x, const Training& training) const;
  void train_from(int64_t index, Tensor x, const Training& training) const;
  void train_head(Tensor x, const Training& training) const;

  Pass pass_;
  const Architecture& model_;
  int64_t slice_tokens_;
  int64_t feed_forward_tokens_;
};

}  // namespace finetune
