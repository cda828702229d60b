#include "data/examples/pair.hpp"

#include <algorithm>
#include <nlohmann/json.hpp>

#include "data/readers/columns.hpp"
#include "data/readers/literal.hpp"
#include "data/readers/text_stream.hpp"

namespace finetune {
namespace {

using Answers = std::array<Json, 2>;

// A list of messages if it is one, or a lone message, also in a table's cell. Any other text stays as it is.
Json take_turns(Fields& row, std::string_view name) {
  Json value = row.take(name);
  if (value.is_string()) {
    const std::string text(without_blanks(value.get_ref<const std::string&>()));
    const std::string list = text.starts_with('{') ? "[" + text + "]" : text;
    if (list.ends_with(']') && spells_messages(list))
      return parse_literal(list, fmt::format("{}: \"{}\"", row.where(), name));
  }
  if (value.is_number()) return dump_json(value);
  return value.is_object() ? Json::array({std::move(value)}) : value;
}

bool is_assistants_turn(const Json& message) {
  const Json& role = field_of(message, field_of(message, "role").is_null() ? "from" : "role");
  const std::string name = role.is_string() ? lower_case(role.get<std::string>()) : "";
  return name != "user" && name != "human" && name != "system";
}

// Whether the answer is a whole chat, with the prompt in it.
bool holds_prompt(const Json& answer) { return answer.is_array() && !is_assistants_turn(answer.front()); }

// Each of these moves the start that the answers share into the result.
Json take_shared_turns(Answers& answers, const std::string& place) {
  auto& [chosen, rejected] = answers;
  const auto shared =
      std::mismatch(chosen.begin(), chosen.end() - 1, rejected.begin(), rejected.end() - 1).first - chosen.begin();
  Json prompt(chosen.begin(), chosen.begin() + shared);
  for (Json& answer : answers) {
    answer.erase(answer.begin(), answer.begin() + shared);
    if (is_assistants_turn(answer.front())) continue;
    throw InputError(R"({}: "chosen" and "rejected" do not answer the same prompt; fix or remove the row)", place);
  }
  return prompt;
}

Json take_shared_text(Answers& answers, const std::string& place) {
  const auto& chosen = answers[0].get_ref<const std::string&>();
  const auto& rejected = answers[1].get_ref<const std::string&>();
  auto shared = static_cast<size_t>(std::ranges::mismatch(chosen, rejected).in1 - chosen.begin());
  const auto continues_character = [&] { return (static_cast<unsigned char>(chosen[shared]) & 0xc0U) == 0x80U; };
  while (shared > 0 && continues_character()) --shared;
  if (shared == 0) {
    throw InputError(R"({}: has no "prompt", and "chosen" and "rejected" do not start with one; name its column in )"
                     "data.columns",
                     place);
  }
  Json prompt = chosen.substr(0, shared);
  answers = {Json(chosen.substr(shared)), Json(rejected.substr(shared))};
  return prompt;
}

}  // namespace

std::array<Json, 2> split_pair(const Json& row, const std::string& place) {
  Fields fields(row, place);
  Answers answers{take_turns(fields, "chosen"), take_turns(fields, "rejected")};
  for (const Json& answer : answers) {
    if (!answer.is_string() && (!answer.is_array() || answer.empty())) refuse_as_pair(place + ": the row", row);
  }
  // Data sets often keep the chosen chat in "messages" too, so that comes last.
  const std::string_view name =
      fields.spelling({"prompt", "conversations", "instruction", "question", "problem", "query", "messages", "input"});
  Json prompt = take_turns(fields, name);
  if (is_vacant(prompt)) prompt = nullptr;
  const bool is_question = prompt.is_string() && name != "prompt";
  std::array<const char*, 2> names{"prompt", "completion"};
  if (holds_prompt(answers[0]) && holds_prompt(answers[1])) {
    prompt = take_shared_turns(answers, place);
  } else if (holds_prompt(answers[0]) || holds_prompt(answers[1]) ||
             (prompt.is_null() && !(answers[0].is_string() && answers[1].is_string()))) {
    throw InputError(R"({}: give "chosen" and "rejected" a "prompt", or start both with it)", place);
  } else if (prompt.is_null()) {
    prompt = take_shared_text(answers, place);
  } else if (is_question && answers[0].is_string() && answers[1].is_string()) {
    names = {"instruction", "output"};
  } else if (prompt.is_array() && answers[0].is_array() && prompt.back() == answers[0].back()) {
    prompt.erase(prompt.size() - 1);
  }

  Json shared = Json::object();
  for (const auto& [key, value] : fields.rest()) {
    // These would make it a row of another kind, and only repeat an answer.
    const std::string lower = lower_case(key);
    if (lower == "messages" || lower == "conversations" || lower == "input_ids" || lower == "completion" ||
        lower == "output" || lower == "response" || lower == "text") {
      continue;
    }
    // ShareGPT's tools are bare functions.
    shared[name == "conversations" && lower == "tools" ? "functions" : key] = value;
  }
  shared[names[0]] = std::move(prompt);
  Answers records{shared, shared};
  for (size_t side = 0; side < records.size(); ++side) records.at(side)[names[1]] = std::move(answers.at(side));
  return records;
}

std::optional<OwnedRow> join_pair(const OwnedRow& chosen, const OwnedRow& rejected, int64_t length) {
  int64_t start = std::ranges::mismatch(chosen.ids, rejected.ids).in1 - chosen.ids.begin();
  for (const OwnedRow* row : {&chosen, &rejected}) {
    const auto target = std::ranges::find_if(row->labels, [](TokenId label) { return label != kIgnoredLabel; });
    start = std::min(start, target - row->labels.begin());
  }
  start = std::max<int64_t>(start, 1);
  OwnedRow pair;
  for (const OwnedRow* row : {&chosen, &rejected}) {
    const int64_t end = std::min(std::ssize(row->ids), length);
    if (end <= start) return std::nullopt;
    pair.second = std::ssize(pair.ids);
    pair.ids.insert(pair.ids.end(), row->ids.begin(), row->ids.begin() + end);
    pair.labels.insert(pair.labels.end(), static_cast<size_t>(start), kIgnoredLabel);
    pair.labels.insert(pair.labels.end(), row->ids.begin() + start, row->ids.begin() + end);
  }
  return pair;
}

}  // namespace finetune
