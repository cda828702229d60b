#include <nlohmann/json.hpp>

#include "commands.hpp"
#include "core/host.hpp"
#include "core/log.hpp"
#include "core/wording.hpp"
#include "model/inference.hpp"
#include "plan/plan_report.hpp"
#include "plan/remedy.hpp"
#include "run/estimate.hpp"
#include "run/output/disk_needs.hpp"
#include "run/resume.hpp"

namespace finetune {
namespace {

Json memory_json(const Plan& plan, const Hardware& hardware) {
  Json memory = Json::object();
  for (const auto& [name, bytes] : device_breakdown(plan)) memory[name] = bytes;
  memory["reserve"] = reserve_bytes(hardware);
  for (const auto& [name, bytes] : host_breakdown(plan)) memory["host"][name] = bytes;
  memory.update(layout_json(plan.layout));
  return memory;
}

// People plan before they have the data. Of the keys that it decides only two bear on memory, so with those set, a lot
// of data is read only if the number of steps depends on it.
bool wants_data(const RunConfig& config) {
  constexpr int64_t kQuicklyRead = 64 * kMiB;
  if (config.data.read.sequence_length == 0 || config.training.batch_size == 0) return true;
  const int64_t bytes = estimate_data_cost(config.data.train).text_bytes;
  return bytes > 0 && (bytes <= kQuicklyRead || !config.training.steps);
}

struct JobWithData {
  explicit JobWithData(const RunConfig& config) : job(config), corpus(job) {}

  Job job;
  Corpus corpus;
};

// Null if the data is not wanted or cannot be read.
std::unique_ptr<JobWithData> read_data(const RunConfig& config, const Job& assumed) {
  if (!wants_data(config)) return nullptr;
  try {
    return std::make_unique<JobWithData>(config);
  } catch (const Error& error) {
    log::warning("{}. Without the data, this plan is for batches of {} x {} tokens", error.what(),
                 assumed.config.training.batch_size, assumed.read_options.sequence_length);
    return nullptr;
  }
}

template <class Number>
Json or_null(const std::optional<Number>& number) {
  return number ? Json(*number) : Json();
}

}  // namespace

int plan_command(const PlanOptions& options) {
  const RunConfig given = read_config(options.config.path, options.config.overrides);
  Job assumed(given, DataSize::assumed_plentiful);
  const std::unique_ptr<JobWithData> measured = read_data(given, assumed);
  const Job& job = measured ? measured->job : assumed;
  const RunConfig& config = job.config;
  const Hardware hardware = options.machine.hardware(config.devices);
  Workload workload = job.workload_on(hardware.device);
  const DataCost train = estimate_data_cost(config.data.train);
  const DataCost eval = estimate_data_cost(config.data.eval);
  workload.unread_data_bytes = std::max(train.ram_bytes, eval.ram_bytes);
  const Plan plan = make_plan(workload, config.memory, hardware);

  const int64_t result_bytes =
      count_elements(job.model.trained_shapes()) * size_of(config.lora ? DType::f32 : job.spec.declared_dtype);
  const DiskNeeds output = DiskNeeds::of(job, workload.precision, result_bytes, 0, config.training.steps);
  const int64_t disk_bytes = train.disk_bytes + eval.disk_bytes + output.total();
  const InferenceShape generation{.precision = choose_precision(config.precision, hardware.device),
                                  .cached_tokens = workload.sequence_length,
                                  .stored = job.spec.declared_dtype};
  const int64_t generation_bytes = InferenceModel::planned_bytes(hardware.device, job.model, generation);
  const std::string misfit = plan.fits ? "" : explain_misfit(plan, workload, config.memory, hardware);
  std::optional<RunEstimate> estimate;
  if (plan.fits)
    estimate = estimate_run(config, measured ? &measured->corpus : nullptr, workload, plan.layout, hardware);
  if (options.json) {
    Json out{{"fits", plan.fits},
             {"device_bytes", plan.device_bytes},
             {"host_bytes", plan.host_bytes},
             {"disk_bytes", disk_bytes},
             {"checkpoint_bytes", output.checkpoint_bytes},
             {"memory", memory_json(plan, hardware)},
             {"micro_batch_size", plan.layout.micro_batch_size},
             {"world_size", hardware.ranks},
             {"precision", name_of(workload.precision)},
             {"parameters", count_elements(job.model.shapes)},
             {"generation_bytes", generation_bytes}};
    if (estimate) {
      out.update({{"steps", or_null(estimate->steps)},
                  {"tokens_per_second", estimate->duration.tokens_per_second},
                  {"transfer_share", estimate->transfer_share},
                  {"seconds", or_null(estimate->duration.seconds)}});
    }
    if (!plan.fits) out["remedy"] = misfit;
    print(dump_json(out) + "\n");
  } else {
    print(describe_plan(plan, workload, config.memory, hardware) + "\n");
    print(plan_row("disk", disk_bytes,
                   fmt::format("of {} here; a checkpoint is {}\n", format_bytes(free_disk_bytes(config.output)),
                               format_bytes(output.checkpoint_bytes))));
    print(fmt::format("Generation alone would need {} on one device{}.\n{}", format_bytes(generation_bytes),
                      generation_bytes > hardware.device_capacity && !hardware.device_is_in_ram()
                          ? ", or stream part of that from host RAM"
                          : "",
                      estimate ? describe_estimate(*estimate) + "\nThe run fits.\n" : ""));
  }
  if (!plan.fits) throw DoesNotFit("{}", misfit);
  return 0;
}

}  // namespace finetune
