#include "tokenizer/metaspace.hpp"

#include <algorithm>

#include "tokenizer/bpe/character_bpe.hpp"

namespace finetune {
namespace {

void append_replacing(std::string& out, std::string_view text, std::string_view old_part, std::string_view new_part) {
  for (size_t at = text.find(old_part); at != std::string_view::npos; at = text.find(old_part)) {
    out.append(text.substr(0, at)).append(new_part);
    text.remove_prefix(at + old_part.size());
  }
  out.append(text);
}

std::string with_signs(std::string_view prefix, std::string_view text) {
  std::string marked(prefix);
  marked.reserve(prefix.size() + text.size() + (kSpaceSign.size() - 1) * std::count(text.begin(), text.end(), ' '));
  append_replacing(marked, text, " ", kSpaceSign);
  return marked;
}

char32_t as_sign(char32_t character) { return character == ' ' ? kSpaceSignCharacter : character; }

Seam seam_with_signs(Seam seam) { return {as_sign(seam.before), as_sign(seam.after), as_sign(seam.following)}; }

}  // namespace

Normalizer prepend_sign_normalizer() {
  return {[](std::string_view text, Start start) { return std::string(start == Start::cut ? "" : kSpaceSign) += text; },
          [](Seam seam) { return seam; }};
}

Normalizer space_to_sign_normalizer() {
  return {[](std::string_view text, Start /*start*/) { return with_signs("", text); }, seam_with_signs};
}

PreTokenizer metaspace_pre_tokenizer(PrependScheme scheme, bool split) {
  const auto mark_and_split = [=](std::string_view text, Start start, const WordSink& sink) {
    const bool due =
        scheme == PrependScheme::always ? start != Start::cut : scheme == PrependScheme::first && start == Start::text;
    const bool has_sign = text.starts_with(' ') || text.starts_with(kSpaceSign);
    const std::string marked = with_signs(due && !has_sign ? kSpaceSign : "", text);
    for (std::string_view rest = marked; !rest.empty();) {
      const std::string_view word = split ? rest.substr(0, rest.find(kSpaceSign, 1)) : rest;
      sink(word);
      rest.remove_prefix(word.size());
    }
  };
  return {.split = mark_and_split,
          .splits_at = [=](Seam seam) { return split && as_sign(seam.after) == kSpaceSignCharacter; },
          .carry = seam_with_signs,
          .adds_prefix = scheme != PrependScheme::never};
}

Decoder metaspace_decoder(FirstToken first, bool byte_fallback) {
  return [=](std::string& out, SpelledToken token, std::optional<SpelledToken> previous) {
    const FirstToken loss = previous ? FirstToken::loses_nothing : first;
    const size_t start = out.size();
    if (const auto byte = byte_fallback ? fallback_byte(token.text) : std::nullopt) {
      out += static_cast<char>(*byte);
    } else {
      append_replacing(out, token.text, kSpaceSign, loss == FirstToken::loses_its_signs ? "" : " ");
    }
    if (loss == FirstToken::loses_one_space && out[start] == ' ') out.erase(start, 1);
  };
}

}  // namespace finetune
