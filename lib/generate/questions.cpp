#include "generate/questions.hpp"

#include <algorithm>
#include <sstream>

#include "core/error.hpp"
#include "data/examples/question.hpp"
#include "data/readers/text_file.hpp"
#include "data/readers/text_stream.hpp"

namespace finetune {

Questions::Questions(const std::vector<std::string>& patterns, ReadOptions read, ModelTokens& tokens,
                     std::optional<Conversation> chat)
    : tokens_(tokens), chat_(std::move(chat)) {
  if (patterns.size() == 1 && lower_case(patterns.front()).ends_with(".txt")) {
    add_lines(patterns.front(), read);
  } else {
    read.form = RowForm::questions;
    read.sequence_length = read.model_length;
    rows_ = read_rows(DataFiles(patterns, read), read, tokens);
    const RowNotes& notes = rows_.notes();
    if (rows_.counts().windows > 0)
      throw InputError("{}: is plain text; to answer each of its lines, give it alone and name it .txt",
                       patterns.front());
    if (chat_ && notes.chat_fingerprint.empty())
      throw InputError("{}: --chat is for the lines of a .txt file, and these rows are not chats; leave it out",
                       patterns.front());
    if (!notes.chat_fingerprint.empty())
      chat_.emplace(ChatTemplate(tokens.source(), notes.new_chat_template), std::nullopt);
  }
  if (size() == 0) throw InputError("{}: has no prompts; add some", patterns.front());
  for (int64_t index = 0; index < rows_.size(); ++index) {
    const RowEntry entry = rows_.entry(index);
    longest_answer_ = std::max<int64_t>(longest_answer_, entry.targets);
    longest_prompt_ = std::max(longest_prompt_, entry.size - int64_t{entry.targets});
  }
}

void Questions::add_lines(const fs::path& path, const ReadOptions& read) {
  std::istringstream text(read_text_file(path));
  int64_t number = 0;
  for (std::string line; std::getline(text, line);) {
    const std::string place = fmt::format("{}:{}", path.string(), ++number);
    if (line.ends_with('\r')) line.pop_back();
    if (without_blanks(line).empty()) continue;
    lines_.push_back(chat_ ? tokens_.encode(chat_->prompt_for(line), place)
                           : tokens_.encode_prompt(line, place, read.control_code, "--control-code"));
    if (lines_.back().empty()) throw InputError("{}: the chat template renders nothing; correct it", place);
    longest_prompt_ = std::max<int64_t>(longest_prompt_, std::ssize(lines_.back()));
  }
}

std::vector<TokenId> Questions::prompt(int64_t index) const {
  if (!lines_.empty()) return lines_[index];
  const Row row = rows_[index];
  return {row.ids.begin(), row.ids.end() - row.targets()};
}

std::string Questions::answer(int64_t index, const std::vector<TokenId>& end_tokens) const {
  if (!lines_.empty()) return "";
  const Row row = rows_[index];
  const std::span<const TokenId> ids = row.ids.last(static_cast<size_t>(row.targets()));
  const auto end = std::ranges::find_first_of(ids, end_tokens);
  return std::string(without_blanks(tokens_.tokenizer().decode({ids.begin(), end}, std::nullopt)));
}

}  // namespace finetune
