#include <fmt/ranges.h>

#include <nlohmann/json.hpp>

#include "commands.hpp"
#include "core/control_codes.hpp"
#include "core/log.hpp"
#include "data/prompt_source.hpp"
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
    const bool trained = i > 0 && row.labels[i] != kIgnoredLabel && row.source.empty();
    if (trained != marked) text += trained ? "⟦" : "⟧";
    marked = trained;
    const auto previous = i > 0 ? std::optional(row.ids[i - 1]) : std::nullopt;
    text += characters.push(tokenizer != nullptr ? tokenizer->decode(row.ids.subspan(i, 1), previous)
                                                 : fmt::format("{}{}", i > 0 ? " " : "", row.ids[i]));
  }
  return text + characters.finish() + (marked ? "⟧" : "");
}

std::string json_of(const Row& row) {
  if (row.second > 0)
    return fmt::format(R"({{"chosen":{},"rejected":{}}})", json_of(row.texts()[0]), json_of(row.texts()[1]));
  if (!row.source.empty()) {
    return fmt::format(R"({{"input_ids":[{}],"answer":{}}})", fmt::join(row.ids, ","),
                       dump_json(PromptSource::unpack(row.source).answer));
  }
  std::vector<TokenId> labels(row.labels.begin(), row.labels.end());
  if (row.opens_with_context) labels.front() = kIgnoredLabel;
  return fmt::format(R"({{"input_ids":[{}],"labels":[{}]}})", fmt::join(row.ids, ","), fmt::join(labels, ","));
}

std::string describe_text(const std::string& heading, const Row& row, const Tokenizer* tokenizer) {
  return fmt::format("\n{}: {} tokens, {} trained (between ⟦ and ⟧)\n{}\n", heading, row.size(), row.targets(),
                     escape_controls(render(row, tokenizer)));
}

std::string describe_row(int64_t number, const Row& row, const Tokenizer* tokenizer) {
  if (row.second > 0) {
    return describe_text(fmt::format("Pair {}, chosen", number), row.texts()[0], tokenizer) +
           describe_text(fmt::format("Pair {}, rejected", number), row.texts()[1], tokenizer);
  }
  if (row.source.empty()) return describe_text(fmt::format("Row {}", number), row, tokenizer);
  const std::string_view answer = PromptSource::unpack(row.source).answer;
  return fmt::format("\nPrompt {}: {} tokens\n{}\n{}", number, row.size(), escape_controls(render(row, tokenizer)),
                     answer.empty() ? "" : fmt::format("Its answer: {}\n", escape_controls(answer)));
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
      print(json_of(rows[index]) + "\n");
    }
    return 0;
  }
  print(corpus.summary() + "\n");
  const std::unique_ptr<Tokenizer> tokenizer =
      shown > 0 && has_tokenizer(job.tokenizer_source()) ? load_tokenizer(job.tokenizer_source()) : nullptr;
  for (int64_t index = 0; index < shown; ++index) print(describe_row(index + 1, rows[index], tokenizer.get()));
  return 0;
}

}  // namespace finetune
