#include "data/examples/token_locator.hpp"

#include <algorithm>

namespace finetune {
namespace {

class TokenLocator {
 public:
  struct Boundary {
    size_t tokens_before;  // those wholly before it
    bool splits_token;
  };

  TokenLocator(const Tokenizer& tokenizer, std::string_view text, std::span<const TokenId> ids)
      : tokenizer_(tokenizer), text_(text), ids_(ids) {}

  // Encodes the text up to `offset`, and sees how far that agrees with the ids of the whole.
  Boundary at(size_t offset) {
    if (offset == text_.size()) return {ids_.size(), false};
    if (offset < cut_) cut_ = tokens_to_cut_ = 0;
    if (const auto step = tokenizer_.last_safe_cut(text_.substr(cut_, offset - cut_))) {
      tokens_to_cut_ = std::min(tokens_to_cut_ + encode_to(cut_ + *step).size(), ids_.size());
      cut_ += *step;
    }
    const std::vector<TokenId> tail = encode_to(offset);
    const auto [own, whole] = std::mismatch(tail.begin(), tail.end(), ids_.begin() + tokens_to_cut_, ids_.end());
    auto index = static_cast<size_t>(whole - ids_.begin());
    // What follows may have split the last bytes differently, as GPT-2 does a blank line before a word.
    size_t bytes_left = tokenizer_.decode({own, tail.end()}, previous(index)).size();
    for (; bytes_left > 0 && index < ids_.size(); ++index) {
      const size_t bytes = tokenizer_.decode(ids_.subspan(index, 1), previous(index)).size();
      if (bytes > bytes_left) return {index, true};
      bytes_left -= bytes;
    }
    return {index, false};
  }

 private:
  std::vector<TokenId> encode_to(size_t offset) const {
    const std::string_view part = text_.substr(cut_, offset - cut_);
    return cut_ == 0 ? tokenizer_.encode(part) : tokenizer_.encode_continuation(part);
  }

  std::optional<TokenId> previous(size_t index) const {
    return index == 0 ? std::nullopt : std::optional(ids_[index - 1]);
  }

  const Tokenizer& tokenizer_;
  std::string_view text_;
  std::span<const TokenId> ids_;
  // Nothing before a safe cut is encoded again, so a chat of many turns takes time in proportion.
  size_t cut_ = 0;
  size_t tokens_to_cut_ = 0;
};

}  // namespace

std::vector<TextSpan> locate_tokens(const Tokenizer& tokenizer, std::string_view text, std::span<const TokenId> ids,
                                    std::span<const TextSpan> spans) {
  TokenLocator locator(tokenizer, text, ids);
  std::vector<TextSpan> located;
  for (const TextSpan& span : spans) {
    if (span.begin >= span.end) continue;
    const size_t begin = locator.at(span.begin).tokens_before;
    const TokenLocator::Boundary end = locator.at(span.end);
    located.push_back({begin, std::max(begin, end.tokens_before + (end.splits_token ? 1 : 0))});
  }
  return located;
}

}  // namespace finetune
