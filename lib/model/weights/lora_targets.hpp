// Which of a model's linear layers LoRA adapts.
#pragma once

#include "model/spec.hpp"
#include "model/weights/adapter.hpp"

namespace finetune {

// What people call a module: "q_proj", or "ffn.0", since a bare number would name a block too.
std::string short_name(const std::string& module);

// No targets mean every linear layer of the blocks. A target that matches nothing is an InputError.
std::set<std::string> modules_matching(const ModelSpec& spec, const std::vector<std::string>& targets);

// Gives the adapter's modules the model's own names, and drops those in its towers, which training on text leaves at
// zero. Any other there is an InputError.
void fit_to_text_model(Adapter& adapter, const ModelSpec& spec);

// Checks that the adapter was made for a model of this shape.
void check_adapter(const Adapter& adapter, const ModelSpec& spec);

}  // namespace finetune
