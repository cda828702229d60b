#include "chat/chat_template_files.hpp"

#include <vector>

#include "chat/jinja/printing.hpp"
#include "chat/jinja/strings.hpp"
#include "core/error.hpp"
#include "formats/model_file.hpp"
#include "tokenizer/tokenizer_class.hpp"

namespace finetune {
namespace {

// START and END give way to expressions for the two tokens.
constexpr std::string_view kDefaultTemplate = R"({{- START }}
{%- if tools %}
    {{- 'Tools:\n' + tools | map('tojson') | join('\n') + '\n\n' }}
{%- endif %}
{%- for message in messages %}
    {%- if message.content and message.content is not string %}
        {{- raise_exception('The content of a message must be a string.') }}
    {%- endif %}
    {{- message.role | capitalize + ':\n' + (message.content or '') }}
    {%- for call in message.tool_calls or [] %}
        {{- '\n' if message.content or not loop.first else '' }}
        {{- (call.function or call) | tojson }}
    {%- endfor %}
    {{- END if message.role == 'assistant' else '' }}
    {{- '\n\n' }}
{%- endfor %}
{%- if add_generation_prompt %}
    {{- 'Assistant:\n' }}
{%- endif %}
)";

// The first line is how a saved copy is recognised.
constexpr std::string_view kAlpacaLayout = R"({#- Alpaca's layout. A question's input follows its first blank line. #}
{{- START }}
{%- if tools %}
    {{- '### Tools:\n' + tools | map('tojson') | join('\n') + '\n\n' }}
{%- endif %}
{%- for message in messages %}
    {%- set content = message.content or '' %}
    {%- if content is not string %}
        {{- raise_exception('The content of a message must be a string.') }}
    {%- elif message.role == 'assistant' %}
        {{- '### Response:\n' + content }}
        {%- for call in message.tool_calls or [] %}
            {{- '\n' if content or not loop.first else '' }}
            {{- (call.function or call) | tojson }}
        {%- endfor %}
        {{- END }}
        {{- '\n\n' if add_generation_prompt or not loop.last else '' }}
    {%- elif message.role == 'user' %}
        {%- if '\n\n### Input:\n' not in content and '\n\n' in content.rstrip() %}
            {%- set content = content.split('\n\n', 1) | join('\n\n### Input:\n') %}
        {%- endif %}
        {{- '### Instruction:\n' + content + '\n\n' }}
    {%- elif message.role == 'system' %}
        {{- content + '\n\n' if content else '' }}
    {%- else %}
        {{- '### ' + message.role | capitalize + ':\n' + content + '\n\n' }}
    {%- endif %}
{%- endfor %}
{%- if add_generation_prompt %}
    {{- '### Response:\n' }}
{%- endif %}
)";

TemplateText text_in(const JsonNode& node) { return {node.where(), node.text()}; }
TemplateText text_in(const fs::path& path) {
  return {path.string(), fs::is_regular_file(path) && fs::is_empty(path) ? "" : read_model_text(path)};
}

std::map<std::string, TemplateText> templates_in(const JsonNode& node) {
  std::map<std::string, TemplateText> templates;
  if (node.is_list()) {
    for (const JsonNode& item : node.items()) templates[item.at("name").text()] = text_in(item.at("template"));
  } else if (node.is_object()) {
    node.for_each_member([&](const std::string& name, const JsonNode& text) { templates[name] = text_in(text); });
  } else {
    templates["default"] = text_in(node);
  }
  return templates;
}

// The variable `role` if it holds `text`, since other programs treat it specially, and otherwise a literal.
std::string expression_for(const std::string& text, const std::string& role, const TokenVariables& tokens) {
  if (tokens.contains(role) && tokens.at(role) == text) return role;
  jinja::Heap heap;
  return jinja::to_json(heap, jinja::Value::text(text), {});
}

}  // namespace

std::map<std::string, TemplateText> read_chat_templates(ModelSource& source) {
  if (const auto path = source.find("chat_template.jinja")) {
    std::map<std::string, TemplateText> templates = {{"default", text_in(*path)}};
    if (const auto other = source.find("additional_chat_templates/tool_use.jinja")) {
      templates["tool_use"] = text_in(*other);
    }
    return templates;
  }
  // transformers' tokenizers never read the last two files: only its processors do.
  for (const char* file : {"tokenizer_config.json", "processor_config.json", "chat_template.json"}) {
    if (const auto node = read_optional_json(source, file).find("chat_template")) return templates_in(*node);
  }
  return {};
}

bool has_jinja_tags(const std::string& text) {
  return text.find("{{") != std::string::npos || text.find("{%") != std::string::npos;
}

TemplateText read_custom_template(const std::string& custom) {
  if (has_jinja_tags(custom)) return {"data.chat_template", custom};
  const fs::path path = expand_home(custom);
  if (std::error_code error; !fs::exists(path, error)) {
    throw InputError("data.chat_template: there is no file {}; give a Jinja template, or the path of one", custom);
  }
  TemplateText found = fs::is_fifo(path) ? TemplateText{path.string(), read_file(path)} : text_in(path);
  if (!has_jinja_tags(found.text))
    throw InputError("{}: has no Jinja tags, so it is not a chat template", found.origin);
  return found;
}

TokenVariables read_token_variables(ModelSource& source) {
  std::vector<JsonNode> configs = {read_optional_json(source, "tokenizer_config.json")};
  TokenVariables tokens = declared_tokenizer_class({read_optional_json(source, "config.json"), configs[0]}).roles;
  if (!configs[0].find("added_tokens_decoder"))
    configs.push_back(read_optional_json(source, "special_tokens_map.json"));
  // A model may have roles of its own, such as Gemma's "boi_token".
  const auto add_own = [&](const std::string& role, const JsonNode& token) {
    if (role.ends_with("_token") && token.is_text()) tokens[role] = token.text();
  };
  for (const JsonNode& config : configs) {
    config.for_each_member(add_own);
    if (const auto extra = config.find("extra_special_tokens"); extra && extra->is_object()) {
      extra->for_each_member(add_own);
    }
    for (const char* role :
         {"bos_token", "eos_token", "unk_token", "sep_token", "pad_token", "cls_token", "mask_token"}) {
      if (const std::optional<JsonNode> token = config.find(role)) {
        tokens[role] = token->is_object() ? token->at("content").text() : token->text();
      } else if (config.has(role)) {
        tokens.erase(role);
      }
    }
  }
  return tokens;
}

TemplateText built_in_template(BuiltInTemplate which, const std::string& start, const std::string& end,
                               const TokenVariables& tokens) {
  const bool alpaca = which == BuiltInTemplate::alpaca;
  const std::string ended =
      jinja::replace(alpaca ? kAlpacaLayout : kDefaultTemplate, "END", expression_for(end, "eos_token", tokens), 1);
  return {alpaca ? "the Alpaca chat template" : "the default chat template",
          jinja::replace(ended, "START", expression_for(start, "bos_token", tokens), 1)};
}

bool is_alpaca_layout(const std::string& text) {
  return text.starts_with(kAlpacaLayout.substr(0, kAlpacaLayout.find('\n')));
}

}  // namespace finetune
