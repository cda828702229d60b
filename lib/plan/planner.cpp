#include "plan/planner.hpp"

#include <algorithm>

#include "devices/cards.hpp"

namespace finetune {
namespace {

// Larger micro-batches are no faster.
constexpr int64_t kMaxUsefulTokens = 32768;

// An allowance for a process's code, libraries, tokenizer and file buffers.
int64_t process_bytes(const DeviceInfo& device) { return device.kind == DeviceKind::cuda ? kGiB : 256 * kMiB; }

class Planner {
 public:
  Planner(const Workload& workload, const MemoryConfig& memory, const Hardware& hardware)
      : workload_(workload),
        memory_(memory),
        hardware_(hardware),
        rates_(rates_of(hardware.device, workload.precision)),
        share_(ceil_div(workload.batch_size, hardware.ranks)) {}

  Plan choose() const {
    std::vector<Plan> plans;
    for (const bool offload : offloads()) {
      for (const Shard shard : shards()) add_plans(plans, {shard, offload});
    }
    if (std::none_of(plans.begin(), plans.end(), [](const Plan& plan) { return plan.fits; })) {
      return *std::min_element(plans.begin(), plans.end(),
                               [&](const Plan& a, const Plan& b) { return load(a) < load(b); });
    }
    std::erase_if(plans, [](const Plan& plan) { return !plan.fits; });
    // The estimate is too rough to be worth memory for its last two percent.
    const double least = std::min_element(plans.begin(), plans.end(), [](const Plan& a, const Plan& b) {
                           return a.step_seconds < b.step_seconds;
                         })->step_seconds;
    std::erase_if(plans, [&](const Plan& plan) { return plan.step_seconds > 1.02 * least; });
    return with_resident_head(*std::min_element(
        plans.begin(), plans.end(), [](const Plan& a, const Plan& b) { return a.device_bytes < b.device_bytes; }));
  }

  std::optional<Plan> repeat(const Layout& layout) const {
    const int64_t blocks = workload_.model->spec.num_layers();
    const bool allowed =
        memory_.shard.value_or(layout.shard) == layout.shard &&
        memory_.offload.value_or(layout.offload) == layout.offload &&
        std::min(memory_.recomputed_blocks.value_or(layout.recomputed_blocks), blocks) == layout.recomputed_blocks &&
        std::min(memory_.micro_batch_size.value_or(layout.micro_batch_size), share_) == layout.micro_batch_size;
    if (!allowed) return std::nullopt;
    const Plan plan = dry_run(layout);
    return plan.fits ? std::optional(with_resident_head(plan)) : std::nullopt;
  }

 private:
  // Adds the leanest plan with this sharding and offload, and if that fits, the faster ones that do too.
  void add_plans(std::vector<Plan>& plans, Layout layout) const {
    const int64_t blocks = workload_.model->spec.num_layers();
    const int64_t fewest = std::min(memory_.recomputed_blocks.value_or(0), blocks);
    layout.recomputed_blocks = std::min(memory_.recomputed_blocks.value_or(blocks), blocks);
    for (const int64_t size : micro_batch_sizes()) {
      layout.micro_batch_size = size;
      bool any_fits = false;
      for (const int64_t tokens : {16, 64, 128, 256, 512, 1024, 2048}) {
        layout.slice_tokens = tokens;
        const Plan leanest = plans.emplace_back(dry_run(layout));
        if (!leanest.fits) break;
        any_fits = true;
        plans.push_back(with_least_recomputation(leanest, fewest));
        if (tokens >= size * workload_.sequence_length) break;
      }
      if (!any_fits) return;
    }
  }

  // This is tried last, with whatever room is left, so that it never changes a choice that bears on rounding.
  Plan with_resident_head(const Plan& plan) const {
    Layout layout = plan.layout;
    const bool sliced = layout.slice_tokens < layout.micro_batch_size * (workload_.sequence_length - 1);
    if (layout.shard != Shard::weights || hardware_.ranks == 1 || !sliced) return plan;
    layout.resident_head = true;
    const Plan resident = dry_run(layout);
    return resident.fits ? resident : plan;
  }

  // A bisection that tries `fewest` first, because that usually fits.
  Plan with_least_recomputation(Plan best, int64_t fewest) const {
    for (int64_t tried = fewest; fewest < best.layout.recomputed_blocks;
         tried = (fewest + best.layout.recomputed_blocks) / 2) {
      Layout layout = best.layout;
      layout.recomputed_blocks = tried;
      if (const Plan plan = dry_run(layout); plan.fits) {
        best = plan;
      } else {
        fewest = tried + 1;
      }
    }
    return best;
  }

