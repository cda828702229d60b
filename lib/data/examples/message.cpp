#include "data/examples/message.hpp"

#include <algorithm>
#include <array>
#include <map>

#include "core/error.hpp"
#include "data/examples/tool_calls.hpp"
#include "data/readers/fields.hpp"
#include "data/readers/literal.hpp"
#include "data/readers/text_stream.hpp"

namespace finetune {
namespace {

constexpr std::string_view kCallRole = "function_call";
// What trainers call the switch that says whether a turn is learned.
constexpr std::array kTurnSwitches = {"weight", "loss",           "loss_mask", "loss_weight", "loss_scale",
                                      "learn",  "step_loss_mask", "train",     "training",    "trainable"};

// An unknown role is refused, because a misspelt "assistant" would silently go untrained.
std::string_view read_role(const Json& given, const std::string& where) {
  static const std::map<std::string, std::string_view> kRoles{
      {"system", "system"},      {"developer", "developer"},  {"user", "user"},
      {"human", "user"},         {"assistant", "assistant"},  {"gpt", "assistant"},
      {"chatgpt", "assistant"},  {"model", "assistant"},      {"bot", "assistant"},
      {"tool", "tool"},          {"observation", "tool"},     {"function", "tool"},
      {"tool_response", "tool"}, {"ipython", "ipython"},      {"function_response", "tool"},
      {"tool_call", kCallRole},  {"function_call", kCallRole}};
  if (!given.is_string()) throw InputError(R"({} has no "role" (or "from"); say who speaks)", where);
  std::string name = lower_case(without_blanks(given.get_ref<const std::string&>()));
  std::replace(name.begin(), name.end(), '-', '_');
  if (const auto role = kRoles.find(name); role != kRoles.end()) return role->second;
  throw InputError(R"({} has the role {:.40}; use "system", "user", "assistant" or "tool")", where, dump_json(given));
}

// Nothing if no switch is set. One that says no overrules the others.
std::optional<bool> take_switches(Fields& fields) {
  std::optional<bool> learned;
  const auto read = [&](std::string_view name, bool inverted) {
    const Json& value = fields.take(name);
    if (is_vacant(value)) return;
    const std::optional<bool> truth = truth_of(value);
    if (!truth) {
      throw InputError("{} has \"{}\": {:.40}, but a turn is learned in full or not at all; write 1 or 0",
                       fields.where(), name, dump_json(value));
    }
    learned = learned.value_or(true) && *truth != inverted;
  };
  for (const char* name : kTurnSwitches) read(name, /*inverted=*/false);
  read("masked", /*inverted=*/true);
  if (fields.peek("label").is_boolean()) read("label", /*inverted=*/false);
  if (!is_vacant(fields.peek("mask"))) {
    throw InputError(R"({} has "mask", which some trainers set to learn a turn and others to skip it; write "weight": )"
                     "1 or 0",
                     fields.where());
  }
  for (const char* name : {"train_detail", "training_detail"}) {
    if (is_vacant(fields.peek(name))) continue;
    throw InputError(R"({} has "{}", but a turn is learned in full or not at all; write "weight": 1 or 0)",
                     fields.where(), name);
  }
  return learned;
}

class MessageReader {
 public:
  MessageReader(const Json& given, bool flat_calls, const std::string& where)
      : given_(given), fields_(given, where), flat_calls_(flat_calls), where_(where) {}

  ReadMessage read() {
    fields_.refuse_media({"image", "images", "image_url", "audio", "audios", "video", "videos"});
    const std::string_view role = read_role(fields_.take(fields_.spelling({"role", "from"})), where_);
    from_assistant_ = role == "assistant" || role == kCallRole;
    message_["role"] = from_assistant_ ? "assistant" : role;
    const Json& content = fields_.take(fields_.spelling({"content", "value"}));
    Json calls = take_calls();
    if (role == kCallRole && calls.is_null()) {
      calls = calls_in(content);
    } else if (!content.is_null() || calls.is_null()) {
      message_["content"] = text_of(content);
    } else if (given_.contains("content")) {
      message_["content"] = nullptr;
    }
    if (!calls.is_null()) message_["tool_calls"] = std::move(calls);
    read_switches();
    for (const auto& [name, value] : fields_.rest()) {
      if (!message_.emplace(name, Json(value)).second && !is_vacant(value)) result_.unread.push_back(name);
    }
    const Json& reasoning = fields_.peek(fields_.spelling({"reasoning_content", "thinking", "reasoning"}));
    if (reasoning.is_string() && is_vacant(field_of(message_, "reasoning_content"))) {
      message_["reasoning_content"] = reasoning;
    }
    result_.only_calls = role == kCallRole && is_vacant(message_["content"]) && message_.size() == 3;
    return std::move(result_);
  }

