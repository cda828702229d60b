#include "model/mixers/filter.hpp"

namespace finetune {

FilterLayer FilterLayer::declare(LayerBuilder& builder, const BlockScope& block, int64_t channels, int64_t taps,
                                 bool bias) {
  const std::string module = block.prefix + builder.spec().names.recurrent.convolution.hf;
  return {builder.small_tensor(module + ".weight", {channels, 1, taps}, builder.spec().init_std),
          bias ? builder.vector(module + ".bias", channels, Fill::zeros) : Parameter{}};
}

FilterInputs::FilterInputs(const Pass& pass, const FilterLayer& filter, const LayerInputs& inputs, int64_t cols)
    : pass_(pass),
      filter_(filter),
      inputs_(inputs),
      all_(pass.operands(inputs.rows + (inputs.state ? filter.history() : 0), cols)) {}

void FilterInputs::exchange_history(int64_t cols) const {
  if (!inputs_.state) return;
  const int64_t rows = filter_.history();
  const Tensor kept = inputs_.state.slice_cols(0, rows * cols).reshape(rows, cols);
  pass_.device.copy(all_.slice_rows(0, rows).slice_cols(0, cols), kept, Write::replace);
  pass_.device.copy(kept, all_.slice_rows(inputs_.rows, rows).slice_cols(0, cols), Write::replace);
}

ShortConvolution FilterInputs::operands(Tensor x, Tensor in_gate, Tensor out_gate) const {
  return {x, in_gate, out_gate, pass_.weights(filter_.weight), pass_.weights(filter_.bias), inputs_.positions()};
}

ShortConvolutionGradients FilterInputs::gradients(Tensor x, Tensor in_gate, Tensor out_gate) const {
  return {x, in_gate, out_gate, pass_.gradient(filter_.weight), pass_.gradient(filter_.bias)};
}

}  // namespace finetune
