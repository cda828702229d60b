// A model's tokens. The tokenizer is loaded on first use, so rows of ids need none. Several threads may
// encode at once.
#pragma once

#include <mutex>

#include "tokenizer/tokenizer.hpp"

namespace finetune {

class ModelTokens {
 public:
  ModelTokens(ModelSource& source, int64_t size, std::vector<TokenId> end_tokens)
      : source_(source), size_(size), end_tokens_(std::move(end_tokens)) {}

  int64_t size() const { return size_; }
  ModelSource& source() const { return source_; }
  // Those of the model's config, at which generation stops.
  const std::vector<TokenId>& stop_tokens() const { return end_tokens_; }
  const Tokenizer& tokenizer();
  // Checks that the model has every id. `place` is for messages.
  std::vector<TokenId> encode(std::string_view text, std::string_view place);
  void check_ids(std::span<const TokenId> ids, std::string_view place) const;
  std::optional<TokenId> end_token();
  // The single token that a control code is. `setting` is the key or flag it came from.
  TokenId control_token(const std::string& code, std::string_view setting);
  // A text to continue, opened as a document is in training. `code` may be empty.
  std::vector<TokenId> encode_prompt(std::string_view text, std::string_view place, const std::string& code,
                                     std::string_view code_setting);

 private:
  ModelSource& source_;
  int64_t size_;
  std::vector<TokenId> end_tokens_;
  std::mutex loading_;
  std::unique_ptr<Tokenizer> tokenizer_;
};

}  // namespace finetune
