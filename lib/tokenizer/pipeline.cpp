#include "tokenizer/pipeline.hpp"

#include "core/error.hpp"
#include "unicode/utf8.hpp"

namespace finetune {
namespace {

// PCRE2 is told not to check, and would read out of bounds.
[[noreturn]] void fail_not_utf8(size_t offset) {
  throw InputError("the text to tokenize is not UTF-8 at byte {}; convert it, for example with iconv", offset);
}

// Where `part` of `whole` begins.
Start start_of(std::string_view part, std::string_view whole, Start start) {
  return part.data() == whole.data() ? start : Start::section;
}

}  // namespace

Pipeline::Pipeline(Stages stages) : stages_(std::move(stages)) {}

TokenId Pipeline::add_token(const AddedToken& token, bool sought_in_text) {
  const std::optional<TokenId> known = stages_.model->vocabulary().find(token.content);
  const TokenId id = known.value_or(narrow<TokenId>(size()));
  AddedToken sought = token;
  if (token.normalized) sought.content = normalize(token.content, Start::text);
  if (!known) tokens_past_model_.push_back(sought.content);
  if (token.special) special_ids_.insert(id);
  if (!sought_in_text) return id;
  (token.normalized ? normalized_tokens_ : raw_tokens_).add(sought, id);
  return id;
}

std::int64_t Pipeline::size() const { return stages_.model->vocabulary().size() + std::ssize(tokens_past_model_); }

std::string Pipeline::normalize(std::string_view text, Start start) const {
  std::string normal(text);
  for (const Normalizer& normalizer : stages_.normalizers) normal = normalizer.apply(normal, start);
  return normal;
}

void Pipeline::split_words(std::string_view text, Start start, size_t stage, const WordSink& sink) const {
  const auto& split = stages_.pre_tokenizers[stage].split;
  if (stage + 1 == stages_.pre_tokenizers.size()) return split(text, start, sink);
  split(text, start, [&](std::string_view word) { split_words(word, Start::section, stage + 1, sink); });
}

std::unique_ptr<WordCache> Pipeline::borrow_cache() const {
  const std::scoped_lock lock(caches_mutex_);
  if (idle_caches_.empty()) return std::make_unique<WordCache>(*stages_.model);
  std::unique_ptr<WordCache> cache = std::move(idle_caches_.back());
  idle_caches_.pop_back();
  return cache;
}

std::vector<TokenId> Pipeline::encode(std::string_view text, Start start) const {
  if (const auto offset = find_invalid_utf8(text)) fail_not_utf8(*offset);
  std::vector<TokenId> ids;
  std::unique_ptr<WordCache> cache = borrow_cache();
  const WordSink encode_word = [&](std::string_view word) { cache->encode(word, ids); };
  raw_tokens_.split(text, ids, [&](std::string_view raw) {
    const Start raw_start = start_of(raw, text, start);
    std::string normal;
    if (!stages_.normalizers.empty()) raw = normal = normalize(raw, raw_start);
    normalized_tokens_.split(
        raw, ids, [&](std::string_view plain) { split_words(plain, start_of(plain, raw, raw_start), 0, encode_word); });
  });
  const std::scoped_lock lock(caches_mutex_);
  idle_caches_.push_back(std::move(cache));
  return ids;
}

bool Pipeline::ends_word(Seam seam) const {
  for (const PreTokenizer& step : stages_.pre_tokenizers) {
    // Only the first step is told that its text begins at a cut. Any other would add a space that is not there.
    if (step.adds_prefix && &step != stages_.pre_tokenizers.data() && seam.after != ' ') return false;
    if (step.splits_at(seam)) return true;
    const std::optional<Seam> carried = step.carry ? step.carry(seam) : std::nullopt;
    if (!carried) return false;
    seam = *carried;
  }
  return false;
}

bool Pipeline::is_safe_cut(Seam seam) const {
  std::optional<Seam> normal = seam;
  for (const Normalizer& normalizer : stages_.normalizers) {
    if (normal) normal = normalizer.carry(*normal);
  }
  return normal && ends_word(*normal) && !raw_tokens_.may_touch(seam) && !normalized_tokens_.may_touch(*normal);
}

std::optional<size_t> Pipeline::last_safe_cut(std::string_view text) const {
  constexpr size_t kLongestCharacter = 4;
  size_t offset = find_invalid_utf8(text).value_or(text.size());
  if (text.size() - offset >= kLongestCharacter) fail_not_utf8(offset);
  Seam seam{};
  for (size_t seen = 1; offset > 0; ++seen) {
    const size_t cut = offset;
    seam = {previous_character(text, offset), seam.before, seam.after};
    if (seen >= 3 && is_safe_cut(seam)) return cut;
  }
  return std::nullopt;
}

std::optional<SpelledToken> Pipeline::spelling(TokenId id) const {
  const Vocabulary& vocabulary = stages_.model->vocabulary();
  if (const std::string* token = vocabulary.token(id)) return SpelledToken{*token, false};
  if (id < vocabulary.size() || id >= size()) return std::nullopt;
  return SpelledToken{tokens_past_model_[id - vocabulary.size()], true};
}

std::string Pipeline::decode(std::span<const TokenId> ids, std::optional<TokenId> previous) const {
  std::string bytes;
  std::optional<SpelledToken> before = previous ? spelling(*previous) : std::nullopt;
  for (const TokenId id : ids) {
    if (const std::optional<SpelledToken> token = spelling(id)) {
      stages_.decoder(bytes, *token, before);
      before = token;
    }
  }
  return bytes;
}

}  // namespace finetune
