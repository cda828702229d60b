// A back end with no storage that computes nothing. Running the real code on it measures memory, through the arena,
// and gives a rough time. The time only ranks layouts against each other: it is never shown as a figure.
#pragma once

#include "backend/communicator.hpp"
#include "backend/observed.hpp"

namespace finetune {

class DryRunBackend final : public ObservedBackend<DryRunBackend> {
 public:
  // An arena of this capacity never runs out.
  static constexpr int64_t kUnlimited = int64_t{1} << 60;

  explicit DryRunBackend(DeviceInfo info);

  double cost() const { return seconds_; }
  void charge_link(int64_t bytes) { seconds_ += static_cast<double>(bytes) / kLinkBytesPerSecond; }

  const DeviceInfo& info() const override { return info_; }

  int64_t available_bytes() override { return kUnlimited; }
  Allocation allocate(int64_t bytes, Place place) override;
  void upload(Tensor, const void*) override {}
  // Leaves `out` as it was.
  void download(void*, Tensor) override {}
  void transfer(Tensor out, Tensor) override { charge_link(out.bytes()); }

  void select(Stream) override {}
  std::unique_ptr<Event> create_event() override { return std::make_unique<Event>(); }
  void record(Event&) override {}
  void wait(Event&) override {}
  void synchronize() override {}

  template <class... Operation>
  void observe(const Call& call, const Operation&...) {
    charge(call);
  }

 private:
  static constexpr double kLinkBytesPerSecond = 8e9;

  void charge(const Call& call);

  DeviceInfo info_;
  double seconds_ = 0;
};

// Stands for `size` ranks, and charges `device` for what would cross between them.
class DryRunCommunicator final : public Communicator {
 public:
  DryRunCommunicator(DryRunBackend& device, int size) : device_(device), size_(size) {}

  int rank() const override { return 0; }
  int size() const override { return size_; }
  void all_reduce(Tensor values) override { device_.charge_link(2 * foreign_bytes(values)); }
  void reduce_scatter(Tensor values) override { device_.charge_link(foreign_bytes(values)); }
  void all_gather(Tensor values) override { device_.charge_link(foreign_bytes(values)); }
  void check_health() override {}

 private:
  int64_t foreign_bytes(Tensor values) const { return values.bytes() / size_ * (size_ - 1); }

  DryRunBackend& device_;
  int size_;
};

}  // namespace finetune
