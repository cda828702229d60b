#include "data/examples/row_maker.hpp"

#include <algorithm>

#include "chat/chat_template_files.hpp"
#include "core/error.hpp"
#include "data/examples/chat.hpp"
#include "data/examples/pair.hpp"
#include "data/examples/question.hpp"
#include "data/examples/unprinted_fields.hpp"
#include "data/prompt_source.hpp"
#include "data/readers/columns.hpp"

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

// Whether an example is marked as a bad one, as in KTO's data, or as not to be learned.
bool take_rejection(Fields& row) {
  bool rejected = false;
  for (const std::string_view name : {"label", "kto_tag", "weight", "loss_weight", "train"}) {
    const Json& value = row.peek(name);
    const std::optional<bool> truth = truth_of(value);
    if (!truth) continue;
    // The number of a class is as common a label as 1 and 0 for good and bad.
    if (name == "label" && dump_json(value).find_first_of("01") != std::string::npos) {
      if (*truth) continue;
      throw InputError(
          R"({}: "label": 0 may mark a bad answer or a class; write false to skip the row, or rename the field)",
          row.where());
    }
    row.take(name);
    rejected |= !*truth;
  }
  return rejected;
}

bool keeps_overlong(int64_t tokens, const ReadOptions& options, const std::string& place, Findings& findings) {
  if (options.overlong == Overlong::error) {
    throw InputError(
        R"({}: has {} tokens, more than data.sequence_length ({}); raise that, or set data.overlong to "truncate" or )"
        R"("drop")",
        place, tokens, options.sequence_length);
  }
  findings.note(Finding::overlong, place);
  return options.overlong == Overlong::truncate;
}

}  // namespace

// The making of one record's rows.
class RowMaker::Draft {
 public:
  Draft(RowMaker& maker, const Json& record, const std::string& place, Findings& findings)
      : maker_(maker),
        options_(maker.options_),
        tokens_(maker.tokens_),
        fields_(record, place),
        place_(place),
        findings_(findings) {}

  MadeRows finish() {
    const RowKind kind = fields_.kind(options_.text_field);
    if (kind != RowKind::ids) maker_.used_tokenizer_ = true;
    fields_.refuse_media({"image", "images", "audio", "audios", "video", "videos"});
    if (options_.form == RowForm::questions || options_.form == RowForm::prompts) {
      add_question(kind);
      return std::move(made_);
    }
    if (kind == RowKind::text) {
      add_document();
    } else if (options_.form == RowForm::examples && take_rejection(fields_)) {
      findings_.note(Finding::rejected, place_);
      return {};
    } else {
      add_example(kind);
    }
    // A column with no name is the index that pandas writes.
    for (const auto& [name, value] : fields_.rest()) {
      if (!name.empty() && !is_vacant(value)) findings_.note_unused_field(name, FieldOf::row, place_);
    }
    return std::move(made_);
  }

  // The text of a question's answer.
  const std::string& answer() const { return answer_; }

 private:
  void add_example(RowKind kind) {
    // Beside a document these only say where it came from.
    fields_.refuse_media({"image_url", "image_urls", "image_path", "image_paths", "image_file", "img", "pixel_values",
                          "audio_url", "audio_path", "input_features", "video_url", "video_path"});
    if (kind == RowKind::ids) {
      for (OwnedRow& row : read_id_rows(fields_, tokens_.size())) add(std::move(row));
    } else if (kind == RowKind::completion && !is_conversational(fields_)) {
      add_completion();
    } else {
      add_chat(kind);
    }
  }

