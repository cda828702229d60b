// Loads a model and answers many questions at once.
#pragma once

#include "generate/generator.hpp"
#include "generate/questions.hpp"
#include "model/inference.hpp"

namespace finetune {

struct Answering {
  Backend& device;
  ArenaSizes room;
  DType precision;
  int64_t batch_size;
};

// `take` gets the answers in the order of the questions.
void answer_all(const Questions& questions, ChosenModel& chosen, const Tokenizer& tokenizer,
                const GenerationOptions& options, const Answering& how,
                const std::function<void(int64_t index, Generation)>& take);

// The share of the questions whose greedy answer is their own, apart from space at its ends.
double exact_match(const Questions& questions, ChosenModel& chosen, const Tokenizer& tokenizer, const Answering& how);

}  // namespace finetune
