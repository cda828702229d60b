#include "plan/planner.hpp"

#include <algorithm>
#include <cmath>

#include "devices/cards.hpp"
#include "plan/rehearsal.hpp"

namespace finetune {
namespace {

// Larger micro-batches are no faster.
constexpr int64_t kMaxUsefulTokens = 32768;
// Nor is writing more answers at once.
constexpr int64_t kMaxUsefulSlots = 128;

// Offloading only to be faster leaves the rest of the RAM to the file cache and to other programs.
constexpr double kSpareHostShare = 0.8;

// Both descend.
constexpr std::array<int64_t, 7> kSliceTokens{2048, 1024, 512, 256, 128, 64, 16};
constexpr std::array<int64_t, 3> kFeedForwardTokens{4096, 1024, 256};

double least_seconds(std::span<const Plan> plans) {
  return plans.empty() ? INFINITY : std::ranges::min(plans, {}, &Plan::step_seconds).step_seconds;
}

class Planner {
 public:
  Planner(const Workload& workload, const MemoryConfig& memory, const Hardware& hardware)
      : workload_(workload),
        memory_(memory),
        hardware_(hardware),
        rates_(rates_of(hardware.device, workload.precision)),
        blocks_(workload.model->spec.num_layers()),
        share_(ceil_div(workload.batch_size, hardware.ranks)),
        least_slots_(workload.objective.method == Method::grpo ? 1 : 0),
        footprints_(workload, hardware.device, hardware.ranks) {}

  // One that fits if any does, and otherwise the one that comes nearest.
  Plan leanest() {
    std::vector<Plan> plans;
    for (const Shard shard : shards()) plans.push_back(leanest(shard, micro_batch_sizes().front()));
    return std::ranges::min(plans, {}, [&](const Plan& plan) { return load(plan); });
  }

  Plan choose() {
    // Room is kept for a whole group of answers if that can be done, even by offloading, and they get what is left too.
    if (least_slots_ > 0) {
      least_slots_ = std::min({workload_.objective.generations, share_, kMaxUsefulSlots});
      while (least_slots_ > 1 && !leanest().fits) least_slots_ /= 2;
    }
    std::vector<Plan> plans;
    for (const Shard shard : shards()) {
      for (const int64_t size : micro_batch_sizes()) {
        if (!leanest(shard, size).fits) break;
        add_plans_for_slices(plans, {shard, size});
      }
    }
    return plans.empty() ? leanest() : with_more_slots(best_of(std::move(plans)));
  }

  std::optional<Plan> repeat(const Layout& then) {
    const bool allowed =
        memory_.shard.value_or(then.shard) == then.shard &&
        std::min(memory_.micro_batch_size.value_or(then.micro_batch_size), share_) == then.micro_batch_size &&
        memory_.feed_forward_tokens.value_or(then.feed_forward_tokens) == then.feed_forward_tokens;
    std::vector<Plan> plans;
    least_slots_ = std::max(least_slots_, std::min(then.answer_slots, least_slots_ * kMaxUsefulSlots));
    if (allowed) add_plans(plans, {then.shard, then.micro_batch_size, then.slice_tokens, then.feed_forward_tokens});
    return plans.empty() ? std::nullopt : std::optional(best_of(std::move(plans)));
  }

 private:
  Plan leanest(Shard shard, int64_t micro_batch_size) {
    return placed({shard, micro_batch_size, kSliceTokens.back(), feed_forward_sizes(micro_batch_size).back(),
                   least_slots_, most_recomputed()});
  }

  // The estimate is too rough to be worth memory for its last two percent.
  Plan best_of(std::vector<Plan> plans) {
    const double least = least_seconds(plans);
    std::erase_if(plans, [&](const Plan& plan) { return plan.step_seconds > 1.02 * least; });
    return with_resident_head(std::ranges::min(plans, {}, [](const Plan& plan) {
      return std::tuple(plan.host_bytes, plan.layout.feed_forward_tokens > 0, plan.device_bytes);
    }));
  }

  // Tries ever smaller slices of the head, until they only make it slower.
  void add_plans_for_slices(std::vector<Plan>& plans, Layout layout) {
    const int64_t tokens = layout.micro_batch_size * workload_.tokens_in_sequence();
    double least = INFINITY;
    for (size_t i = 0; i < kSliceTokens.size(); ++i) {
      if (i + 1 < kSliceTokens.size() && kSliceTokens[i + 1] >= tokens) continue;
      layout.slice_tokens = kSliceTokens[i];
      const size_t before = plans.size();
      for (const int64_t chunk : feed_forward_sizes(layout.micro_batch_size)) {
        layout.feed_forward_tokens = chunk;
        const std::optional<Plan> lean = add_plans(plans, layout);
        if (lean && (chunk > 0 || lean->use.host.total() == 0)) break;
      }
      const double seconds = least_seconds(std::span(plans).subspan(before));
      if (seconds > 1.05 * least) return;
      least = std::min(least, seconds);
    }
  }

