// How the user's files become rows. A setting that changes the rows must also go into the token cache's key.
#pragma once

#include <algorithm>
#include <cstdint>
#include <map>
#include <string>

namespace finetune {

// Text is cut into windows of at most this many tokens, unless the user gives a length.
constexpr int64_t kUsualWindow = 1024;

enum class Overlong { truncate, drop, error };

// What each record is made into.
enum class RowForm {
  examples,   // rows to learn from or to score
  questions,  // for generating: one row, which is the prompt and then, as the targets, the last answer
  pairs,      // for DPO: one row that holds the chosen text and the rejected one
  prompts     // for GRPO: one row, which is the prompt, and the record itself for the reward
};

// Our field to the file's column. An empty column says to ignore the file's field of that name.
using Columns = std::map<std::string, std::string>;

struct ReadOptions {
  int64_t sequence_length = 0;
  int64_t window_length = 0;  // if not 0, text is cut at this length instead
  std::string text_field = "text";
  std::string encoding;
  std::string control_code;
  Overlong overlong = Overlong::truncate;
  bool train_on_all = false;  // prompts and every turn too, not only the answers
  std::string chat_template;  // as ChatTemplate takes it
  int threads = 0;            // 0 for every core
  int64_t model_length = 0;   // the longest row that the model has learned from
  Columns columns;
  RowForm form = RowForm::examples;

  int64_t longest_window() const { return window_length > 0 ? window_length : sequence_length; }
  // For a first reading, which learns how long the rows are.
  ReadOptions for_survey() const {
    ReadOptions survey = *this;
    survey.sequence_length = model_length;
    survey.window_length = std::min(model_length, kUsualWindow);
    return survey;
  }
};

}  // namespace finetune
