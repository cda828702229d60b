// A model's loss on some data, for `eval` and for `export --check`.
#pragma once

#include "commands.hpp"
#include "core/json.hpp"

namespace finetune {

struct Score {
  double loss;
  int64_t tokens;
  std::optional<double> exact_match = {};
  int64_t rows = 0;  // that were answered

  Json json() const;
  std::string line(const std::string& model) const;
};

// The data as one model's tokenizer and template make it.
class ScoredRows {
 public:
  ScoredRows(ChosenModel& chosen, const ScoringOptions& options);

  // `weights` is as for InferenceModel::load.
  Score score(ChosenModel& chosen, Backend& device, WeightReader* weights = nullptr) const;

 private:
  ScoredRows(ChosenModel& chosen, const ScoringOptions& options, const ReadOptions& read);

  DeviceOptions device_;
  Rows rows_;
  int64_t length_;
};

}  // namespace finetune
