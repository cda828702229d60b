// The model's greedy answers to training.sample_prompts, or else to a few held-out prompts.
#pragma once

#include "generate/generator.hpp"
#include "run/inputs/corpus.hpp"
#include "train/trainer.hpp"

namespace finetune {

// Those that end an answer to one of the rows.
std::vector<TokenId> end_tokens_of_run(Job& job, const Corpus& corpus, const Tokenizer& tokenizer);

class SampleWriter {
 public:
  // Encodes the prompts now, so a fault in them shows before training. When the data are chats, each is a message.
  SampleWriter(Job& job, const Corpus& corpus);

  const std::vector<std::string>& prompts() const { return texts_; }
  // One text for each prompt. A collective.
  std::vector<std::string> write(Trainer& trainer, Team& team);

 private:
  void take_held_out_prompts(const Corpus& corpus);

  const Job& job_;
  ModelTokens tokens_;
  GenerationOptions options_;
  std::vector<std::vector<TokenId>> prompts_;
  std::vector<std::string> texts_;
};

}  // namespace finetune