 private:
  Json take_calls() {
    fields_.take("tool_calls");
    const std::string_view name = fields_.spelling({"tool_calls", "function_call"});
    const Json calls = fields_.take_structure(name);
    if (calls.is_null()) return nullptr;
    if (!from_assistant_) throw InputError("{} calls a tool, as only the assistant can; fix its role", where_);
    return read_tool_calls(calls, flat_calls_ && name == "tool_calls", where_);
  }

  // ShareGPT writes a call as the text of a turn, after any reasoning.
  Json calls_in(const Json& content) {
    message_["content"] = "";
    if (!content.is_string()) return read_tool_calls(content, /*keep_flat=*/false, where_);
    constexpr std::string_view kThoughtEnd = "</think>";
    std::string_view text = without_blanks(content.get_ref<const std::string&>());
    if (const size_t end = text.find(kThoughtEnd); text.starts_with("<think>") && end != text.npos) {
      message_["content"] = text.substr(0, end + kThoughtEnd.size());
      text.remove_prefix(end + kThoughtEnd.size());
    }
    const Json calls = parse_literal(text, where_ + ", a call,");
    if (calls.empty()) throw InputError("{} should be a call, but is empty; fix or remove it", where_);
    return read_tool_calls(calls, /*keep_flat=*/false, where_);
  }

  std::string text_of(const Json& content) {
    if (content.is_string()) return content.get<std::string>();
    if (!content.is_array()) {
      throw InputError(R"({} has no text as its "content" (or "value"); give it a string, or remove it)", where_);
    }
    std::string text;
    for (const Json& part : content) text += part.is_string() ? part.get<std::string>() : text_of_part(part);
    return text;
  }

  std::string text_of_part(const Json& part) {
    const Json& type = field_of(part, "type");
    const bool thought = from_assistant_ && (type == "thinking" || type == "reasoning");
    if (!thought && !type.is_null() && type != "text" && type != "input_text" && type != "output_text") {
      throw InputError("{} has a part of type {:.40}, and only text is implemented; remove it", where_,
                       dump_json(type));
    }
    const auto no_text = [&] {
      return InputError(R"({} has a part with no text; write it as {{"type": "text", "text": ...}})", where_);
    };
    if (!part.is_object()) throw no_text();
    Fields fields(part, where_ + " has a part that");
    fields.take("type");
    fields.refuse_media({"image", "image_url", "audio", "video"});
    const Json& words = fields.take(fields.spelling({"text", "value", "content", "thinking"}));
    if (!words.is_string()) throw no_text();
    if (from_assistant_ && take_switches(fields) == false) {
      throw InputError("{} is to be learned only in part, which is not implemented; mark the whole turn", where_);
    }
    for (const auto& [name, value] : fields.rest()) {
      if (!is_vacant(value)) result_.unread.push_back(name);
    }
    if (!thought) return words.get<std::string>();
    message_["reasoning_content"] = message_.value("reasoning_content", "") + words.get<std::string>();
    return "";
  }

  // Only the assistant is learned from, so on other turns a switch that says no is merely true.
  void read_switches() {
    if (from_assistant_) {
      result_.muted = take_switches(fields_) == false;
      return;
    }
    for (const char* name : kTurnSwitches) {
      if (const Json& value = fields_.take(name); !is_vacant(value) && truth_of(value) != false) {
        result_.unread.emplace_back(name);
      }
    }
    if (truth_of(fields_.peek("masked")) == true) fields_.take("masked");
  }

  const Json& given_;
  Fields fields_;
  bool flat_calls_;
  const std::string& where_;
  bool from_assistant_ = false;
  ReadMessage result_;
  Json& message_ = result_.message;
};

}  // namespace

ReadMessage read_message(const Json& given, bool flat_calls, const std::string& where) {
  if (!given.is_object()) {
    throw InputError(R"({} is a JSON {}; write it as {{"role": ..., "content": ...}})", where, given.type_name());
  }
  return MessageReader(given, flat_calls, where).read();
}

}  // namespace finetune
