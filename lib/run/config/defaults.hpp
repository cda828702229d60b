// The defaults that follow from the data and the model. `finetune init` writes these same values. None depends on the
// machine, so a config gives one result everywhere.
#pragma once

#include <functional>

#include "model/spec.hpp"
#include "run/config/config.hpp"

namespace finetune {

// The length that holds every example that the model can take. `surveyed` was read with ReadOptions::for_survey.
int64_t suitable_length(const RowCounts& surveyed, const ModelSpec& spec);

struct ModelFacts {
  int64_t parameters;
  int64_t sequence_length;
  bool nf4;
};

// Fills in the unset keys. `count_rows` is called only if one needs it, and counts data.train at that length.
RunConfig with_defaults(RunConfig config, const ModelFacts& model, const std::function<RowCounts()>& count_rows);

// What to assume of data that cannot be read yet.
RowCounts plentiful_rows(int64_t length);

// About how many steps a config with its defaults takes.
int64_t estimate_steps(const RunConfig& config, const RowCounts& counts);

}  // namespace finetune
