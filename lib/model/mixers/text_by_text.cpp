#include "model/mixers/text_by_text.hpp"

#include "core/error.hpp"

namespace finetune {
namespace {

class TextByText final : public SublayerPass {
 public:
  TextByText(const Pass& pass, const Sublayer& mixer, const LayerInputs& inputs)
      : pass_(pass),
        mixer_(mixer),
        inputs_(inputs),
        projected_(pass.operands(inputs.rows, mixer.input.outputs)),
        hidden_(pass.operands(inputs.rows, mixer.output.inputs)) {}

  Tensor projected() override { return projected_; }
  Tensor hidden() override { return hidden_; }

  void forward() override {
    LayerInputs own = inputs_;
    for (const CachedRun& run : inputs_.tokens.runs) {
      const Arena::Scope scope(pass_.arena);
      own.rows = run.count;
      own.state = inputs_.state.slice_rows(run.slot, 1);
      const std::unique_ptr<SublayerPass> text = mixer_.start(pass_, own);
      pass_.device.copy(text->projected(), projected_.slice_rows(own.first_row, own.rows), Write::replace);
      text->forward();
      pass_.device.copy(hidden_.slice_rows(own.first_row, own.rows), text->hidden(), Write::replace);
      own.first_row += run.count;
    }
  }

  Backward backward(Tensor, bool) override {
    expect(false, "generating has no backward pass");
    return {};
  }

 private:
  const Pass& pass_;
  const Sublayer& mixer_;
  const LayerInputs& inputs_;
  Tensor projected_;
  Tensor hidden_;
};

}  // namespace

std::unique_ptr<SublayerPass> start_text_by_text(const Pass& pass, const Sublayer& mixer, const LayerInputs& inputs) {
  return std::make_unique<TextByText>(pass, mixer, inputs);
}

}  // namespace finetune