  // Adds the plans that sum as `layout` says. The first recomputes all that it may, and is returned if it fits. Each
  // of the others offloads one more kind of thing, in order to recompute less.
  std::optional<Plan> add_plans(std::vector<Plan>& plans, Layout layout) {
    layout.answer_slots = least_slots_;
    const auto recomputing = [&](int64_t blocks, size_t kinds) {
      layout.recomputed_blocks = blocks;
      return placed(layout, kinds);
    };
    const Plan lean = recomputing(most_recomputed(), kOffloads.size());
    if (!lean.fits) return std::nullopt;
    plans.push_back(timed(lean));

    const bool needs_recomputation = layout.feed_forward_tokens > 0 || must_offload(Offload::activations);
    const int64_t fewest = memory_.recomputed_blocks || needs_recomputation ? most_recomputed() : 0;
    int64_t most = most_recomputed();
    for (size_t kinds = 0; kinds <= (chooses_offload() ? kOffloads.size() : 0) && fewest < most; ++kinds) {
      const auto fits = [&](int64_t blocks) {
        const Plan plan = recomputing(blocks, kinds);
        return plan.fits && (kinds == 0 || leaves_host_room(plan));
      };
      if (!fits(most - 1)) continue;
      most = fits(fewest) ? fewest : least_where(fewest + 1, most - 1, fits);
      plans.push_back(timed(recomputing(most, kinds)));
    }
    return lean;
  }

  // Fills the device first: offloads as little of the first `kinds` as makes it fit, the cheapest to move first.
  Plan placed(Layout layout, size_t kinds = kOffloads.size()) {
    for (const Offload kind : kOffloads) layout.offloaded[kind] = must_offload(kind) ? all_of(kind, layout) : 0;
    const auto with = [&](Offload kind, int64_t count) {
      Layout changed = layout;
      changed.offloaded[kind] = count;
      return measured(changed);
    };
    const auto trim = [&](Offload kind) {
      const auto fits = [&](int64_t count) { return fits_device(with(kind, count)); };
      if (layout.offloaded[kind] > 0) layout.offloaded[kind] = least_where(1, layout.offloaded[kind], fits);
    };
    if (!chooses_offload()) return measured(layout);
    for (const Offload kind : std::span(kOffloads).first(kinds)) {
      const Plan so_far = measured(layout);
      if (fits_device(so_far)) break;
      const Plan all = with(kind, all_of(kind, layout));
      // The buffers that it would travel through may take more than it frees.
      if (all.device_bytes < so_far.device_bytes) layout = all.layout;
      if (fits_device(all)) trim(kind);
    }
    // The last group to go may have left room for smaller things that the host cannot take.
    if (const Plan plan = measured(layout); fits_device(plan) && !plan.fits) std::ranges::for_each(kOffloads, trim);
    return measured(layout);
  }

  // This is tried last, with whatever room is left, so that it never changes a choice that bears on rounding.
  Plan with_resident_head(const Plan& plan) {
    Layout layout = plan.layout;
    const bool sliced = layout.slice_tokens < layout.micro_batch_size * (workload_.tokens_in_sequence() - 1);
    if (layout.shard != Shard::weights || hardware_.ranks == 1 || !sliced || layout.offloaded[Offload::weights] > 0)
      return plan;
    layout.resident_head = true;
    const Plan resident = measured(layout);
    return resident.fits ? timed(resident) : plan;
  }

  Plan with_more_slots(const Plan& plan) {
    if (least_slots_ == 0) return plan;
    const auto with = [&](int64_t slots) {
      Layout layout = plan.layout;
      layout.answer_slots = slots;
      return measured(layout);
    };
    const auto too_many = [&](int64_t slots) {
      const Plan more = with(slots);
      return !more.fits || (more.host_bytes > plan.host_bytes && !leaves_host_room(more));
    };
    const int64_t answers = answers_for_rank(workload_.batch_size, plan.layout, hardware_.ranks);
    int64_t most = std::min(answers, kMaxUsefulSlots);
    if (too_many(most)) most = least_where(least_slots_ + 1, most, too_many) - 1;
    return timed(with(ceil_div(answers, ceil_div(answers, most))));
  }

  bool leaves_host_room(const Plan& plan) const {
    return static_cast<double>(plan.host_bytes) <= kSpareHostShare * static_cast<double>(hardware_.host_capacity);
  }

