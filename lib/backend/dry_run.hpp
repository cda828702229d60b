// A back end with no storage that computes nothing. Running the real code on it measures memory, through the arena. It
// also estimates time: each stream has a clock, so a copy or a collective costs only what the work beside it does not
// hide.
#pragma once

#include <array>

#include "backend/communicator.hpp"
#include "backend/observed.hpp"
#include "backend/rates.hpp"

namespace finetune {

class DryRunBackend final : public ObservedBackend<DryRunBackend> {
 public:
  // An arena of this capacity never runs out.
  static constexpr int64_t kUnlimited = int64_t{1} << 60;

  explicit DryRunBackend(DeviceInfo info, const Rates& rates = {});

  // When all the work so far would be done.
  double seconds() const;
  // For `bytes` that this rank sends.
  void charge_collective(int64_t bytes);

  const DeviceInfo& info() const override { return info_; }

  int64_t available_bytes() override { return kUnlimited; }
  Allocation allocate(int64_t bytes, Place place) override;
  void upload(Tensor, const void*) override {}
  // Leaves `out` as it was.
  void download(void*, Tensor) override {}
  void transfer(Tensor out, Tensor) override;

  void select(Stream stream) override;
  std::unique_ptr<Event> create_event() override;
  void record(Event& event) override;
  void wait(Event& event) override;
  void synchronize() override {}

  template <class... Operation>
  void observe(const Call& call, const Operation&...) {
    charge(call);
  }

 private:
  void charge(const Call& call);
  // Work on another stream also holds up the compute stream, for this share of its time.
  void occupy(double seconds, double share_of_device);

  DeviceInfo info_;
  Rates rates_;
  std::array<double, 4> clocks_{};
  size_t selected_ = 0;
};

// Stands for `size` ranks, and charges `device` for what would cross between them.
class DryRunCommunicator final : public Communicator {
 public:
  DryRunCommunicator(DryRunBackend& device, int size) : device_(device), size_(size) {}

  int rank() const override { return 0; }
  int size() const override { return size_; }
  void all_reduce(Tensor values) override { device_.charge_collective(2 * foreign_bytes(values)); }
  void reduce_scatter(Tensor values) override { device_.charge_collective(foreign_bytes(values)); }
  void all_gather(Tensor values) override { device_.charge_collective(foreign_bytes(values)); }
  void check_health() override {}

 private:
  int64_t foreign_bytes(Tensor values) const { return values.bytes() / size_ * (size_ - 1); }

  DryRunBackend& device_;
  int size_;
};

}  // namespace finetune
