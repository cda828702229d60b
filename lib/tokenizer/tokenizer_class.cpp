#include "tokenizer/tokenizer_class.hpp"

#include "core/error.hpp"
#include "tokenizer/bpe/byte_level.hpp"
#include "tokenizer/metaspace.hpp"
#include "tokenizer/nfc.hpp"
#include "tokenizer/word_splitting.hpp"

namespace finetune {
namespace {

constexpr const char* kEndOfText = "<|endoftext|>";

std::string class_name(const TokenizerFiles& files) {
  const std::string model_type = files.model_config.text_or("model_type", "");
  // For these two, whatever class the files name is overruled.
  if (model_type == "qwen2") return "Qwen2Tokenizer";
  if (model_type == "mistral") return "TokenizersBackend";
  const std::string named =
      files.tokenizer_config.text_or("tokenizer_class", files.model_config.text_or("tokenizer_class", ""));
  if (!named.empty()) return named.ends_with("Fast") ? named.substr(0, named.rfind("Fast")) : named;
  if (model_type == "gpt2") return "GPT2Tokenizer";
  if (model_type == "ctrl") return "CTRLTokenizer";
  if (model_type == "qwen3") return "Qwen2Tokenizer";
  return model_type.empty() ? "" : "TokenizersBackend";
}

TokenizerClass qwen2_tokenizer_class(const JsonNode& config) {
  BpeForm form{.byte_level = true,
               .normalizers = {nfc_normalizer()},
               .pre_tokenizers = {pattern_pre_tokenizer(kQwen2Pattern),
                                  byte_level_pre_tokenizer(config.flag_or("add_prefix_space", false), false)},
               .decoder = decode_byte_level};
  return {"Qwen2Tokenizer",
          std::move(form),
          {{"eos_token", kEndOfText}, {"unk_token", kEndOfText}, {"pad_token", kEndOfText}}};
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

TokenizerClass choose_tokenizer_class(const TokenizerFiles& files, bool byte_level) {
  const JsonNode& config = files.tokenizer_config;
  if (files.model_config.text_or("model_type", "") == "mistral" && config.flag_or("fix_mistral_regex", false)) {
    throw InputError("{}: is not implemented; remove it to use the pattern in tokenizer.json",
                     config.at("fix_mistral_regex").where());
  }
  const std::string name = class_name(files);
  if (name == "LlamaTokenizer" && !byte_level) return llama_tokenizer_class(config);
  if (name != "GPT2Tokenizer" && name != "Qwen2Tokenizer") return {.name = name};
  if (!byte_level) {
    throw InputError(
        "{}: is not byte-level, yet transformers would load it as {}; give the model a tokenizer of its own family",
        files.tokenizer_json->where(), name);
  }
  return name == "GPT2Tokenizer" ? gpt2_tokenizer_class(files) : qwen2_tokenizer_class(config);
}

}  // namespace finetune
