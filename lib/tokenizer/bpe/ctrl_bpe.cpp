#include "tokenizer/bpe/ctrl_bpe.hpp"

#include "core/error.hpp"
#include "formats/model_file.hpp"
#include "tokenizer/bpe/merges_file.hpp"
#include "unicode/unicode.hpp"
#include "unicode/utf8.hpp"

namespace finetune {
namespace {

constexpr std::string_view kEndsWord = "</w>";
constexpr std::string_view kContinues = "@@";

bool is_continued(SpelledToken token) {
  return !token.is_added && token.text.size() > kContinues.size() && token.text.ends_with(kContinues);
}

void split_ctrl_words(std::string_view text, const WordSink& sink) {
  size_t word_start = 0;
  for (size_t offset = 0; offset < text.size();) {
    const size_t character_start = offset;
    const char32_t character = next_character(text, offset);
    if (!is_white_space(character)) continue;
    const size_t word_end = character == '\n' ? offset : character_start;
    if (word_end > word_start) sink(text.substr(word_start, word_end - word_start));
    word_start = offset;
  }
  if (word_start < text.size()) sink(text.substr(word_start));
}

}  // namespace

PreTokenizer ctrl_pre_tokenizer() {
  return {
      .split = [](std::string_view text, Start /*start*/, const WordSink& sink) { split_ctrl_words(text, sink); },
      .splits_at =
          [](Seam seam) { return is_white_space(seam.before) || (is_white_space(seam.after) && seam.after != '\n'); }};
}

void decode_ctrl(std::string& out, SpelledToken token, std::optional<SpelledToken> previous) {
  if (previous && !is_continued(*previous) && previous->text != "\n" && token.text != "\n") out += ' ';
  out += token.text.substr(0, token.text.size() - (is_continued(token) ? kContinues.size() : 0));
}

CtrlBpe::CtrlBpe(Vocabulary tokens, TokenId unknown, const fs::path& merges)
    : WordModel(std::move(tokens)), unknown_(unknown) {
  symbols_.reserve(static_cast<size_t>(vocabulary().size()));
  std::vector<std::string_view> pair;
  const WordSink collect = [&](std::string_view symbol) { pair.push_back(symbol); };
  for_each_merge_line(merges, [&](std::string_view merge, std::int64_t line) {
    if (!split_merge(merge)) fail_damaged(fmt::format("{}:{}", merges.string(), line), "is not a pair of symbols");
    // Some of CTRL's symbols hold a no-break space. transformers splits the line there too, and that shows in its ids.
    pair.clear();
    split_ctrl_words(merge, collect);
    if (pair.size() == 2) merges_.add(intern(pair[0]), intern(pair[1]), intern(std::string(pair[0]).append(pair[1])));
  });
}

std::int32_t CtrlBpe::intern(std::string_view symbol) {
  return symbols_.try_emplace(std::string(symbol), narrow<std::int32_t>(symbols_.size())).first->second;
}

void CtrlBpe::encode(std::string_view word, std::vector<TokenId>& ids) const {
  std::vector<Symbol> symbols;
  std::string spelling;
  for (size_t offset = 0; offset < word.size();) {
    const size_t start = offset;
    next_character(word, offset);
    spelling.assign(word, start, offset - start).append(offset == word.size() ? kEndsWord : "");
    const auto found = symbols_.find(spelling);
    symbols.push_back({found == symbols_.end() ? -1 : found->second});
  }
  merges_.apply(symbols);
  for (size_t at = 0, offset = 0; at < symbols.size();) {
    const size_t start = offset;
    for (const size_t next = symbols[at].next; at < next; ++at) next_character(word, offset);
    spelling.assign(word, start, offset - start).append(offset == word.size() ? "" : kContinues);
    ids.push_back(vocabulary().find(spelling).value_or(unknown_));
  }
}

}  // namespace finetune
