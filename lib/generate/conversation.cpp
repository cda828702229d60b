#include "generate/conversation.hpp"

#include <algorithm>

#include "chat/chat_fitting.hpp"
#include "chat/turn_layout.hpp"
#include "core/error.hpp"

namespace finetune {
namespace {

// The special token that ends a turn of `count` tool calls. Nothing if the template cannot write one.
std::optional<TokenId> end_of_calls(const ChatTemplate& chat_template, Json messages, int count,
                                    const Tokenizer& tokenizer, const TurnEnding& ending) {
  const Json call = {
      {"id", "call00001"}, {"type", "function"}, {"function", {{"name", "f"}, {"arguments", {{"a", 1}}}}}};
  const size_t answer = messages.size();
  messages.push_back({{"role", "assistant"}, {"tool_calls", Json(count, call)}});
  try {
    const FittedChat chat = fit_chat(chat_template, messages, Json::object(), {answer});
    const TurnText turn = lay_out_turn({chat_template, chat.variables}, ending, opening_of(chat.messages),
                                       chat.answer(answer), /*is_cut=*/false);
    const std::string text = turn.text.substr(turn.begin, turn.end - turn.begin);
    const std::optional<TokenId> last = ending.last_special(text);
    // One that closes each call does not end the turn.
    return std::ranges::count(tokenizer.encode_continuation(text), last) == 1 ? last : std::nullopt;
  } catch (const InputError&) {
    if (count == 1) return std::nullopt;
    messages.erase(answer);
    return end_of_calls(chat_template, std::move(messages), 1, tokenizer, ending);
  }
}

}  // namespace

Json Conversation::messages(const std::vector<std::string>& turns) const {
  Json messages = Json::array();
  if (system_) messages.push_back({{"role", "system"}, {"content", *system_}});
  for (size_t i = 0; i < turns.size(); ++i)
    messages.push_back({{"role", i % 2 == 0 ? "user" : "assistant"}, {"content", turns[i]}});
  return messages;
}

std::string Conversation::prompt() const {
  return template_.render(messages(turns_), /*add_generation_prompt=*/true, Json());
}

std::string Conversation::prompt_for(const std::string& message) const {
  return template_.render(messages({message}), /*add_generation_prompt=*/true, Json());
}

bool Conversation::forget_oldest_exchange() {
  if (turns_.size() < 3) return false;
  turns_.erase(turns_.begin(), turns_.begin() + 2);
  return true;
}

Conversation::Stops Conversation::stops(const Tokenizer& tokenizer, const std::vector<TokenId>& known) const {
  const Json none;
  const Rendering rendering{template_, none};
  Json opening = messages({"Hello"});
  // A template may insist on a system prompt.
  if (!system_ && !rendering.attempt(opening_of(opening), true)) {
    opening.insert(opening.begin(), Json{{"role", "system"}, {"content", "Be brief."}});
  }
  const TurnEnding ending(rendering, opening_of(opening), tokenizer, known);
  return {.reply = ending.token(),
          .calls = end_of_calls(template_, opening, 2, tokenizer, ending),
          .text = ending.token() ? "" : ending.closing()};
}

std::vector<TokenId> end_tokens_for(const ModelSpec& spec, const Tokenizer& tokenizer, const Conversation* chat) {
  std::vector<TokenId> ends = spec.end_tokens;
  const Conversation::Stops stops = chat != nullptr ? chat->stops(tokenizer, ends) : Conversation::Stops();
  for (const auto end : {tokenizer.end_token(), stops.reply, stops.calls}) {
    if (end && std::ranges::count(ends, *end) == 0) ends.push_back(*end);
  }
  return ends;
}

}  // namespace finetune
