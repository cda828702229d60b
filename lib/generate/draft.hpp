// One text while it is generated: what the model is asked for next, and what has been written.
#pragma once

#include <unordered_set>

#include "generate/stop_filter.hpp"
#include "generate/token_bans.hpp"
#include "model/decoder.hpp"
#include "unicode/utf8.hpp"

namespace finetune {

struct GenerationOptions {
  int64_t max_new_tokens = 0;
  int64_t max_length = INT64_MAX;  // with the prompt
  Sampling sampling;
  uint64_t seed = 0;
  int64_t first_number = 0;  // of the prompts, when several generators share them
  std::optional<TokenId> unpenalised;
  TokenBans bans;
  std::vector<std::string> stops;
  std::vector<TokenId> end_tokens;
  bool keep_logits = false;
};

struct Generation {
  std::string text;  // without the end token or the stop string
  std::vector<TokenId> ids;
  std::vector<std::vector<float>> logits;
  double seconds = 0;
};

class Draft {
 public:
  // `window` is the most tokens that the model sees at once. The text's random numbers follow from the seed and its
  // `number` alone. The references must outlive this.
  Draft(std::vector<TokenId> prompt, int64_t number, const ModelSpec& spec, int64_t window, const Tokenizer& tokenizer,
        const GenerationOptions& options);

  bool is_done() const;
  // Valid until the next call of `add`.
  Continuation request(int64_t slot) const;
  // Each returns the text that is now certain.
  std::string add(Decoded decoded);
  std::string finish();
  Generation take_result() { return std::move(result_); }

 private:
  void keep_latest(int64_t count);
  std::string write(const std::string& piece);

  const ModelSpec& spec_;
  int64_t window_;
  const Tokenizer& tokenizer_;
  const GenerationOptions& options_;
  uint64_t key_;
  std::vector<TokenId> whole_;
  std::vector<TokenId> seen_by_model_;
  std::unordered_set<TokenId> repeated_;
  Utf8Stream characters_;
  StopFilter filter_;
  bool ended_ = false;
  Generation result_;
};

}  // namespace finetune
