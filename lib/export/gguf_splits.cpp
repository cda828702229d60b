#include "export/gguf_splits.hpp"

#include <array>

#include "core/error.hpp"
#include "core/log.hpp"
#include "formats/model_file.hpp"
#include "tokenizer/tokenizer_json.hpp"
#include "tokenizer/word_splitting.hpp"

namespace finetune {
namespace {

constexpr std::string_view kDigit = R"(\p{N})";

struct KnownSplit {
  const char* name;
  std::vector<std::string_view> patterns;
  bool ignore_merges;  // a word that is a token is taken whole
};

[[noreturn]] void refuse(const JsonNode& step, std::string_view what) {
  throw InputError("{}: llama.cpp has no counterpart of {}, so it would tokenize differently; use --format hf",
                   step.where(), printable(what));
}

// The views are of the file's own text.
std::vector<std::string_view> split_patterns(const JsonNode& file) {
  std::vector<std::string_view> patterns;
  for (const JsonNode& step : pre_tokenizer_steps(file)) {
    const std::string type = step.at("type").text();
    if (type == "ByteLevel") {
      if (step.flag_or("use_regex", true)) patterns.push_back(kGpt2Pattern);
    } else if (type == "Digits" && step.flag_or("individual_digits", false)) {
      patterns.push_back(kDigit);
    } else if (type == "Split") {
      patterns.push_back(step.at("pattern").at("Regex").text());
    } else {
      refuse(step, fmt::format("this {} step", type));
    }
  }
  return patterns;
}

}  // namespace

std::string class_split_name(std::string_view tokenizer_class) {
  if (tokenizer_class == "Qwen3_5Tokenizer") return "qwen35";
  return tokenizer_class == "Qwen2Tokenizer" ? "qwen2" : "gpt-2";
}

std::string byte_level_split_name(const JsonNode& file) {
  const std::vector<std::string_view> patterns = split_patterns(file);
  for (const JsonNode& step : normalizer_steps(file)) {
    if (const std::string type = step.at("type").text(); type != "NFC") refuse(step, type);
  }
  const bool ignore_merges = file.at("model").flag_or("ignore_merges", false);
  const std::array<KnownSplit, 8> known{{{"gpt-2", {kGpt2Pattern}, false},
                                         {"smollm", {kDigit, kGpt2Pattern}, false},
                                         {"llama-bpe", {kLlama3Pattern}, true},
                                         {"dbrx", {kLlama3Pattern}, false},
                                         {"qwen2", {kQwen2Pattern}, false},
                                         {"qwen35", {kQwen35Pattern}, false},
                                         {"tekken", {kTekkenPattern}, true},
                                         {"gpt-4o", {kO200kPattern}, false}}};
  const KnownSplit* nearest = nullptr;
  for (const KnownSplit& split : known) {
    if (split.patterns == patterns && (nearest == nullptr || split.ignore_merges == ignore_merges)) nearest = &split;
  }
  if (nearest == nullptr) {
    throw InputError(
        "{}: splits text in a way that has no known name in llama.cpp; use --format hf, or a tokenizer like GPT-2's, "
        "SmolLM's, Llama 3's, Qwen's, Phi-4's or Tekken",
        file.at("pre_tokenizer").where());
  }
  if (nearest->ignore_merges != ignore_merges) {
    log::warning(
        "llama.cpp has ignore_merges {} for this pattern, unlike this tokenizer, so a word that is a token "
        "which no merges make gets other tokens",
        nearest->ignore_merges ? "on" : "off");
  }
  if (patterns.back() == kTekkenPattern || patterns.back() == kO200kPattern) {
    log::info(
        "llama.cpp approximates this tokenizer's pattern, so a word with a combining mark or a change of case "
        "outside ASCII may get other tokens");
  }
  return nearest->name;
}

void check_sentencepiece_steps(const JsonNode& file) {
  if (!file.at("model").flag_or("byte_fallback", false))
    refuse(file.at("model"), "character BPE without byte_fallback");
  for (const JsonNode& step : normalizer_steps(file)) {
    if (const std::string type = step.at("type").text(); type != "Prepend" && type != "Replace") refuse(step, type);
  }
  for (const JsonNode& step : pre_tokenizer_steps(file)) {
    if (const std::string type = step.at("type").text(); type != "Metaspace") refuse(step, type);
    if (step.flag_or("split", true)) log::warning("llama.cpp ignores Metaspace's split, so a token may span two words");
  }
}

}  // namespace finetune
