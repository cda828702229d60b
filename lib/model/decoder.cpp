#include "model/decoder.hpp"

#include <algorithm>
#include <cmath>

#include "core/error.hpp"
#include "model/layers/head.hpp"

namespace finetune {
namespace {

// Fewer tokens are computed sooner than they are waited for or copied.
constexpr int64_t kWorthSharing = 8;

// The last token is always run, because its logits are not cached.
int64_t shared_length(std::span<const TokenId> known, std::span<const TokenId> text) {
  return std::mismatch(text.begin(), text.end() - 1, known.begin(), known.end()).first - text.begin();
}

template <class T>
Tensor upload(const Pass& pass, DType dtype, const std::vector<T>& values, int64_t room) {
  const Tensor tensor = pass.arena.take(Use::activations, dtype, 1, room).slice_cols(0, std::ssize(values));
  if (!values.empty()) pass.device.upload(tensor, values.data());
  return tensor;
}

}  // namespace

Decoder::Decoder(const Pass& pass, const Architecture& model, const Transformer& transformer, int64_t slots,
                 int64_t capacity, Agreement agree)
    : pass_(pass),
      model_(model),
      transformer_(transformer),
      capacity_(capacity),
      agree_(std::move(agree)),
      cache_(pass, model, slots, capacity),
      rope_(model.spec.rope()),
      is_recurrent_(std::ranges::any_of(cache_.states, [](const Tensor& state) { return static_cast<bool>(state); })),
      slots_(static_cast<size_t>(slots)) {}

bool Decoder::is_long(const Continuation& one) const { return rope_ && rope_->is_long(std::ssize(one.text)); }

// A recurrent state cannot go back to an earlier token.
int64_t Decoder::reusable(const Slot& slot, const Continuation& one) const {
  const int64_t shared = slot.is_long == is_long(one) ? shared_length(slot.text, one.text) : 0;
  return is_recurrent_ && shared < std::ssize(slot.text) ? 0 : shared;
}

void Decoder::copy_slot(int64_t to, int64_t from, int64_t tokens) {
  const auto copy = [&](Tensor all, int64_t rows_in_slot, int64_t rows) {
    if (all)
      pass_.device.copy(all.slice_rows(to * rows_in_slot, rows), all.slice_rows(from * rows_in_slot, rows),
                        Write::replace);
  };
  for (const Tensor& rows : cache_.blocks) copy(rows, capacity_, tokens);
  for (const Tensor& state : cache_.states) copy(state, 1, 1);
}

bool Decoder::start(const Continuation& one, std::span<const Continuation* const> earlier) {
  int64_t source = one.slot;
  int64_t known = reusable(slots_[source], one);
  for (int64_t slot = 0; slot < slots() && known + kWorthSharing < std::ssize(one.text); ++slot) {
    const int64_t there = reusable(slots_[slot], one);
    if (there >= known + kWorthSharing) std::tie(source, known) = std::pair(slot, there);
  }
  const auto will_help = [&](const Continuation* other) {
    return is_long(*other) == is_long(one) && shared_length(other->text, one.text) >= known + kWorthSharing;
  };
  const bool may_wait = !is_recurrent_ && known + kWorthSharing < std::ssize(one.text);
  if (may_wait && std::ranges::any_of(earlier, will_help)) return false;

  if (source != one.slot) copy_slot(one.slot, source, known);
  for (const Tensor& state : cache_.states) {
    if (state && known == 0) pass_.device.zero(state.slice_rows(one.slot, 1));
  }
  slots_[one.slot] = {{one.text.begin(), one.text.begin() + known}, is_long(one)};
  return true;
}

CachedRun Decoder::next_run(const Continuation& one, int64_t most) const {
  const int64_t cached = std::ssize(slots_[one.slot].text);
  const int64_t length = std::ssize(one.text);
  return {one.slot, one.slot * capacity_, cached, std::min(most, length - cached), length};
}

// The runs of one token come first. Returns their residual stream, from the arena.
Tensor Decoder::run(std::span<const Continuation> texts, std::vector<CachedRun> runs, int64_t head_slices,
                    Tensor sums) {
  TokenBatch batch{.runs = std::move(runs)};
  for (const CachedRun& part : batch.runs) {
    const auto ids = std::ranges::find(texts, part.slot, &Continuation::slot)->text.subspan(part.cached, part.count);
    batch.ids.insert(batch.ids.end(), ids.begin(), ids.end());
    for (int64_t i = 0; i < part.count; ++i) batch.positions.push_back(narrow<int32_t>(part.cached + i));
    slots_[part.slot].text.insert(slots_[part.slot].text.end(), ids.begin(), ids.end());
  }
  return transformer_.extend(cache_, batch, head_slices, sums);
}

void Decoder::run_all(std::span<const Continuation> texts, Tensor lasts) {
  std::vector<const Continuation*> unfinished;
  for (const Continuation& one : texts) unfinished.push_back(&one);
  std::vector<bool> started(slots_.size());
  while (!unfinished.empty()) {
    std::vector<CachedRun> runs;
    std::vector<const Continuation*> later;
    int64_t room = tokens_at_once();
    for (size_t i = 0; i < unfinished.size(); ++i) {
      const Continuation& one = *unfinished[i];
      if (room > 0 && !started[one.slot]) started[one.slot] = start(one, std::span(unfinished).first(i));
      const CachedRun part = next_run(one, started[one.slot] ? room : 0);
      if (part.count > 0) runs.push_back(part);
      if (!started[one.slot] || part.cached + part.count < part.text_length) later.push_back(&one);
      room -= std::max<int64_t>(part.count, 0);
    }
    std::stable_partition(runs.begin(), runs.end(), [](const CachedRun& part) { return part.count == 1; });

    // Row i of `lasts` is that of texts[i], and a row that this pass does not reach is left alone.
    std::vector<int32_t> last_rows(texts.size(), -1);
    int64_t end = 0;
    for (const CachedRun& part : runs) {
      end += part.count;
      last_rows[std::ranges::find(texts, part.slot, &Continuation::slot) - texts.begin()] = narrow<int32_t>(end - 1);
    }
    const Arena::Scope scope(pass_.arena);
    const Tensor x = run(texts, std::move(runs), later.empty() ? 1 : 0, {});
    pass_.device.gather_rows(lasts, x, {upload(pass_, DType::i32, last_rows, slots())}, Write::replace);
    unfinished = std::move(later);
  }
}

SampledRows Decoder::upload_rows(std::span<const Continuation> texts) const {
  std::vector<int32_t> listed;
  std::vector<int32_t> ends;
  std::vector<float> draws;
  for (const Continuation& one : texts) {
    listed.insert(listed.end(), one.repeated.begin(), one.repeated.end());
    std::ranges::transform(one.banned, std::back_inserter(listed), std::bit_not());
    ends.push_back(narrow<int32_t>(listed.size()));
    draws.push_back(one.draw);
  }
  return {upload(pass_, DType::i32, listed, slots() * model_.spec.vocab_size), upload(pass_, DType::i32, ends, slots()),
          upload(pass_, DType::f32, draws, slots())};
}

std::vector<Decoded> Decoder::step(std::span<const Continuation> texts, const Sampling& sampling, bool keep_logits) {
  const auto count = std::ssize(texts);
  const Arena::Scope scope(pass_.arena);
  std::vector<Decoded> results(texts.size());
  std::vector<float> tokens(texts.size());
  const Tensor lasts = pass_.floats(count, model_.spec.hidden_size);
  run_all(texts, lasts);
  {
    const Arena::Scope head_scope(pass_.arena);
    const Tensor logits = head_logits(pass_, model_, lasts).slice_cols(0, model_.spec.vocab_size);
    for (int64_t i = 0; keep_logits && i < count; ++i) {
      results[i].logits.resize(static_cast<size_t>(logits.cols));
      pass_.device.download(results[i].logits.data(), logits.slice_rows(i, 1));
    }
    const Tensor chosen = pass_.floats(1, count);
    pass_.device.sample(chosen, logits, sampling, upload_rows(texts));
    if (agree_) agree_(chosen);
    pass_.device.download(tokens.data(), chosen);
  }
  for (int64_t i = 0; i < count; ++i) {
    if (!std::isfinite(tokens[i])) report_overflow(texts[i]);
    results[i].token = static_cast<TokenId>(tokens[i]);
  }
  return results;
}

void Decoder::report_overflow(const Continuation& one) {
  std::ranges::fill(slots_, Slot());
  start(one, {});
  const Tensor sums = transformer_.take_stream_sums();
  while (slots_[one.slot].text.size() < one.text.size()) {
    const Arena::Scope scope(pass_.arena);
    run({&one, 1}, {next_run(one, tokens_at_once())}, /*head_slices=*/0, sums);
  }
  throw RunError("the model's output is not finite, because {} overflows; use bf16 or fp32 precision",
                 transformer_.first_overflow(sums));
}

void Decoder::zero_cache() const {
  for (const Tensor& rows : cache_.blocks) {
    if (rows) pass_.device.zero(rows);
  }
}

void Decoder::take_largest_step() {
  const Arena::Scope scope(pass_.arena);
  transformer_.take_stream_sums();
  // The first pass is full, and has as long a run as any. No two texts start alike.
  std::vector<std::vector<TokenId>> ids;
  std::vector<Continuation> texts;
  ids.reserve(slots_.size());
  for (int64_t slot = 0; slot < slots(); ++slot) {
    const bool fills = slot * capacity_ < tokens_at_once();
    ids.emplace_back(fills ? std::min(capacity_, tokens_at_once()) : 1, narrow<TokenId>(slot));
    texts.push_back({slot, ids.back()});
  }
  step(texts, {});
}

}  // namespace finetune
