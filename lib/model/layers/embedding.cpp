#include "model/layers/embedding.hpp"

namespace finetune {
namespace {

RowIndex choice_in(const VocabularySlice& slice, const Architecture& model, const RowIndex& ids) {
  return {ids.indices, ids.order, slice.first_token, model.spec.embedding_scale};
}

void scatter(const Pass& pass, const Parameter& table, Tensor gradient, const RowIndex& choice) {
  if (const Tensor table_gradient = pass.gradient(table))
    pass.device.scatter_add_rows(table_gradient, gradient, choice);
  pass.parameters.gradient_ready(table.group);
}

}  // namespace

Tensor embed(const Pass& pass, const Architecture& model, const DeviceTokens& tokens, const Dropout& dropout) {
  const Tensor x = pass.floats(tokens.count(), model.spec.hidden_size);
  for (const VocabularySlice& slice : model.embedding) {
    pass.holding(slice.group(), [&] {
      pass.device.gather_rows(x, pass.weights(slice.weight()), choice_in(slice, model, tokens.ids), Write::replace);
    });
  }
  if (model.positions != kNoGroup) {
    pass.holding(model.positions, [&] {
      if (const Tensor table = pass.weights(model.position_embedding))
        pass.device.gather_rows(x, table, tokens.positions, Write::add);
    });
  }
  if (dropout.probability > 0) pass.device.dropout(x, {x}, {}, dropout, 1);
  return x;
}

void embed_backward(const Pass& pass, const Architecture& model, const DeviceTokens& tokens, const Dropout& dropout,
                    Tensor gradient) {
  if (dropout.probability > 0) pass.device.dropout(gradient, {gradient}, {}, dropout, 1);
  if (model.position_embedding) scatter(pass, model.position_embedding, gradient, tokens.positions);
  for (const VocabularySlice& slice : model.embedding) {
    scatter(pass, slice.weight(), gradient, choice_in(slice, model, tokens.learning_ids));
  }
}

}  // namespace finetune
