#include "model/transformer.hpp"

#include <cmath>

#include "core/error.hpp"
#include "model/layers/embedding.hpp"
#include "model/layers/head.hpp"

namespace finetune {

struct Transformer::Training {
  const DeviceTokens& tokens;
  const BackwardOptions& options;
  Tensor loss_sum;
  Tensor gradient;  // of the residual stream, at whatever depth the backward pass has reached

  // Layer 0 is the embedding, and the blocks follow.
  Dropout dropout(int64_t layer) const {
    return {options.dropout, derive_key(options.dropout_key, static_cast<uint64_t>(layer)), tokens.slots};
  }
};

KvCache::KvCache(const Pass& pass, const ModelSpec& spec, int64_t capacity) {
  for (int64_t block = 0; block < spec.blocks; ++block) blocks.push_back(pass.operands(capacity, 2 * spec.key_width()));
}

GroupId Transformer::group_after(int64_t index) const {
  return index + 1 < model_.spec.blocks ? model_.blocks[index + 1].group : model_.head.front().group();
}

void Transformer::acquire_resident() const {
  pass_.parameters.acquire(model_.vectors, kNoGroup);
  if (model_.has_adapters()) pass_.parameters.acquire(model_.adapters, kNoGroup);
}

BlockInputs Transformer::block_inputs(const DeviceTokens& tokens, const Dropout& dropout) const {
  const Tensor angles = model_.spec.positions == Positions::rotary ? pass_.weights(model_.positions) : Tensor{};
  return {tokens.window_left, {angles, tokens.positions.indices}, dropout};
}

Tensor Transformer::forward(const DeviceTokens& tokens, const KvCache* cache, Tensor sums) const {
  acquire_resident();
  const Tensor x = embed(pass_, model_, tokens, {});
  if (sums) pass_.device.add_sum(sums.slice_cols(0, 1), x, Summand::values);
  const Arena::Scope scope(pass_.arena);
  const BlockActivations scratch(pass_, model_.spec, x.rows);
  for (int64_t index = 0; index < model_.spec.blocks; ++index) {
    const Block& block = model_.blocks[index];
    BlockInputs inputs = block_inputs(tokens, {});
    if (cache != nullptr) inputs.cache = cache->blocks[index].slice_rows(0, cache->length);
    pass_.holding(block.group, group_after(index),
                  [&] { block_forward(pass_, model_.spec, block, inputs, x, scratch, x); });
    if (sums) pass_.device.add_sum(sums.slice_cols(index + 1, 1), x, Summand::values);
  }
  return x;
}

void Transformer::add_loss(Tensor loss_sum, const TokenBatch& batch) const {
  const Arena::Scope scope(pass_.arena);
  const DeviceTokens tokens(pass_, model_.spec, batch, /*for_backward=*/false);
  head_loss(pass_, model_, tokens, forward(tokens, nullptr), {loss_sum, slice_tokens_});
}

void Transformer::add_stream_sums(Tensor sums, const TokenBatch& batch) const {
  const Arena::Scope scope(pass_.arena);
  forward(DeviceTokens(pass_, model_.spec, batch, /*for_backward=*/false), nullptr, sums);
}

// Goes forward from block `index` to the loss, and back again. Recursion gives each block's activations exactly the
// lifetime they need on the arena's stack.
void Transformer::train_from(int64_t index, Tensor x, const Training& training) const {
  if (index == model_.spec.blocks) {
    return head_loss(pass_, model_, training.tokens, x,
                     {training.loss_sum, slice_tokens_, training.gradient, training.options.loss_scale});
  }
  const ModelSpec& spec = model_.spec;
  const Block& block = model_.blocks[index];
  const BlockInputs inputs = block_inputs(training.tokens, training.dropout(index + 1));
  const bool recompute = index < training.options.recomputed_blocks;

  const Arena::Scope block_scope(pass_.arena);
  std::optional<BlockActivations> kept;
  if (!recompute) kept.emplace(pass_, spec, x.rows);
  {
    const Arena::Scope output_scope(pass_.arena);
    const Tensor out = pass_.floats(x.rows, x.cols);
    pass_.holding(block.group, group_after(index), [&] {
      const Arena::Scope scratch_scope(pass_.arena);
      block_forward(pass_, spec, block, inputs, out, kept ? *kept : BlockActivations(pass_, spec, x.rows), x);
    });
    train_from(index + 1, out, training);
  }
  pass_.holding(block.group, index > 0 ? model_.blocks[index - 1].group : kNoGroup, [&] {
    if (recompute) block_forward(pass_, spec, block, inputs, {}, kept.emplace(pass_, spec, x.rows), x);
    block_backward(pass_, spec, block, inputs, training.gradient, *kept, x);
  });
  pass_.parameters.gradient_ready(block.group, /*more=*/false);
}

void Transformer::add_loss_and_gradient(Tensor loss_sum, const TokenBatch& batch,
                                        const BackwardOptions& options) const {
  const Arena::Scope scope(pass_.arena);
  const DeviceTokens tokens(pass_, model_.spec, batch, /*for_backward=*/true);
  const Training training{tokens, options, loss_sum, pass_.floats(tokens.count(), model_.spec.hidden_size)};
  pass_.device.zero(training.gradient);
  acquire_resident();
  train_from(0, embed(pass_, model_, tokens, training.dropout(0)), training);
  pass_.parameters.gradient_ready(model_.has_adapters() ? model_.adapters : model_.vectors, /*more=*/false);
  embed_backward(pass_, model_, tokens, training.dropout(0), training.gradient);
}

Tensor Transformer::take_stream_sums() const {
  const Tensor sums = pass_.floats(1, model_.spec.blocks + 1);
  pass_.device.zero(sums);
  return sums;
}

std::string Transformer::first_overflow(Tensor sums) const {
  std::vector<float> values(static_cast<size_t>(sums.cols));
  pass_.device.download(values.data(), sums);
  const ModuleNames& names = model_.spec.names;
  for (size_t index = 0; index < values.size(); ++index) {
    if (!std::isfinite(values[index])) return index == 0 ? names.base + names.embedding : model_.blocks[index - 1].name;
  }
  return names.head;
}

std::vector<float> Transformer::extend(KvCache& cache, int64_t kept, std::span<const TokenId> ids) const {
  cache.length = kept;
  std::vector<float> logits;
  for (size_t first = 0; first < ids.size(); first += kTokensAtOnce) {
    logits = append(cache, ids.subspan(first, std::min<size_t>(kTokensAtOnce, ids.size() - first)));
  }
  return logits;
}

std::vector<float> Transformer::append(KvCache& cache, std::span<const TokenId> ids) const {
  TokenBatch batch;
  batch.add_row(ids, {}, 0);
  for (int32_t& position : batch.positions) position += narrow<int32_t>(cache.length);
  cache.length += std::ssize(ids);

  const Arena::Scope scope(pass_.arena);
  const DeviceTokens tokens(pass_, model_.spec, batch, /*for_backward=*/false);
  std::vector<float> logits(static_cast<size_t>(model_.spec.vocab_size));
  const Tensor sums = take_stream_sums();
  {
    const Arena::Scope first_try(pass_.arena);
    const Tensor last = forward(tokens, &cache).slice_rows(tokens.count() - 1, 1);
    pass_.device.download(logits.data(), head_logits(pass_, model_, last).slice_cols(0, model_.spec.vocab_size));
  }
  if (all_finite(logits.data(), std::ssize(logits))) return logits;
  forward(tokens, &cache, sums);
  throw RunError("the model's output is not finite, because {} overflows; use bf16 or fp32 precision",
                 first_overflow(sums));
}

}  // namespace finetune
