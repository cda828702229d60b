#include "plan/remedy.hpp"

#include <fmt/ranges.h>

#include <cmath>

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
    if (!single && can_fit(workload, trial, hardware)) single = key;
  };
  loosen(&MemoryConfig::micro_batch_size, "training.micro_batch_size");
  loosen(&MemoryConfig::recomputed_blocks, "memory.recompute");
  loosen(&MemoryConfig::feed_forward_tokens, "memory.feed_forward_tokens");
  loosen(&MemoryConfig::shard, "memory.shard");
  loosen(&MemoryConfig::offload, "memory.offload");
  if (single) return fmt::format("set {} to \"auto\"", *single);
  if (keys.size() > 1 && can_fit(workload, loosest, hardware)) {
    return fmt::format("set {} to \"auto\"", fmt::join(keys, " and "));
  }
  return std::nullopt;
}

std::optional<std::string> higher_limit(const Workload& workload, MemoryConfig memory, const Hardware& hardware) {
  if (!memory.limit_bytes) return std::nullopt;
  // The limit is printed in thousandths of a GiB.
  const auto fits = [&](int64_t thousandths) {
    memory.limit_bytes = static_cast<int64_t>(static_cast<double>(thousandths) / 1000 * kGiB);
    return can_fit(workload, memory, hardware);
  };
  const int64_t whole_device = ceil_div(hardware.device_capacity * 1000, kGiB);
  if (!fits(whole_device)) return std::nullopt;
  return fmt::format("raise memory.limit_gib to {}", static_cast<double>(least_where(1, whole_device, fits)) / 1000);
}

// These change the result. The first that fits is named, so they ascend by how much.
std::optional<std::string> smaller_state_or_rows(const Workload& given, const MemoryConfig& memory,
                                                 const Hardware& hardware) {
  struct Changes {
    bool eight_bit, narrow_master, shorter;
  };
  for (const auto& [eight_bit, narrow_master, shorter] : std::initializer_list<Changes>{{true, false, false},
                                                                                        {false, true, false},
                                                                                        {true, true, false},
                                                                                        {false, false, true},
                                                                                        {true, false, true},
                                                                                        {false, true, true},
                                                                                        {true, true, true}}) {
    const bool useless = (eight_bit && given.optimizer == OptimizerKind::adamw8bit) ||
                         (narrow_master && given.precision == DType::f32) ||
                         ((eight_bit || narrow_master) && given.model->has_adapters());
    if (useless) continue;
    Workload workload = given;
    std::vector<std::string> settings;
    if (eight_bit) {
      workload.optimizer = OptimizerKind::adamw8bit;
      settings.emplace_back(R"(optimizer.name to "adamw8bit")");
    }
    if (narrow_master && !std::exchange(workload.narrow_master, true))
      settings.emplace_back(R"(optimizer.master to "16bit")");
    const auto length = shorter ? longest_that_fits(workload, memory, hardware, kShortestUsefulLength) : std::nullopt;
    if (length) settings.push_back(fmt::format("data.sequence_length to {}", *length));
    if (length || (!shorter && can_fit(workload, memory, hardware)))
      return fmt::format("set {}", fmt::join(settings, " and "));
  }
  return std::nullopt;
}

std::optional<std::string> adapters(Workload workload, const MemoryConfig& memory, const Hardware& hardware) {
  const ModelSpec& spec = workload.model->spec;
  const bool already = workload.model->has_adapters();
  LoraSpec lora = already ? workload.model->lora : LoraSpec{kDefaultLoraRank, 1, modules_matching(spec, {})};
  const Architecture adapted(spec, workload.sequence_length, lora);
  workload.model = &adapted;
  if (!already && can_fit(workload, memory, hardware)) return R"(train adapters instead, by adding "lora": {})";
  lora.nf4 = true;
  const Architecture quantised(spec, workload.sequence_length, lora);
  workload.model = &quantised;
  if (!can_fit(workload, memory, hardware)) return std::nullopt;
  return already ? R"(set lora.base to "nf4")" : R"(train adapters on a 4-bit base, by adding "lora": {"base": "nf4"})";
}

std::optional<std::string> more_ram(const Workload& workload, const MemoryConfig& memory, Hardware hardware) {
  constexpr int64_t kMostGib = 1 << 20;
  const auto fits = [&](int64_t gib) {
    hardware.host_capacity = gib * kGiB;
    if (hardware.device_is_in_ram()) hardware.device_capacity = hardware.host_capacity;
    return can_fit(workload, memory, hardware);
  };
  if (!fits(kMostGib)) return std::nullopt;
  return fmt::format("use a host with {} GiB of free RAM", least_where(1, kMostGib, fits));
}

std::optional<std::string> more_cards(const Workload& workload, const MemoryConfig& memory, Hardware hardware) {
  if (hardware.ranks == 1) hardware.device_capacity -= kNcclAllowance;
  while (hardware.device.kind == DeviceKind::cuda && (hardware.ranks *= 2) <= kMaxSuggestedCards) {
    hardware.ranks_per_host = hardware.integrated ? 1 : std::min(hardware.ranks, 8);
    if (can_fit(workload, memory, hardware)) return fmt::format("use {} such GPUs", hardware.ranks);
  }
  return std::nullopt;
}

// Settings that keep the result come first, then those that change it, then other hardware.
std::string smallest_change(const Workload& workload, const MemoryConfig& memory, const Hardware& hardware) {
  using Remedy = std::function<std::optional<std::string>(const Workload&, const MemoryConfig&, const Hardware&)>;
  for (const Remedy& remedy : std::initializer_list<Remedy>{looser_settings, higher_limit, smaller_state_or_rows,
                                                            adapters, more_ram, more_cards}) {
    if (const auto change = remedy(workload, memory, hardware)) return "To make it fit, " + *change;
  }
  return "No one change would make it fit: choose a smaller model, or a machine with more of both kinds of memory";
}

}  // namespace

std::optional<int64_t> longest_that_fits(const Workload& workload, const MemoryConfig& memory, const Hardware& hardware,
                                         int64_t shortest) {
  const auto too_long = [&](int64_t length) {
    // The tables of positions shrink too.
    const Architecture model(workload.model->spec, length, workload.model->lora);
    Workload shorter = workload;
    shorter.model = &model;
    shorter.sequence_length = length;
    shorter.sample_window = std::min(workload.sample_window, length);
    return !can_fit(shorter, memory, hardware);
  };
  if (shortest >= workload.sequence_length || too_long(shortest)) return std::nullopt;
  return least_where(shortest + 1, workload.sequence_length, too_long) - 1;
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
