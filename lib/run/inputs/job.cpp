#include "run/inputs/job.hpp"

#include <algorithm>

#include "run/config/defaults.hpp"

namespace finetune {

Job::Job(const RunConfig& given, DataSize size)
    : StartingPoint(given), config(settle(given, size)), model(spec, read_options.sequence_length, lora) {}

RunData& Job::open_data(const RunConfig& given) {
  if (!data_) data_ = std::make_unique<RunData>(given, *this);
  return *data_;
}

RunConfig Job::settle(const RunConfig& given, DataSize size) {
  const bool measured = size == DataSize::measured;
  int64_t length = given.data.read.sequence_length;
  const int64_t answer_tokens = given.grpo ? given.grpo->max_new_tokens : 0;
  if (length == 0 && measured) length = open_data(given).survey_length(answer_tokens);
  if (length == 0)
    length = std::min(spec.default_length() + answer_tokens, std::max(spec.default_length(), spec.trained_length));
  check_length(spec, length, "data.sequence_length");
  const auto count_rows = [&] {
    if (!measured) return plentiful_rows(length);
    open_data(given).read(length);
    return data_->train().epoch_counts();
  };
  const int64_t parameters = count_elements(Architecture(spec, length).shapes);
  RunConfig settled = with_defaults(given, {parameters, length, lora.nf4}, count_rows);
  const int64_t texts = given.grpo ? given.grpo->generations : given.dpo ? 2 : 1;
  if (settled.training.batch_size * length > INT32_MAX / texts) {
    throw InputError("training.batch_size x data.sequence_length is more than {} tokens a step; lower one",
                     INT32_MAX / texts);
  }
  return settled;
}

const RunData& Job::data() {
  open_data(config).read(read_options.sequence_length);
  return *data_;
}

Workload Job::workload_on(const DeviceInfo& device) const {
  check_runs_on(spec, device);
  const bool narrow_master = config.optimizer.narrow_master;
  const DType precision = choose_training_precision(config.precision, device);
  ObjectiveShape objective{config.method()};
  if (const auto& grpo = config.grpo) {
    objective = {Method::grpo, grpo->generations, grpo->max_new_tokens, static_cast<float>(grpo->temperature),
                 grpo->beta > 0};
  }
  return {&model,
          objective,
          narrow_master && precision == DType::f32 ? DType::bf16 : precision,
          config.optimizer.rule.kind,
          read_options.sequence_length,
          config.training.batch_size * objective.generations,
          narrow_master,
          sample_window()};
}

int64_t Job::sample_window() const {
  const auto& prompts = config.training.sample_prompts;
  return std::min<int64_t>(read_options.sequence_length, !prompts ? 512 : prompts->empty() ? 0 : 1024);
}

bool Job::untie_own_head(const fs::path& checkpoint) {
  if (config.random_init || !fetch_weights()) return false;
  if (!checkpoint.empty() && !config.lora) {
    ModelSource saved(checkpoint);
    spec.tied_head = read_spec(saved).tied_head;
  }
  model = Architecture(spec, read_options.sequence_length, lora);
  return !spec.tied_head;
}

void Job::train_tokens(std::vector<TokenId> tokens) {
  lora.tokens = std::move(tokens);
  lora.head_tokens = true;
  model = Architecture(spec, read_options.sequence_length, lora);
}

InitialWeights Job::initial_weights() { return {model, base_weights(), adapter ? &*adapter : nullptr, config.seed}; }

}  // namespace finetune
