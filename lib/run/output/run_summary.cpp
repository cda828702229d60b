#include "run/output/run_summary.hpp"

#include <nlohmann/json.hpp>

#include "core/wording.hpp"
#include "plan/plan_report.hpp"
#include "report/best_step.hpp"

namespace finetune {

RunRecord new_record(const RunFacts& facts, int64_t device_budget, const std::vector<std::string>& prompts) {
  const Job& job = facts.job;
  const Layout& layout = facts.plan.layout;
  RunRecord record{.model = job.config.model,
                   .total_steps = facts.corpus.total_steps(),
                   .memory_budget = device_budget,
                   .config = dump_json(parse_json(job.config.resolved, "config"), 2),
                   .name = job.config.output.filename(),
                   .keeps_best = job.config.training.keeps_best};
  record.facts = {{"Devices", describe_devices(facts.device, narrow<int>(facts.placement.ranks))},
                  {"Precision", std::string(name_of(facts.placement.precision))},
                  {"Parameters", format_count(count_elements(job.model.shapes))},
                  {"Trained", format_count(count_elements(job.model.trained_shapes()))},
                  {"Data", format_count(facts.corpus.rows().tokens(), "token")},
                  {"Batch", describe_batch(facts.workload)},
                  {"Layout", describe_layout(layout, job.spec)}};
  for (const auto& [use, bytes] : device_breakdown(facts.plan)) record.memory.emplace_back(use, bytes);
  for (const std::string& prompt : prompts) record.samples.push_back({prompt});
  return record;
}

Json summary_json(const RunFacts& facts, const RunRecord& record, const Checksums& files, int64_t peak_bytes) {
  RunTotals totals;
  for (const StepMetrics& step : record.steps) totals.add(step);
  Json summary{{"device", facts.device.kind == DeviceKind::cpu ? "cpu" : "cuda"},
               {"device_name", facts.device.name},
               {"world_size", facts.placement.ranks},
               {"precision", name_of(facts.placement.precision)},
               {"parameters", count_elements(facts.job.model.shapes)},
               {"trained_parameters", count_elements(facts.job.model.trained_shapes())},
               {"planned_bytes", facts.plan.device_bytes},
               {"peak_bytes", peak_bytes},
               {"micro_batch_size", facts.plan.layout.micro_batch_size},
               {"memory", layout_json(facts.plan.layout)},
               {"steps", record.steps.size()},
               {"tokens", totals.targets},
               {"all_tokens", totals.all_tokens},
               {"seconds", totals.seconds},
               {"tokens_per_second", totals.per_second(totals.targets)},
               {"all_tokens_per_second", totals.per_second(totals.all_tokens)}};
  if (record.initial.loss) summary["initial_eval_loss"] = *record.initial.loss;
  for (const auto& [name, value] : record.initial.measures) summary["initial_" + name] = value;
  if (const auto loss = record.steps.back().eval_loss) summary["eval_loss"] = *loss;
  for (const auto& [name, value] : record.steps.back().measures) {
    if (name.starts_with(kHeldOutPrefix)) summary[name] = value;
  }
  if (const std::optional<BestStep> best = best_step(record.steps)) {
    summary["best_step"] = best->step;
    summary[fmt::format("best_eval_{}", best->score.name())] = best->score.value;
  }
  for (const Sample& sample : record.samples) {
    summary["samples"].push_back(
        {{"prompt", sample.prompt}, {"before", sample.before}, {"after", sample.after.value_or("")}});
  }
  summary["started"] = facts.started;
  summary["files"] = checksums_json(files);
  add_inputs(summary, facts.identity.inputs);
  summary["config"] = parse_json(facts.identity.config, "config");
  return summary;
}

std::optional<FinishedRun> read_summary(const fs::path& output) {
  const fs::path path = output / kSummaryFile;
  if (!fs::is_directory(output) || !fs::exists(path)) return std::nullopt;
  const std::string text = read_file(path);
  try {
    const JsonNode summary = JsonNode::parse(text, path);
    if (!summary.at("config").is_object()) summary.fail("has no config");
    const std::optional<JsonNode> files = summary.find("files");
    return FinishedRun{.steps = summary.at("steps").count(),
                       .started = std::min(summary.at("started").count(), kLatestStart),
                       .identity = {dump_json(parse_json(text, path.string())["config"]), read_inputs(summary)},
                       .files = files ? parse_checksums(*files) : Checksums()};
  } catch (const InputError&) {
    throw InputError("{}: was not written by a run of this program; move it or choose another output", path.string());
  }
}

}  // namespace finetune
