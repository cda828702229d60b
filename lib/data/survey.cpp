#include "data/survey.hpp"

#include <algorithm>

#include "data/reader.hpp"
#include "data/text_file.hpp"
#include "data/tokenize_files.hpp"

namespace finetune {

int64_t DataSurvey::rows_longer_than(int64_t length) const {
  int64_t count = 0;
  for (const auto& [size, rows] : rows_by_length) count += size > length ? rows : 0;
  return count;
}

int64_t DataSurvey::row_tokens(int64_t length) const {
  int64_t count = 0;
  for (const auto& [size, rows] : rows_by_length) count += std::min(size, length) * rows;
  return count;
}

DataSurvey survey_data(const std::vector<std::string>& patterns, const ReadOptions& options, ModelTokens& tokens) {
  DataSurvey survey;
  int64_t targets = 0;
  tokenize_files(find_data_files(patterns), options, tokens, [&](Row row, RowOrigin origin) {
    targets += row.targets();
    if (origin == RowOrigin::window) {
      survey.plain_tokens += row.targets();
    } else {
      ++survey.rows_by_length[row.size()];
    }
  });
  require_targets(targets, patterns);
  return survey;
}

}  // namespace finetune
