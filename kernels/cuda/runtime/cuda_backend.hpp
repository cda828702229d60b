// The Backend of one card. It owns the streams and the workspace. Its operations are defined beside their kernels, in
// ops/, gemm/, attention/ and recurrence/.
#pragma once

#include <array>

#include "backend/backend.hpp"
#include "cuda/gemm/cublas.hpp"
#include "cuda/gemm/cublas_lt.hpp"
#include "cuda/runtime/handles.hpp"
#include "cuda/runtime/uploader.hpp"
#include "cuda/runtime/workspace.hpp"

namespace finetune::cuda {

// Works on the calling thread's current card, which must be the one that `info` describes.
class CudaBackend final : public Backend {
 public:
  explicit CudaBackend(DeviceInfo info);

  cudaStream_t stream() const { return streams_[static_cast<size_t>(selected_)].get(); }

  const DeviceInfo& info() const override { return info_; }
  bool disable_fast_path(OperationClass operations) override;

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

  void zero(Tensor out) override;
  void copy(Tensor out, Tensor in, Write write) override;
  void copy_rounded(Tensor out, Tensor in, Write write, const Rounding& rounding) override;
  void dropout(Tensor out, Biased in, Tensor residual, const Dropout& dropout, float scale) override;
  void activate(Tensor out, Biased x, Activation activation) override;
  void activate_backward(Tensor gradient, Biased x, Activation activation, Tensor out) override;
  void scale(Tensor x, Tensor factor) override;
  void soft_cap(Tensor x, float cap) override;
  void glu(Tensor out, Tensor gate, Tensor up, const Gating& gating) override;
  void glu_backward(Tensor gate, Tensor up, Tensor out_gradient, Tensor out, const Gating& gating) override;
  void rope(Tensor out, Tensor qkv, const Rope& rope) override;
  void rope_backward(Tensor gradient, const RopeGradients& gradients, Tensor qkv, const Rope& rope) override;
  void dequantise(Tensor out, Tensor codes, Tensor scales) override;

  void gather_rows(Tensor out, Tensor table, const RowIndex& choice, Write write) override;
  void scatter_add_rows(Tensor table, Tensor rows, const RowIndex& choice) override;
  void put_rows(Tensor table, Tensor rows, Tensor indices) override;
  void norm(Tensor out, Tensor statistics, Tensor x, const Norm& norm) override;
  void norm_backward(Tensor x_gradient, const NormGradients& gradients, Tensor out_gradient, Tensor statistics,
                     Tensor x, const Norm& norm, const NormByproducts& byproducts) override;

  void matmul(Tensor out, Tensor a, Tensor b, const GemmArgs& args) override;
  void attention(Tensor out, Tensor lse, const Attention& attention) override;
  void attention_backward(const AttentionGradients& gradients, Tensor scratch, Tensor out_gradient, Tensor out,
                          Tensor lse, const Attention& attention) override;

  void convolve(Tensor out, const ShortConvolution& convolution) override;
  void convolve_backward(const ShortConvolutionGradients& gradients, Tensor out_gradient,
                         const ShortConvolution& convolution) override;
  void delta_rule(Tensor out, Tensor last_state, const DeltaRuleScratch& scratch, const DeltaRule& rule) override;
  void delta_rule_backward(const DeltaRuleGradients& gradients, const DeltaRuleScratch& scratch, Tensor out_gradient,
                           const DeltaRule& rule) override;

  void add_column_sums(Tensor sums, Tensor x) override;
  void add_sum(Tensor total, Tensor x, Summand summand) override;
  void cross_entropy(Tensor losses, Tensor logits, Tensor targets, LogitColumns vocabulary,
                     const std::optional<RowWeights>& weights) override;
  void sample(Tensor tokens, Tensor logits, const Sampling& sampling, const SampledRows& rows) override;
  void update(Tensor master, Tensor working, Tensor gradient, const OptimizerState& state,
              const OptimizerStep& step) override;

 private:
  Workspace workspace() const;
  Tensor cublas_workspace() const;
  bool try_epilogue(Tensor out, Tensor a, Tensor b, GemmArgs args);
  void warm_up_gemms();

  DeviceInfo info_;
  bool integrated_;
  CardLimits card_;
  std::array<OwnedStream, 4> streams_;
  Stream selected_ = Stream::compute;
  bool fast_gemms_ = true;
  bool fast_attention_ = true;
  Allocation workspace_;
  Cublas cublas_;
  CublasLt cublas_lt_;
  Uploader uploader_;
};

}  // namespace finetune::cuda
