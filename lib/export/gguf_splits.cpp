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
constexpr std::string_view kLlama3 = R"((?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\r\n\p{L}\p{N}]?\p{L}+|\p{N}{1,3})"
                                     R"(| ?[^\s\p{L}\p{N}]+[\r\n]*|\s*[\r\n]+|\s+(?!\S)|\s+)";
constexpr std::string_view kTekken = R"([^\r\n\p{L}\p{N}]?[\p{Lu}\p{Lt}\p{Lm}\p{Lo}\p{M}]*[\p{Ll}\p{Lm}\p{Lo}\p{M}]+)"
                                     R"(|[^\r\n\p{L}\p{N}]?[\p{Lu}\p{Lt}\p{Lm}\p{Lo}\p{M}]+[\p{Ll}\p{Lm}\p{Lo}\p{M}]*)"
                                     R"(|\p{N}| ?[^\s\p{L}\p{N}]+[\r\n/]*|\s*[\r\n]+|\s+(?!\S)|\s+)";

struct KnownSplit {
  const char* name;
  std::vector<std::string_view> patterns;
  bool ignore_merges;  // a word that is a token is taken whole
};

[[noreturn]] void refuse(const JsonNode& step, std::string_view what) {
  throw InputError("{}: llama.cpp has no counterpart of {}, so it would tokenize differently; use --format hf",
                   step.where(), printable(what));
}

std::vector<JsonNode> steps_of(const JsonNode& file, const std::string& key, const std::string& list_key) {
  const std::optional<JsonNode> stage = file.find(key);
  if (!stage) return {};
  return stage->has(list_key) ? stage->at(list_key).items() : std::vector{*stage};
}

// The views are of the file's own text.
std::vector<std::string_view> split_patterns(const JsonNode& file) {
  std::vector<std::string_view> patterns;
  for (const JsonNode& step : steps_of(file, "pre_tokenizer", "pretokenizers")) {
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

std::string byte_level_split_name(const JsonNode& file) {
  const std::vector<std::string_view> patterns = split_patterns(file);
  for (const JsonNode& step : steps_of(file, "normalizer", "normalizers")) {
    if (const std::string type = step.at("type").text(); type != "NFC") refuse(step, type);
  }
  const bool ignore_merges = file.at("model").flag_or("ignore_merges", false);
  const std::array<KnownSplit, 6> known{{{kGpt2SplitName, {kGpt2Pattern}, false},
                                         {"smollm", {kDigit, kGpt2Pattern}, false},
                                         {"llama-bpe", {kLlama3}, true},
                                         {"smaug-bpe", {kLlama3}, false},
                                         {kQwen2SplitName, {kQwen2Pattern}, false},
                                         {"tekken", {kTekken}, true}}};
  for (const KnownSplit& split : known) {
    if (split.patterns == patterns && split.ignore_merges == ignore_merges) return split.name;
  }
  throw InputError(
      "{}: splits text in a way that has no known name in llama.cpp{}; use --format hf, or a tokenizer like GPT-2's, "
      "SmolLM's, Llama 3's, Qwen2's or Tekken",
      file.at("pre_tokenizer").where(), ignore_merges ? ", given ignore_merges" : "");
}

void check_sentencepiece_steps(const JsonNode& file) {
  if (!file.at("model").flag_or("byte_fallback", false))
    refuse(file.at("model"), "character BPE without byte_fallback");
  for (const JsonNode& step : steps_of(file, "normalizer", "normalizers")) {
    if (const std::string type = step.at("type").text(); type != "Prepend" && type != "Replace") refuse(step, type);
  }
  for (const JsonNode& step : steps_of(file, "pre_tokenizer", "pretokenizers")) {
    if (const std::string type = step.at("type").text(); type != "Metaspace") refuse(step, type);
    if (step.flag_or("split", true)) log::warning("llama.cpp ignores Metaspace's split, so a token may span two words");
  }
}

}  // namespace finetune
