#include "chat/chat_marks.hpp"

#include <algorithm>

#include "chat/jinja/json_values.hpp"
#include "chat/jinja/printing.hpp"
#include "core/error.hpp"

namespace finetune {
namespace {

Json& function_of(Json& call) { return call.contains("function") ? call["function"] : call; }

class MarkedChat {
 public:
  MarkedChat(Json messages, const std::vector<size_t>& answers, bool arguments_as_text)
      : messages_(std::move(messages)) {
    for (size_t index = 0; index < messages_.size(); ++index) {
      const bool is_answer = std::ranges::binary_search(answers, index);
      mark_content(index, is_answer);
      if (is_answer) mark_reasoning(index);
      if (calls_tools(messages_[index])) mark_calls(index);
    }
    if (arguments_as_text) write_arguments_as_text(messages_);
  }

  // Nothing if the template refuses the marked chat.
  std::optional<Omissions> inspect(const Rendering& rendering, const std::vector<size_t>& answers) {
    const std::optional<std::string> whole = rendering.attempt(messages_before(messages_, messages_.size()));
    if (!whole) return std::nullopt;
    note_marks_in(*whole, 0, messages_.size());
    Omissions omissions;
    size_t looked_up_to = 0;
    for (const Piece& piece : pieces_) {
      const auto answer = std::ranges::lower_bound(answers, piece.message);
      if (!piece.printed && answer != answers.end()) omissions.abridged.insert(*answer);
      if (!piece.printed && piece.message >= looked_up_to) looked_up_to = look_closer(rendering, piece.message);
      if (piece.printed && !piece.garbled) continue;
      if (piece.kind == Kind::start_of_content) {
        omissions.cut.insert(piece.message);
        omissions.abridged.insert(piece.message);
      } else if (piece.printed) {
        ++omissions.garbled;
      } else if (omissions.missing++ == 0) {
        omissions.refusal = explain(piece);
      }
    }
    return omissions;
  }

 private:
  enum class Kind { content, start_of_content, reasoning, call, arguments };

  struct Piece {
    size_t message;
    Kind kind;
    bool printed = false;
    bool garbled = false;
  };

  std::string new_mark(size_t message, Kind kind) {
    pieces_.push_back({message, kind});
    return numbered_mark(pieces_.size() - 1);
  }

  // Marks go inside the spaces and the opening tag, which templates trim and test for. An empty text gets none.
  void mark_content(size_t index, bool is_answer) {
    const std::string_view content = content_of(messages_[index]);
    const std::string_view words = trim_end(content);
    if (words.empty()) return;
    std::string marked;
    std::string_view rest = words;
    const auto mark_after = [&](size_t length, Kind kind) {
      marked.append(rest.substr(0, length)).append(new_mark(index, kind));
      rest.remove_prefix(length);
    };
    if (is_answer) {
      std::string_view inside = trim_start(words);
      const size_t tag_end = inside.find_first_of(">] \n");
      const bool has_tag = (inside[0] == '<' || inside[0] == '[') && tag_end != std::string_view::npos;
      if (has_tag) inside = trim_start(inside.substr(tag_end + 1));
      mark_after(words.size() - inside.size(), Kind::start_of_content);
      for (size_t close = 0; (close = rest.find(kThinkClose, 1)) != std::string_view::npos;) {
        mark_after(close, Kind::start_of_content);
      }
    }
    mark_after(rest.size(), Kind::content);
    messages_[index]["content"] = marked.append(content.substr(words.size()));
  }

  void mark_reasoning(size_t index) {
    if (reasoning_of(messages_[index]).empty()) return;
    const std::string mark = new_mark(index, Kind::reasoning);
    for (const char* field : kReasoningFields) {
      if (messages_[index].contains(field)) messages_[index][field] = mark;
    }
  }

  void mark_calls(size_t index) {
    for (Json& call : messages_[index]["tool_calls"]) {
      Json& function = function_of(call);
      if (!member_of(function, "name").is_string()) continue;
      function["name"] = function["name"].get<std::string>() + new_mark(index, Kind::call);
      if (const Json& arguments = member_of(function, "arguments"); arguments.is_object() && !arguments.empty()) {
        const std::string mark = new_mark(index, Kind::arguments);
        function["arguments"][mark] = mark;
      }
    }
  }