  Plan measured(const Layout& layout) {
    Plan plan{.layout = layout, .use = footprints_.of(layout)};
    plan.device_bytes = plan.use.device.total() + fixed_bytes(hardware_.device, hardware_.ranks);
    const int64_t device_in_ram = hardware_.device_is_in_ram() ? plan.device_bytes : 0;
    plan.host_bytes = hardware_.ranks_per_host * (plan.use.host.total() + device_in_ram + workload_.unread_data_bytes +
                                                  process_bytes(hardware_.device));
    plan.fits = fits_device(plan) && plan.host_bytes <= hardware_.host_capacity;
    return plan;
  }

  Plan timed(Plan plan) const {
    DryRunBackend device(hardware_.device, rates_);
    DryRunCommunicator peers(device, hardware_.ranks);
    Trainer trainer(device, peers, workload_, plan.layout, plan.arenas());
    plan.step_seconds = time_full_step(trainer, device, workload_, plan.layout, hardware_.ranks);
    return plan;
  }

  bool fits_device(const Plan& plan) const { return plan.device_bytes <= device_budget(hardware_, memory_); }

  // The larger share that a plan takes, of the device or of the host.
  double load(const Plan& plan) const {
    const auto share = [](int64_t used, int64_t room) {
      return static_cast<double>(used) / static_cast<double>(std::max<int64_t>(room, 1));
    };
    return std::max(share(plan.device_bytes, device_budget(hardware_, memory_)),
                    share(plan.host_bytes, hardware_.host_capacity));
  }

  bool must_offload(Offload kind) const { return memory_.offload && (*memory_.offload)[kind] > 0; }
  bool chooses_offload() const { return !memory_.offload && !hardware_.device_is_in_ram(); }
  int64_t most_recomputed() const { return std::min(memory_.recomputed_blocks.value_or(blocks_), blocks_); }

  int64_t all_of(Offload kind, const Layout& layout) const {
    if (kind == Offload::activations) return std::max<int64_t>(layout.recomputed_blocks - 1, 0);
    return std::ssize(workload_.model->groups);
  }

  std::vector<Shard> shards() const {
    if (memory_.shard) return {*memory_.shard};
    if (hardware_.ranks == 1) return {Shard::none};
    return {Shard::none, Shard::optimizer, Shard::gradients, Shard::weights};
  }

  // Ascending, and each as even a split of the rank's share as its number of micro-batches allows.
  std::vector<int64_t> micro_batch_sizes() const {
    if (memory_.micro_batch_size) return {std::min(*memory_.micro_batch_size, share_)};
    const int64_t largest = std::clamp<int64_t>(kMaxUsefulTokens / workload_.tokens_in_sequence(), 1, share_);
    std::vector<int64_t> sizes;
    for (int64_t most = largest; most > 0; most = most * 3 / 4)
      sizes.push_back(ceil_div(share_, ceil_div(share_, most)));
    std::reverse(sizes.begin(), sizes.end());
    sizes.erase(std::unique(sizes.begin(), sizes.end()), sizes.end());
    return sizes;
  }

  // From the fastest to the leanest.
  std::vector<int64_t> feed_forward_sizes(int64_t micro_batch_size) const {
    if (memory_.feed_forward_tokens) return {*memory_.feed_forward_tokens};
    std::vector<int64_t> sizes{0};
    std::ranges::copy_if(kFeedForwardTokens, std::back_inserter(sizes), [&](int64_t tokens) {
      return tokens < micro_batch_size * workload_.tokens_in_sequence() && most_recomputed() == blocks_;
    });
    return sizes;
  }

  const Workload& workload_;
  const MemoryConfig& memory_;
  const Hardware& hardware_;
  Rates rates_;
  int64_t blocks_;
  int64_t share_;        // the most sequences that a rank has in a step
  int64_t least_slots_;  // for answers; 0 if none are written
  Footprints footprints_;
};

}  // namespace

int64_t device_budget(const Hardware& hardware, const MemoryConfig& memory) {
  const int64_t shared_ram = hardware.integrated ? hardware.host_capacity : INT64_MAX;
  return std::min({hardware.device_capacity, shared_ram, memory.limit_bytes.value_or(INT64_MAX)});
}

Plan make_plan(const Workload& workload, const MemoryConfig& memory, const Hardware& hardware) {
  Planner planner(workload, memory, hardware);
  // A run that could do without the offload that it asks for sums as it would without, so that no bit changes.
  MemoryConfig without = memory;
  without.offload = Offloaded();
  if (memory.offload && memory.offload != without.offload && can_fit(workload, without, hardware)) {
    if (const auto plan = planner.repeat(Planner(workload, without, hardware).choose().layout)) return *plan;
  }
  return planner.choose();
}

bool can_fit(const Workload& workload, const MemoryConfig& memory, const Hardware& hardware) {
  return Planner(workload, memory, hardware).leanest().fits;
}

std::optional<Plan> repeat_plan(const Layout& layout, const Workload& workload, const MemoryConfig& memory,
                                const Hardware& hardware) {
  return Planner(workload, memory, hardware).repeat(layout);
}

}  // namespace finetune
