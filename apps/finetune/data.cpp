#include <fmt/ranges.h>

#include "commands.hpp"
#include "core/control_codes.hpp"
#include "core/log.hpp"
#include "run/resume.hpp"
#include "unicode/utf8.hpp"

namespace finetune {
namespace {

constexpr int64_t kRowsShownByDefault = 3;

// The row's text, or its ids if there is no tokenizer, with each run of trained tokens between marks.
std::string render(const Row& row, const Tokenizer* tokenizer) {
  std::string text;
  Utf8Stream characters;
  bool marked = false;
  for (size_t i = 0; i < row.ids.size(); ++i) {
    const bool trained = i > 0 && row.labels[i] != kIgnoredLabel;
    if (trained != marked) text += trained ? "⟦" : "⟧";
    marked = trained;
    const auto previous = i > 0 ? std::optional(row.ids[i - 1]) : std::nullopt;
    text += characters.push(tokenizer != nullptr ? tokenizer->decode(row.ids.subspan(i, 1), previous)
                                                 : fmt::format("{}{}", i > 0 ? " " : "", row.ids[i]));
  }
  return text + characters.finish() + (marked ? "⟧" : "");
}

std::string json_line(const Row& row) {
  std::vector<TokenId> labels(row.labels.begin(), row.labels.end());
  if (row.opens_with_context) labels.front() = kIgnoredLabel;
  return fmt::format("{{\"input_ids\":[{}],\"labels\":[{}]}}\n", fmt::join(row.ids, ","), fmt::join(labels, ","));
}

}  // namespace

int data_command(const DataOptions& options) {
  const RunConfig config = read_config(options.config.path, options.config.overrides);
  Job job(config);
  const Corpus corpus(job);
  const Rows& rows = corpus.rows();
  const int64_t shown = std::min(options.show.value_or(options.json ? rows.size() : kRowsShownByDefault), rows.size());
  if (options.json) {
    log::info("{}", corpus.summary());
    for (int64_t index = 0; index < shown; ++index) {
      print(json_line(rows[index]));
    }
    return 0;
  }
  print(corpus.summary() + "\n");
  const std::unique_ptr<Tokenizer> tokenizer =
      shown > 0 && has_tokenizer(job.tokenizer_source()) ? load_tokenizer(job.tokenizer_source()) : nullptr;
  for (int64_t index = 0; index < shown; ++index) {
    print(fmt::format("\nRow {}: {} tokens, {} trained (between ⟦ and ⟧)\n{}\n", index + 1, rows[index].size(),
                      rows[index].targets(), escape_controls(render(rows[index], tokenizer.get()))));
  }
  return 0;
}

}  // namespace finetune
