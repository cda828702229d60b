#include "chat/turn_ending.hpp"

#include <algorithm>

namespace finetune {
namespace {

// Enough to hold any special token, in whole characters.
std::string_view last_bytes(std::string_view text) {
  size_t start = text.size() - std::min<size_t>(text.size(), 128);
  while (start > 0 && (text[start] & 0xc0) == 0x80) --start;
  return text.substr(start);
}

}  // namespace

TurnEnding::TurnEnding(const Rendering& rendering, const Messages& opening, const Tokenizer& tokenizer,
                       std::vector<TokenId> stops)
    : tokenizer_(&tokenizer), stops_(std::move(stops)) {
  if (const std::optional<TokenId> end = tokenizer.end_token()) stops_.push_back(*end);
  const std::string mark = numbered_mark(0);
  const Json reply = {{"role", "assistant"}, {"content", mark}};
  const Json question = {{"role", "user"}, {"content", "Why?"}};
  const auto after_reply = [&](const Messages& messages) -> std::string {
    const std::string text = rendering.attempt(messages).value_or("");
    const size_t at = text.rfind(mark);
    return at == std::string::npos ? "" : text.substr(at + mark.size());
  };
  const std::string tail = after_reply(followed_by(opening, reply));
  // What is also there when the chat goes on is the turn's own. Phi-3 adds an end of text, and others a new heading.
  const size_t own = shared_start(tail, after_reply(followed_by(followed_by(opening, reply), question)));
  token_ = closing_token(tail, own);
  if (!token_) token_ = closing_token(tail, tail.size());
  if (token_) {
    closing_ = spelling(*token_);
  } else {
    closing_ = trim_end(std::string_view(tail).substr(0, own));
    if (closing_.empty() && !rendering.attempt(opening).value_or("").ends_with(tail)) closing_ = trim_end(tail);
    closing_ = std::string(trim_start(closing_));
  }
  const size_t at = tail.find(closing_);
  after_ = at == std::string::npos ? "" : tail.substr(at + closing_.size());
}

bool TurnEnding::is_stop(TokenId id) const { return std::ranges::count(stops_, id) > 0 && !spelling(id).empty(); }

bool TurnEnding::is_special(TokenId id) const {
  return is_stop(id) || (tokenizer_->is_special(id) && id != tokenizer_->unknown_token());
}

std::string TurnEnding::spelling(TokenId id) const {
  return std::string(trim_start(trim_end(tokenizer_->decode({&id, 1}, std::nullopt))));
}

std::optional<TokenId> TurnEnding::closing_token(std::string_view tail, size_t searched) const {
  std::vector<TokenId> ids = tokenizer_->encode_continuation(tail.substr(0, searched));
  if (const auto stop = std::ranges::find_if(ids, [&](TokenId id) { return is_stop(id); }); stop != ids.end()) {
    return *stop;
  }
  std::erase_if(ids, [&](TokenId id) { return spelling(id).empty(); });
  if (ids.empty()) return std::nullopt;
  // Command R closes the response and then the turn. An added token need not be marked special.
  const std::string last = spelling(ids.back());
  const bool is_tag =
      last.size() > 2 && last.front() == '<' && last.back() == '>' && ids.back() != tokenizer_->unknown_token();
  const bool ends_tail = trim_end(tail).ends_with(last);
  if (ends_tail && is_special(ids.back())) return ids.back();
  const auto special = std::ranges::find_if(ids, [&](TokenId id) { return is_special(id); });
  if (special != ids.end()) return *special;
  return ends_tail && is_tag ? std::optional(ids.back()) : std::nullopt;
}

std::optional<TokenId> TurnEnding::last_special(std::string_view text) const {
  const std::vector<TokenId> ids = tokenizer_->encode_continuation(last_bytes(text));
  return !ids.empty() && is_special(ids.back()) ? std::optional(ids.back()) : std::nullopt;
}

TurnEnding::End TurnEnding::find(std::string_view turn, bool has_calls) const {
  const std::string_view own = turn.ends_with(after_) ? turn.substr(0, turn.size() - after_.size()) : turn;
  const std::string_view words = trim_end(own);
  if (!closing_.empty() && words.ends_with(closing_)) return {words.size(), true};
  // A call may have an end token of its own, or follow the one that ends the text.
  if (const auto last = last_special(words); last && (has_calls || is_stop(*last))) return {words.size(), true};
  if (closing_.empty()) return {words.size(), false};
  const size_t at = words.rfind(closing_);
  if (has_calls) return {words.size(), at != std::string_view::npos || !token_};
  return at == std::string_view::npos ? End{words.size(), false} : End{at + closing_.size(), true};
}

std::string TurnEnding::next_heading(const Rendering& rendering, const Messages& through_turn,
                                     std::string_view turn) const {
  const std::string mark = numbered_mark(0);
  const Json next = {{"role", calls_tools(*through_turn.back()) ? "tool" : "user"}, {"content", mark}};
  const std::string longer = rendering.attempt(followed_by(through_turn, next)).value_or("");
  const std::string_view before_next = std::string_view(longer).substr(0, longer.rfind(mark));
  for (const TokenId stop : stops_) {
    const std::string heading = spelling(stop);
    const size_t at = heading.empty() ? std::string_view::npos : before_next.rfind(heading);
    if (at == std::string_view::npos) continue;
    // The turn may have lost its reasoning by now, but it still ends as it did.
    const std::string_view words = trim_end(before_next.substr(0, at));
    if (turn.empty() || words.ends_with(turn.back())) {
      return std::string(before_next.substr(words.size(), at - words.size())) + heading;
    }
  }
  return "";
}

}  // namespace finetune
