#include "tokenizer/word_splitting.hpp"

#include <algorithm>
#include <array>
#include <memory>

#include "unicode/regex.hpp"
#include "unicode/unicode.hpp"
#include "unicode/utf8.hpp"

namespace finetune {
namespace {

// In the known patterns, whether a match ends between two characters depends on the rest of the text in three cases:
// after white space, inside or before a contraction such as "'re", and after a mark, which may belong to letters or to
// punctuation.
bool always_splits(const Regex& pattern, Seam seam) {
  if (is_white_space(seam.before) || is_letter(seam.after) || seam.after == '\'') return false;
  if (is_mark(seam.before) && seam.after != ' ') return false;
  int words = 0;
  pattern.for_each_match(to_utf8(seam.before) + to_utf8(seam.after), [&](std::string_view /*word*/) { ++words; });
  return words == 2;
}

}  // namespace

bool is_known_pattern(std::string_view pattern) {
  constexpr std::array kKnown = {kGpt2Pattern,   kLlama3Pattern, kQwen2Pattern,
                                 kQwen35Pattern, kTekkenPattern, kO200kPattern};
  return std::ranges::count(kKnown, pattern) > 0;
}

PreTokenizer pattern_pre_tokenizer(std::string_view pattern) {
  const auto regex = std::make_shared<const Regex>(pattern);
  return {
      .split = [=](std::string_view text, Start /*start*/, const WordSink& sink) { regex->for_each_match(text, sink); },
      .splits_at = [=](Seam seam) { return always_splits(*regex, seam); }};
}

PreTokenizer digits_pre_tokenizer(bool individual_digits) {
  const auto divides = [=](bool after_digit, bool before_digit) {
    return individual_digits ? after_digit || before_digit : after_digit != before_digit;
  };
  const auto split = [=](std::string_view text, Start /*start*/, const WordSink& sink) {
    size_t done = 0;
    bool after_digit = false;
    for (size_t offset = 0; offset < text.size();) {
      const size_t here = offset;
      const bool digit = is_number(next_character(text, offset));
      if (here > 0 && divides(after_digit, digit)) {
        sink(text.substr(done, here - done));
        done = here;
      }
      after_digit = digit;
    }
    sink(text.substr(done));
  };
  return {.split = split,
          .splits_at = [=](Seam seam) { return divides(is_number(seam.before), is_number(seam.after)); },
          .carry = [](Seam seam) { return seam; }};
}

}  // namespace finetune
