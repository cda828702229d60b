#include "data/row_maker.hpp"

#include <algorithm>
#include <cmath>

#include "core/error.hpp"
#include "data/chat.hpp"
#include "data/fields.hpp"

namespace finetune {
namespace {

// Text that already spells out its start token gets no second one. Returns how many were added.
size_t open_with(const std::vector<TokenId>& start, std::vector<TokenId>& ids) {
  if (ids.size() >= start.size() && std::equal(start.begin(), start.end(), ids.begin())) return 0;
  ids.insert(ids.begin(), start.begin(), start.end());
  return start.size();
}

void note_unknown(const Tokenizer& tokenizer, const std::vector<TokenId>& ids, const std::string& place,
                  Findings& findings) {
  if (const auto unknown = tokenizer.unknown_token()) {
    findings.note(Finding::unknown_token, place, std::count(ids.begin(), ids.end(), *unknown));
  }
}

}  // namespace

// The making of one row.
class RowMaker::Draft {
 public:
  Draft(RowMaker& maker, const Json& record, const std::string& place, Findings& findings)
      : maker_(maker),
        options_(maker.options_),
        tokens_(maker.tokens_),
        record_(record),
        place_(place),
        findings_(findings) {}

  std::optional<OwnedRow> finish() {
    const RowKind kind = find_kind();
    if (kind == RowKind::ids) return fit(given_ids());
    maker_.used_tokenizer_ = true;
    OwnedRow row = tokenized(kind);
    if (maker_.control_) {
      row.ids.insert(row.ids.begin(), *maker_.control_);
      row.labels.insert(row.labels.begin(), kind == RowKind::text ? *maker_.control_ : kIgnoredLabel);
    }
    return fit(std::move(row));
  }

 private:
  // Data sets that mix kinds of rows fill the fields of the others with null.
  RowKind find_kind() const {
    std::vector<std::string> fields;
    for (const auto& [name, value] : record_.get_ref<const Json::object_t&>()) {
      fields.push_back(value.is_null() ? name + ": null" : lower_case(name));
    }
    if (const auto kind = kind_of_row(fields, options_.text_field)) return *kind;
    throw InputError("{}: the row {}", place_, explain_fields(fields, options_.text_field));
  }

  OwnedRow tokenized(RowKind kind) {
    if (kind == RowKind::text) return document();
    if (kind == RowKind::instruction) return completion(instruction_prompt(), text_of("output"));
    if (kind != RowKind::completion) return chat({kind == RowKind::messages ? "messages" : "conversations"});
    if (field_of(record_, "prompt").is_array()) return chat({"prompt", "completion"});
    return completion(text_of("prompt"), text_of("completion"));
  }

  const std::string& text_of(const std::string& field) const {
    const Json& text = field_of(record_, field);
    if (text.is_string()) return text.get_ref<const std::string&>();
    throw InputError("{}: \"{}\" is a JSON {}, not a string; fix or remove the row", place_, field, text.type_name());
  }

  std::string instruction_prompt() const {
    if (const Json& history = field_of(record_, "history");
        !history.empty() && !is_empty_text(history) && history != "[]") {
      throw InputError(R"({}: "history" is not implemented; write the whole conversation as "messages")", place_);
    }
    const auto part = [&](const std::string& field, std::string_view heading) {
      const bool absent = field_of(record_, field).is_null() || text_of(field).empty();
      return absent ? "" : fmt::format("{}{}\n\n", heading, text_of(field));
    };
    return fmt::format("{}### Instruction:\n{}\n\n{}### Response:\n", part("system", ""), text_of("instruction"),
                       part("input", "### Input:\n"));
  }

  OwnedRow document() {
    OwnedRow row{.ids = encode(text_of(options_.text_field))};
    row.labels = row.ids;
    frame(row, /*learn_start=*/true);
    return row;
  }

