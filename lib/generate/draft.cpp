#include "generate/draft.hpp"

#include <algorithm>

#include "core/random.hpp"

namespace finetune {

Draft::Draft(std::vector<TokenId> prompt, int64_t number, const ModelSpec& spec, int64_t window,
             const Tokenizer& tokenizer, const GenerationOptions& options)
    : spec_(spec),
      window_(window),
      tokenizer_(tokenizer),
      options_(options),
      key_(derive_key(key_for(options.seed, RandomUse::sampling), static_cast<uint64_t>(number))),
      whole_(std::move(prompt)),
      seen_by_model_(whole_),
      repeated_(whole_.begin(), whole_.end()),
      filter_(options.stops) {
  if (std::ssize(seen_by_model_) > window_) keep_latest(window_);
}

// A control code stays in the window.
void Draft::keep_latest(int64_t count) {
  const int64_t pinned = spec_.control_codes ? 1 : 0;
  seen_by_model_.erase(seen_by_model_.begin() + pinned, seen_by_model_.end() - (count - pinned));
}

bool Draft::is_done() const {
  return ended_ || filter_.stopped() || std::ssize(result_.ids) >= options_.max_new_tokens ||
         std::ssize(whole_) >= options_.max_length;
}

Continuation Draft::request(int64_t slot) const {
  const int64_t written = std::ssize(result_.ids);
  Continuation next{.slot = slot,
                    .text = seen_by_model_,
                    .banned = options_.bans.after(whole_, written, options_.end_tokens),
                    .draw = static_cast<float>(random_unit(key_, static_cast<uint64_t>(written)))};
  std::vector<TokenId>& banned = next.banned;
  std::erase_if(banned, [&](TokenId id) { return id < 0 || id >= spec_.vocab_size; });
  std::ranges::sort(banned);
  banned.erase(std::unique(banned.begin(), banned.end()), banned.end());
  if (options_.sampling.repetition_penalty == 1) return next;
  std::ranges::copy_if(repeated_, std::back_inserter(next.repeated), [&](TokenId id) {
    return id != options_.unpenalised && !std::ranges::binary_search(banned, id);
  });
  return next;
}

std::string Draft::write(const std::string& piece) {
  result_.text += piece;
  return piece;
}

std::string Draft::add(Decoded decoded) {
  const TokenId id = result_.ids.emplace_back(decoded.token);
  if (options_.keep_logits) result_.logits.push_back(std::move(decoded.logits));
  ended_ = std::ranges::count(options_.end_tokens, id) > 0;
  if (ended_) return "";
  const std::string bytes = tokenizer_.decode({&id, 1}, whole_.back());
  repeated_.insert(id);
  whole_.push_back(id);
  seen_by_model_.push_back(id);
  // Dropping a token renumbers all the others, which voids the cache. CTRL's own script does that for every token.
  // For other models we drop half a window at a time, so that generating stays quick.
  if (std::ssize(seen_by_model_) > window_) keep_latest(spec_.control_codes ? window_ : ceil_div(window_, 2));
  return write(filter_.push(characters_.push(bytes)));
}

std::string Draft::finish() {
  const std::string rest = filter_.push(characters_.finish());
  return write(rest + filter_.finish());
}

}  // namespace finetune
