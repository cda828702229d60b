// Describes each operation once, by its name and its cost, for the back ends that watch operations instead of computing
// them. `Observer` derives from this and has one function for all of them:
//
//   void observe(const Call& call, Operation operation, const Arguments&... arguments);
#pragma once

#include <initializer_list>
#include <string_view>
#include <tuple>

#include "backend/backend.hpp"

namespace finetune {

// `writes` has every result. `reads` leaves out indices, tables and the vectors of parameters.
struct Call {
  std::string_view name;                     // as --profile prints it
  std::initializer_list<Tensor> writes;      // absent ones may be among these two
  std::initializer_list<Tensor> reads = {};  // a tensor that is updated is in both
  OperationClass kind = OperationClass::memory_bound;
  double flops = 0;  // of the GEMMs in its definition, whose operands have this dtype:
  DType dtype = DType::f32;
};

template <class Observer>
class ObservedBackend : public Backend {
 public:
  void zero(Tensor out) final { report({"zero", {out}}, &Backend::zero, out); }
  void copy(Tensor out, Tensor in, Write write) final {
    report({"copy", {out}, {in, if_added(out, write)}}, &Backend::copy, out, in, write);
  }
  void copy_rounded(Tensor out, Tensor in, Write write, const Rounding& rounding) final {
    report({"copy_rounded", {out}, {in, if_added(out, write)}}, &Backend::copy_rounded, out, in, write, rounding);
  }
  void dropout(Tensor out, Biased in, Tensor residual, const Dropout& dropout, float scale) final {
    report({"dropout", {out}, {in.values, residual}}, &Backend::dropout, out, in, residual, dropout, scale);
  }
  void activate(Tensor out, Biased x, Activation activation) final {
    report({"activate", {out}, {x.values}}, &Backend::activate, out, x, activation);
  }
  void activate_backward(Tensor gradient, Biased x, Activation activation, Tensor out) final {
    report({"activate_backward", {gradient, out}, {gradient, x.values}}, &Backend::activate_backward, gradient, x,
           activation, out);
  }
  void scale(Tensor x, Tensor factor) final { report({"scale", {x}, {x}}, &Backend::scale, x, factor); }
  void soft_cap(Tensor x, float cap) final { report({"soft_cap", {x}, {x}}, &Backend::soft_cap, x, cap); }
  void glu(Tensor out, Tensor gate, Tensor up, const Gating& gating) final {
    report({"glu", {out, gating.row_scales}, {gate, up}}, &Backend::glu, out, gate, up, gating);
  }
  void glu_backward(Tensor gate, Tensor up, Tensor out_gradient, Tensor out, const Gating& gating) final {
    report({"glu_backward", {gate, up, out}, {gate, up, out_gradient}}, &Backend::glu_backward, gate, up, out_gradient,
           out, gating);
  }
  void rope(Tensor out, Tensor qkv, const Rope& rope) final {
    const Tensor values = rope.bias ? qkv.slice_cols(out.cols, qkv.cols - out.cols) : Tensor{};
    report({"rotate", {out, values}, {qkv.slice_cols(0, out.cols), values}}, &Backend::rope, out, qkv, rope);
  }
  void rope_backward(Tensor gradient, const RopeGradients& gradients, Tensor qkv, const Rope& rope) final {
    report({"rotate",
            {gradient, gradients.query_weight, gradients.key_weight},
            {gradient, rope.query_weight ? qkv.slice_cols(0, gradient.cols) : Tensor{}}},
           &Backend::rope_backward, gradient, gradients, qkv, rope);
  }
  void dequantise(Tensor out, Tensor codes, Tensor scales) final {
    report({"dequantise", {out}, {codes, scales}}, &Backend::dequantise, out, codes, scales);
  }

  void gather_rows(Tensor out, Tensor table, const RowIndex& index, Write write) final {
    report({"gather_rows", {out}}, &Backend::gather_rows, out, table, index, write);
  }
  void scatter_add_rows(Tensor table, Tensor rows, const RowIndex& index) final {
    report({"scatter_add_rows", {table}, {rows}}, &Backend::scatter_add_rows, table, rows, index);
  }
  void put_rows(Tensor table, Tensor rows, Tensor indices) final {
    report({"put_rows", {table}, {rows}}, &Backend::put_rows, table, rows, indices);
  }
  void norm(Tensor out, Tensor statistics, Tensor x, const Norm& norm) final {
    report({"norm", {out, statistics}, {x, norm.residual}}, &Backend::norm, out, statistics, x, norm);
  }
  void norm_backward(Tensor x_gradient, const NormGradients& gradients, Tensor out_gradient, Tensor statistics,
                     Tensor x, const Norm& norm, const NormByproducts& byproducts) final {
    report({"norm_backward",
            {x_gradient, gradients.weight, gradients.bias, byproducts.out, byproducts.branch.values},
            {x_gradient, out_gradient, statistics, x}},
           &Backend::norm_backward, x_gradient, gradients, out_gradient, statistics, x, norm, byproducts);
  }

