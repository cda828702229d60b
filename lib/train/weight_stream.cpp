#include "train/weight_stream.hpp"

#include <algorithm>
#include <cstring>

namespace finetune {

WeightStream::WeightStream(const Rank& rank, const std::vector<GroupState>& groups) : rank_(rank), groups_(groups) {
  int64_t largest = 0;
  for (const GroupState& group : groups) largest = std::max(largest, group.elements);
  staging_ = rank.arena.take(Use::staging, DType::f32, 1, std::min(largest, InitialWeights::kChunk));
}

void WeightStream::load_state(const GroupState& group, Field field, const StateSource& source) const {
  const Tensor vector = group.vector(field);
  if (!vector) return;
  const int64_t start = group.shard == Shard::none ? 0 : rank_.peers.rank() * vector.cols;
  if (group.is_on_host(field)) {
    std::memset(vector.data, 0, static_cast<size_t>(vector.bytes()));
    if (source) source(field, start, vector);
    return;
  }
  if (!source) return rank_.device.zero(vector);
  std::vector<float> memory;
  for (int64_t first = 0; first < vector.cols; first += staging_.cols) {
    const Tensor part = vector.slice_cols(first, std::min(staging_.cols, vector.cols - first));
    memory.assign(static_cast<size_t>(part.cols), 0);
    source(field, start + first, Tensor::dense(memory.data(), part.dtype, 1, part.cols));
    rank_.device.upload(part, memory.data());
  }
}

void WeightStream::store(const GroupState& group, int64_t at, std::span<const float> values) const {
  Backend& device = rank_.device;
  const int64_t count = std::ssize(values);
  if (group.nf4_codes) return upload_nf4(device, group.nf4_codes, group.nf4_scales, at, values);
  const Tensor master = group.master.slice_cols(at, count);
  const Tensor working = group.working.slice_cols(at, count);
  if (master && !group.master_on_host) {
    device.upload(master, values.data());
    if (working) device.copy(working, master, Write::replace);
    return;
  }
  if (master) std::ranges::copy(values, master.row<float>());
  upload_floats(device, working, values);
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
  const bool on_host = group.is_on_host(field);
  if (!on_host || (group.shard != Shard::none && rank_.peers.size() > 1)) {
    return gather_to_leader(group.shard == Shard::none ? rank_.shard_of(vector) : vector, on_host, sink);
  }
  for (int64_t first = 0; first < vector.cols && rank_.peers.rank() == 0; first += staging_.cols) {
    sink(first, vector.slice_cols(first, std::min(staging_.cols, vector.cols - first)));
  }
}

void WeightStream::gather_to_leader(Tensor own, bool on_host, const VectorSink& sink) const {
  Backend& device = rank_.device;
  const int ranks = rank_.peers.size();
  const bool leads = rank_.peers.rank() == 0;
  const int64_t chunk = staging_.cols / ranks;
  std::vector<float> memory(static_cast<size_t>(std::min(chunk, own.cols)));
  for (int64_t first = 0; first < own.cols; first += chunk) {
    const Tensor part = own.slice_cols(first, std::min(chunk, own.cols - first));
    const Tensor gathered = staged(part.dtype, part.cols * ranks);
    const auto deliver = [&](int rank, Tensor on_device) {
      device.download(memory.data(), on_device);
      sink(rank * own.cols + first, Tensor::dense(memory.data(), part.dtype, 1, part.cols));
    };
    if (leads && on_host) {
      sink(first, part);
    } else if (leads) {
      deliver(0, part);
    } else if (on_host) {
      device.transfer(rank_.shard_of(gathered), part);
    } else if (part.dtype == DType::f32) {
      device.copy(rank_.shard_of(gathered), part, Write::replace);
    } else {
      // `copy` takes only floating-point numbers.
      device.download(memory.data(), part);
      device.upload(rank_.shard_of(gathered), memory.data());
    }
    rank_.peers.all_gather(gathered);
    for (int rank = 1; leads && rank < ranks; ++rank) deliver(rank, gathered.slice_cols(rank * part.cols, part.cols));
  }
}

}  // namespace finetune
