// Finds what a chat template is made from: its text, and the special tokens that it may name.
#pragma once

#include <map>
#include <optional>
#include <string>

#include "hub/model_source.hpp"

namespace finetune {

struct TemplateText {
  std::string origin;  // for messages
  std::string text;
};

// By name: "default", and for some models "tool_use" or others. Empty for a model that has none.
std::map<std::string, TemplateText> read_chat_templates(ModelSource& source);

// What tells a template's text from a path.
bool has_jinja_tags(const std::string& text);

// `custom` is a template's text, or the path of a file.
TemplateText read_custom_template(const std::string& custom);

// The text of "bos_token", "eos_token" and the other roles that the model fills.
using TokenVariables = std::map<std::string, std::string>;
TokenVariables read_token_variables(ModelSource& source);

// `plain` is the default, for a model that has none. `start` and `end` are the text of the model's tokens, or empty.
enum class BuiltInTemplate { plain, alpaca };
TemplateText built_in_template(BuiltInTemplate which, const std::string& start, const std::string& end,
                               const TokenVariables& tokens);
bool is_alpaca_layout(const std::string& text);

}  // namespace finetune
