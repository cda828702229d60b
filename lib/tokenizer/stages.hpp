// The steps between text and ids, as the tokenizers library divides them. Another form of tokenizer is another
// implementation of one of these, and a case where tokenizer_json.cpp reads it.
#pragma once

#include <functional>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "tokenizer/vocabulary.hpp"

namespace finetune {

// Where a stretch of text begins, which decides whether a space is put before it.
enum class Start {
  text,
  section,  // after an added token, or where an earlier step has split
  cut       // in the middle of a section whose beginning was encoded apart
};

// The characters around a place where a long text might be cut.
struct Seam {
  char32_t before;
  char32_t after;
  char32_t following;  // the one after that
};

// Rewrites the text between special tokens.
struct Normalizer {
  std::function<std::string(std::string_view text, Start start)> apply;
  // What becomes of a seam. Nothing unless its sides are rewritten independently in every text.
  std::function<std::optional<Seam>(Seam seam)> carry;
};

using WordSink = std::function<void(std::string_view word)>;

// Cuts text into words, which no token crosses.
struct PreTokenizer {
  std::function<void(std::string_view text, Start start, const WordSink& sink)> split;
  // Whether a word ends at this seam in every text, and each side alone is split as it is in the whole.
  std::function<bool(Seam seam)> splits_at;
  // For a seam that it does not split, as in Normalizer. Empty if a cut inside a word can change its work.
  std::function<std::optional<Seam>(Seam seam)> carry;
  bool adds_prefix = false;
};

// Spells one word in tokens.
class WordModel {
 public:
  explicit WordModel(Vocabulary vocabulary) : vocabulary_(std::move(vocabulary)) {}
  virtual ~WordModel() = default;

  const Vocabulary& vocabulary() const { return vocabulary_; }
  // Appends to `ids`. `word` is not empty.
  virtual void encode(std::string_view word, std::vector<TokenId>& ids) const = 0;
  virtual std::optional<TokenId> unknown_token() const = 0;

 private:
  Vocabulary vocabulary_;
};

struct SpelledToken {
  std::string_view text;
  bool is_added;  // and so spelled as plain text, not in the model's notation
};

// Appends the bytes that `token` stands for.
using Decoder = std::function<void(std::string& out, SpelledToken token, std::optional<SpelledToken> previous)>;

}  // namespace finetune
