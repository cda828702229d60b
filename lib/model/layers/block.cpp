#include "model/layers/block.hpp"

namespace finetune {
namespace {

enum class DropoutSite : uint64_t { probabilities, attention, mlp };

struct BlockRun {
  const Pass& pass;
  const ModelSpec& spec;
  const Block& block;
  const BlockInputs& inputs;
  const BlockActivations& kept;
  Backend& device = pass.device;
  int64_t tokens = kept.middle.rows;

  // middle = x + dropout(project(attention(rotate(qkv(norm(x))))))
  void attend(Tensor x) const {
    const Arena::Scope scope(pass.arena);
    const Tensor normed = pass.forward(block.attention_norm, kept.attention_statistics, x);
    for (size_t i = 0; i < block.qkv.size(); ++i) {
      const bool normalised = i < block.head_norms.size();
      pass.forward(block.qkv[i], normalised ? kept.head_norms[i].input : kept.qkv.projected[i], normed);
      if (normalised) normalise_heads(i);
    }
    rope(kept.qkv, /*inverse=*/false);
    device.attention(kept.attended, kept.lse, inputs.cache ? through_cache(attention()) : attention());
    add_branch(kept.middle, x, block.attention_out, kept.attended, DropoutSite::attention);
  }

  // out = middle + dropout(down(activate(up(norm(middle)))))
  void feed_forward(Tensor out) const {
    const Arena::Scope scope(pass.arena);
    const Tensor normed = pass.forward(block.mlp_norm, kept.mlp_statistics, kept.middle);
    if (spec.is_gated()) {
      for (size_t i = 0; i < block.mlp_in.size(); ++i) pass.forward(block.mlp_in[i], kept.hidden[i], normed);
    } else {
      pass.forward_without_bias(block.mlp_in[0], kept.hidden[0], normed);
    }
    if (out) add_branch(out, kept.middle, block.mlp_down, activate(), DropoutSite::mlp);
  }

  void feed_forward_backward(Tensor gradient) const {
    const Arena::Scope scope(pass.arena);
    const Tensor activated = activate();
    const Tensor activated_gradient = activated;
    branch_backward(activated_gradient, gradient, block.mlp_down, activated, DropoutSite::mlp);
    normed_layers_backward(gradient, block.mlp_in, activate_backward(activated_gradient), block.mlp_norm,
                           kept.mlp_statistics, kept.middle);
  }

  void attend_backward(Tensor gradient, Tensor x) const {
    const Arena::Scope scope(pass.arena);
    const Tensor attended_gradient = pass.operands(tokens, spec.query_width());
    branch_backward(attended_gradient, gradient, block.attention_out, kept.attended, DropoutSite::attention);

    const Qkv qkv_gradient(pass, spec, tokens);
    const auto& [q, k, v] = qkv_gradient.parts;
    device.attention_backward({q, k, v}, pass.floats(tokens, spec.heads), attended_gradient, kept.attended, kept.lse,
                              attention());
    rope(qkv_gradient, /*inverse=*/true);
    for (size_t i = 0; i < block.head_norms.size(); ++i) normalise_heads_backward(i, qkv_gradient.parts.at(i));
    normed_layers_backward(gradient, block.qkv, qkv_gradient.projected, block.attention_norm, kept.attention_statistics,
                           x);
  }

  // out = residual + dropout(layer(x))
  void add_branch(Tensor out, Tensor residual, const Linear& layer, Tensor x, DropoutSite site) const {
    const Tensor branch = pass.floats(tokens, spec.hidden_size);
    pass.forward_without_bias(layer, branch, x);
    device.dropout(out, pass.biased(layer, branch), residual, dropout(site));
  }

  void branch_backward(Tensor x_gradient, Tensor gradient, const Linear& layer, Tensor x, DropoutSite site) const {
    const Arena::Scope scope(pass.arena);
    const Tensor branch_gradient = pass.operands(tokens, spec.hidden_size);
    device.dropout(branch_gradient, {gradient}, {}, dropout(site));
    pass.backward(layer, x_gradient, Write::replace, branch_gradient, x);
  }

  // Back through layers that all read norm(x), adding to `x_gradient`.
  void normed_layers_backward(Tensor x_gradient, const std::vector<Linear>& layers,
                              const std::vector<Tensor>& out_gradients, const NormLayer& norm, Tensor statistics,
                              Tensor x) const {
    const Tensor normed = pass.forward(norm, statistics, x);
    const Tensor normed_gradient = pass.floats(tokens, spec.hidden_size);
    for (size_t i = 0; i < layers.size(); ++i) {
      pass.backward(layers[i], normed_gradient, i == 0 ? Write::replace : Write::add, out_gradients[i], normed);
    }
    pass.backward(norm, x_gradient, normed_gradient, statistics, x);
  }

  Tensor activate() const {
    const Tensor activated = pass.operands(tokens, spec.hidden);
    if (spec.is_gated()) {
      device.swiglu(activated, kept.hidden[0], kept.hidden[1]);
    } else {
      device.activate(activated, pass.biased(block.mlp_in[0], kept.hidden[0]), spec.activation);
    }
    return activated;
  }

