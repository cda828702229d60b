// The CPU back end. Its operations are defined in ops/, gemm/, attention/ and recurrence/. Work is done by the time a
// call returns, so streams and events mean nothing here.
#pragma once

#include "backend/backend.hpp"

namespace finetune::cpu {

class CpuBackend final : public Backend {
 public:
  explicit CpuBackend(DeviceInfo info);

  const DeviceInfo& info() const override { return info_; }
  bool disable_fast_path(OperationClass operations) override;

  int64_t available_bytes() override;
  Allocation allocate(int64_t bytes, Place place) override;
  void upload(Tensor out, const void* in) override;
  void download(void* out, Tensor in) override;
  void transfer(Tensor out, Tensor in) override { download(out.data, in); }

  void select(Stream) override {}
  std::unique_ptr<Event> create_event() override { return std::make_unique<Event>(); }
  void record(Event&) override {}
  void wait(Event&) override {}
  void synchronize() override {}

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
  DeviceInfo info_;
  bool bf16_gemms_ = info_.bf16_instructions;
  Allocation workspace_;
};

}  // namespace finetune::cpu
