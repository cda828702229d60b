#include "model/layers/embedding.hpp"

namespace finetune {
namespace {

RowIndex choice_in(const VocabularySlice& slice, const RowIndex& ids, float scale) {
  return {ids.indices, ids.order, slice.first_token, scale};
}

void scatter(const Pass& pass, const Parameter& table, Tensor gradient, const RowIndex& choice) {
  if (const Tensor table_gradient = pass.gradient(table))
    pass.device.scatter_add_rows(table_gradient, gradient, choice);
  pass.parameters.gradient_ready(table.group);
}

}  // namespace

Tensor look_up(const Pass& pass, const EmbeddingTable& table, const DeviceTokens& tokens, float scale) {
  const Tensor x = pass.floats(tokens.count(), table.front().weight().cols);
  for (const VocabularySlice& slice : table) {
    pass.holding(slice.group(), [&] {
      pass.device.gather_rows(x, pass.weights(slice.weight()), choice_in(slice, tokens.ids, scale), Write::replace);
    });
  }
  return x;
}

void look_up_backward(const Pass& pass, const EmbeddingTable& table, const DeviceTokens& tokens, float scale,
                      Tensor gradient) {
  for (const VocabularySlice& slice : table)
    scatter(pass, slice.weight(), gradient, choice_in(slice, tokens.learning_ids, scale));
}

Tensor embed(const Pass& pass, const Architecture& model, const DeviceTokens& tokens, const Dropout& dropout) {
  const Tensor x = look_up(pass, model.embedding, tokens, model.spec.embedding_scale);
  for (const VocabularySlice& run : model.trained_embedding) {
    if (!pass.with_adapters) break;
    pass.device.gather_rows(x, pass.weights(run.weight()), choice_in(run, tokens.ids, model.spec.embedding_scale),
                            Write::replace);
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
  for (const VocabularySlice& run : model.trained_embedding) {
    pass.device.scatter_add_rows(pass.gradient(run.weight()), gradient,
                                 choice_in(run, tokens.learning_ids, model.spec.embedding_scale));
  }
  pass.parameters.gradient_ready(model.has_adapters() ? model.adapters : model.vectors);
  if (model.position_embedding) scatter(pass, model.position_embedding, gradient, tokens.positions);
  look_up_backward(pass, model.embedding, tokens, model.spec.embedding_scale, gradient);
}

}  // namespace finetune
