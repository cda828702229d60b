#include "generate/generator.hpp"

#include <algorithm>
#include <chrono>

#include "generate/stop_filter.hpp"
#include "unicode/utf8.hpp"

namespace finetune {

Generator::Generator(Model model, const ModelSpec& spec, int64_t window, const Tokenizer& tokenizer,
                     GenerationOptions options)
    : model_(std::move(model)),
      vocab_size_(spec.vocab_size),
      window_(window),
      coded_(spec.control_codes),
      tokenizer_(tokenizer),
      options_(std::move(options)) {
  if (!coded_) return;
  // As in CTRL's own script: new lines may repeat, and the unknown token is never written.
  if (const auto newline = tokenizer.encode("\n"); newline.size() == 1) options_.sampling.unpenalised = newline.front();
  options_.sampling.banned = tokenizer.unknown_token();
}

TokenId Generator::next_token(const std::vector<TokenId>& text, const TokenPenalties& penalties, Sampler& sampler,
                              Generation& result) {
  // The last token is always run, because its logits are not cached.
  const auto known = std::mismatch(text.begin(), text.end() - 1, cached_.begin(), cached_.end()).first - text.begin();
  cached_ = text;
  const std::span<const TokenId> fresh = std::span(text).subspan(static_cast<size_t>(known));
  if (const auto* greedy = std::get_if<GreedyContinuation>(&model_)) return (*greedy)(known, fresh, penalties);
  std::vector<float> logits = std::get<Continuation>(model_)(known, fresh);
  if (options_.keep_logits) result.logits.push_back(logits);
  return sampler.choose(std::move(logits), penalties);
}

void Generator::keep_latest(std::vector<TokenId>& text, int64_t count) const {
  const int64_t pinned = coded_ ? 1 : 0;
  text.erase(text.begin() + pinned, text.end() - (count - pinned));
}

Generation Generator::generate(std::vector<TokenId> text, const std::function<bool(std::string_view)>& stream) {
  const auto start = std::chrono::steady_clock::now();
  Sampler sampler(options_.sampling);
  // The next prompt draws other numbers.
  ++options_.sampling.seed;
  for (const TokenId id : text) sampler.observe(id);
  std::vector<TokenId> whole = text;
  if (std::ssize(text) > window_) keep_latest(text, window_);

  Generation result;
  Utf8Stream characters;
  StopFilter filter(options_.stops);
  const auto emit = [&](const std::string& piece) {
    result.text += piece;
    return stream(piece);
  };
  while (std::ssize(result.ids) < options_.max_new_tokens && std::ssize(whole) < options_.max_length &&
         !filter.stopped()) {
    const TokenPenalties penalties =
        sampler.penalties(options_.bans.after(whole, std::ssize(result.ids), options_.end_tokens), vocab_size_);
    const TokenId id = result.ids.emplace_back(next_token(text, penalties, sampler, result));
    if (std::count(options_.end_tokens.begin(), options_.end_tokens.end(), id) > 0) break;
    if (!emit(filter.push(characters.push(tokenizer_.decode({&id, 1}, text.back()))))) break;
    sampler.observe(id);
    whole.push_back(id);
    text.push_back(id);
    // Dropping a token renumbers all the others, which voids the cache. CTRL's own script does that for every token.
    // For other models we drop half a window at a time, so that generating stays quick.
    if (std::ssize(text) > window_) keep_latest(text, coded_ ? window_ : ceil_div(window_, 2));
  }
  emit(filter.push(characters.finish()));
  emit(filter.finish());
  result.seconds = std::chrono::duration<double>(std::chrono::steady_clock::now() - start).count();
  return result;
}

}  // namespace finetune