  void matmul(Tensor out, Tensor a, Tensor b, const GemmArgs& args) final {
    const double flops =
        2 * static_cast<double>(args.transpose_a ? a.rows : a.cols) * static_cast<double>(out.elements());
    report({"matmul", {out}, {a, b, args.residual, if_added(out, args.write)}, OperationClass::gemm, flops, a.dtype},
           &Backend::matmul, out, a, b, args);
  }
  void attention(Tensor out, Tensor lse, const Attention& attention) final {
    const auto [q, k, v] = std::tie(attention.q, attention.k, attention.v);
    report({"attention", {out, lse}, {q, k, v}, OperationClass::attention, 2 * gemm_flops(attention), q.dtype},
           &Backend::attention, out, lse, attention);
  }
  void attention_backward(const AttentionGradients& gradients, Tensor scratch, Tensor out_gradient, Tensor out,
                          Tensor lse, const Attention& attention) final {
    const auto [q, k, v] = std::tie(attention.q, attention.k, attention.v);
    report({"attention_backward",
            {gradients.q, gradients.k, gradients.v},
            {out_gradient, out, lse, q, k, v},
            OperationClass::attention,
            5 * gemm_flops(attention),
            q.dtype},
           &Backend::attention_backward, gradients, scratch, out_gradient, out, lse, attention);
  }

  void convolve(Tensor out, const ShortConvolution& convolution) final {
    report({"convolve", {out}, {convolution.x, convolution.in_gate, convolution.out_gate}}, &Backend::convolve, out,
           convolution);
  }
  void convolve_backward(const ShortConvolutionGradients& gradients, Tensor out_gradient,
                         const ShortConvolution& convolution) final {
    report({"convolve_backward",
            {gradients.x, gradients.in_gate, gradients.out_gate, gradients.weight, gradients.bias},
            {out_gradient, convolution.x, convolution.in_gate, convolution.out_gate}},
           &Backend::convolve_backward, gradients, out_gradient, convolution);
  }
  void delta_rule(Tensor out, Tensor last_state, const DeltaRuleScratch& scratch, const DeltaRule& rule) final {
    report({"delta_rule",
            {out, last_state},
            {rule.q, rule.k, rule.v, rule.state},
            OperationClass::delta_rule,
            gemm_flops(rule, 3, 4)},
           &Backend::delta_rule, out, last_state, scratch, rule);
  }
  void delta_rule_backward(const DeltaRuleGradients& gradients, const DeltaRuleScratch& scratch, Tensor out_gradient,
                           const DeltaRule& rule) final {
    report({"delta_rule_backward",
            {rule.q, rule.k, rule.v, gradients.step, gradients.decay, gradients.log_rate, gradients.decay_bias,
             gradients.state},
            {out_gradient, rule.q, rule.k, rule.v, rule.state, scratch.states, scratch.state_gradients},
            OperationClass::delta_rule,
            gemm_flops(rule, 8, 12)},
           &Backend::delta_rule_backward, gradients, scratch, out_gradient, rule);
  }

  void add_column_sums(Tensor sums, Tensor x) final {
    report({"add_column_sums", {sums}, {sums, x}}, &Backend::add_column_sums, sums, x);
  }
  void add_sum(Tensor total, Tensor x, Summand summand) final {
    report({"add_sum", {total}, {total, x}}, &Backend::add_sum, total, x, summand);
  }
  void cross_entropy(Tensor losses, Tensor logits, Tensor targets, LogitColumns vocabulary,
                     const std::optional<RowWeights>& weights) final {
    report({"cross_entropy", {losses, weights ? logits : Tensor{}}, {logits}}, &Backend::cross_entropy, losses, logits,
           targets, vocabulary, weights);
  }
  void sample(Tensor tokens, Tensor logits, const Sampling& sampling, const SampledRows& rows) final {
    report({"sample", {tokens}, {logits}}, &Backend::sample, tokens, logits, sampling, rows);
  }
  void update(Tensor master, Tensor working, Tensor gradient, const OptimizerState& state,
              const OptimizerStep& step) final {
    report({"update",
            {master, working, state.first, state.second, state.scales},
            {master, gradient, state.first, state.second, state.scales}},
           &Backend::update, master, working, gradient, state, step);
  }

 protected:
  template <class... Rest>
  void report(const Call& call, const Rest&... rest) {
    static_cast<Observer&>(*this).observe(call, rest...);
  }

 private:
  static Tensor if_added(Tensor out, Write write) { return write == Write::add ? out : Tensor{}; }
  // Of one GEMM over the pairs that are seen.
  static double gemm_flops(const Attention& attention) {
    return 2 * static_cast<double>(attention.seen_pairs) * static_cast<double>(attention.q.cols);
  }
  // Of so many GEMMs with the state, and so many over a chunk's pairs of tokens.
  static double gemm_flops(const DeltaRule& rule, int64_t with_state, int64_t over_pairs) {
    return 2 * static_cast<double>(rule.v.elements() * (with_state * rule.key_size + over_pairs * kDeltaChunk));
  }
};

// An observer that has another back end do the work. It observes copies too, as calls that write nothing.
template <class Observer>
class ForwardingBackend : public ObservedBackend<Observer> {
 public:
  explicit ForwardingBackend(Backend& inner) : inner_(inner) {}

  const DeviceInfo& info() const final { return inner_.info(); }
  int64_t available_bytes() final { return inner_.available_bytes(); }
  Allocation allocate(int64_t bytes, Place place) override { return inner_.allocate(bytes, place); }
  void select(Stream stream) final { inner_.select(stream); }
  std::unique_ptr<Event> create_event() final { return inner_.create_event(); }
  void record(Event& event) final { inner_.record(event); }
  void wait(Event& event) final { inner_.wait(event); }
  void synchronize() final { inner_.synchronize(); }

  void upload(Tensor out, const void* in) final { this->report({"upload", {}}, &Backend::upload, out, in); }
  void download(void* out, Tensor in) final { this->report({"download", {}}, &Backend::download, out, in); }
  void transfer(Tensor out, Tensor in) final { this->report({"transfer", {}}, &Backend::transfer, out, in); }

 protected:
  Backend& inner() const { return inner_; }

 private:
  Backend& inner_;
};

}  // namespace finetune
