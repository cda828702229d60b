// The Backend of one card. It owns the streams and the workspace, and hands each operation to its launcher.
#pragma once

#include <array>

#include "backend/backend.hpp"
#include "cuda/gemm/cublas.hpp"
#include "cuda/runtime/handles.hpp"
#include "cuda/runtime/operations.hpp"
#include "cuda/runtime/uploader.hpp"

namespace finetune::cuda {

// Works on the calling thread's current card, which must be the one that `info` describes.
class CudaBackend final : public Backend {
 public:
  explicit CudaBackend(DeviceInfo info);

  cudaStream_t stream() const { return streams_[static_cast<size_t>(selected_)].get(); }

  const DeviceInfo& info() const override { return info_; }

  int64_t available_bytes() override;
  bool is_integrated() const { return integrated_; }
  Allocation allocate(int64_t bytes, Place place) override { return make_allocation(bytes, place); }
  void upload(Tensor out, const void* in) override;
  void download(void* out, Tensor in) override;
  void transfer(Tensor out, Tensor in) override;

  void select(Stream stream) override { selected_ = stream; }
  std::unique_ptr<Event> create_event() override;
  void record(Event& event) override;
  void wait(Event& event) override;
  void synchronize() override;

  void zero(Tensor out) override { cuda::zero(stream(), out); }
  void copy(Tensor out, Tensor in, Write write) override { cuda::copy(stream(), out, in, write); }
  void dropout(Tensor out, Biased in, Tensor residual, const Dropout& dropout) override {
    cuda::dropout(stream(), out, in, residual, dropout);
  }
  void activate(Tensor out, Biased x, Activation activation) override { cuda::activate(stream(), out, x, activation); }
  void activate_backward(Tensor gradient, Biased x, Activation activation) override {
    cuda::activate_backward(stream(), gradient, x, activation);
  }
  void swiglu(Tensor out, Tensor gate, Tensor up) override { cuda::swiglu(stream(), out, gate, up); }
  void swiglu_backward(Tensor gate, Tensor up, Tensor out_gradient) override {
    cuda::swiglu_backward(stream(), gate, up, out_gradient);
  }
  void rope(Tensor x, const Rope& rope) override { cuda::rope(stream(), x, rope); }
  void dequantise(Tensor out, Tensor codes, Tensor scales) override { cuda::dequantise(stream(), out, codes, scales); }

  void gather_rows(Tensor out, Tensor table, const RowIndex& choice, Write write) override {
    cuda::gather_rows(stream(), out, table, choice, write);
  }
  void scatter_add_rows(Tensor table, Tensor rows, const RowIndex& choice) override {
    cuda::scatter_add_rows(stream(), table, rows, choice);
  }
  void norm(Tensor out, Tensor statistics, Tensor x, const Norm& norm) override {
    cuda::norm(stream(), out, statistics, x, norm);
  }
  void norm_backward(Tensor x_gradient, const NormGradients& gradients, Tensor out_gradient, Tensor statistics,
                     Tensor x, const Norm& norm) override;

  void matmul(Tensor out, Tensor a, Tensor b, const GemmArgs& args) override;
  void attention(Tensor out, Tensor lse, const Attention& attention) override;
  void attention_backward(const AttentionGradients& gradients, Tensor scratch, Tensor out_gradient, Tensor out,
                          Tensor lse, const Attention& attention) override;

  void add_column_sums(Tensor sums, Tensor x) override { cuda::add_column_sums(workspace(), sums, x); }
  void add_sum(Tensor total, Tensor x, Summand summand) override { cuda::add_sum(workspace(), total, x, summand); }
  void cross_entropy(Tensor losses, Tensor gradient, Tensor logits, Tensor targets, int64_t vocab_size,
                     float scale) override;
  void update(Tensor master, Tensor working, Tensor gradient, const OptimizerState& state,
              const OptimizerStep& step) override {
    cuda::update(stream(), master, working, gradient, state, step);
  }

 private:
  Workspace workspace() const;
  void warm_up_gemms();

  DeviceInfo info_;
  bool integrated_;
  int architecture_;  // of the code that the card runs, which may be older than the card
  std::array<OwnedStream, 4> streams_;
  Stream selected_ = Stream::compute;
  Allocation kernel_workspace_;
  Allocation cublas_workspace_;
  Cublas cublas_;
  Uploader uploader_;
};

}  // namespace finetune::cuda
