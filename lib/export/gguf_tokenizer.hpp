// All that a GGUF file says about text: the vocabulary, the tokens that start and stop, and the chat template.
#pragma once

#include "export/gguf_vocabulary.hpp"
#include "export/turn_affixes.hpp"

namespace finetune {

class GgufTokenizer {
 public:
  explicit GgufTokenizer(ChosenModel& model);

  void describe(GgufMetadata& metadata) const;

  // Leaves out a start token that llama.cpp adds by itself.
  const std::optional<TurnAffixes>& chat() const { return chat_; }
  std::vector<std::string> stop_texts() const;

 private:
  void find_start(ModelSource& source);
  void find_chat(ModelSource& source);
  void find_stops(ChosenModel& model);

  std::unique_ptr<Tokenizer> tokenizer_;
  GgufVocabulary vocabulary_;
  std::map<std::string, std::string> templates_;  // by name
  std::optional<TurnAffixes> chat_;
  std::optional<TokenId> start_;
  bool adds_start_ = false;
  bool adds_end_ = false;
  std::vector<TokenId> stops_;  // the end of a document first, then the end of a turn
};

}  // namespace finetune
