// Renders a chat, and finds the assistant's turns in the text.
//
// A template does not say where a turn is. Nor is the rendering of a chat's first turns always the start of the whole:
// Qwen3's drops the reasoning of earlier answers, and Mistral's moves the system prompt to the last question. So the
// chat is rendered again with a mark after each message's text. An answer starts where the prompt to generate it would
// have ended, counted from the mark before it, and runs to the first end-of-turn token after its own mark.
#pragma once

#include "data/model_tokens.hpp"
#include "data/token_locator.hpp"
#include "text/chat_template.hpp"

namespace finetune {

struct Chat;

struct ChatText {
  std::string text;
  std::vector<TextSpan> answers;
  int64_t endless_answers = 0;  // that no token closes
  int64_t left_out = 0;         // messages whose text or tool calls the template does not print
};

// Several threads may use one at once.
class ChatLayout {
 public:
  ChatLayout(ModelTokens& tokens, const std::string& custom_template);

  const ChatTemplate& chat_template() const { return template_; }
  // Differs whenever the template, or anything it puts into every chat (such as the date), does.
  std::string fingerprint() const { return template_.text() + sample_; }
  // One text, unless the template rewrites earlier turns.
  std::vector<ChatText> lay_out(const Chat& chat, const std::string& place) const;

 private:
  struct Marked;
  class AnswerFinder;

  int64_t calls_left_out(const Chat& chat, const std::string& text) const;
  Marked render_marked(const Json& messages, bool add_generation_prompt, const Json& variables) const;

  ChatTemplate template_;
  std::string sample_;
  std::string header_;                 // what the generation prompt adds
  std::vector<std::string> closings_;  // the texts that end an answer
};

}  // namespace finetune
