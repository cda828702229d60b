// Runs the stages in order: added tokens, normalisers, pre-tokenisers, the model; and the decoder on the way back.
#pragma once

#include <memory>
#include <mutex>
#include <unordered_set>

#include "tokenizer/added_tokens.hpp"
#include "tokenizer/stages.hpp"
#include "tokenizer/word_cache.hpp"

namespace finetune {

struct Stages {
  std::vector<Normalizer> normalizers;
  std::vector<PreTokenizer> pre_tokenizers;  // one or more; each splits the words of the one before
  std::unique_ptr<WordModel> model;
  Decoder decoder;
};

class Pipeline : public Tokenizer {
 public:
  explicit Pipeline(Stages stages);

  // Each content is added once. A token that the model has keeps that id; any other takes the next one free.
  TokenId add_token(const AddedToken& token, bool sought_in_text);
  void set_end_token(std::optional<TokenId> id) { end_token_ = id; }
  void set_frame(TokenFrame frame) { frame_ = std::move(frame); }

  std::vector<TokenId> encode(std::string_view text) const override { return encode(text, Start::text); }
  std::string decode(std::span<const TokenId> ids, std::optional<TokenId> previous) const override;
  std::int64_t size() const override;
  std::optional<TokenId> end_token() const override { return end_token_; }
  std::optional<TokenId> unknown_token() const override { return stages_.model->unknown_token(); }
  TokenFrame frame() const override { return frame_; }
  bool is_special(TokenId id) const override { return special_ids_.contains(id); }
  std::optional<size_t> last_safe_cut(std::string_view text) const override;
  std::vector<TokenId> encode_continuation(std::string_view text) const override { return encode(text, Start::cut); }

 private:
  std::vector<TokenId> encode(std::string_view text, Start start) const;
  std::string normalize(std::string_view text, Start start) const;
  void split_words(std::string_view text, Start start, size_t stage, const WordSink& sink) const;
  bool ends_word(Seam seam) const;
  bool is_safe_cut(Seam seam) const;
  std::optional<SpelledToken> spelling(TokenId id) const;
  std::unique_ptr<WordCache> borrow_cache() const;

  Stages stages_;
  AddedTokenFinder raw_tokens_;
  AddedTokenFinder normalized_tokens_;
  std::vector<std::string> tokens_past_model_;
  std::optional<TokenId> end_token_;
  TokenFrame frame_;
  std::unordered_set<TokenId> special_ids_;
  // A call borrows a cache for its duration, so threads never wait on each other for a word.
  mutable std::mutex caches_mutex_;
  mutable std::vector<std::unique_ptr<WordCache>> idle_caches_;
};

}  // namespace finetune
