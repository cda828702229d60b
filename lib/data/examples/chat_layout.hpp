// Turns a chat into the texts to train on, in which each answer follows the prompt that would generate it.
//
// Turns share a text for as long as each prompt starts with the turn before it. Qwen3's template drops the reasoning
// of earlier answers and Mistral's moves the system prompt to the last question, so there a chat gives several texts.
#pragma once

#include "chat/chat_template.hpp"
#include "data/examples/model_tokens.hpp"
#include "data/examples/token_locator.hpp"

namespace finetune {

struct Chat;
class TurnEnding;

struct ChatText {
  std::string text;
  std::vector<TextSpan> answers;
};

// Several threads may use one at once.
class ChatLayout {
 public:
  ChatLayout(ModelTokens& tokens, const std::string& custom_template);

  const ChatTemplate& chat_template() const { return template_; }
  // Differs whenever the template, or anything it puts into every chat (such as the date), does.
  std::string fingerprint() const { return template_.text() + sample_; }

  // For a chat with no answers, the last text is all of it and has no spans; any before it hold the turns that it
  // abridges. Of very many texts, those whose prompt is longer than `most_tokens` may be left off, after some that are.
  std::vector<ChatText> lay_out(const Chat& chat, const std::string& place, int64_t most_tokens = INT64_MAX) const;

 private:
  ModelTokens& tokens_;
  ChatTemplate template_;
  std::string sample_;
  std::shared_ptr<const TurnEnding> usual_ending_;  // for chats with no variables, if the sample shows one
};

}  // namespace finetune