  void note_marks_in(std::string_view text, size_t first_message, size_t end_message) {
    for (size_t at = text.find(kMarkOpening); at != std::string_view::npos; at = text.find(kMarkOpening, at + 1)) {
      const size_t number = number_of_mark(text.substr(at)).value_or(pieces_.size());
      if (number >= pieces_.size()) continue;
      Piece& piece = pieces_[number];
      if (piece.message < first_message || piece.message >= end_message) continue;
      piece.printed = true;
      piece.garbled |= is_garbled(piece.kind, text.substr(0, at), text.substr(at + numbered_mark(0).size()));
    }
  }

  static bool is_garbled(Kind kind, std::string_view before, std::string_view after) {
    if (kind == Kind::arguments) return after.starts_with("': '") || after.starts_with("\\\"");
    before = trim_end(before);
    if (kind != Kind::start_of_content || !before.ends_with(kThinkOpen)) return false;
    return trim_end(before.substr(0, before.size() - kThinkOpen.size())).ends_with(kThinkClose);
  }

  // Renders the turn that `message` is, or the prompt that it is new in. Returns the first message after that.
  size_t look_closer(const Rendering& rendering, size_t message) {
    const bool is_turn = is_assistants(messages_[message]);
    size_t end = message + 1;
    while (!is_turn && end < messages_.size() && !is_assistants(messages_[end])) ++end;
    size_t begin = message;
    while (begin > 0 && !is_assistants(messages_[--begin])) continue;
    std::optional<std::string> text = rendering.attempt(excerpt_of(messages_, begin, end), !is_turn);
    if (!text) text = rendering.attempt(messages_before(messages_, end), !is_turn);
    note_marks_in(text.value_or(""), message, end);
    return end;
  }

  std::string explain(const Piece& piece) const {
    const Json& message = messages_[piece.message];
    const auto refusal = [&](std::string_view what, std::string_view remedy) {
      return fmt::format("the chat template leaves out {}message {}; use another data.chat_template, or {}", what,
                         piece.message + 1, remedy);
    };
    if (piece.kind == Kind::reasoning) return refusal("the reasoning of ", "move it into the content, or remove it");
    if (piece.kind == Kind::call) return refusal("a tool call of ", "write the call in the content");
    if (piece.kind == Kind::arguments) return refusal("the arguments of a call in ", "write the call in the content");
    if (calls_tools(message)) return refusal("the text beside the calls of ", "remove that text");
    return refusal(fmt::format("the {} ", message.at("role").get<std::string>()), "move its text into another message");
  }

  Json messages_;
  std::vector<Piece> pieces_;  // in the order of the messages, and numbered as their marks are
};

}  // namespace

std::string_view reasoning_of(const Json& message) {
  for (const char* field : kReasoningFields) {
    const auto found = message.find(field);
    if (found != message.end() && found->is_string()) return trim_end(found->get_ref<const std::string&>());
  }
  return {};
}

void write_arguments_as_text(Json& messages) {
  for (Json& message : messages) {
    if (!calls_tools(message)) continue;
    for (Json& call : message["tool_calls"]) {
      Json& function = function_of(call);
      if (!function.contains("arguments") || function["arguments"].is_string()) continue;
      jinja::Heap heap;
      function["arguments"] = jinja::to_json(heap, jinja::view_of_json(heap, function["arguments"]), {});
    }
  }
}

Omissions find_omissions(const Rendering& rendering, const Json& messages, const std::vector<size_t>& answers,
                         bool arguments_as_text) {
  if (auto found = MarkedChat(messages, answers, arguments_as_text).inspect(rendering, answers)) return *found;
  // Either the chat is refused, or only its marks are, by a template that checks names or parses a text.
  Json unmarked = messages;
  try {
    if (arguments_as_text) write_arguments_as_text(unmarked);
    rendering.text(messages_before(unmarked, unmarked.size()));
    return {};
  } catch (const InputError& error) {
    return {.refusal = error.what(), .raises = true};
  }
}

}  // namespace finetune