  // Returns the gradients of `kept.hidden`.
  std::vector<Tensor> activate_backward(Tensor gradient) const {
    if (spec.is_gated()) {
      device.swiglu_backward(kept.hidden[0], kept.hidden[1], gradient);
      return kept.hidden;
    }
    device.activate_backward(gradient, pass.biased(block.mlp_in[0], kept.hidden[0]), spec.activation);
    return {gradient};
  }

  // One row for each head of each token.
  Tensor by_head(Tensor x) const { return x.reshape(x.elements() / spec.head_size, spec.head_size); }

  void normalise_heads(size_t i) const {
    const auto& [input, statistics] = kept.head_norms[i];
    device.norm(by_head(kept.qkv.parts.at(i)), statistics, by_head(input), pass.weights(block.head_norms[i]));
  }

  // A norm's backward pass is all fp32, so the gradient is widened for it.
  void normalise_heads_backward(size_t i, Tensor gradient) const {
    const Arena::Scope scope(pass.arena);
    const auto& [input, statistics] = kept.head_norms[i];
    const Tensor out_gradient = pass.floats(tokens, input.cols);
    const Tensor input_gradient = pass.floats(tokens, input.cols);
    device.copy(out_gradient, gradient, Write::replace);
    device.zero(input_gradient);
    pass.backward(block.head_norms[i], by_head(input_gradient), by_head(out_gradient), statistics, by_head(input));
    device.copy(gradient, input_gradient, Write::replace);
  }

  void rope(const Qkv& qkv, bool inverse) const {
    if (!inputs.rope.table) return;
    for (const Tensor& x : {qkv.parts[0], qkv.parts[1]})
      device.rope(x, {inputs.rope.table, inputs.rope.positions, inverse});
  }

  Attention attention() const {
    const auto& [q, k, v] = kept.qkv.parts;
    return {q,
            k,
            v,
            inputs.window_left,
            spec.head_size,
            spec.attention_dropout ? dropout(DropoutSite::probabilities) : Dropout{}};
  }

  // Appends the new keys and values to the cache, and attends to all of it.
  Attention through_cache(Attention fresh) const {
    int64_t column = 0;
    for (Tensor* part : {&fresh.k, &fresh.v}) {
      const Tensor cached = inputs.cache.slice_cols(column, part->cols);
      device.copy(cached.slice_rows(cached.rows - tokens, tokens), *part, Write::replace);
      column += part->cols;
      *part = cached;
    }
    return fresh;
  }

  Dropout dropout(DropoutSite site) const {
    return {inputs.dropout.probability, derive_key(inputs.dropout.key, static_cast<uint64_t>(site)),
            inputs.dropout.slots};
  }
};

}  // namespace

Qkv::Qkv(const Pass& pass, const ModelSpec& spec, int64_t tokens) {
  const std::array<int64_t, 3> widths{spec.query_width(), spec.key_width(), spec.key_width()};
  const bool fused = spec.names.qkv.size() == 1;
  if (fused) projected.push_back(pass.operands(tokens, widths[0] + widths[1] + widths[2]));
  int64_t column = 0;
  for (size_t i = 0; i < parts.size(); column += widths.at(i++)) {
    parts.at(i) = fused ? projected[0].slice_cols(column, widths.at(i))
                        : projected.emplace_back(pass.operands(tokens, widths.at(i)));
  }
}

BlockActivations::BlockActivations(const Pass& pass, const ModelSpec& spec, int64_t tokens)
    : attention_statistics(pass.floats(tokens, 2)),
      qkv(pass, spec, tokens),
      lse(pass.floats(tokens, spec.heads)),
      attended(pass.operands(tokens, spec.query_width())),
      middle(pass.floats(tokens, spec.hidden_size)),
      mlp_statistics(pass.floats(tokens, 2)),
      hidden{pass.operands(tokens, spec.hidden)} {
  if (spec.is_gated()) hidden.push_back(pass.operands(tokens, spec.hidden));
  if (!spec.normalises_heads()) return;
  for (const int64_t heads : {spec.heads, spec.kv_heads}) {
    head_norms.push_back({pass.floats(tokens, heads * spec.head_size), pass.floats(tokens * heads, 2)});
  }
}

void block_forward(const Pass& pass, const ModelSpec& spec, const Block& block, const BlockInputs& inputs, Tensor out,
                   const BlockActivations& kept, Tensor x) {
  const BlockRun run{pass, spec, block, inputs, kept};
  run.attend(x);
  run.feed_forward(out);
}

void block_backward(const Pass& pass, const ModelSpec& spec, const Block& block, const BlockInputs& inputs,
                    Tensor gradient, const BlockActivations& kept, Tensor x) {
  const BlockRun run{pass, spec, block, inputs, kept};
  run.feed_forward_backward(gradient);
  run.attend_backward(gradient, x);
}

}  // namespace finetune
