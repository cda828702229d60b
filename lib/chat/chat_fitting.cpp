#include "chat/chat_fitting.hpp"

#include <algorithm>

#include "chat/chat_marks.hpp"
#include "core/error.hpp"

namespace finetune {
namespace {

struct Spelling {
  enum class Reasoning { as_given, in_content, in_field };
  enum class NoText { absent, empty, null };

  Reasoning reasoning = Reasoning::as_given;
  NoText no_text = NoText::absent;  // the content of a message that only calls tools; as given, if that is ""
  bool arguments_as_text = false;
};

bool reasons_in_content(const Json& message) {
  return is_assistants(message) && content_of(message).find(kThinkClose) != std::string_view::npos;
}

void move_reasoning_to_content(Json& message) {
  if (reasoning_of(message).empty()) return;
  const std::string content = fmt::format("{}\n{}\n{}\n\n{}", kThinkOpen, trim_start(trim_end(reasoning_of(message))),
                                          kThinkClose, content_of(message));
  for (const char* field : kReasoningFields) message.erase(field);
  message["content"] = content;
}

void move_reasoning_to_field(Json& message) {
  if (!reasons_in_content(message) || !reasoning_of(message).empty()) return;
  const std::string content(trim_start(content_of(message)));
  const size_t start = content.starts_with(kThinkOpen) ? kThinkOpen.size() : 0;
  const size_t end = content.find(kThinkClose);
  message["reasoning_content"] = trim_start(trim_end(std::string_view(content).substr(start, end - start)));
  message["content"] = trim_start(std::string_view(content).substr(end + kThinkClose.size()));
}

// All but the arguments, which are marked before they become text.
Json respelled(Json messages, const Spelling& spelling) {
  for (Json& message : messages) {
    if (spelling.reasoning == Spelling::Reasoning::in_content) move_reasoning_to_content(message);
    if (spelling.reasoning == Spelling::Reasoning::in_field) move_reasoning_to_field(message);
    // transformers drops null fields.
    for (auto field = message.begin(); field != message.end();)
      field = field->is_null() ? message.erase(field) : ++field;
    if (!calls_tools(message) || !content_of(message).empty()) continue;
    if (spelling.no_text == Spelling::NoText::empty) message["content"] = "";
    if (spelling.no_text == Spelling::NoText::null) message["content"] = nullptr;
  }
  return messages;
}

// Those that could make a difference, the nearest to the given one first.
std::vector<Spelling> spellings_of(const Json& messages, const ChatTemplate& chat_template) {
  using enum Spelling::Reasoning;
  using enum Spelling::NoText;
  const auto any = [&](const auto& holds) { return std::any_of(messages.begin(), messages.end(), holds); };
  std::vector places = {as_given};
  if (any(reasons_in_content)) places.push_back(in_field);
  // A model whose template has never heard of the tags would not know them either.
  if (any([](const Json& message) { return !reasoning_of(message).empty(); }) &&
      chat_template.text().find("think>") != std::string::npos) {
    places.push_back(in_content);
  }
  const bool calls = any(calls_tools);
  std::vector<Spelling> spellings;
  for (const Spelling::Reasoning place : places) {
    for (const Spelling::NoText no_text : {absent, empty, null}) {
      if (calls || no_text == absent) spellings.push_back({place, no_text, false});
      if (calls) spellings.push_back({place, no_text, true});
    }
  }
  return spellings;
}

void require_list_printed(const ChatTemplate& chat_template, const FittedChat& chat, const char* name) {
  const Json& list = member_of(chat.variables, name);
  if (list.empty()) return;
  const Messages all = messages_before(chat.messages, chat.messages.size());
  const Messages opening = opening_of(chat.messages);
  Json others = chat.variables;
  others.erase(name);
  const Rendering with{chat_template, chat.variables};
  const Rendering without{chat_template, others};
  const std::optional<std::string> prompt = with.attempt(opening, true);
  if (prompt != without.attempt(opening, true) || with.attempt(all) != without.attempt(all)) return;
  // Many data sets also spell their tools out in the system prompt.
  const auto is_named = [&](const Json& tool) {
    const Json& called = member_of(tool.contains("function") ? tool["function"] : tool, "name");
    return called.is_string() && prompt && prompt->find(called.get_ref<const std::string&>()) != std::string::npos;
  };
  if (std::all_of(list.begin(), list.end(), is_named)) return;
  throw InputError(
      "the chat template leaves out the row's \"{}\"; use a data.chat_template that prints them, or move them into "
      "the system prompt",
      name);
}

// Some templates cut reasoning, and also close it in the prompt unless a variable asks for it.
void let_model_think(const ChatTemplate& chat_template, FittedChat& chat) {
  const auto first = std::ranges::find_if(chat.cut, [&](size_t index) { return has_reasoning(chat.answer(index)); });
  if (first == chat.cut.end()) return;
  const auto is_closed = [&] {
    const auto prompt = Rendering{chat_template, chat.variables_for(*first)}.attempt(opening_of(chat.messages), true);
    return prompt && trim_end(*prompt).ends_with(kThinkClose);
  };
  if (!is_closed()) return;
  chat.thinking_variables = {{"thinking", true}, {"enable_thinking", true}};
  if (chat.variables.is_object()) chat.thinking_variables.update(chat.variables);
  if (!is_closed()) return;
  throw InputError(
      "message {} has reasoning, and the chat template's prompt leaves no room for any; turn thinking on in the row's "
      "\"chat_template_kwargs\", or remove the reasoning",
      *first + 1);
}

}  // namespace

bool has_reasoning(const Json& message) { return !reasoning_of(message).empty() || reasons_in_content(message); }

const Json& FittedChat::variables_for(size_t index) const {
  return !thinking_variables.is_null() && cut.contains(index) && has_reasoning(answer(index)) ? thinking_variables
                                                                                              : variables;
}

FittedChat fit_chat(const ChatTemplate& chat_template, const Json& messages, const Json& variables,
                    const std::vector<size_t>& answers) {
  const Rendering rendering{chat_template, variables};
  Spelling chosen;
  std::optional<Omissions> least;
  for (const Spelling& spelling : spellings_of(messages, chat_template)) {
    Omissions found = find_omissions(rendering, respelled(messages, spelling), answers, spelling.arguments_as_text);
    if (least && found.gravity() >= least->gravity()) continue;
    least = std::move(found);
    chosen = spelling;
    if (least->gravity() == Omissions().gravity()) break;
  }
  const Omissions omissions = least.value_or(Omissions());
  if (!omissions.refusal.empty()) throw InputError("{}", omissions.refusal);

  const auto spelled = [&] {
    Json all = respelled(messages, chosen);
    if (chosen.arguments_as_text) write_arguments_as_text(all);
    return all;
  };
  FittedChat chat{.messages = spelled(), .variables = variables, .cut = omissions.cut, .abridged = omissions.abridged};
  if (chosen.reasoning == Spelling::Reasoning::in_content) {
    // A later prompt shows the message as it was given, without its reasoning.
    for (const size_t answer : answers) {
      if (reasoning_of(messages[answer]).empty()) continue;
      chat.as_answer[answer] = chat.messages[answer];
      chat.abridged.insert(answer);
    }
    chosen.reasoning = Spelling::Reasoning::as_given;
    chat.messages = spelled();
  }
  for (const char* name : {"tools", "documents"}) require_list_printed(chat_template, chat, name);
  let_model_think(chat_template, chat);
  return chat;
}

}  // namespace finetune
