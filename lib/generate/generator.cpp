#include "generate/generator.hpp"

#include <algorithm>
#include <chrono>

#include "generate/stop_filter.hpp"
#include "unicode/utf8.hpp"

namespace finetune {

Generator::Generator(Continuation model, const ModelSpec& spec, int64_t window, const Tokenizer& tokenizer,
                     GenerationOptions options)
    : model_(std::move(model)),
      window_(window),
      coded_(spec.control_codes),
      tokenizer_(tokenizer),
      options_(std::move(options)) {
  if (!coded_) return;
  // As in CTRL's own script: new lines may repeat, and the unknown token is never written.
  if (const auto newline = tokenizer.encode("\n"); newline.size() == 1) options_.sampling.unpenalised = newline.front();
  options_.sampling.banned = tokenizer.unknown_token();
}

std::vector<float> Generator::logits_after(const std::vector<TokenId>& text) {
  // The last token is always run, because its logits are not cached.
  const auto known = std::mismatch(text.begin(), text.end() - 1, cached_.begin(), cached_.end()).first - text.begin();
  cached_ = text;
  return model_(known, std::span(text).subspan(static_cast<size_t>(known)));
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
    std::vector<float> logits = logits_after(text);
    if (options_.keep_logits) result.logits.push_back(logits);
    options_.bans.apply(logits, whole, std::ssize(result.ids), options_.end_tokens);
    const TokenId id = result.ids.emplace_back(sampler.choose(std::move(logits)));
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
