// A back end with no storage that computes nothing. Running the real code on it measures memory, through the arena,
// and gives a rough time. The time only ranks layouts against each other: it is never shown as a figure.
#pragma once

#include "backend/backend.hpp"
#include "backend/communicator.hpp"

namespace finetune {

class DryRunBackend final : public Backend {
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

  void zero(Tensor out) override { charge({out}); }
  void copy(Tensor out, Tensor in, Write) override { charge({out, in}); }
  void dropout(Tensor out, Biased in, Tensor residual, const Dropout&) override { charge({out, in.values, residual}); }
  void activate(Tensor out, Biased x, Activation) override { charge({out, x.values}); }
  void activate_backward(Tensor gradient, Biased x, Activation) override { charge({gradient, gradient, x.values}); }

  void swiglu(Tensor out, Tensor gate, Tensor up) override { charge({out, gate, up}); }
  void swiglu_backward(Tensor gate, Tensor up, Tensor out_gradient) override {
    charge({gate, gate, up, up, out_gradient});
  }
  void rope(Tensor x, const Rope&) override { charge({x, x}); }
  void dequantise(Tensor out, Tensor codes, Tensor scales) override { charge({out, codes, scales}); }

  void gather_rows(Tensor out, Tensor, const RowIndex&, Write) override { charge({out}); }
  void scatter_add_rows(Tensor, Tensor rows, const RowIndex&) override { charge({rows}); }
  void norm(Tensor out, Tensor, Tensor x, const Norm&) override { charge({out, x}); }
  void norm_backward(Tensor x_gradient, const NormGradients&, Tensor out_gradient, Tensor, Tensor x,
                     const Norm&) override {
    charge({x_gradient, x_gradient, out_gradient, x});
  }

  void matmul(Tensor out, Tensor a, Tensor b, const GemmArgs& args) override;
  void attention(Tensor out, Tensor, const Attention& attention) override { charge({out, attention.q, attention.k}); }
  void attention_backward(const AttentionGradients& gradients, Tensor, Tensor out_gradient, Tensor, Tensor,
                          const Attention&) override {
    charge({gradients.q, gradients.k, gradients.v, out_gradient});
  }

  void add_column_sums(Tensor, Tensor x) override { charge({x}); }
  void add_sum(Tensor, Tensor x, Summand) override { charge({x}); }
  void cross_entropy(Tensor, Tensor gradient, Tensor logits, Tensor, int64_t, float) override {
    charge({gradient, logits});
  }
  void update(Tensor master, Tensor working, Tensor gradient, const OptimizerState& state,
              const OptimizerStep&) override {
    charge({master, master, working, gradient, state.first, state.first, state.second, state.second});
  }

 private:
  static constexpr double kLinkBytesPerSecond = 8e9;

  void charge(std::initializer_list<Tensor> touched);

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
