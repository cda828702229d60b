#include "plan/plan_report.hpp"

#include <fmt/ranges.h>

#include <nlohmann/json.hpp>

#include "core/wording.hpp"

namespace finetune {
namespace {

// In the order of the docs.
std::vector<const char*> offload_names(const Layout& layout) {
  std::vector<const char*> names;
  for (const Offload kind : {Offload::optimizer, Offload::gradients, Offload::weights, Offload::activations}) {
    if (layout.offloaded[kind] > 0) names.push_back(name_of(kind));
  }
  return names;
}

std::vector<std::pair<const char*, int64_t>> breakdown_of(const MemoryUse& use) {
  return {{"weights", use[Use::weights]},
          {"gradients", use[Use::gradients]},
          {"optimizer", use[Use::optimizer]},
          {"activations", use[Use::activations]}};
}

}  // namespace

std::vector<std::pair<const char*, int64_t>> device_breakdown(const Plan& plan) {
  const MemoryUse& use = plan.use.device;
  auto rows = breakdown_of(use);
  rows.emplace_back("buffers", use[Use::staging] + plan.device_bytes - use.total());
  return rows;
}

std::vector<std::pair<const char*, int64_t>> host_breakdown(const Plan& plan) { return breakdown_of(plan.use.host); }

int64_t reserve_bytes(const Hardware& hardware) {
  return hardware.device_is_in_ram() ? 0 : hardware.device.total_bytes - hardware.device_capacity;
}

std::string plan_row(std::string_view label, int64_t bytes, std::string_view note) {
  return fmt::format("  {:<14}{:>12}{}{}", label, format_bytes(bytes), note.empty() ? "" : " ", note);
}

std::string describe_batch(const Workload& workload) {
  const ObjectiveShape& objective = workload.objective;
  if (objective.method == Method::sft)
    return fmt::format("{} x {} tokens", workload.batch_size, workload.sequence_length);
  if (objective.method == Method::dpo)
    return fmt::format("{} x 2 x {} tokens", format_count(workload.batch_size, "pair"), workload.sequence_length);
  return fmt::format("{} x {} answers x {} tokens", format_count(workload.batch_size / objective.generations, "prompt"),
                     objective.generations, workload.sequence_length);
}

std::string describe_layout(const Layout& layout, const ModelSpec& spec) {
  const std::vector<const char*> offload = offload_names(layout);
  const int64_t chunk = layout.feed_forward_tokens;
  return fmt::format("micro-batch {}, recompute {} of {} blocks, {}shard {}, offload {}", layout.micro_batch_size,
                     layout.recomputed_blocks, spec.num_layers(),
                     chunk > 0 ? fmt::format("feed-forward in chunks of {}, ", chunk) : "", name_of(layout.shard),
                     offload.empty() ? "none" : fmt::format("{}", fmt::join(offload, " + ")));
}

std::string describe_plan(const Plan& plan, const Workload& workload, const MemoryConfig& memory,
                          const Hardware& hardware) {
  const ModelSpec& spec = workload.model->spec;
  const bool on_gpu = hardware.device.kind == DeviceKind::cuda;
  std::string text = fmt::format(
      "Plan: {} with {} parameters on {} in {}\n"
      "  batch {}, {}\n",
      spec.family, format_count(count_elements(workload.model->shapes)),
      describe_devices(hardware.device, hardware.ranks), name_of(workload.precision), describe_batch(workload),
      describe_layout(plan.layout, spec));
  if (workload.model->has_adapters()) {
    text += fmt::format("  LoRA of rank {} trains {} parameters{}\n", workload.model->lora.rank,
                        format_count(count_elements(workload.model->adapter_shapes)),
                        workload.model->lora.nf4 ? ", on a 4-bit base" : "");
  }
  if (plan.layout.answer_slots > 0) {
    text += fmt::format("  GRPO writes {} at once{}, in the memory of the activations{}\n",
                        format_count(plan.layout.answer_slots, "answer"),
                        hardware.ranks > 1 && plan.layout.ranks_work_apart() ? " on each device" : "",
                        workload.objective.has_reference && !workload.model->has_adapters()
                            ? "; the weights include a frozen copy"
                            : "");
  }
  const auto on_device = device_breakdown(plan);
  const auto on_host = host_breakdown(plan);
  for (size_t i = 0; i < on_device.size(); ++i) {
    const int64_t pinned = i < on_host.size() ? on_host[i].second : 0;
    const std::string note = pinned > 0 ? fmt::format("and {} in host RAM", format_bytes(pinned)) : "";
    text += plan_row(on_device[i].first, on_device[i].second, note) + "\n";
  }
  text += plan_row(on_gpu ? "each GPU" : "each process", plan.device_bytes,
                   "of " + format_bytes(device_budget(hardware, memory))) +
          "\n";
  if (!hardware.device_is_in_ram())
    text += plan_row("reserve", reserve_bytes(hardware), "more, for CUDA and NCCL themselves") + "\n";
  return text + plan_row("host RAM", plan.host_bytes,
                         "of " + format_bytes(hardware.host_capacity) +
                             (hardware.integrated ? ", the GPU's included: they share it" : ""));
}

Json layout_json(const Layout& layout) {
  const std::vector<const char*> names = offload_names(layout);
  Json offload = names;
  if (names.empty()) offload = "none";
  if (names.size() == 1 && layout.offloaded[Offload::optimizer] > 0) offload = "optimizer";
  Json json{{"recompute", layout.recomputed_blocks},
            {"shard", name_of(layout.shard)},
            {"offload", offload},
            {"feed_forward_tokens", layout.feed_forward_tokens}};
  if (layout.answer_slots > 0) json["answers_at_once"] = layout.answer_slots;
  return json;
}

}  // namespace finetune
