// Continues prompts, one at a time or many at once.
#pragma once

#include <functional>

#include "generate/draft.hpp"

namespace finetune {

// Prompts are numbered in the order in which they come, through all calls, from `options.first_number`.
class Generator {
 public:
  // The references must outlive this.
  Generator(Decoder& decoder, const ModelSpec& spec, const Tokenizer& tokenizer, GenerationOptions options);

  // `stream` gets the text as it comes, once for each token, and returns false to end it.
  Generation generate(std::vector<TokenId> prompt, const std::function<bool(std::string_view)>& stream);

  // Keeps every slot of the decoder busy with one of `count` prompts. `take` gets the results in their order.
  // `go_on`, if present, is asked before each step, and ends the work by returning false.
  void generate_all(int64_t count, const std::function<std::vector<TokenId>(int64_t index)>& prompt_at,
                    const std::function<void(int64_t index, Generation)>& take,
                    const std::function<bool()>& go_on = {});

 private:
  Decoder& decoder_;
  const ModelSpec& spec_;
  const Tokenizer& tokenizer_;
  GenerationOptions options_;
  int64_t prompts_ = options_.first_number;
};

}  // namespace finetune