  OwnedRow completion(const std::string& prompt, const std::string& answer) {
    const std::string text = prompt + answer;
    OwnedRow row = labelled(text, {{prompt.size(), text.size()}});
    findings_.note(Finding::spelled_special_token, place_, count_special(row.ids));
    if (without_blanks(answer).empty()) findings_.note(Finding::empty_answer, place_);
    frame(row, options_.train_on_all);
    return row;
  }

  // The template writes the start token if the model has one, so there is no frame.
  OwnedRow chat(const std::vector<std::string>& fields) {
    Chat chat = read_chat(record_, fields, place_);
    if (chat.answers.empty() && !options_.train_on_all) {
      throw InputError("{}: no assistant turn, so nothing to learn from; fix the row or set data.train_on to \"all\"",
                       place_);
    }
    for (const Json& message : chat.messages) {
      findings_.note(Finding::spelled_special_token, place_,
                     count_special(tokens_.tokenizer().encode_continuation(content_of(message))));
    }
    for (const size_t answer : chat.answers) {
      const Json& message = chat.messages[answer];
      const bool empty = without_blanks(content_of(message)).empty() && field_of(message, "tool_calls").empty();
      if (empty) findings_.note(Finding::empty_answer, place_);
    }
    if (options_.train_on_all) chat.answers.clear();
    const ChatText laid_out = maker_.chat_layout().lay_out(chat, place_).front();
    findings_.note(Finding::endless_turn, place_, laid_out.endless_answers);
    findings_.note(Finding::left_out, place_, laid_out.left_out);
    return labelled(laid_out.text, laid_out.answers);
  }

  std::vector<TokenId> encode(std::string_view text) {
    std::vector<TokenId> ids = tokens_.encode(text, place_);
    note_unknown(tokens_.tokenizer(), ids, place_, findings_);
    return ids;
  }

  int64_t count_special(const std::vector<TokenId>& ids) {
    const Tokenizer& tokenizer = tokens_.tokenizer();
    const std::optional<TokenId> unknown = tokenizer.unknown_token();
    return std::count_if(ids.begin(), ids.end(), [&](TokenId id) { return id != unknown && tokenizer.is_special(id); });
  }

  // Labels go by place, never by id, so an end token is a target even where it doubles as padding.
  OwnedRow labelled(const std::string& text, const std::vector<TextSpan>& answers) {
    OwnedRow row{.ids = encode(text)};
    row.labels = options_.train_on_all ? row.ids : std::vector<TokenId>(row.ids.size(), kIgnoredLabel);
    if (options_.train_on_all) return row;
    for (const TextSpan& span : locate_tokens(tokens_.tokenizer(), text, row.ids, answers)) {
      std::copy(row.ids.data() + span.begin, row.ids.data() + span.end, row.labels.data() + span.begin);
    }
    return row;
  }

  void frame(OwnedRow& row, bool learn_start) {
    auto [start, closing] = tokens_.tokenizer().frame();
    const size_t added = open_with(start, row.ids);
    if (!learn_start) std::fill(start.begin(), start.end(), kIgnoredLabel);
    row.labels.insert(row.labels.begin(), start.data(), start.data() + added);
    const auto end = tokens_.end_token();
    if (end && (closing.empty() || closing.back() != *end)) closing.push_back(*end);
    // Nor does text that spells out its end token get a second one.
    if (closing.size() == 1 && !row.labels.empty() && row.labels.back() == closing.back()) closing.clear();
    row.ids.insert(row.ids.end(), closing.begin(), closing.end());
    row.labels.insert(row.labels.end(), closing.begin(), closing.end());
    tokens_.check_ids(row.ids, place_);
  }

  OwnedRow given_ids() const {
    OwnedRow row{.ids = read_ids("input_ids")};
    row.labels = field_of(record_, "labels").is_null() ? row.ids : read_ids("labels");
    const Json& mask = field_of(record_, "attention_mask");
    if (std::find(mask.begin(), mask.end(), 0) != mask.end()) findings_.note(Finding::masked_padding, place_);
    if (row.labels.size() == row.ids.size()) return row;
    throw InputError("{}: has {} input_ids but {} labels; give one label for each id, and -100 to skip one", place_,
                     row.ids.size(), row.labels.size());
  }

