#include "plan/footprint.hpp"

#include "plan/rehearsal.hpp"

namespace finetune {

Footprint Footprints::measure(const Layout& layout, bool with_passes) const {
  DryRunBackend device(device_);
  DryRunCommunicator peers(device, ranks_);
  Trainer trainer(device, peers, workload_, layout, {DryRunBackend::kUnlimited, DryRunBackend::kUnlimited});
  const Footprint state{trainer.device_peak(), trainer.host_peak()};
  if (!with_passes) return state;

  TokenBatch batch = largest_micro_batch(workload_, layout);
  // The head's first slice of tokens is as large as any.
  batch.max_targets = 1;
  rehearse_micro_batch(trainer, workload_, batch, /*last=*/true);
  trainer.evaluate(batch);
  if (workload_.objective.method == Method::dpo) trainer.score(batch, /*as_in_training=*/false);
  for (const auto& [slots, window] :
       {std::pair(int64_t{1}, workload_.sample_window), {layout.answer_slots, workload_.sequence_length}}) {
    if (slots > 0 && window > 0) trainer.generate(slots, window, Writing::together, &Decoder::take_largest_step);
  }
  return {trainer.device_peak() - state.device, trainer.host_peak() - state.host};
}

Footprint Footprints::of(const Layout& layout) {
  const Offloaded& offloaded = layout.offloaded;
  const auto [state, new_state] =
      states_.try_emplace({static_cast<int64_t>(layout.shard), layout.resident_head ? 1 : 0,
                           offloaded[Offload::optimizer], offloaded[Offload::gradients], offloaded[Offload::weights]});
  if (new_state) state->second = measure(layout, /*with_passes=*/false);
  const auto [pass, new_pass] =
      passes_.try_emplace({layout.micro_batch_size, layout.slice_tokens, layout.feed_forward_tokens,
                           layout.answer_slots, layout.recomputed_blocks, offloaded[Offload::activations]});
  if (new_pass) pass->second = measure(layout, /*with_passes=*/true);
  return {state->second.device + pass->second.device, state->second.host + pass->second.host};
}

}  // namespace finetune
