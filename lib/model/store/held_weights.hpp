// What one rank holds of the weights that the model reads from one group.
#pragma once

#include "model/parameter_layout.hpp"
#include "model/store/rank.hpp"

namespace finetune {

// The fp32 weights or the 16-bit ones; or else, with `scales`, the codes of backend/nf4.hpp.
struct WeightVectors {
  HeldVector values;
  HeldVector scales = {};
};

struct WeightForm {
  DType dtype = DType::f32;  // of what the model reads
  bool nf4 = false;
  bool sharded = false;  // this rank loads and updates only its shard
  bool on_host = false;

  // With no memory behind them, from `data` on.
  WeightVectors laid_out(void* data, int64_t elements) const;
  int64_t bytes(int64_t elements) const;
};

struct HeldWeights {
  // Takes no memory yet.
  HeldWeights(const Rank& rank, const ParameterGroup& group, const WeightForm& weight_form);

  // Takes room for the whole group on the device, where the model reads it in place.
  void take_whole(const Rank& rank);
  // Takes room for the owned elements alone.
  void take_owned(const Rank& rank);

  bool is_resident() const { return static_cast<bool>(whole.values); }

  WeightForm form;
  int64_t elements;     // padded, so that each rank's shard is whole quantisation blocks
  int64_t owned;        // all of them, or the rank's shard
  int64_t first_owned;  // in the group

  WeightVectors whole;  // absent when the group is fetched into a buffer for each use
  WeightVectors own;    // views of `whole`, if that is present

  // After it the weights are current, and the gradient may be added to.
  std::unique_ptr<Event> updated;
};

// Each group's place in the queue for host RAM: with N groups offloaded, those below N are there. The groups that every
// block uses and the fp32 ones come last.
std::vector<int64_t> offload_queue(const ParameterLayout& model);

}  // namespace finetune
