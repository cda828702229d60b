#include "tokenizer/tokenizer_class.hpp"

#include <array>

#include "core/error.hpp"
#include "tokenizer/bpe/byte_level.hpp"
#include "tokenizer/metaspace.hpp"
#include "tokenizer/nfc.hpp"
#include "tokenizer/tokenizer_json.hpp"
#include "tokenizer/word_splitting.hpp"

namespace finetune {
namespace {

constexpr const char* kEndOfText = "<|endoftext|>";

constexpr std::string_view kFollowsFile = "TokenizersBackend";

// The class that transformers has for a model_type.
struct RegisteredClass {
  std::string_view model_type;
  std::string_view name;
  bool overrules = false;  // whatever class the files name
};

constexpr auto kRegisteredClasses = std::to_array<RegisteredClass>({{"ctrl", "CTRLTokenizer"},
                                                                    {"gemma2", "GemmaTokenizer"},
                                                                    {"gemma3", "GemmaTokenizer"},
                                                                    {"gemma3_text", "GemmaTokenizer"},
                                                                    {"gpt2", "GPT2Tokenizer"},
                                                                    {"ministral3", kFollowsFile, true},
                                                                    {"mistral", kFollowsFile, true},
                                                                    {"mistral3", kFollowsFile, true},
                                                                    {"phi3", kFollowsFile, true},
                                                                    {"qwen2", "Qwen2Tokenizer", true},
                                                                    {"qwen2_5_vl", "Qwen2Tokenizer"},
                                                                    {"qwen2_vl", "Qwen2Tokenizer"},
                                                                    {"qwen3", "Qwen2Tokenizer"},
                                                                    {"qwen3_5", "Qwen3_5Tokenizer", true},
                                                                    {"qwen3_5_text", "Qwen3_5Tokenizer"},
                                                                    {"qwen3_vl", "Qwen2Tokenizer"}});

std::string class_name(const TokenizerFiles& files) {
  const std::string model_type = files.model_config.text_or("model_type", "");
  const std::string named =
      files.tokenizer_config.text_or("tokenizer_class", files.model_config.text_or("tokenizer_class", ""));
  for (const RegisteredClass& one : kRegisteredClasses) {
    if (one.model_type == model_type && (one.overrules || named.empty())) return std::string(one.name);
  }
  if (!named.empty()) return named.ends_with("Fast") ? named.substr(0, named.rfind("Fast")) : named;
  return std::string(model_type.empty() ? "" : kFollowsFile);
}

// With this setting transformers may put Tekken's pattern in place of the file's, depending on what saved the model.
void check_mistral_pattern(const TokenizerFiles& files) {
  const std::string model_type = files.model_config.text_or("model_type", "");
  if (model_type != "mistral" && model_type != "mistral3") return;
  if (!files.tokenizer_config.flag_or("fix_mistral_regex", false)) return;
  const auto steps = files.tokenizer_json ? pre_tokenizer_steps(*files.tokenizer_json) : std::vector<JsonNode>();
  const auto pattern = steps.empty() ? std::nullopt : steps.front().find("pattern");
  if (pattern && pattern->text_or("Regex", "") == kTekkenPattern) return;
  throw InputError("{}: is not implemented; remove it to use the pattern in tokenizer.json",
                   files.tokenizer_config.at("fix_mistral_regex").where());
}

TokenizerClass qwen_tokenizer_class(const std::string& name, std::string_view pattern, const JsonNode& config) {
  BpeForm form{.byte_level = true,
               .normalizers = {nfc_normalizer()},
               .pre_tokenizers = {pattern_pre_tokenizer(pattern),
                                  byte_level_pre_tokenizer(config.flag_or("add_prefix_space", false), false)},
               .decoder = decode_byte_level};
  return {name, std::move(form), {{"eos_token", kEndOfText}, {"unk_token", kEndOfText}, {"pad_token", kEndOfText}}};
}

TokenizerClass gemma_tokenizer_class(const JsonNode& config) {
  const std::optional<JsonNode> named = config.find("unk_token");
  const std::string unknown = named ? AddedToken::read(*named, true).content : "<unk>";
  BpeForm form{.normalizers = {space_to_sign_normalizer()},
               .options = {.unknown = unknown, .fuse_unknown = true, .byte_fallback = true},
               .decoder = metaspace_decoder(FirstToken::loses_nothing, true)};
  return {"GemmaTokenizer",
          std::move(form),
          {{"bos_token", "<bos>"},
           {"eos_token", "<eos>"},
           {"unk_token", "<unk>"},
           {"pad_token", "<pad>"},
           {"mask_token", "<mask>"}}};
}

TokenizerClass llama_tokenizer_class(const JsonNode& config) {
  const bool prefix = config.flag_or("add_prefix_space", true);
  const PrependScheme scheme = config.flag_or("legacy", false) ? PrependScheme::always : PrependScheme::first;
  BpeForm form{.pre_tokenizers = {metaspace_pre_tokenizer(prefix ? scheme : PrependScheme::never, /*split=*/false)},
               .options = {.byte_fallback = true},
               .decoder = metaspace_decoder(prefix ? FirstToken::loses_one_space : FirstToken::loses_nothing, true)};
  return {"LlamaTokenizer", std::move(form), {{"bos_token", "<s>"}, {"eos_token", "</s>"}, {"unk_token", "<unk>"}}};
}

}  // namespace

TokenizerClass gpt2_tokenizer_class(const TokenizerFiles& files) {
  const bool prefix = files.tokenizer_config.flag_or("add_prefix_space", false);
  BpeForm form{.byte_level = true,
               .pre_tokenizers = {byte_level_pre_tokenizer(prefix, /*use_regex=*/true)},
               .decoder = decode_byte_level};
  return {"GPT2Tokenizer",
          std::move(form),
          {{"bos_token", kEndOfText}, {"eos_token", kEndOfText}, {"unk_token", kEndOfText}}};
}

TokenizerClass declared_tokenizer_class(const TokenizerFiles& files) {
  const JsonNode& config = files.tokenizer_config;
  const std::string name = class_name(files);
  if (name == "GPT2Tokenizer") return gpt2_tokenizer_class(files);
  if (name == "Qwen2Tokenizer") return qwen_tokenizer_class(name, kQwen2Pattern, config);
  if (name == "Qwen3_5Tokenizer") return qwen_tokenizer_class(name, kQwen35Pattern, config);
  if (name == "GemmaTokenizer") return gemma_tokenizer_class(config);
  if (name == "LlamaTokenizer") return llama_tokenizer_class(config);
  return {.name = name};
}

TokenizerClass choose_tokenizer_class(const TokenizerFiles& files, bool byte_level) {
  check_mistral_pattern(files);
  TokenizerClass declared = declared_tokenizer_class(files);
  if (!declared.form || declared.form->byte_level == byte_level) return declared;
  // transformers notices this one mismatch, and follows the file.
  if (declared.name == "LlamaTokenizer" || !files.tokenizer_json) return {.name = declared.name};
  throw InputError(
      "{}: is {}byte-level, yet transformers would load it as {}; give the model a tokenizer of its own family",
      files.tokenizer_json->where(), byte_level ? "" : "not ", declared.name);
}

}  // namespace finetune
