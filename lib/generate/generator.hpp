// Continues a prompt, a token at a time.
#pragma once

#include <functional>
#include <variant>

#include "generate/sampler.hpp"
#include "generate/token_bans.hpp"
#include "model/spec.hpp"

namespace finetune {

struct GenerationOptions {
  int64_t max_new_tokens = 0;
  int64_t max_length = INT64_MAX;  // with the prompt
  SamplingOptions sampling;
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

// Keeps the model's cache between prompts, so a conversation's earlier turns are not computed again.
class Generator {
 public:
  // A GreedyContinuation takes no notice of the temperature, and gives no logits to keep.
  using Model = std::variant<Continuation, GreedyContinuation>;

  // `window` is the most tokens that the model sees at once, and can cache.
  Generator(Model model, const ModelSpec& spec, int64_t window, const Tokenizer& tokenizer, GenerationOptions options);

  // `stream` gets the text as it comes, once for each token, and returns false to end it.
  Generation generate(std::vector<TokenId> text, const std::function<bool(std::string_view)>& stream);

 private:
  TokenId next_token(const std::vector<TokenId>& text, const TokenPenalties& penalties, Sampler& sampler,
                     Generation& result);
  void keep_latest(std::vector<TokenId>& text, int64_t count) const;

  Model model_;
  int64_t vocab_size_;
  int64_t window_;
  bool coded_;  // a text's first token is a control code, and stays in the window
  const Tokenizer& tokenizer_;
  GenerationOptions options_;
  std::vector<TokenId> cached_;
};

}  // namespace finetune