  Plan dry_run(const Layout& layout) const {
    DryRunBackend device(hardware_.device, rates_);
    DryRunCommunicator peers(device, hardware_.ranks);
    Trainer trainer(device, peers, workload_, layout, {DryRunBackend::kUnlimited, DryRunBackend::kUnlimited});
    Plan plan{.layout = layout, .step_seconds = time_full_step(trainer, device, workload_, layout, hardware_.ranks)};
    trainer.evaluate(TokenBatch::largest(layout.micro_batch_size, workload_.sequence_length));
    if (const int64_t window = workload_.sample_window; window > 0) {
      trainer.generate(window, [&](const GreedyContinuation& model) {
        model(0, std::vector<TokenId>(static_cast<size_t>(window)), {});
      });
    }
    plan.device_use = trainer.device_peak();
    plan.arenas = {plan.device_use.total(), trainer.host_peak().total()};
    plan.device_bytes = plan.arenas.device + fixed_bytes(hardware_.device, hardware_.ranks);
    const int64_t device_in_ram = hardware_.device_is_in_ram() ? plan.device_bytes : 0;
    plan.host_bytes = hardware_.ranks_per_host * (plan.arenas.host + device_in_ram + workload_.unread_data_bytes +
                                                  process_bytes(hardware_.device));
    plan.fits = plan.device_bytes <= device_budget(hardware_, memory_) && plan.host_bytes <= hardware_.host_capacity;
    return plan;
  }

  // The larger share that a plan takes, of the device or of the host.
  double load(const Plan& plan) const {
    const auto share = [](int64_t used, int64_t room) {
      return static_cast<double>(used) / static_cast<double>(std::max<int64_t>(room, 1));
    };
    return std::max(share(plan.device_bytes, device_budget(hardware_, memory_)),
                    share(plan.host_bytes, hardware_.host_capacity));
  }

  std::vector<bool> offloads() const {
    if (memory_.offload) return {*memory_.offload};
    return hardware_.device_is_in_ram() ? std::vector{false} : std::vector{false, true};
  }

  std::vector<Shard> shards() const {
    if (memory_.shard) return {*memory_.shard};
    if (hardware_.ranks == 1) return {Shard::none};
    return {Shard::none, Shard::optimizer, Shard::gradients, Shard::weights};
  }

  // Ascending, and each as even a split of the rank's share as its number of micro-batches allows.
  std::vector<int64_t> micro_batch_sizes() const {
    if (memory_.micro_batch_size) return {std::min(*memory_.micro_batch_size, share_)};
    const int64_t largest = std::clamp<int64_t>(kMaxUsefulTokens / workload_.sequence_length, 1, share_);
    std::vector<int64_t> sizes;
    for (int64_t most = largest; most > 0; most = most * 3 / 4)
      sizes.push_back(ceil_div(share_, ceil_div(share_, most)));
    std::reverse(sizes.begin(), sizes.end());
    sizes.erase(std::unique(sizes.begin(), sizes.end()), sizes.end());
    return sizes;
  }

  const Workload& workload_;
  const MemoryConfig& memory_;
  const Hardware& hardware_;
  Rates rates_;
  int64_t share_;  // the most sequences that a rank has in a step
};

}  // namespace

double time_full_step(Trainer& trainer, const DryRunBackend& device, const Workload& workload, const Layout& layout,
                      int ranks) {
  const TokenBatch batch = TokenBatch::largest(layout.micro_batch_size, workload.sequence_length);
  // One micro-batch stands for all before the last.
  const int64_t earlier = ceil_div(ceil_div(workload.batch_size, ranks), layout.micro_batch_size) - 1;
  if (earlier > 0) trainer.accumulate(batch, {}, /*last=*/false);
  const double each_earlier = device.seconds();
  trainer.accumulate(batch, {}, /*last=*/true);
  trainer.finish_gradient();
  trainer.update({});
  return device.seconds() + static_cast<double>(earlier - 1) * each_earlier;
}

int64_t device_budget(const Hardware& hardware, const MemoryConfig& memory) {
  const int64_t shared_ram = hardware.integrated ? hardware.host_capacity : INT64_MAX;
  return std::min({hardware.device_capacity, shared_ram, memory.limit_bytes.value_or(INT64_MAX)});
}

Plan make_plan(const Workload& workload, const MemoryConfig& memory, const Hardware& hardware) {
  return Planner(workload, memory, hardware).choose();
}

std::optional<Plan> repeat_plan(const Layout& layout, const Workload& workload, const MemoryConfig& memory,
                                const Hardware& hardware) {
  return Planner(workload, memory, hardware).repeat(layout);
}

}  // namespace finetune
