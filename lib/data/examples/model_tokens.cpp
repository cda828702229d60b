#include "data/examples/model_tokens.hpp"

#include <algorithm>

#include "core/error.hpp"

namespace finetune {

const Tokenizer& ModelTokens::tokenizer() {
  const std::lock_guard lock(loading_);
  if (!tokenizer_) tokenizer_ = load_tokenizer(source_);
  return *tokenizer_;
}

std::vector<TokenId> ModelTokens::encode(std::string_view text, std::string_view place) {
  std::vector<TokenId> ids = tokenizer().encode(text);
  check_ids(ids, place);
  return ids;
}

void ModelTokens::check_ids(std::span<const TokenId> ids, std::string_view place) const {
  const auto beyond = std::find_if(ids.begin(), ids.end(), [&](TokenId id) { return id >= size_; });
  if (beyond != ids.end()) {
    throw InputError(
        "{}: the tokenizer gives id {}, but the model's vocabulary has {} tokens; use the tokenizer that "
        "belongs to {}",
        place, *beyond, size_, source_.name());
  }
}

std::optional<TokenId> ModelTokens::end_token() {
  if (const auto own = tokenizer().end_token(); own && *own < size_) return own;
  return end_tokens_.empty() ? std::nullopt : std::optional(end_tokens_.front());
}

TokenId ModelTokens::control_token(const std::string& code, std::string_view setting) {
  const std::vector<TokenId> ids = encode(code, setting);
  if (ids.size() != 1 || ids.front() == tokenizer().unknown_token()) {
    throw InputError("{}: \"{}\" is not a single token of the vocabulary; choose a word that is, such as \"Books\"",
                     setting, code);
  }
  return ids.front();
}

std::vector<TokenId> ModelTokens::encode_prompt(std::string_view text, std::string_view place, const std::string& code,
                                                std::string_view code_setting) {
  std::vector<TokenId> ids = encode(text, place);
  std::vector<TokenId> start = tokenizer().frame().before;
  if (ids.size() >= start.size() && std::equal(start.begin(), start.end(), ids.begin())) start.clear();
  if (!code.empty()) start.push_back(control_token(code, code_setting));
  ids.insert(ids.begin(), start.begin(), start.end());
  if (!ids.empty()) return ids;
  // What follows the end of one document is the start of any other.
  if (const auto end = end_token()) return {*end};
  throw InputError("{} is empty and the model has no token to start from; give some text, or {}", place, code_setting);
}

}  // namespace finetune