  void add_question(RowKind kind) {
    OwnedRow row;
    std::string& answer = answer_;
    if (kind == RowKind::ids) {
      row = question_of_ids(read_id_rows(fields_, tokens_.size()));
      if (options_.form == RowForm::prompts) {
        const auto ids = std::span(row.ids).last(static_cast<size_t>(row.view().targets()));
        answer = tokens_.tokenizer().decode({ids.begin(), std::ranges::find_first_of(ids, tokens_.stop_tokens())},
                                            std::nullopt);
      }
    } else if (kind == RowKind::text || (kind == RowKind::completion && !is_conversational(fields_))) {
      const bool is_pair = kind == RowKind::completion;
      const std::string system = is_pair ? take_system_prompt(fields_) : "";
      row.ids =
          encode(system + (system.empty() ? "" : "\n\n") + fields_.take_text(is_pair ? "prompt" : options_.text_field));
      open_with(tokens_.tokenizer().frame().before, row.ids);
      if (is_pair) answer = fields_.take_text("completion");
    } else {
      const ChatLayout& layout = *(made_.layout = &maker_.chat_layout(kind));
      Chat chat = read_chat(fields_, kind, layout.chat_template());
      row.ids = encode(take_last_answer(chat, answer, layout, place_));
    }
    if (row.ids.empty() && !maker_.control_) throw InputError("{}: has no prompt; fix or remove the row", place_);
    row.labels.resize(row.ids.size(), kIgnoredLabel);
    for (const TokenId id : answer.empty() || kind == RowKind::ids ? std::vector<TokenId>() : encode(answer)) {
      row.ids.push_back(id);
      row.labels.push_back(id);
    }
    if (maker_.control_) {
      row.ids.insert(row.ids.begin(), *maker_.control_);
      row.labels.insert(row.labels.begin(), kIgnoredLabel);
    }
    made_.rows.push_back(std::move(row));
  }

  void add_document() {
    OwnedRow row{.ids = encode(fields_.take_text(options_.text_field))};
    row.labels = row.ids;
    frame(row, /*learn_start=*/true);
    const int64_t length = std::ssize(row.ids) + (maker_.control_ ? 1 : 0);
    const bool unwanted = length > options_.sequence_length && options_.overlong != Overlong::truncate;
    if (length > options_.longest_window() && !unwanted) {
      made_ = {{{.ids = std::move(row.ids)}}, RowShape::long_document};
    } else {
      made_.shape = RowShape::document;
      add_with_control(std::move(row), /*learn_control=*/true);
    }
  }

  void add_completion() {
    std::string prompt = take_system_prompt(fields_);
    if (!prompt.empty()) prompt += "\n\n";
    prompt += fields_.take_text("prompt");
    const std::string& answer = fields_.take_text("completion");
    const std::string text = prompt + answer;
    OwnedRow row = options_.train_on_all ? labelled(text, {}, /*inverted=*/true)
                                         : labelled(text, {{prompt.size(), text.size()}}, /*inverted=*/false);
    findings_.note(Finding::spelled_special_token, place_, count_special(row.ids));
    if (without_blanks(answer).empty()) findings_.note(Finding::empty_answer, place_);
    frame(row, options_.train_on_all);
    add_with_control(std::move(row));
  }

  // The template writes the start token if the model has one, so there is no frame.
  void add_chat(RowKind kind) {
    const ChatLayout& layout = maker_.chat_layout(kind);
    made_.layout = &layout;
    Chat chat = read_chat(fields_, kind, layout.chat_template());
    if (kind == RowKind::instruction) drop_spelled_end(chat.messages.back()["content"].get_ref<std::string&>());
    // An instruction's history is part of a pair's prompt.
    if (options_.form == RowForm::pairs && kind == RowKind::instruction) chat.answers = {chat.messages.size() - 1};
    inspect(chat);
    if (options_.train_on_all) chat.answers.clear();
    std::vector<ChatText> texts = layout.lay_out(chat, place_, options_.sequence_length);
    note_unprinted_fields(chat, layout.chat_template().text(), texts, place_, findings_);
    // With no answers the last text is the whole chat. Any before it hold the turns that the whole rewrites.
    if (chat.answers.empty() && !options_.train_on_all) texts.erase(texts.begin(), texts.end() - 1);
    if (options_.train_on_all && !chat.muted.empty()) texts.back().answers = muted_spans(chat, texts.back().text);
    for (const ChatText& one : texts) {
      add_with_control(labelled(one.text, one.answers, /*inverted=*/options_.train_on_all && &one == &texts.back()));
    }
  }

