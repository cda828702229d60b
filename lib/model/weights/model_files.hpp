// The small files that go beside saved weights, by name. None names a path of this machine.
#pragma once

#include <map>

#include "model/weights/chosen_model.hpp"

namespace finetune {

using SmallFiles = std::map<std::string, std::string>;

// How the model was taught to write.
struct TextFormat {
  std::optional<std::string> new_chat_template;  // replaces every template that the model has
  std::vector<TokenId> end_tokens;               // at which other programs must stop too
};

// The tokenizer's files, the chat templates and generation_config.json: byte for byte, unless they need a change.
SmallFiles text_files(ModelSource& source, const TextFormat& format);

// config.json for weights in `dtype`, as transformers 4 and 5 both read it.
std::string model_config_text(ModelSource& source, const ModelSpec& spec, DType dtype);

// adapter_config.json for an adapter on the model of `source`.
std::string adapter_config_text(const ModelSource& source, const ModelSpec& spec, const LoraSpec& lora);

}  // namespace finetune
