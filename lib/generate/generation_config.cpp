#include "generate/generation_config.hpp"

#include <algorithm>
#include <nlohmann/json.hpp>

#include "core/log.hpp"
#include "model/weights/generation_keys.hpp"

namespace finetune {
namespace {

using KeyUse = GenerationKey::Use;

int64_t count_in(const ModelConfig& config, const std::string& key, int64_t fallback) {
  const Json* value = config.find(key);
  if (value == nullptr) return fallback;
  if (!value->is_number_integer() || *value < 0 || *value > INT32_MAX) config.refuse(key, "a whole number from 0");
  return value->get<int64_t>();
}

double number_in(const ModelConfig& config, const std::string& key, double fallback, double most) {
  const Json* value = config.find(key);
  if (value == nullptr) return fallback;
  if (!value->is_number() || *value < 0 || *value > most) config.refuse(key, fmt::format("from 0 to {}", most));
  return value->get<double>();
}

Sampling settle_sampling(const ModelConfig& config, const GenerationFlags& flags) {
  const auto chooses = [&](const GenerationKey& key) { return key.use == KeyUse::choosing && config.has(key.name); };
  GenerationFlags own{.temperature = 0.8, .top_k = 0, .top_p = 1, .min_p = 0, .repetition_penalty = 1};
  // Once a model says anything about choosing tokens, what it leaves unsaid is transformers' default and not ours.
  if (std::ranges::any_of(kGenerationKeys, chooses)) {
    const bool samples = config.flag("do_sample", false) || flags.top_k || flags.top_p || flags.min_p;
    own = {.temperature = samples ? number_in(config, "temperature", 1, 1e9) : 0,
           // Files written for vLLM turn it off with -1.
           .top_k = config.has("top_k") && *config.find("top_k") == -1 ? 0 : count_in(config, "top_k", 50),
           .top_p = number_in(config, "top_p", 1, 1),
           .min_p = number_in(config, "min_p", 0, 1),
           .repetition_penalty = config.positive("repetition_penalty", 1)};
  }
  const auto settled = [&](std::optional<double> GenerationFlags::*field) {
    return static_cast<float>((flags.*field).value_or(*(own.*field)));
  };
  return {.repetition_penalty = settled(&GenerationFlags::repetition_penalty),
          .temperature = settled(&GenerationFlags::temperature),
          .top_k = static_cast<int32_t>(std::min<int64_t>(flags.top_k.value_or(*own.top_k), INT32_MAX)),
          .top_p = settled(&GenerationFlags::top_p),
          .min_p = settled(&GenerationFlags::min_p)};
}

TokenBans read_bans(const ModelConfig& config) {
  TokenBans bans{.always = config.tokens("suppress_tokens", {}),
                 .at_first = config.tokens("begin_suppress_tokens", {}),
                 .sequences = config.token_lists("bad_words_ids"),
                 .repeated_ngram = count_in(config, "no_repeat_ngram_size", 0),
                 .min_new_tokens = count_in(config, "min_new_tokens", 0),
                 .min_length = config.has("min_new_tokens") ? 0 : count_in(config, "min_length", 0)};
  // An end token is never a bad word.
  for (const TokenId end : config.tokens("eos_token_id", {})) std::erase(bans.sequences, std::vector{end});
  return bans;
}

std::vector<std::string> read_stops(const ModelConfig& config) {
  const bool single = config.has("stop_strings") && config.find("stop_strings")->is_string();
  std::vector<std::string> stops = single ? std::vector{config.text("stop_strings", "")} : config.texts("stop_strings");
  std::erase(stops, "");
  return stops;
}

}  // namespace

ModelConfig read_generation_config(ModelSource& source) {
  const std::optional<fs::path> path = source.find("generation_config.json");
  return ModelConfig(path ? *path : source.require("config.json"));
}

GenerationOptions settle_generation(const ModelConfig& config, const GenerationFlags& flags, int64_t usual_new_tokens) {
  GenerationOptions options{
      .max_new_tokens = flags.max_new_tokens.value_or(count_in(config, "max_new_tokens", usual_new_tokens)),
      .sampling = settle_sampling(config, flags),
      .bans = read_bans(config),
      .stops = flags.stops.empty() ? read_stops(config) : flags.stops};
  // transformers once wrote its own default into every config.
  constexpr int64_t kUnsetLength = 20;
  const int64_t length = count_in(config, "max_length", kUnsetLength);
  if (!flags.max_new_tokens && !config.has("max_new_tokens") && length != kUnsetLength) {
    options.max_new_tokens = options.max_length = length;
  }
  return options;
}

void check_honoured(const ModelConfig& config, const GenerationOptions& options) {
  const bool samples = options.sampling.temperature > 0;
  for (const auto& [name, use, off] : kGenerationKeys) {
    const Json* value = config.find(name);
    if (value == nullptr || *value == Json::parse(off)) continue;
    if (use == KeyUse::missing || (use == KeyUse::missing_when_sampling && samples)) {
      config.refuse(name, fmt::format("{}, as nothing else is implemented", off), "add --ignore-generation-config");
    }
  }
  for (const char* name : {"presence_penalty", "frequency_penalty"}) {
    if (config.has(name) && *config.find(name) != 0) {
      log::warning("the model's {} is for other programs; like transformers, this one does not apply it", name);
    }
  }
}

}  // namespace finetune
