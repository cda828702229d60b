// The short convolution that both recurrent mixers apply to their input projection.
#pragma once

#include "model/layers/layer_builder.hpp"
#include "model/layers/sublayer.hpp"

namespace finetune {

struct FilterLayer {
  // Declares the block's convolution.
  static FilterLayer declare(LayerBuilder& builder, const BlockScope& block, int64_t channels, int64_t taps, bool bias);

  // How many earlier tokens one token sees.
  int64_t history() const { return weight.cols - 1; }

  Parameter weight;
  Parameter bias;  // optional
};

// An input projection's outputs, for a filter to read. When generating, those of the last few tokens stand before them.
class FilterInputs {
 public:
  // Takes them from the arena. The arguments must outlive this.
  FilterInputs(const Pass& pass, const FilterLayer& filter, const LayerInputs& inputs, int64_t cols);

  // Those of the batch's own tokens.
  Tensor own() const { return all_.slice_rows(all_.rows - inputs_.rows, inputs_.rows); }
  Tensor all() const { return all_; }

  // Does nothing unless generating. Fills in the earlier tokens' first `cols` columns from the start of the mixer's
  // state, and leaves there those of the last tokens.
  void exchange_history(int64_t cols) const;
  ShortConvolution operands(Tensor x, Tensor in_gate = {}, Tensor out_gate = {}) const;
  ShortConvolutionGradients gradients(Tensor x, Tensor in_gate = {}, Tensor out_gate = {}) const;

 private:
  const Pass& pass_;
  const FilterLayer& filter_;
  const LayerInputs& inputs_;
  Tensor all_;
};

}  // namespace finetune
