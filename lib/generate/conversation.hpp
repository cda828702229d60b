// A chat's messages, and the prompt for the next reply.
#pragma once

#include <optional>
#include <string>
#include <vector>

#include "chat/chat_template.hpp"
#include "model/spec.hpp"
#include "tokenizer/tokenizer.hpp"

namespace finetune {

class Conversation {
 public:
  Conversation(ChatTemplate chat_template, std::optional<std::string> system)
      : template_(std::move(chat_template)), system_(std::move(system)) {}

  // The user and the assistant speak in turn.
  void add_turn(std::string text) { turns_.push_back(std::move(text)); }
  // Forgets the oldest question and its answer. False if only the newest question is left.
  bool forget_oldest_exchange();
  std::string prompt() const;
  // That of a chat with this message alone.
  std::string prompt_for(const std::string& message) const;

  // What the template ends a turn with. A base model's config may not list these among its end tokens, `known`.
  struct Stops {
    std::optional<TokenId> reply;
    std::optional<TokenId> calls;  // after tool calls
    std::string text;              // what ends a reply, if that is no single token
  };
  Stops stops(const Tokenizer& tokenizer, const std::vector<TokenId>& known) const;
  std::optional<TokenId> end_of_turn(const Tokenizer& tokenizer) const { return stops(tokenizer, {}).reply; }

 private:
  Json messages(const std::vector<std::string>& turns) const;

  ChatTemplate template_;
  std::optional<std::string> system_;
  std::vector<std::string> turns_;
};

// The tokens that end a generated text. `chat` may be null.
std::vector<TokenId> end_tokens_for(const ModelSpec& spec, const Tokenizer& tokenizer, const Conversation* chat);

}  // namespace finetune
