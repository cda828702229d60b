#include "model/transformer.hpp"

#include <algorithm>
#include <cmath>

#include "core/error.hpp"
#include "model/layers/embedding.hpp"
#include "model/layers/input_stash.hpp"
#include "model/layers/side_inputs.hpp"

namespace finetune {

struct Transformer::Training {
  const DeviceTokens& tokens;
  const BackwardOptions& options;
  Tensor loss_sum;
  StreamGradient gradient;
  std::optional<SideInputs> sides = {};  // once the tokens are embedded

  // Layer 0 is the embedding, and the blocks follow.
  Dropout dropout(int64_t layer) const {
    return {options.dropout, derive_key(options.dropout_key, static_cast<uint64_t>(layer)), tokens.slots};
  }
  LayerInputs inputs_of(int64_t block) const { return sides->inputs_of(block, dropout(block + 1)); }
  // Of the last branch before block `index`, if there is one.
  BranchGradient branch_before(const Architecture& model, int64_t index) const {
    if (index == 0) return {};
    return model.blocks[index - 1].feed_forward.branch_gradient(gradient.branch, inputs_of(index - 1));
  }
};

KvCache::KvCache(const Pass& pass, const Architecture& model, int64_t slots, int64_t capacity) {
  for (const Block& block : model.blocks) {
    const Sublayer& mixer = *block.mixer.sublayer;
    blocks.push_back(mixer.take_cache(pass, slots * capacity));
    states.push_back(mixer.state_size() > 0 ? pass.floats(slots, mixer.state_size()) : Tensor{});
  }
}

void Transformer::begin_pass(const PassShape& shape) const {
  pass_.parameters.begin_pass(shape);
  pass_.parameters.acquire(model_.vectors);
  if (model_.has_adapters()) pass_.parameters.acquire(model_.adapters);
}

// Saves nothing.
void Transformer::run_block(int64_t index, const LayerInputs& inputs, Tensor out, Tensor x) const {
  const Arena::Scope scope(pass_.arena);
  const Block& block = model_.blocks[index];
  pass_.holding(block.group, [&] { BlockPass(pass_, block, inputs, x, feed_forward_tokens_).forward(out); });
}

// Returns the residual stream after the last block. The caller then runs the head `head_slices` times.
Tensor Transformer::forward(const DeviceTokens& tokens, int64_t head_slices, const KvCache* cache, Tensor sums) const {
  begin_pass({.scoring_slices = head_slices});
  const Tensor x = embed(pass_, model_, tokens, {});
  const SideInputs sides(pass_, model_, tokens, x, cache != nullptr ? PassKind::generating : PassKind::scoring);
  if (sums) pass_.device.add_sum(sums.slice_cols(0, 1), x, Summand::values);
  for (int64_t index = 0; index < model_.spec.num_layers(); ++index) {
    LayerInputs inputs = sides.inputs_of(index);
    const int64_t owner = model_.spec.layers[index].attention.kv_source.value_or(index);
    if (cache != nullptr) {
      inputs.cache = cache->blocks[owner];
      inputs.state = cache->states[index];
    }
    run_block(index, inputs, x, x);
    if (sums) pass_.device.add_sum(sums.slice_cols(index + 1, 1), x, Summand::values);
  }
  return x;
}

void Transformer::forward_to_loss(const DeviceTokens& tokens, HeadLoss loss) const {
  // Whatever their dtype, the logits take the room that training's do.
  loss.slice_tokens = ceil_div(slice_tokens_ * size_of(pass_.operand_dtype), size_of(loss.logit_dtype));
  head_loss(pass_, model_, tokens, forward(tokens, count_head_slices(tokens, loss.slice_tokens), nullptr), loss);
}

// A loss that is only reported comes from fp32 logits: in bf16, GPT-2's are half a unit apart.
void Transformer::add_loss(Tensor loss_sum, const TokenBatch& batch) const {
  const Arena::Scope scope(pass_.arena);
  forward_to_loss(DeviceTokens(pass_, model_.spec, batch, /*for_backward=*/false), {.sum = loss_sum});
}

std::vector<float> Transformer::download_log_probs(Tensor losses) const {
  std::vector<float> log_probs(static_cast<size_t>(losses.cols));
  if (!log_probs.empty()) pass_.device.download(log_probs.data(), losses);
  for (float& value : log_probs) value = -value;
  return log_probs;
}

std::vector<float> Transformer::score(const TokenBatch& batch, float temperature, bool as_in_training) const {
  const Arena::Scope scope(pass_.arena);
  const DeviceTokens tokens(pass_, model_.spec, batch, /*for_backward=*/false);
  const Tensor losses = pass_.floats(1, tokens.targets.cols);
  forward_to_loss(
      tokens,
      {.logit_dtype = as_in_training ? pass_.operand_dtype : DType::f32, .each = losses, .temperature = temperature});
  return download_log_probs(losses);
}

void Transformer::add_stream_sums(Tensor sums, const TokenBatch& batch) const {
  const Arena::Scope scope(pass_.arena);
  forward(DeviceTokens(pass_, model_.spec, batch, /*for_backward=*/false), /*head_slices=*/0, nullptr, sums);
}

void Transformer::train_head(Tensor x, const Training& training) const {
  const Arena::Scope scope(pass_.arena);
  const TargetWeights& weights = training.options.weights;
  const int64_t targets = training.tokens.targets.cols;
  HeadLoss loss{.sum = training.loss_sum,
                .slice_tokens = slice_tokens_,
                .logit_dtype = pass_.operand_dtype,
                .each = weights.needs_scores ? pass_.floats(1, targets) : Tensor{},
                .temperature = weights.temperature,
                .x_gradient = training.gradient.stream,
                .weights = {training.options.loss_scale, weights.each ? pass_.floats(1, targets) : Tensor{}}};
  const auto set_weights = [&] {
    const std::vector<float> values = weights.each(download_log_probs(loss.each));
    expect(std::ssize(values) == targets, "an objective gives a weight for each target");
    if (targets > 0) pass_.device.upload(loss.weights.each, values.data());
  };
  if (weights.needs_scores) {
    loss.set_weights = set_weights;
  } else if (weights.each) {
    set_weights();
  }
  head_loss(pass_, model_, training.tokens, x, loss);
  // For every other branch, a norm's backward pass does this on the way.
  const BranchGradient last = training.branch_before(model_, model_.spec.num_layers());
  if (last.values) pass_.device.dropout(last.values, {training.gradient.stream}, {}, last.dropout, last.scale);
}

void Transformer::recompute_and_go_back(int64_t index, Tensor x, const Training& training) const {
  const Arena::Scope scope(pass_.arena);
  const Block& block = model_.blocks[index];
  const LayerInputs inputs = training.inputs_of(index);
  pass_.holding(block.group, [&] {
    BlockPass recomputed(pass_, block, inputs, x, feed_forward_tokens_);
    recomputed.forward({});
    recomputed.backward(training.gradient, training.branch_before(model_, index));
  });
  pass_.parameters.gradient_ready(block.group);
}

// Goes forward from block `index` to the loss, and back again. Recursion gives each block's activations exactly the
// lifetime they need on the arena's stack.
void Transformer::train_from(int64_t index, Tensor x, const Training& training) const {
  if (index == model_.spec.num_layers()) return train_head(x, training);
  const Block& block = model_.blocks[index];
  const LayerInputs inputs = training.inputs_of(index);

  const Arena::Scope block_scope(pass_.arena);
  std::optional<BlockPass> saved;
  if (index >= training.options.recomputed_blocks) saved.emplace(pass_, block, inputs, x);
  {
    const Arena::Scope output_scope(pass_.arena);
    const Tensor out = pass_.floats(x.rows, x.cols);
    if (saved) {
      pass_.holding(block.group, [&] { saved->forward(out); });
    } else {
      run_block(index, inputs, out, x);
    }
    train_from(index + 1, out, training);
  }
  if (!saved) return recompute_and_go_back(index, x, training);
  pass_.holding(block.group, [&] { saved->backward(training.gradient, training.branch_before(model_, index)); });
  pass_.parameters.gradient_ready(block.group);
}

// The same from block 0, when some inputs wait in host RAM.
void Transformer::train_offloaded(Tensor x, const Training& training) const {
  const int64_t offloaded = training.options.offloaded_inputs;
  expect(offloaded < training.options.recomputed_blocks, "only recomputed blocks' inputs are offloaded");
  const Arena::Scope host_scope(pass_.host_arena);
  InputStash stash(pass_, x, offloaded);
  for (int64_t index = 0; index <= offloaded; ++index) {
    stash.before_forward(index);
    run_block(index, training.inputs_of(index), stash.input(index + 1), stash.input(index));
  }
  train_from(offloaded + 1, stash.input(offloaded + 1), training);
  for (int64_t index = offloaded; index >= 0; --index) {
    stash.before_backward(index);
    recompute_and_go_back(index, stash.input(index), training);
  }
}

void Transformer::add_loss_and_gradient(Tensor loss_sum, const TokenBatch& batch,
                                        const BackwardOptions& options) const {
  const Arena::Scope scope(pass_.arena);
  const DeviceTokens tokens(pass_, model_.spec, batch, /*for_backward=*/true);
  const int64_t width = model_.spec.hidden_size;
  Training training{
      tokens, options, loss_sum, {pass_.floats(tokens.count(), width), pass_.operands(tokens.count(), width)}};
  pass_.device.zero(training.gradient.stream);
  const int64_t slices = count_head_slices(tokens, slice_tokens_);
  begin_pass({.scoring_slices = options.weights.needs_scores ? slices - 1 : 0, .training_slices = slices});
  const Tensor x = embed(pass_, model_, tokens, training.dropout(0));
  training.sides.emplace(pass_, model_, tokens, x, PassKind::training);
  if (options.offloaded_inputs > 0) {
    train_offloaded(x, training);
  } else {
    train_from(0, x, training);
  }
  training.sides->backward(training.gradient.stream);
  embed_backward(pass_, model_, tokens, training.dropout(0), training.gradient.stream);
}

Tensor Transformer::take_stream_sums() const {
  const Tensor sums = pass_.floats(1, model_.spec.num_layers() + 1);
  pass_.device.zero(sums);
  return sums;
}

std::string Transformer::first_overflow(Tensor sums) const {
  std::vector<float> values(static_cast<size_t>(sums.cols));
  pass_.device.download(values.data(), sums);
  const ModelSpec& spec = model_.spec;
  for (int64_t index = 0; index < sums.cols; ++index) {
    if (std::isfinite(values[index])) continue;
    return index == 0 ? spec.names.base + spec.names.embedding.hf : spec.block_name(index - 1);
  }
  return spec.names.head.hf;
}

Tensor Transformer::extend(const KvCache& cache, const TokenBatch& batch, int64_t head_slices, Tensor sums) const {
  return forward(DeviceTokens(pass_, model_.spec, batch, /*for_backward=*/false), head_slices, &cache, sums);
}

}  // namespace finetune
