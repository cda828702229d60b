#include "train/job.hpp"

#include <algorithm>

namespace finetune {
namespace {

ReadOptions settle_length(const RunConfig& config, const ModelSpec& spec) {
  ReadOptions options = config.data.read;
  if (options.sequence_length == 0) options.sequence_length = spec.default_length();
  check_length(spec, options.sequence_length, "data.sequence_length");
  if (config.training.batch_size * options.sequence_length > INT32_MAX) {
    throw InputError("training.batch_size x data.sequence_length is more than {} tokens a step; lower one", INT32_MAX);
  }
  return options;
}

}  // namespace

Job::Job(const RunConfig& run_config)
    : StartingPoint(run_config),
      config(run_config),
      read_options(settle_length(config, spec)),
      model(spec, read_options.sequence_length, lora) {}

Workload Job::workload_on(const DeviceInfo& device) const {
  check_runs_on(spec, device);
  return {&model,
          choose_precision(config.precision, device),
          config.optimizer.rule.kind,
          read_options.sequence_length,
          config.training.batch_size,
          config.lora && config.lora->nf4,
          sample_window()};
}

int64_t Job::sample_window() const {
  constexpr int64_t kLongest = 1024;
  return config.training.sample_prompts.empty() ? 0 : std::min(read_options.sequence_length, kLongest);
}

InitialWeights Job::initial_weights() {
  return {model, base_weights(), starting_adapter ? &*starting_adapter : nullptr, config.seed};
}

}  // namespace finetune