  std::vector<TokenId> read_ids(const std::string& field) const {
    const Json& list = field_of(record_, field);
    if (!list.is_array()) {
      throw InputError("{}: \"{}\" is not a list of token ids; fix or remove the row", place_, field);
    }
    std::vector<TokenId> ids;
    for (const Json& id : list) {
      // pandas writes 1.0 for 1.
      const double value = id.is_number() ? id.get<double>() : NAN;
      if (value != std::floor(value)) {
        throw InputError("{}: \"{}\" holds {:.40}, which is not a whole number; fix or remove the row", place_, field,
                         dump_json(id));
      }
      if ((value < 0 || value >= static_cast<double>(tokens_.size())) &&
          !(field == "labels" && value == kIgnoredLabel)) {
        throw InputError(
            "{}: \"{}\" holds {}, but the model's vocabulary has ids from 0 to {}; tokenize the data with "
            "this model's tokenizer",
            place_, field, dump_json(id).substr(0, 40), tokens_.size() - 1);
      }
      ids.push_back(static_cast<TokenId>(value));
    }
    return ids;
  }

  // A row with no target keeps its place, so that step k still takes the rows the user counts on.
  std::optional<OwnedRow> fit(OwnedRow row) {
    const bool had_targets = row.view().targets() > 0;
    if (std::ssize(row.ids) > options_.sequence_length) {
      if (options_.overlong == Overlong::error) {
        throw InputError(
            "{}: has {} tokens, more than data.sequence_length ({}); raise that, or set data.overlong to "
            "\"truncate\" or \"drop\"",
            place_, row.ids.size(), options_.sequence_length);
      }
      findings_.note(Finding::overlong, place_);
      if (options_.overlong == Overlong::drop) return std::nullopt;
      row.ids.resize(static_cast<size_t>(options_.sequence_length));
      row.labels.resize(row.ids.size());
      if (had_targets && row.view().targets() == 0) findings_.note(Finding::answer_cut_off, place_);
    }
    if (!had_targets) findings_.note(Finding::no_target, place_);
    return row;
  }

  RowMaker& maker_;
  const ReadOptions& options_;
  ModelTokens& tokens_;
  const Json& record_;
  const std::string& place_;
  Findings& findings_;
};

RowMaker::RowMaker(const ReadOptions& options, ModelTokens& tokens) : options_(options), tokens_(tokens) {
  if (!options.control_code.empty()) control_ = tokens.control_token(options.control_code, "data.control_code");
}

std::optional<OwnedRow> RowMaker::make(const RecordReader& reader, const Record& record, const std::string& place,
                                       Findings& findings) {
  return Draft(*this, reader.parse(record), place, findings).finish();
}

std::vector<TokenId> RowMaker::encode_piece(std::string_view text, bool first, bool last, const std::string& place,
                                            Findings& findings) {
  used_tokenizer_ = true;
  const Tokenizer& tokenizer = tokens_.tokenizer();
  std::vector<TokenId> ids = first ? tokenizer.encode(text) : tokenizer.encode_continuation(text);
  note_unknown(tokenizer, ids, place, findings);
  if (first && last && ids.empty()) return ids;
  const TokenFrame frame = tokenizer.frame();
  if (first) open_with(frame.before, ids);
  if (last) ids.insert(ids.end(), frame.after.begin(), frame.after.end());
  tokens_.check_ids(ids, place);
  return ids;
}

// Only chats need the template, so one that is not implemented stands in the way of nothing else.
const ChatLayout& RowMaker::chat_layout() {
  const std::lock_guard lock(loading_);
  if (!chat_layout_) chat_layout_ = std::make_unique<ChatLayout>(tokens_, options_.chat_template);
  return *chat_layout_;
}

}  // namespace finetune
