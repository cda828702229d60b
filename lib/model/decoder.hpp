// Finds the next token of several texts at once. Each has a slot of the KV cache, which remembers the tokens that it
// holds. Only what no slot holds is computed, so a chat's earlier turns and a shared prompt are computed once.
#pragma once

#include <span>

#include "model/transformer.hpp"

namespace finetune {

// One text's part in a step.
struct Continuation {
  int64_t slot = 0;
  std::span<const TokenId> text;
  // Both lie in the vocabulary, and no token is listed twice.
  std::vector<TokenId> repeated = {};
  std::vector<TokenId> banned = {};
  float draw = 0;  // as in SampledRows
};

struct Decoded {
  TokenId token = 0;
  std::vector<float> logits;  // if they were asked for
};

class Decoder {
 public:
  // Changes the tokens on the device before they are read, so that several ranks can agree on them.
  using Agreement = std::function<void(Tensor tokens)>;

  // Takes the cache from the arena, for texts of up to `capacity` tokens. The references must outlive this.
  Decoder(const Pass& pass, const Architecture& model, const Transformer& transformer, int64_t slots, int64_t capacity,
          Agreement agree = {});

  int64_t slots() const { return std::ssize(slots_); }
  int64_t capacity() const { return capacity_; }

  // No two have the same slot. Logits that are not finite are a RunError.
  std::vector<Decoded> step(std::span<const Continuation> texts, const Sampling& sampling, bool keep_logits = false);
  // A slot's unused rows are otherwise left as they were, which would show when two back ends are compared.
  void zero_cache() const;
  // The step that takes the most memory, for dry runs.
  void take_largest_step();

 private:
  struct Slot {
    std::vector<TokenId> text;  // as far as it has been run
    bool is_long = false;       // LongRoPE turns every key of a long text differently
  };

  int64_t tokens_at_once() const { return std::max(kTokensAtOnce, slots()); }
  bool is_long(const Continuation& one) const;
  int64_t reusable(const Slot& slot, const Continuation& one) const;
  // Gives its slot the longest start of the text that any slot holds. False, with nothing done, if one of `earlier` is
  // about to compute a longer one.
  bool start(const Continuation& one, std::span<const Continuation* const> earlier);
  void copy_slot(int64_t to, int64_t from, int64_t tokens);
  CachedRun next_run(const Continuation& one, int64_t most) const;
  Tensor run(std::span<const Continuation> texts, std::vector<CachedRun> runs, int64_t head_slices, Tensor sums);
  // Leaves the residual stream of each text's last token in `lasts`, and the head to be run once.
  void run_all(std::span<const Continuation> texts, Tensor lasts);
  SampledRows upload_rows(std::span<const Continuation> texts) const;
  [[noreturn]] void report_overflow(const Continuation& one);

  const Pass& pass_;
  const Architecture& model_;
  const Transformer& transformer_;
  int64_t capacity_;
  Agreement agree_;
  KvCache cache_;
  std::optional<RopeSpec> rope_;
  bool is_recurrent_;
  std::vector<Slot> slots_;
};

}  // namespace finetune
