#include "data/readers/columns.hpp"

#include <fmt/ranges.h>

#include <algorithm>
#include <array>
#include <charconv>
#include <nlohmann/json.hpp>

#include "data/data_entry.hpp"
#include "data/readers/text_stream.hpp"

namespace finetune {
namespace {

using Names = std::vector<std::string>;

// These need no mapping, and are read as an instruction and its output.
constexpr std::array kUsualPairs{std::pair("question", "answer"), std::pair("problem", "solution")};

bool holds(const Names& names, std::string_view name) { return std::ranges::find(names, name) != names.end(); }

// The form that a field of this name decides on, if any.
std::optional<RowKind> form_of(std::string_view field) {
  if (field == "input_ids") return RowKind::ids;
  if (field == "messages") return RowKind::messages;
  if (field == "conversations") return RowKind::conversations;
  if (field == "prompt" || field == "completion") return RowKind::completion;
  if (field == "instruction" || field == "output" || field == "response") return RowKind::instruction;
  return field == "text" ? std::optional(RowKind::text) : std::nullopt;
}

Names filled_names(const Json& row) {
  Names names;
  for (const auto& [name, value] : row.items()) {
    if (!value.is_null()) names.push_back(lower_case(name));
  }
  return names;
}

// Any other form comes first, since data sets often keep the question and answer that a chat was made from.
Columns usual_pair_among(const Names& names, const std::string& text_field) {
  if (kind_of_row(names, text_field)) return {};
  for (const auto& [question, answer] : kUsualPairs) {
    if (holds(names, question) && holds(names, answer)) return {{"instruction", question}, {"output", answer}};
  }
  return {};
}

// A row that is only to be answered may lack the second half of its pair. Returns the names of both halves if it does.
std::optional<std::pair<const char*, const char*>> unanswered_pair(const Names& names, const std::string& text_field) {
  if (kind_of_row(names, text_field)) return std::nullopt;
  for (const auto& pair :
       {std::pair("prompt", "completion"), std::pair("instruction", "output"), kUsualPairs[0], kUsualPairs[1]}) {
    if (holds(names, pair.first)) return holds(names, pair.second) ? std::nullopt : std::optional(pair);
  }
  return std::nullopt;
}

// A column by its name in any case, or a value inside one, as "answers.text.0" names it.
const Json& column_of(const Json& row, std::string_view path) {
  if (size_t index = 0; row.is_array()) {
    const char* end = path.data() + path.size();
    const auto read = std::from_chars(path.data(), end, index);
    if (read.ec == std::errc() && read.ptr == end && index < row.size()) return row[index];
  }
  const Json& whole = field_of(row, path);
  const size_t dot = path.find('.');
  if (!whole.is_null() || dot == path.npos) return whole;
  return column_of(column_of(row, path.substr(0, dot)), path.substr(dot + 1));
}

std::string shown_fields(const Json& row) {
  Names names;
  for (const auto& [name, value] : row.items()) names.push_back(value.is_null() ? name + ": null" : name);
  return fmt::format("{:.200}", fmt::format("{}", names));
}

// The first of `likely` that is among `names`, which then loses it.
std::string take_likely(Names& names, std::initializer_list<std::string_view> likely) {
  for (const std::string_view wanted : likely) {
    const auto found = std::ranges::find(names, wanted, lower_case);
    if (found == names.end()) continue;
    std::string name = *found;
    names.erase(found);
    return name;
  }
  return "";
}

bool is_bookkeeping(const std::string& name) {
  static const Names kNames{"", "id", "idx", "index", "uuid", "source", "url", "date", "lang", "language", "split"};
  return holds(kNames, name) || name.ends_with("_id") || name.starts_with("unnamed:");
}

Columns propose_columns(const Json& row) {
  Names texts;
  for (const auto& [name, value] : row.items()) {
    const bool is_chat = value.is_array() && !value.empty() &&
                         !(field_of(value[0], "role").is_null() && field_of(value[0], "from").is_null());
    if (is_chat) return {{"messages", name}};
    if (value.is_string() && !is_bookkeeping(lower_case(name))) texts.push_back(name);
  }
  std::string question = take_likely(texts, {"instruction", "question", "prompt", "problem", "query", "request", "task",
                                             "input", "inputs", "user", "human", "q", "src"});
  std::string answer = take_likely(texts, {"output", "response", "answer", "completion", "solution", "reply", "target",
                                           "targets", "outputs", "assistant", "summary", "translation", "a", "tgt"});
  const auto take_document = [&] {
    return take_likely(texts, {"content", "body", "document", "article", "passage", "story", "code", "sentence"});
  };
  if (question.empty()) {
    question = take_document();
    if (!question.empty() && answer.empty()) return {{"text", question}};
  }
  if (question.empty() && answer.empty() && texts.size() == 1) return {{"text", texts[0]}};
  // With no name to go by, the order decides, but only where there is no choice of columns.
  if (texts.size() == size_t{question.empty()} + size_t{answer.empty()}) {
    if (question.empty()) question = texts.front();
    if (answer.empty()) answer = texts.back();
  }
  if (question.empty() || answer.empty()) return {};
  return {{"instruction", question}, {"output", answer}};
}

}  // namespace

void refuse_fields(const std::string& subject, const Json& row, const std::string& text_field) {
  if (is_pair(row)) throw InputError(R"({} has "chosen" and "rejected"; {})", subject, kPairRemedy);
  Columns proposal = propose_columns(row);
  std::string remedy = "say which is which in data.columns, or set data.text_field";
  if (!proposal.empty()) {
    remedy = fmt::format("set data.columns, perhaps to {:.200}, or data.text_field", dump_json(columns_json(proposal)));
  }
  throw UnknownFields(
      fmt::format(R"({} has {}, but needs "{}", "prompt" and "completion", "instruction" and "output", )"
                  R"("question" and "answer", "messages", "conversations" or "input_ids"; {})",
                  subject, shown_fields(row), text_field, remedy),
      std::move(proposal));
}

void refuse_as_pair(const std::string& subject, const Json& row) {
  throw InputError(R"({} has {}, but the dpo section needs "chosen" and "rejected"; name them in data.columns, or )"
                   "remove the section",
                   subject, shown_fields(row));
}

void refuse_as_prompt(const std::string& subject, const Json& row) {
  throw InputError(R"({} has {}, but the grpo section needs "prompt", "messages", "question" or "instruction"; name )"
                   "its column in data.columns",
                   subject, shown_fields(row));
}

ColumnMap::ColumnMap(const ReadOptions& options)
    : columns_(options.columns), text_field_(options.text_field), form_(options.form) {}

// What has been given another name, and what would make the row of another form than the one asked for.
bool ColumnMap::is_set_aside(const std::string& name) const {
  bool any_form = false;
  bool its_form = false;
  for (const auto& [ours, theirs] : columns_) {
    if (lower_case(ours) == name || (!theirs.empty() && lower_case(theirs) == name)) return true;
    any_form |= !theirs.empty() && form_of(ours);
    its_form |= !theirs.empty() && form_of(ours) == form_of(name);
  }
  return form_of(name) && any_form && !its_form;
}

std::optional<RowKind> ColumnMap::kind_under(std::vector<std::string> names) const {
  Names mapped;
  for (const auto& [ours, theirs] : columns_) {
    if (theirs.empty()) continue;
    if (!holds(names, lower_case(theirs)) && form_of(ours)) return std::nullopt;
    mapped.push_back(ours == "text" ? lower_case(text_field_) : ours);
  }
  std::erase_if(names, [&](const std::string& name) { return is_set_aside(name); });
  names.insert(names.end(), mapped.begin(), mapped.end());
  if (form_ == RowForm::pairs)
    return holds(names, "chosen") && holds(names, "rejected") ? std::optional(RowKind::pair) : std::nullopt;
  if (const auto pair = needs_no_answer() ? unanswered_pair(names, text_field_) : std::nullopt)
    names.emplace_back(pair->second);
  return usual_pair_among(names, text_field_).empty() ? kind_of_row(names, text_field_) : RowKind::instruction;
}

void ColumnMap::refuse_header(const std::vector<std::string>& names, const std::string& place) const {
  Json row = Json::object();
  for (const std::string& name : names) row[name] = "";
  const std::string subject = place + ": the line that should name the columns";
  if (form_ == RowForm::pairs) refuse_as_pair(subject, renamed(row, columns_, place));
  if (form_ == RowForm::prompts) refuse_as_prompt(subject, renamed(row, columns_, place));
  refuse_fields(subject, renamed(row, columns_, place), text_field_);
}

Json ColumnMap::renamed(const Json& row, const Columns& columns, const std::string& place) const {
  Json result = Json::object();
  Names taken;
  for (const auto& [ours, theirs] : columns) {
    if (theirs.empty()) continue;
    const Json& value = column_of(row, theirs);
    if (value.is_null() && form_of(ours)) {
      throw InputError(
          "{}: has {}, but data.columns takes \"{}\" from \"{}\"; fix the row or the name, or give each entry of the "
          "data its own columns",
          place, shown_fields(row), ours, theirs);
    }
    // The answer to a sum is often stored as a number.
    const bool is_answer = ours == "output" || ours == "response" || ours == "completion";
    result[ours == "text" ? text_field_ : ours] = is_answer && value.is_number() ? Json(dump_json(value)) : value;
    taken.push_back(lower_case(theirs.substr(0, field_of(row, theirs).is_null() ? theirs.find('.') : theirs.npos)));
  }
  for (const auto& [name, value] : row.items()) {
    const std::string key = lower_case(name);
    const bool is_own_mapping = &columns == &columns_;
    if (!holds(taken, key) && !(is_own_mapping && is_set_aside(key))) result.emplace(name, Json(value));
  }
  return result;
}

Json ColumnMap::apply(Json row, const std::string& place) const {
  if (!columns_.empty()) row = renamed(row, columns_, place);
  if (form_ == RowForm::pairs) return row;
  // An answer that the user has named comes before any field that is usually one.
  for (const char* name : {"completion", "output", "response"}) {
    if (form_ == RowForm::prompts && columns_.contains(name) && row.contains(name)) row["answer"] = Json(row[name]);
  }
  if (const auto pair = needs_no_answer() ? unanswered_pair(filled_names(row), text_field_) : std::nullopt) {
    const bool is_chat = field_of(row, pair->first).is_array();
    row[pair->second] = is_chat ? Json::array({{{"role", "assistant"}, {"content", ""}}}) : Json("");
  }
  const auto has_question = [&](const auto& pair) { return !field_of(row, pair.first).is_null(); };
  if (std::ranges::none_of(kUsualPairs, has_question)) return row;
  const Columns usual = usual_pair_among(filled_names(row), text_field_);
  for (const auto& [ours, theirs] : usual) {
    const Json& value = field_of(row, theirs);
    if (value.is_string() || (value.is_number() && ours == "output")) continue;
    throw InputError(R"({}: "{}" is a JSON {}, not a string; fix the row, or name the text in it with data.columns)",
                     place, theirs, value.type_name());
  }
  return usual.empty() ? row : renamed(row, usual, place);
}

}  // namespace finetune
