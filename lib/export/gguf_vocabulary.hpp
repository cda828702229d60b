// A tokenizer's vocabulary and merges, as one of the kinds of BPE that llama.cpp implements.
#pragma once

#include "formats/gguf_writer.hpp"
#include "model/weights/chosen_model.hpp"
#include "tokenizer/tokenizer.hpp"

namespace finetune {

class GgufVocabulary {
 public:
  // `tokenizer` is the model's. Refuses a form that llama.cpp lacks, and warns where it would tokenize some texts
  // differently.
  GgufVocabulary(ChosenModel& model, const Tokenizer& tokenizer);

  void describe(GgufMetadata& metadata) const;

  bool contains(TokenId id) const { return id >= 0 && id < std::ssize(tokens_); }
  // As the files spell it.
  const std::string& spelling(TokenId id) const { return tokens_.at(id); }
  std::optional<TokenId> find(std::string_view spelling) const;
  // Whether llama.cpp puts the start token before every text, whatever the file says.
  bool forces_start() const;

 private:
  // The values are the format's own.
  enum Kind : int32_t { kNormal = 1, kUnknown = 2, kControl = 3, kUserDefined = 4, kUnused = 5, kByte = 6 };
  struct Files;

  void list_tokens(const Files& files, const Tokenizer& tokenizer, int64_t rows);
  void prepare_byte_level(const Files& files, const Tokenizer& tokenizer);
  void prepare_sentencepiece(const Files& files, const Tokenizer& tokenizer);
  void prepare_gemma4(const Files& files);
  void compare_stripping(const Files& files);
  void list_merges(const Files& files);
  void mark_bytes(const Files& files);
  void score_tokens(const Files& files);

  std::vector<std::string> tokens_;
  std::vector<int32_t> kinds_;
  std::string model_name_;
  std::string split_name_ = "default";
  // The order of merging is given by one of these two.
  std::vector<std::string> merges_;
  std::vector<float> scores_;
  bool adds_space_ = false;
  bool strips_like_phi3_ = false;
};

}  // namespace finetune
