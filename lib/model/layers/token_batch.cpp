#include "model/layers/token_batch.hpp"

#include <algorithm>
#include <numeric>

#include "core/error.hpp"

namespace finetune {
namespace {

Tensor upload(const Pass& pass, const std::vector<int32_t>& values) {
  const Tensor tensor = pass.arena.take(Use::activations, DType::i32, 1, std::ssize(values));
  pass.device.upload(tensor, values.data());
  return tensor;
}

RowIndex upload_choice(const Pass& pass, const std::vector<int32_t>& indices, bool with_order) {
  if (!with_order) return {.indices = upload(pass, indices)};
  std::vector<int32_t> order(indices.size());
  std::iota(order.begin(), order.end(), 0);
  if (!std::is_sorted(indices.begin(), indices.end())) {
    std::stable_sort(order.begin(), order.end(), [&](int32_t a, int32_t b) { return indices[a] < indices[b]; });
  }
  return {.indices = upload(pass, indices), .order = upload(pass, order)};
}

std::vector<TokenId> without_row(std::vector<TokenId> ids, TokenId token) {
  std::replace(ids.begin(), ids.end(), token, -1);
  return ids;
}

std::vector<int32_t> within_window(std::vector<int32_t> window_left, int64_t window) {
  for (int32_t& earlier : window_left) earlier = std::min(earlier, narrow<int32_t>(window - 1));
  return window_left;
}

std::vector<int32_t> rope_rows_of(const TokenBatch& batch, const RopeSpec& rope) {
  std::vector<int32_t> rows = batch.positions;
  auto row = rows.begin();
  for (const CachedRun& run : batch.runs) {
    for (const auto end = row + run.count; row != end; ++row) *row += narrow<int32_t>(rope.first_row(run.text_length));
  }
  if (!batch.runs.empty()) return rows;
  int64_t length = 0;
  for (size_t i = rows.size(); i-- > 0;) {
    const int32_t position = batch.positions[i];
    if (length == 0) length = position + 1;
    rows[i] += narrow<int32_t>(rope.first_row(length));
    if (position == 0) length = 0;
  }
  return rows;
}

std::vector<int32_t> cache_rows_of(const std::vector<CachedRun>& runs) {
  std::vector<int32_t> rows;
  for (const CachedRun& run : runs) {
    for (int64_t i = 0; i < run.count; ++i) rows.push_back(narrow<int32_t>(run.cache_row + run.cached + i));
  }
  return rows;
}

}  // namespace

TokenBatch TokenBatch::largest(int64_t sequences, int64_t length) {
  const std::vector<int32_t> tokens(static_cast<size_t>(sequences * length));
  const std::vector<int32_t> targets(static_cast<size_t>(sequences * (length - 1)));
  // The positions that whole rows have, but already sorted, which keeps dry runs quick.
  std::vector<int32_t> positions;
  for (int32_t position = 0; position < length; ++position) positions.insert(positions.end(), sequences, position);
  return {tokens, std::move(positions), tokens, targets, targets, std::ssize(targets)};
}

void TokenBatch::add_row(std::span<const TokenId> row_ids, std::span<const TokenId> labels, int64_t first_slot) {
  for (int64_t i = 0; i < std::ssize(row_ids); ++i) {
    if (i + 1 < std::ssize(labels) && labels[i + 1] >= 0) {
      predictors.push_back(narrow<int32_t>(ids.size()));
      targets.push_back(labels[i + 1]);
    }
    ids.push_back(row_ids[i]);
    positions.push_back(narrow<int32_t>(i));
    slots.push_back(narrow<int32_t>(first_slot + i));
  }
  max_targets = std::max<int64_t>(max_targets, std::ssize(targets));
}

DeviceTokens::DeviceTokens(const Pass& pass, const ModelSpec& spec, const TokenBatch& batch, bool for_backward)
    : ids(upload_choice(pass, batch.ids, for_backward && !spec.padding_token)),
      learning_ids(for_backward && spec.padding_token
                       ? upload_choice(pass, without_row(batch.ids, *spec.padding_token), true)
                       : ids),
      positions(upload_choice(pass, batch.positions, for_backward)),
      rope_rows(positions.indices),
      predictors(upload_choice(pass, batch.predictors, for_backward)),
      targets(upload(pass, batch.targets)),
      slots(for_backward ? upload(pass, batch.slots) : Tensor{}),
      max_targets(batch.max_targets),
      runs(batch.runs),
      cache_rows(runs.empty() ? Tensor{} : upload(pass, cache_rows_of(runs))) {
  if (const auto rope = spec.rope(); rope && !rope->long_paces.empty())
    rope_rows = upload(pass, rope_rows_of(batch, *rope));
  for (const LayerSpec& layer : spec.layers) {
    const int64_t window = layer.attention.window;
    if (masks.contains(window)) continue;
    const std::vector<int32_t> window_left = window > 0 ? within_window(batch.positions, window) : batch.positions;
    masks[window] = {window > 0 ? upload(pass, window_left) : positions.indices,
                     std::accumulate(window_left.begin(), window_left.end(), count())};
  }
}

}  // namespace finetune
