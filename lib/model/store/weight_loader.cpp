#include "model/store/weight_loader.hpp"

#include <algorithm>
#include <future>

#include "backend/nf4.hpp"
#include "core/host.hpp"
#include "core/rounding.hpp"

namespace finetune {
namespace {

constexpr int64_t kLoadedAtOnce = 1 << 20;
// More would only wait for the disk.
constexpr int kMaxLoadingThreads = 8;

// One thread's chunk, on its way from the file.
class LoadingChunk {
 public:
  // May run on any thread.
  void prepare(InitialWeights& initial, GroupId group, const HeldWeights& held, const LoadOptions& options,
               int64_t at) {
    const int64_t count = std::min(kLoadedAtOnce, held.owned - at);
    floats_.resize(static_cast<size_t>(count));
    initial.read(group, held.first_owned + at, floats_);
    if (options.rounds_stochastically)
      round_stochastically(floats_, held.form.dtype, std::to_string(group), held.first_owned + at);
    used_ = 0;
    if (held.form.nf4) {
      auto* codes = static_cast<uint8_t*>(room_for(held.own.values.part(at / 2, count / 2)));
      auto* scales = static_cast<float*>(room_for(held.own.scales.part(at / kNf4Block, count / kNf4Block)));
      return quantise_nf4(floats_, codes, scales);
    }
    for (const HeldVector& vector : {held.own.values, options.master}) {
      if (vector) convert(room_for(vector.part(at, count)), vector.dtype, floats_.data(), DType::f32, count);
    }
  }

  // Runs on the thread that has the device.
  void upload(Backend& device) const {
    for (size_t i = 0; i < used_; ++i) device.upload(uploads_.at(i).to, uploads_.at(i).words.data());
  }

 private:
  struct Upload {
    Tensor to;
    std::vector<float> words;
  };

  void* room_for(const HeldVector& vector) {
    if (vector.on_host) return vector.data;
    Upload& upload = uploads_.at(used_++);
    upload.to = vector;
    upload.words.resize(static_cast<size_t>(ceil_div(vector.bytes(), sizeof(float))));
    return upload.words.data();
  }

  std::vector<float> floats_;
  std::array<Upload, 2> uploads_;
  size_t used_ = 0;
};

int64_t count_loading_threads(const Rank& rank, const InitialWeights& initial) {
  if (!initial.reads_in_parallel()) return 1;
  const DeviceInfo& device = rank.device.info();
  const int cores = device.kind == DeviceKind::cpu ? device.threads : usable_cores() / rank.peers.size();
  return std::clamp(cores, 1, kMaxLoadingThreads);
}

}  // namespace

void load_weights(const Rank& rank, InitialWeights& initial, GroupId group, const HeldWeights& held,
                  const LoadOptions& options) {
  const int64_t count = ceil_div(held.owned, kLoadedAtOnce);
  const int64_t threads = count == 1 ? 1 : std::min(count, count_loading_threads(rank, initial));
  std::vector<LoadingChunk> chunks(static_cast<size_t>(threads));
  std::vector<std::future<void>> prepared(chunks.size());
  for (int64_t index = 0; index < count + threads; ++index) {
    const auto slot = static_cast<size_t>(index % threads);
    if (index >= threads) {
      prepared[slot].get();
      chunks[slot].upload(rank.device);
    }
    if (index >= count) continue;
    prepared[slot] = std::async(threads > 1 ? std::launch::async : std::launch::deferred, [&, slot, index] {
      chunks[slot].prepare(initial, group, held, options, index * kLoadedAtOnce);
    });
  }
}

}  // namespace finetune
