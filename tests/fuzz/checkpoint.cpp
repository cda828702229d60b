// A checkpoint's record, metrics and optimizer state. Their checksums are made to fit, which a mutation would never
// manage, unless a fourth part gives the list.
#include "checkpoint/checkpoint.hpp"

#include "checkpoint/metrics_file.hpp"
#include "harness.hpp"
#include "plan/planner.hpp"
#include "report/html_report.hpp"
#include "run/resume.hpp"

namespace finetune::fuzz {
namespace {

std::string stored(const std::string& name, const std::string& run = "gpt2-adamw8bit") {
  return read_file(fixture("checkpoint-format-1/" + run + "/output/checkpoints/step-00000003/" + name));
}

void read_state(const CheckpointReader& reader, const Job& job) {
  for (GroupId id = 0; id < std::ssize(job.model.groups); ++id) {
    const ParameterGroup& group = job.model.groups[id];
    std::vector<float> values(static_cast<size_t>(group.elements));
    for (const Field field : kStateFields) {
      const auto dtype = state_dtype(optimizer_for(group, job.config.optimizer.rule.kind), field);
      if (dtype) reader.optimizer().read(id, field, 0, Tensor::dense(values.data(), *dtype, 1, group.elements));
    }
  }
}

}  // namespace

std::vector<std::string> seeds() {
  return {stored(kRecordFile),
          join_parts({stored(kRecordFile, "llama-grpo"), stored(kMetricsFile, "llama-grpo")}),
          join_parts({stored(kRecordFile), stored(kMetricsFile, "llama-dpo")}),
          join_parts({stored(kRecordFile), stored(kMetricsFile)}),
          join_parts({stored(kRecordFile), stored(kMetricsFile), stored(kOptimizerFile)}),
          join_parts({stored(kRecordFile), stored(kMetricsFile), stored(kOptimizerFile), stored(kChecksumsFile)})};
}

void read(std::string_view input) {
  static const RunConfig config = read_config(fixture("checkpoint-format-1/gpt2-adamw8bit/run.json"), {});
  static Job job(config);
  const std::vector<std::string_view> parts = split_parts(input);
  Checksums checksums;
  size_t index = 0;
  for (const char* name : {kRecordFile, kMetricsFile, kOptimizerFile, "model.safetensors"}) {
    const std::string contents = index < std::min<size_t>(parts.size(), 3) ? std::string(parts[index]) : stored(name);
    put(name, contents);
    checksums[name] = checksum_of(contents);
    ++index;
  }
  write_checksums(scratch(), checksums);
  if (parts.size() > 3) put(kChecksumsFile, parts[3]);

  const CheckpointReader reader(scratch(), job.model, config.optimizer.rule.kind, job.base_weights(), config.seed);
  const CheckpointRecord& record = reader.record();
  changed_setting(record.identity.config, job.config.resolved);
  changed_input(record.identity,
                {job.config.resolved, {.fingerprints = {{"model", ""}, {"data.train", ""}, {"data.eval", ""}}}});
  const Hardware hardware{.device_capacity = kGiB, .host_capacity = kGiB};
  repeat_plan(record.layout, job.workload_on(hardware.device), config.memory, hardware);
  read_state(reader, job);
  render_report({.total_steps = record.total_steps,
                 .initial = record.initial,
                 .steps = reader.steps(),
                 .samples = record.samples,
                 .recent_answers = record.recent_answers});
}

}  // namespace finetune::fuzz
