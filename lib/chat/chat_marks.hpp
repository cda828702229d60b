// Finds what a template leaves out of a chat, or garbles, by marking each piece of each message.
#pragma once

#include <set>
#include <tuple>

#include "chat/rendering.hpp"

namespace finetune {

inline constexpr std::string_view kThinkOpen = "<think>";
inline constexpr std::string_view kThinkClose = "</think>";
inline constexpr const char* kReasoningFields[] = {"reasoning_content", "thinking", "reasoning"};

// The reasoning that a message has in a field. Empty if it has none.
std::string_view reasoning_of(const Json& message);
// Writes each call's arguments as `tojson` would.
void write_arguments_as_text(Json& messages);

struct Omissions {
  std::string refusal;        // the first reason not to train on the chat as it is spelled
  bool raises = false;        // the template does not render it at all
  size_t missing = 0;         // pieces that are never printed
  size_t garbled = 0;         // arguments in Python's syntax or escaped twice
  std::set<size_t> cut;       // the answers whose own turn loses the start of their content, or puts it after </think>
  std::set<size_t> abridged;  // the answers whose turn or prompt loses anything in the whole chat's rendering

  // The less the better.
  auto gravity() const { return std::tuple(raises, missing, garbled + cut.size()); }
};

// A piece counts as printed if the turn or the prompt that it first belongs to has it.
Omissions find_omissions(const Rendering& rendering, const Json& messages, const std::vector<size_t>& answers,
                         bool arguments_as_text);

}  // namespace finetune
