#include "data/readers/records.hpp"

#include <algorithm>
#include <nlohmann/json.hpp>

#include "core/error.hpp"
#include "core/strict_json.hpp"
#include "data/readers/fields.hpp"
#include "data/readers/literal.hpp"
#include "data/readers/table.hpp"
#include "hub/dataset_layout.hpp"

namespace finetune {
namespace {

constexpr size_t kSampleBytes = 64 * kKiB;
constexpr std::string_view kDialogBreak = "===";

// Whether `text` starts with these characters, allowing blanks between them.
bool opens_with(std::string_view text, std::string_view characters) {
  for (const char expected : characters) {
    text = without_blanks(text);
    if (!text.starts_with(expected)) return false;
    text.remove_prefix(1);
  }
  return true;
}

class JsonRecords final : public RecordReader {
 public:
  enum class Shape { lines, indented_objects, array };

  JsonRecords(TextStream& text, Shape shape, ColumnMap fields)
      : text_(text), shape_(shape), fields_(std::move(fields)) {
    if (shape == Shape::array) accept('[');
  }

  std::optional<Record> next() override {
    if (shape_ == Shape::array && array_ends()) return std::nullopt;
    if (at_end()) return std::nullopt;
    Record record{.line = text_.line()};
    record.parts.emplace_back(shape_ == Shape::lines ? text_.take_line().value_or("") : take_value());
    if (shape_ == Shape::array) accept(',');
    return record;
  }

  Json parse(const Record& record) const override {
    return fields_.apply(own_fields(record), text_.place(record.line));
  }

  Json own_fields(const Record& record) const override {
    const std::string& json = record.parts.front();
    if (json.starts_with('#') || (json.starts_with("//") && json.find('\n') == json.npos)) {
      throw InputError("{}: is a comment, not a row; remove the line", text_.place(record.line));
    }
    Json row = parse_strict_json(json, text_.name(), record.line);
    if (row.is_object()) return row;
    throw InputError("{}: the row is a JSON {}, not an object; write it as {{\"text\": ...}}", text_.place(record.line),
                     row.type_name());
  }

 private:
  bool at_end() {
    for (std::string_view rest; !(rest = text_.peek(1)).empty();) {
      if (text_.take(rest.find_first_not_of(" \t\r\n")).size() < rest.size()) return false;
    }
    return true;
  }

  bool accept(char expected) {
    if (at_end() || text_.peek(1).front() != expected) return false;
    text_.take(1);
    return true;
  }

  bool array_ends() {
    const bool closed = accept(']');
    if (closed == at_end()) return closed;
    throw InputError("{}: {}; a JSON data file is one array of rows, or one row a line", text_.place(text_.line()),
                     closed ? "text follows the end of the array" : "the array is never closed");
  }

  // Finds where a value ends without parsing it.
  std::string_view take_value() {
    int64_t depth = 0;
    bool quoted = false;
    size_t end = 0;
    for (std::string_view text; end < text.size() || end < (text = text_.peek(end + 1)).size(); ++end) {
      const char letter = text[end];
      if (letter == '"') quoted = !quoted;
      if (quoted && letter == '\\') ++end;
      if (end > kMaxRowBytes) text_.check_row_size(end, text_.line());
      if (quoted) continue;
      if (depth == 0 && (letter == ',' || letter == ']')) break;
      if (letter == '{' || letter == '[') ++depth;
      if ((letter == '}' || letter == ']') && --depth == 0 && shape_ != Shape::array) return text_.take(end + 1);
    }
    return text_.take(std::max<size_t>(end, 1));
  }

  TextStream& text_;
  Shape shape_;
  ColumnMap fields_;
};

// A completion to a plain prompt may be JSON that the model should write, and that merely has such keys.
bool is_chat_cell(const Json& list, bool answers_text) {
  const Json& first = list.front();
  const Json& role = field_of(first, first.contains("from") ? "from" : "role");
  return answers_text ? role == "assistant" || role == "gpt" : role.is_string();
}

class TableRecords final : public RecordReader {
 public:
  TableRecords(TextStream& text, TableHeader header, ColumnMap fields, Findings& findings)
      : text_(text), table_(text, std::move(header), findings), fields_(std::move(fields)) {}

  std::optional<Record> next() override { return table_.next(); }

  Json own_fields(const Record& record) const override {
    Json row = Json::object();
    for (size_t column = 0; column < record.parts.size(); ++column) {
      row[table_.columns()[column]] = record.parts[column];
    }
    return row;
  }

