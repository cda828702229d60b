// Describes each operation once, by its name and its cost, for the back ends that watch operations instead of computing
// them. `Observer` derives from this and has one function for all of them:
//
//   void observe(const Call& call, Operation operation, const Arguments&... arguments);
#pragma once

#include <initializer_list>
#include <string_view>

#include "backend/backend.hpp"

namespace finetune {

struct Call {
  std::string_view name;                  // as --profile prints it
  std::initializer_list<Tensor> traffic;  // what is read or written; a tensor that is both is listed twice
  double flops = 0;                       // of a GEMM, whose operands have this dtype:
  DType dtype = DType::f32;
};

template <class Observer>
class ObservedBackend : public Backend {
 public:
  void zero(Tensor out) final { report({"zero", {out}}, &Backend::zero, out); }
  void copy(Tensor out, Tensor in, Write write) final { report({"copy", {out, in}}, &Backend::copy, out, in, write); }
  void dropout(Tensor out, Biased in, Tensor residual, const Dropout& dropout, float scale) final {
    report({"dropout", {out, in.values, residual}}, &Backend::dropout, out, in, residual, dropout, scale);
  }
  void activate(Tensor out, Biased x, Activation activation) final {
    report({"activate", {out, x.values}}, &Backend::activate, out, x, activation);
  }
  void activate_backward(Tensor gradient, Biased x, Activation activation) final {
    report({"activate_backward", {gradient, gradient, x.values}}, &Backend::activate_backward, gradient, x, activation);
  }
  void swiglu(Tensor out, Tensor gate, Tensor up) final {
    report({"swiglu", {out, gate, up}}, &Backend::swiglu, out, gate, up);
  }
  void swiglu_backward(Tensor gate, Tensor up, Tensor out_gradient) final {
    report({"swiglu_backward", {gate, gate, up, up, out_gradient}}, &Backend::swiglu_backward, gate, up, out_gradient);
  }
  void rope(Tensor x, const Rope& rope) final { report({"rotate", {x, x}}, &Backend::rope, x, rope); }
  void dequantise(Tensor out, Tensor codes, Tensor scales) final {
    report({"dequantise", {out, codes, scales}}, &Backend::dequantise, out, codes, scales);
  }

  void gather_rows(Tensor out, Tensor table, const RowIndex& index, Write write) final {
    report({"gather_rows", {out}}, &Backend::gather_rows, out, table, index, write);
  }
  void scatter_add_rows(Tensor table, Tensor rows, const RowIndex& index) final {
    report({"scatter_add_rows", {rows}}, &Backend::scatter_add_rows, table, rows, index);
  }
  void norm(Tensor out, Tensor statistics, Tensor x, const Norm& norm) final {
    report({"norm", {out, x}}, &Backend::norm, out, statistics, x, norm);
  }
  void norm_backward(Tensor x_gradient, const NormGradients& gradients, Tensor out_gradient, Tensor statistics,
                     Tensor x, const Norm& norm) final {
    report({"norm_backward", {x_gradient, x_gradient, out_gradient, x}}, &Backend::norm_backward, x_gradient, gradients,
           out_gradient, statistics, x, norm);
  }

  void matmul(Tensor out, Tensor a, Tensor b, const GemmArgs& args) final {
    const double flops =
        2 * static_cast<double>(args.transpose_a ? a.rows : a.cols) * static_cast<double>(out.elements());
    report({"matmul", {out, a, b, args.write == Write::add ? out : Tensor{}}, flops, a.dtype}, &Backend::matmul, out, a,
           b, args);
  }
  void attention(Tensor out, Tensor lse, const Attention& attention) final {
    report({"attention", {out, attention.q, attention.k}}, &Backend::attention, out, lse, attention);
  }
  void attention_backward(const AttentionGradients& gradients, Tensor scratch, Tensor out_gradient, Tensor out,
                          Tensor lse, const Attention& attention) final {
    report({"attention_backward", {gradients.q, gradients.k, gradients.v, out_gradient}}, &Backend::attention_backward,
           gradients, scratch, out_gradient, out, lse, attention);
  }

  void add_column_sums(Tensor sums, Tensor x) final {
    report({"add_column_sums", {x}}, &Backend::add_column_sums, sums, x);
  }
  void add_sum(Tensor total, Tensor x, Summand summand) final {
    report({"add_sum", {x}}, &Backend::add_sum, total, x, summand);
  }
  void cross_entropy(Tensor losses, Tensor gradient, Tensor logits, Tensor targets, int64_t vocab_size,
                     const RowWeights& weights) final {
    report({"cross_entropy", {gradient, logits}}, &Backend::cross_entropy, losses, gradient, logits, targets,
           vocab_size, weights);
  }
  void argmax(Tensor token, Tensor logits, const LogitPenalties& penalties) final {
    report({"argmax", {logits}}, &Backend::argmax, token, logits, penalties);
  }
  void update(Tensor master, Tensor working, Tensor gradient, const OptimizerState& state,
              const OptimizerStep& step) final {
    report({"update", {master, master, working, gradient, state.first, state.first, state.second, state.second}},
           &Backend::update, master, working, gradient, state, step);
  }

 private:
  template <class... Rest>
  void report(const Call& call, const Rest&... rest) {
    static_cast<Observer&>(*this).observe(call, rest...);
  }
};

}  // namespace finetune
