#include "train/weight_stream.hpp"

#include <algorithm>

namespace finetune {

WeightStream::WeightStream(const Rank& rank, const std::vector<GroupState>& groups) : rank_(rank), groups_(groups) {
  int64_t largest = 0;
  for (const GroupState& group : groups) largest = std::max(largest, group.elements);
  staging_ = rank.arena.take(Use::staging, DType::f32, 1, std::min(largest, InitialWeights::kChunk));
}

void WeightStream::load_state(const GroupState& group, Field field, const StateSource& source) const {
  Backend& device = rank_.device;
  const Tensor vector = group.vector(field);
  const bool on_host = group.is_on_host(field);
  if (!vector) return;
  if (!source && !on_host) return device.zero(vector);
  const int64_t start = group.shard == Shard::none ? 0 : rank_.peers.rank() * vector.cols;
  std::vector<float> memory;
  for (int64_t first = 0; first < vector.cols; first += staging_.cols) {
    const Tensor part = vector.slice_cols(first, std::min(staging_.cols, vector.cols - first));
    const Tensor on_device = on_host ? staged(part.dtype, part.cols) : part;
    if (source) {
      memory.assign(static_cast<size_t>(part.cols), 0);
      source(field, start + first, Tensor::dense(memory.data(), part.dtype, 1, part.cols));
      device.upload(on_device, memory.data());
    } else {
      device.zero(on_device);
    }
    if (on_host) device.transfer(part, on_device);
  }
}

void WeightStream::store(const GroupState& group, int64_t at, std::span<const float> values) const {
  Backend& device = rank_.device;
  const int64_t count = std::ssize(values);
  if (group.nf4_codes) return upload_nf4(device, group.nf4_codes, group.nf4_scales, at, values);
  const bool direct = group.master && !group.master_on_host;
  const Tensor on_device = direct ? group.master.slice_cols(at, count) : staging_.slice_cols(0, count);
  device.upload(on_device, values.data());
  if (group.master_on_host) device.transfer(group.master.slice_cols(at, count), on_device);
  if (group.working) device.copy(group.working.slice_cols(at, count), on_device, Write::replace);
}

void WeightStream::load(GroupId id, InitialWeights& initial, const StateSource& state) const {
  Backend& device = rank_.device;
  const GroupState& group = groups_[id];
  const int64_t first = group.shard == Shard::none ? 0 : rank_.peers.rank() * group.owned;
  initial.read(id, first, group.owned, [&](int64_t at, std::span<const float> values) { store(group, at, values); });
  for (const Field field : kStateFields) load_state(group, field, state);
  if (group.is_trained()) device.zero(group.summed_gradient());
  device.record(*group.updated);
}

void WeightStream::save(GroupId id, Field field, const VectorSink& sink) const {
  const GroupState& group = groups_[id];
  const Tensor vector = group.vector(field);
  if (!vector) return;
  Backend& device = rank_.device;
  const Tensor own = group.shard == Shard::none ? rank_.shard_of(vector) : vector;
  const int ranks = rank_.peers.size();
  const int64_t most = staging_.cols / ranks;
  std::vector<float> memory(static_cast<size_t>(std::min(most, own.cols) * ranks));
  for (int64_t first = 0; first < own.cols; first += most) {
    const Tensor part = own.slice_cols(first, std::min(most, own.cols - first));
    Tensor gathered = staged(part.dtype, part.cols * ranks);
    if (group.is_on_host(field)) {
      device.transfer(rank_.shard_of(gathered), part);
    } else if (ranks == 1) {
      gathered = part;
    } else if (part.dtype == DType::f32) {
      device.copy(rank_.shard_of(gathered), part, Write::replace);
    } else {
      // `copy` takes only floating-point numbers.
      device.download(memory.data(), part);
      device.upload(rank_.shard_of(gathered), memory.data());
    }
    rank_.peers.all_gather(gathered);
    if (rank_.peers.rank() != 0) continue;
    device.download(memory.data(), gathered);
    const Tensor values = Tensor::dense(memory.data(), part.dtype, ranks, part.cols);
    for (int rank = 0; rank < ranks; ++rank) sink(rank * own.cols + first, values.slice_rows(rank, 1));
  }
}

}  // namespace finetune
