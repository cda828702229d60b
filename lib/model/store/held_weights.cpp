#include "model/store/held_weights.hpp"

#include <algorithm>
#include <cmath>
#include <numbers>
#include <numeric>

#include "backend/nf4.hpp"

namespace finetune {
namespace {

WeightVectors take_weights(const Rank& rank, const WeightForm& form, int64_t elements) {
  const HeldVector memory = rank.take(Use::weights, DType::u8, form.bytes(elements), form.on_host);
  WeightVectors vectors = form.laid_out(memory.data, elements);
  vectors.values.on_host = form.on_host;
  vectors.scales.on_host = form.on_host && form.nf4;
  return vectors;
}

}  // namespace

WeightVectors WeightForm::laid_out(void* data, int64_t elements) const {
  if (!nf4) return {{Tensor::dense(data, dtype, 1, elements)}};
  const Tensor codes = Tensor::dense(data, DType::u8, 1, elements / 2);
  return {{codes}, {Tensor::dense(codes.at(0, codes.cols), DType::f32, 1, elements / kNf4Block)}};
}

int64_t WeightForm::bytes(int64_t elements) const {
  return nf4 ? elements / 2 + elements / kNf4Block * size_of(DType::f32) : elements * size_of(dtype);
}

HeldWeights::HeldWeights(const Rank& rank, const ParameterGroup& group, const WeightForm& weight_form)
    : form(weight_form),
      elements(round_up(group.elements, kQuantisationBlock * rank.peers.size())),
      owned(form.sharded ? elements / rank.peers.size() : elements),
      first_owned(form.sharded ? rank.peers.rank() * owned : 0),
      updated(rank.device.create_event()) {}

void HeldWeights::take_whole(const Rank& rank) {
  own = whole = take_weights(rank, form, elements);
  if (form.sharded) own = {{rank.shard_of(whole.values)}, {rank.shard_of(whole.scales)}};
}

void HeldWeights::take_owned(const Rank& rank) { own = take_weights(rank, form, owned); }

std::vector<int64_t> offload_queue(const ParameterLayout& model) {
  // A block's work hides its transfer, the embedding's is too short to, and the head is used for each slice of tokens.
  const auto reluctance = [&](size_t id) -> double {
    const ParameterGroup& group = model.groups[id];
    // Multiples of the golden ratio spread any number of blocks evenly, which gives each the most time to arrive.
    if (group.kind == GroupKind::matrices) return std::fmod(static_cast<double>(id) * std::numbers::phi, 1);
    if (group.kind == GroupKind::embedding) return group.in_head ? 2 : 1;
    return group.kind == GroupKind::adapters ? 3 : 4;
  };
  std::vector<size_t> order(model.groups.size());
  std::iota(order.begin(), order.end(), 0);
  std::ranges::stable_sort(order, {}, reluctance);
  std::vector<int64_t> places(order.size());
  for (int64_t place = 0; place < std::ssize(order); ++place) places[order[place]] = place;
  return places;
}

}  // namespace finetune
