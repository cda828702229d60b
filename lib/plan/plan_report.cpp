#include "plan/plan_report.hpp"

#include <fmt/ranges.h>

#include <cmath>
#include <nlohmann/json.hpp>

#include "core/wording.hpp"
#include "model/weights/lora_targets.hpp"

namespace finetune {
namespace {

constexpr int64_t kShortestUsefulLength = 16;
constexpr int kMaxSuggestedCards = 64;

// Changes that leave the result as it is.
std::optional<std::string> looser_settings(const Workload& workload, const MemoryConfig& memory,
                                           const Hardware& hardware) {
  std::vector<std::string> keys;
  MemoryConfig loosest = memory;
  std::optional<std::string> single;
  const auto loosen = [&](auto field, const char* key) {
    if (!(memory.*field)) return;
    MemoryConfig trial = memory;
    trial.*field = loosest.*field = std::nullopt;
    keys.emplace_back(key);
    if (!single && make_plan(workload, trial, hardware).fits) single = key;
  };
  loosen(&MemoryConfig::micro_batch_size, "training.micro_batch_size");
  loosen(&MemoryConfig::recomputed_blocks, "memory.recompute");
  loosen(&MemoryConfig::shard, "memory.shard");
  loosen(&MemoryConfig::offload, "memory.offload");
  if (single) return fmt::format("set {} to \"auto\"", *single);
  if (keys.size() > 1 && make_plan(workload, loosest, hardware).fits) {
    return fmt::format("set {} to \"auto\"", fmt::join(keys, " and "));
  }
  return std::nullopt;
}

std::optional<std::string> higher_limit(const Workload& workload, MemoryConfig memory, const Hardware& hardware) {
  if (!memory.limit_bytes) return std::nullopt;
  // Nothing fits in one byte, so this is the leanest plan.
  memory.limit_bytes = 1;
  memory.limit_bytes = make_plan(workload, memory, hardware).device_bytes;
  if (!make_plan(workload, memory, hardware).fits) memory.limit_bytes.reset();
  const Plan plan = make_plan(workload, memory, hardware);
  if (!plan.fits) return std::nullopt;
  return fmt::format("raise memory.limit_gib to {}",
                     std::ceil(static_cast<double>(plan.device_bytes) / kGiB * 1000) / 1000);
}

std::optional<std::string> shorter_sequences(Workload workload, const MemoryConfig& memory, const Hardware& hardware) {
  while ((workload.sequence_length /= 2) >= kShortestUsefulLength) {
    if (make_plan(workload, memory, hardware).fits)
      return fmt::format("set data.sequence_length to {}", workload.sequence_length);
  }
  return std::nullopt;
}

std::optional<std::string> smaller_optimizer(Workload workload, const MemoryConfig& memory, const Hardware& hardware) {
  if (workload.optimizer == OptimizerKind::adamw8bit || workload.model->has_adapters()) return std::nullopt;
  workload.optimizer = OptimizerKind::adamw8bit;
  if (!make_plan(workload, memory, hardware).fits) return std::nullopt;
  return "set optimizer.name to \"adamw8bit\"";
}

std::optional<std::string> smaller_optimizer_and_sequences(Workload workload, const MemoryConfig& memory,
                                                           const Hardware& hardware) {
  workload.optimizer = OptimizerKind::adamw8bit;
  const auto shorter = shorter_sequences(workload, memory, hardware);
  return shorter ? std::optional("set optimizer.name to \"adamw8bit\" and " + *shorter) : std::nullopt;
}

std::optional<std::string> adapters(Workload workload, const MemoryConfig& memory, const Hardware& hardware) {
  const ModelSpec& spec = workload.model->spec;
  const Architecture adapted(spec, workload.sequence_length, {kDefaultLoraRank, 1, modules_matching(spec, {})});
  const bool already = workload.model->has_adapters();
  if (!already) workload.model = &adapted;
  if (!already && make_plan(workload, memory, hardware).fits) return R"(train adapters instead, by adding "lora": {})";
  workload.nf4 = true;
  if (!make_plan(workload, memory, hardware).fits) return std::nullopt;
  return already ? R"(set lora.base to "nf4")" : R"(train adapters on a 4-bit base, by adding "lora": {"base": "nf4"})";
}

std::optional<std::string> more_ram(const Workload& workload, const MemoryConfig& memory, Hardware hardware) {
  hardware.host_capacity = INT64_MAX;
  if (hardware.device_is_in_ram()) hardware.device_capacity = INT64_MAX;
  const Plan plan = make_plan(workload, memory, hardware);
  if (!plan.fits) return std::nullopt;
  return fmt::format("use a host with {} of free RAM", format_bytes(plan.host_bytes));
}

std::optional<std::string> more_cards(const Workload& workload, const MemoryConfig& memory, Hardware hardware) {
  if (hardware.ranks == 1) hardware.device_capacity -= kNcclAllowance;
  while (hardware.device.kind == DeviceKind::cuda && (hardware.ranks *= 2) <= kMaxSuggestedCards) {
    hardware.ranks_per_host = hardware.integrated ? 1 : std::min(hardware.ranks, 8);
    if (make_plan(workload, memory, hardware).fits) return fmt::format("use {} such GPUs", hardware.ranks);
  }
  return std::nullopt;
}

// Settings that keep the result come first, then those that change it, then other hardware.
std::string smallest_change(const Workload& workload, const MemoryConfig& memory, const Hardware& hardware) {
  using Remedy = std::function<std::optional<std::string>(const Workload&, const MemoryConfig&, const Hardware&)>;
  for (const Remedy& remedy :
       std::initializer_list<Remedy>{looser_settings, higher_limit, smaller_optimizer, shorter_sequences,
                                     smaller_optimizer_and_sequences, adapters, more_ram, more_cards}) {
    if (const auto change = remedy(workload, memory, hardware)) return "To make it fit, " + *change;
  }
  return "No one change would make it fit: choose a smaller model, or a machine with more of both kinds of memory";
}

}  // namespace

std::vector<std::pair<const char*, int64_t>> device_breakdown(const Plan& plan) {
  const MemoryUse& use = plan.device_use;
  return {{"weights", use[Use::weights]},
          {"gradients", use[Use::gradients]},
          {"optimizer", use[Use::optimizer]},
          {"activations", use[Use::activations]},
          {"buffers", use[Use::staging] + plan.device_bytes - use.total()}};
}

int64_t reserve_bytes(const Hardware& hardware) {
  return hardware.device_is_in_ram() ? 0 : hardware.device.total_bytes - hardware.device_capacity;
}

std::string plan_row(std::string_view label, int64_t bytes, std::string_view note) {
  return fmt::format("  {:<14}{:>12}{}{}", label, format_bytes(bytes), note.empty() ? "" : " ", note);
}

std::string describe_layout(const Layout& layout, const ModelSpec& spec) {
  return fmt::format("micro-batch {}, recompute {} of {} blocks, shard {}, offload {}", layout.micro_batch_size,
                     layout.recomputed_blocks, spec.num_layers(), name_of(layout.shard),
                     layout.offload ? "optimizer" : "none");
}

std::string describe_plan(const Plan& plan, const Workload& workload, const MemoryConfig& memory,
                          const Hardware& hardware) {
  const ModelSpec& spec = workload.model->spec;
  const bool on_gpu = hardware.device.kind == DeviceKind::cuda;
  std::string text = fmt::format(
      "Plan: {} with {} parameters on {} in {}\n"
      "  batch {} x {} tokens, {}\n",
      spec.family, format_count(count_elements(workload.model->shapes)),
      describe_devices(hardware.device, hardware.ranks), name_of(workload.precision), workload.batch_size,
      workload.sequence_length, describe_layout(plan.layout, spec));
  if (workload.model->has_adapters()) {
    text += fmt::format("  LoRA of rank {} trains {} parameters{}\n", workload.model->lora.rank,
                        format_count(count_elements(workload.model->adapter_shapes)),
                        workload.nf4 ? ", on a 4-bit base" : "");
  }
  for (const auto& [name, bytes] : device_breakdown(plan)) text += plan_row(name, bytes) + "\n";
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
  return {{"recompute", layout.recomputed_blocks},
          {"shard", name_of(layout.shard)},
          {"offload", layout.offload ? "optimizer" : "none"}};
}

std::string explain_misfit(const Plan& plan, const Workload& workload, const MemoryConfig& memory,
                           const Hardware& hardware) {
  const int64_t budget = device_budget(hardware, memory);
  const std::string shortage =
      plan.device_bytes > budget
          ? fmt::format("{} on each device, and may take {}", format_bytes(plan.device_bytes), format_bytes(budget))
          : fmt::format("{} of host RAM, and {} is free", format_bytes(plan.host_bytes),
                        format_bytes(hardware.host_capacity));
  return fmt::format("the run does not fit: at its leanest it needs {}. {}", shortage,
                     smallest_change(workload, memory, hardware));
}

}  // namespace finetune
