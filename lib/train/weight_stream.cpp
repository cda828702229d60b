#include "train/weight_stream.hpp"

#include <algorithm>
#include <cstring>

#include "model/store/weight_loader.hpp"

namespace finetune {
namespace {

constexpr int64_t kStreamedAtOnce = 1 << 20;

// `on_device` is dense, and `first` is its place in the group's vector.
void download_to(const VectorSink& sink, Backend& device, int64_t first, Tensor on_device) {
  const std::unique_ptr<float[]> memory(new float[static_cast<size_t>(on_device.cols)]);
  device.download(memory.get(), on_device);
  sink(first, Tensor::dense(memory.get(), on_device.dtype, 1, on_device.cols));
}

}  // namespace

WeightStream::WeightStream(const Rank& rank, const std::vector<GroupState>& groups) : rank_(rank), groups_(groups) {
  int64_t largest = 0;
  for (const GroupState& group : groups) largest = std::max(largest, group.weights.elements);
  if (rank.peers.size() > 1)
    staging_ = rank.arena.take(Use::staging, DType::f32, 1, std::min(largest, kStreamedAtOnce));
}

void WeightStream::load_state(const GroupState& group, Field field, const StateSource& source) const {
  const HeldVector& vector = group.vector(field);
  if (!vector) return;
  const int64_t start = group.shard == Shard::none ? 0 : rank_.peers.rank() * vector.cols;
  if (vector.on_host) {
    std::memset(vector.data, 0, static_cast<size_t>(vector.bytes()));
    if (source) source(field, start, vector);
    return;
  }
  if (!source) return rank_.device.zero(vector);
  std::vector<float> memory;
  for (int64_t first = 0; first < vector.cols; first += kStreamedAtOnce) {
    const Tensor part = vector.slice_cols(first, std::min(kStreamedAtOnce, vector.cols - first));
    memory.assign(static_cast<size_t>(part.cols), 0);
    source(field, start + first, Tensor::dense(memory.data(), part.dtype, 1, part.cols));
    rank_.device.upload(part, memory.data());
  }
}

void WeightStream::load(GroupId id, InitialWeights& initial, const StateSource& state) const {
  const GroupState& group = groups_[id];
  const HeldVector& master = group.vector(Field::master);
  load_weights(rank_, initial, id, group.weights,
               {.master = group.working() ? master : HeldVector{},
                .rounds_stochastically = state && master && master.dtype != DType::f32});
  for (const Field field : kStateFields) load_state(group, field, state);
  if (group.in_place_gradient()) rank_.device.zero(group.in_place_gradient());
  rank_.device.record(*group.weights.updated);
}

void WeightStream::save(GroupId id, Field field, Writers writers, const VectorSink& sink) const {
  const GroupState& group = groups_[id];
  const HeldVector& vector = group.vector(field);
  if (!vector) return;
  const HeldVector own = group.share_of(vector, rank_);
  const int ranks = rank_.peers.size();
  const bool gathers = writers == Writers::leader && ranks > 1;
  const int64_t chunk = gathers ? staging_.cols / ranks : kStreamedAtOnce;
  for (int64_t first = 0; first < own.cols; first += chunk) {
    const Tensor part = own.slice_cols(first, std::min(chunk, own.cols - first));
    const int64_t place = rank_.peers.rank() * own.cols + first;
    if (!gathers || rank_.peers.rank() == 0) {
      if (own.on_host) sink(place, part);
      if (!own.on_host) download_to(sink, rank_.device, place, part);
    }
    if (gathers) gather_to_leader(part, own, first, sink);
  }
}

// Gives the leader's sink every other rank's `part`, which starts at the `first` of its `own` elements.
void WeightStream::gather_to_leader(Tensor part, const HeldVector& own, int64_t first, const VectorSink& sink) const {
  const int ranks = rank_.peers.size();
  const bool leads = rank_.peers.rank() == 0;
  const Tensor gathered = Tensor::dense(staging_.data, part.dtype, 1, part.cols * ranks);
  if (!leads && own.on_host) rank_.device.transfer(rank_.shard_of(gathered), part);
  if (!leads && !own.on_host) rank_.device.copy(rank_.shard_of(gathered), part, Write::replace);
  rank_.peers.all_gather(gathered);
  for (int rank = 1; leads && rank < ranks; ++rank)
    download_to(sink, rank_.device, rank * own.cols + first, gathered.slice_cols(rank * part.cols, part.cols));
}

}  // namespace finetune