  // The template writes the end token, and an output that spells it out should not get a second.
  void drop_spelled_end(std::string& output) {
    const std::optional<TokenId> end = tokens_.end_token();
    const std::string spelling = end ? tokens_.tokenizer().decode({&*end, 1}, std::nullopt) : "";
    if (output.ends_with(spelling)) output.resize(output.size() - spelling.size());
  }

  void inspect(const Chat& chat) {
    if (chat.answers.empty() && chat.muted.empty() && !options_.train_on_all) {
      throw InputError("{}: no assistant turn, so nothing to learn from; fix the row or set data.train_on to \"all\"",
                       place_);
    }
    for (const std::string& name : chat.unread) findings_.note_unused_field(name, FieldOf::message, place_);
    for (const Json& message : chat.messages) {
      findings_.note(Finding::spelled_special_token, place_,
                     count_special(tokens_.tokenizer().encode_continuation(content_of(message))));
    }
    for (const size_t answer : chat.answers) {
      const Json& message = chat.messages[answer];
      const bool empty = without_blanks(content_of(message)).empty() && field_of(message, "tool_calls").empty();
      if (empty) findings_.note(Finding::empty_answer, place_);
    }
  }

  // Where the turns that are context only lie in `whole`, the text of all the chat.
  std::vector<TextSpan> muted_spans(Chat chat, std::string_view whole) const {
    chat.answers = chat.muted;
    std::vector<TextSpan> spans;
    for (const ChatText& one : made_.layout->lay_out(chat, place_, options_.sequence_length)) {
      if (!one.answers.empty() && !whole.starts_with(std::string_view(one.text).substr(0, one.answers.back().end))) {
        throw InputError(
            "{}: the chat template rewrites a turn that is marked as context only, so it cannot be told from the "
            "rest; remove data.train_on",
            place_);
      }
      spans.insert(spans.end(), one.answers.begin(), one.answers.end());
    }
    return spans;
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

  // The tokens in `spans` are the targets or, if `inverted`, all the others are. Labels go by place, never by id, so an
  // end token is a target even where it doubles as padding.
  OwnedRow labelled(const std::string& text, const std::vector<TextSpan>& spans, bool inverted) {
    OwnedRow row{.ids = encode(text)};
    row.labels = inverted ? row.ids : std::vector<TokenId>(row.ids.size(), kIgnoredLabel);
    for (const TextSpan& span : locate_tokens(tokens_.tokenizer(), text, row.ids, spans)) {
      for (size_t at = span.begin; at < span.end; ++at) row.labels[at] = inverted ? kIgnoredLabel : row.ids[at];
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

  void add_with_control(OwnedRow row, bool learn_control = false) {
    if (maker_.control_) {
      row.ids.insert(row.ids.begin(), *maker_.control_);
      row.labels.insert(row.labels.begin(), learn_control ? *maker_.control_ : kIgnoredLabel);
    }
    add(std::move(row));
  }

  // A row with no target keeps its place, so that step k still takes the rows the user counts on.
  void add(OwnedRow row) {
    const bool had_targets = row.view().targets() > 0;
    if (std::ssize(row.ids) > options_.sequence_length && options_.form != RowForm::pairs) {
      if (!keeps_overlong(std::ssize(row.ids), options_, place_, findings_)) return;
      row.ids.resize(static_cast<size_t>(options_.sequence_length));
      row.labels.resize(row.ids.size());
      if (had_targets && row.view().targets() == 0) findings_.note(Finding::answer_cut_off, place_);
    }
    if (!had_targets) findings_.note(Finding::no_target, place_);
    made_.rows.push_back(std::move(row));
  }

  RowMaker& maker_;
  const ReadOptions& options_;
  ModelTokens& tokens_;
  Fields fields_;
  const std::string& place_;
  Findings& findings_;
  MadeRows made_;
  std::string answer_;
};

bool lacks_chat_template(const ReadOptions& options, ModelTokens& tokens) {
  return options.chat_template.empty() && read_chat_templates(tokens.source()).empty();
}

RowMaker::RowMaker(const ReadOptions& options, ModelTokens& tokens) : options_(options), tokens_(tokens) {
  if (!options.control_code.empty()) control_ = tokens.control_token(options.control_code, "data.control_code");
}

MadeRows RowMaker::make(const RecordReader& reader, const Record& record, const std::string& place,
                        Findings& findings) {
  Json fields = reader.parse(record);
  // So that the rows of a GRPO run can be answered afterwards.
  if (options_.form == RowForm::questions && field_of(fields, "messages").is_array()) take_answer_field(fields);
  if (options_.form == RowForm::pairs) return make_pair(fields, place, findings);
  if (options_.form == RowForm::prompts)
    return make_prompt(std::move(fields), reader.own_fields(record), place, findings);
  if (options_.form == RowForm::examples && is_pair(fields)) findings.note(Finding::unused_pair, place);
  return Draft(*this, fields, place, findings).finish();
}

MadeRows RowMaker::make_pair(const Json& fields, const std::string& place, Findings& findings) {
  std::vector<OwnedRow> texts;
  MadeRows made;
  for (const Json& side : split_pair(fields, place)) {
    MadeRows one = Draft(*this, side, place, findings).finish();
    if (one.rows.size() != 1) {
      throw InputError(
          "{}: an answer has several turns, and the chat template rewrites the earlier ones; keep one turn in each "
          "answer",
          place);
    }
    texts.push_back(std::move(one.rows.front()));
    made.layout = one.layout;
  }
  const int64_t longest = std::max(std::ssize(texts[0].ids), std::ssize(texts[1].ids));
  if (longest > options_.sequence_length && !keeps_overlong(longest, options_, place, findings)) return made;
  if (std::optional<OwnedRow> pair = join_pair(texts[0], texts[1], options_.sequence_length)) {
    const std::vector<Row> both = pair->view().texts();
    if (std::ranges::equal(both[0].ids, both[1].ids)) findings.note(Finding::same_answers, place);
    made.rows.push_back(std::move(*pair));
  } else {
    findings.note(Finding::no_room_to_answer, place);
  }
  return made;
}

// A prompt is never truncated, because that would cut off the question.
MadeRows RowMaker::make_prompt(Json fields, const Json& own_fields, const std::string& place, Findings& findings) {
  const std::string beside = take_answer_field(fields);
  Draft draft(*this, fields, place, findings);
  MadeRows made;
  try {
    made = draft.finish();
  } catch (const UnknownFields&) {
    refuse_as_prompt(place + ": the row", own_fields);
  }
  OwnedRow& row = made.rows.front();
  row.ids.resize(row.ids.size() - static_cast<size_t>(row.view().targets()));
  if (std::ssize(row.ids) >= options_.sequence_length) {
    if (options_.overlong == Overlong::error) keeps_overlong(std::ssize(row.ids) + 1, options_, place, findings);
    findings.note(Finding::no_room_to_answer, place);
    return {.layout = made.layout};
  }
  row.labels = row.ids;
  row.source = PromptSource{place, dump_json(own_fields), beside.empty() ? draft.answer() : beside}.packed();
  return made;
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
const ChatLayout& RowMaker::chat_layout(RowKind kind) {
  const std::lock_guard lock(loading_);
  if (!lacks_template_) lacks_template_ = lacks_chat_template(options_, tokens_);
  const bool alpaca = kind == RowKind::instruction && *lacks_template_;
  std::unique_ptr<ChatLayout>& layout = alpaca ? alpaca_layout_ : chat_layout_;
  if (!layout) {
    layout = std::make_unique<ChatLayout>(tokens_, alpaca ? std::string(kAlpacaTemplate) : options_.chat_template);
  }
  return *layout;
}

}  // namespace finetune
