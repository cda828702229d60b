// The keys that people know from TRL, transformers, PEFT and axolotl.
#pragma once

#include <optional>
#include <string>

namespace finetune {

// What to do here instead, if `name` is one of them.
std::optional<std::string> advice_for_foreign_key(const std::string& name);

}  // namespace finetune