  Json parse(const Record& record) const override {
    Json row = fields_.apply(own_fields(record), text_.place(record.line));
    // Other fields are parsed by what they are for, but these two may be either text or messages.
    for (const std::string name : {"prompt", "completion"}) {
      const std::string_view cell =
          row.contains(name) && row[name].is_string() ? without_blanks(row[name].get_ref<const std::string&>()) : "";
      if (!cell.ends_with(']') || !spells_messages(cell)) continue;
      Json list = parse_literal(cell, fmt::format("{}: \"{}\"", text_.place(record.line), name));
      if (is_chat_cell(list, /*answers_text=*/name == "completion" && !row.value("prompt", Json()).is_array())) {
        row[name] = std::move(list);
      }
    }
    return row;
  }

 private:
  TextStream& text_;
  TableReader table_;
  ColumnMap fields_;
};

class DialogRecords final : public RecordReader {
 public:
  explicit DialogRecords(TextStream& text) : text_(text) {}

  std::optional<Record> next() override {
    Record record;
    size_t bytes = 0;
    for (int64_t number = text_.line(); const auto line = text_.take_line(); number = text_.line()) {
      const std::string_view utterance = without_blanks(*line);
      const bool is_break = utterance.starts_with(kDialogBreak) && utterance.find_first_not_of('=') == utterance.npos;
      if (is_break && !record.parts.empty()) break;
      if (is_break || utterance.empty()) continue;
      if (record.parts.empty()) record.line = number;
      record.parts.emplace_back(utterance);
      text_.check_row_size(bytes += utterance.size(), record.line);
    }
    return record.parts.empty() ? std::nullopt : std::optional(std::move(record));
  }

  Json parse(const Record& record) const override { return own_fields(record); }

  Json own_fields(const Record& record) const override {
    Json messages = Json::array();
    for (const std::string& utterance : record.parts) {
      messages.push_back({{"role", messages.size() % 2 == 0 ? "user" : "assistant"}, {"content", utterance}});
    }
    return {{"messages", std::move(messages)}};
  }

 private:
  TextStream& text_;
};

// Prose has such lines too, under a heading or between chapters. But a heading is one line, and prose has paragraphs.
bool looks_like_dialog(std::string_view sample) {
  int64_t breaks = 0;
  int64_t utterances = 0;
  for (sample = without_blanks(sample); !sample.empty();) {
    const size_t end = std::min(sample.find('\n'), sample.size());
    const std::string_view line = without_blanks(sample.substr(0, end));
    sample.remove_prefix(std::min(end + 1, sample.size()));
    if (line.empty() || (line == kDialogBreak && utterances < 2)) return false;
    breaks += line == kDialogBreak ? 1 : 0;
    utterances = line == kDialogBreak ? 0 : utterances + 1;
  }
  return breaks > 0;
}

std::string extension_of(const std::string& name) {
  return fs::path(without_compression(lower_case(name))).extension();
}

std::optional<JsonRecords::Shape> json_shape(std::string_view sample, const std::string& extension) {
  const bool named = extension == ".json" || extension == ".jsonl" || extension == ".ndjson";
  if (opens_with(sample, "[{\"") || (extension == ".json" && opens_with(sample, "["))) return JsonRecords::Shape::array;
  if (!named && !opens_with(sample, "{\"")) return std::nullopt;
  sample = without_blanks(sample);
  const bool indented = without_blanks(sample.substr(0, sample.find('\n'))) == "{";
  return indented ? JsonRecords::Shape::indented_objects : JsonRecords::Shape::lines;
}

}  // namespace

std::unique_ptr<RecordReader> open_records(TextStream& text, const ReadOptions& options, Findings& findings) {
  const ColumnMap fields(options);
  if (text.is_converted()) return std::make_unique<JsonRecords>(text, JsonRecords::Shape::lines, fields);
  const std::string extension = extension_of(text.name());
  const bool named_table = extension == ".csv" || extension == ".tsv";
  const auto shape = json_shape(text.peek(kSampleBytes), extension);
  if ((named_table || extension == ".dialog") && opens_with(text.peek(0), "```")) {
    throw InputError("{}: is inside a Markdown fence; remove its two lines of ```", text.name());
  }
  if (shape) return std::make_unique<JsonRecords>(text, *shape, fields);
  if (extension == ".dialog") return std::make_unique<DialogRecords>(text);

  const std::string_view sample = text.peek(0);
  if (named_table && !without_blanks(sample).empty()) {
    TableHeader header = require_header(sample, text.name(), fields);
    // With one column, only the name tells.
    header.syntax.often_unquoted |= extension == ".tsv" && header.columns.size() == 1;
    return std::make_unique<TableRecords>(text, std::move(header), fields, findings);
  }
  if (auto header = guess_header(sample, fields)) {
    findings.note(Finding::table_by_content, text.name());
    return std::make_unique<TableRecords>(text, std::move(*header), fields, findings);
  }
  if (!looks_like_dialog(sample)) return nullptr;
  findings.note(Finding::dialog_by_content, text.name());
  return std::make_unique<DialogRecords>(text);
}

}  // namespace finetune
