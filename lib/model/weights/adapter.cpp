#include "model/weights/adapter.hpp"

#include <cmath>
#include <nlohmann/json.hpp>

#include "core/error.hpp"
#include "formats/model_file.hpp"
#include "formats/safetensors.hpp"
#include "model/weights/adapter_config.hpp"

namespace finetune {
namespace {

constexpr std::string_view kPrefix = "base_model.model.";
constexpr std::string_view kSuffixA = ".lora_A.weight";
constexpr std::string_view kSuffixRows = ".token_adapter.trainable_tokens_delta";
constexpr const char* kBaseKey = "finetune.base";

// A setting of the run that wrote `folder`, whose config is inside a checkpoint, and beside the folder of a result.
Json setting_of_run(const fs::path& folder, const std::string& key) {
  fs::path record = folder / "checkpoint.json";
  if (!fs::exists(record) && folder.filename().string().starts_with("adapter")) {
    record = folder.parent_path() / "summary.json";
  }
  if (!fs::is_regular_file(record)) return {};
  const Json run = Json::parse(read_file(record), nullptr, /*allow_exceptions=*/false);
  const Json::json_pointer place("/config/" + key);
  return run.contains(place) ? run[place] : Json();
}

bool was_trained_on_nf4(const ModelSource& source, const fs::path& weights) {
  const auto base = weights.extension() == ".safetensors" ? safetensors_metadata(weights, kBaseKey) : std::nullopt;
  // Release 0.1 kept it only in the run's config.
  if (!base) return source.is_folder() && setting_of_run(source.name(), "lora/base") == "nf4";
  if (*base != "nf4" && *base != "original") {
    throw InputError("{}: was trained on a base in the form \"{}\", which this release does not know; upgrade finetune",
                     weights.string(), printable(*base));
  }
  return *base == "nf4";
}

}  // namespace

std::string lora_a_name(const std::string& module) { return fmt::format("{}{}{}", kPrefix, module, kSuffixA); }

std::string lora_b_name(const std::string& module) { return fmt::format("{}{}.lora_B.weight", kPrefix, module); }

std::string token_rows_name(const std::string& module) { return fmt::format("{}{}{}", kPrefix, module, kSuffixRows); }

std::map<std::string, std::string> adapter_metadata(const LoraSpec& lora) {
  return {{kBaseKey, lora.nf4 ? "nf4" : "original"}};
}

Adapter::Adapter(const std::string& name) : source(name) {
  const ModelConfig config(source.require("adapter_config.json"));
  check_plain_lora(config);
  lora.rank = config.size("r", 8);
  const auto rank = static_cast<double>(lora.rank);
  lora.scale = static_cast<float>(config.positive("lora_alpha", 8) /
                                  (config.flag("use_rslora", false) ? std::sqrt(rank) : rank));
  base_name = config.text("base_model_name_or_path", "");
  base_revision = config.text("revision", "");

  weights = open_adapter_weights(source);
  const auto refuse = [&](std::string_view held) {
    throw InputError("{}: holds {}, but only LoRA on linear layers is implemented; merge this adapter with PEFT",
                     weights->location(), printable(held));
  };
  std::set<std::string> others;
  for (const std::string& tensor : weights->names()) {
    if (!tensor.starts_with(kPrefix)) refuse(tensor);
    const std::string inner = tensor.substr(kPrefix.size());
    if (inner.ends_with(kSuffixA)) {
      lora.modules.insert(inner.substr(0, inner.size() - kSuffixA.size()));
    } else if (inner.ends_with(kSuffixRows)) {
      token_modules.insert(inner.substr(0, inner.size() - kSuffixRows.size()));
    } else {
      others.insert(tensor);
    }
  }
  for (const std::string& module : lora.modules) others.erase(lora_b_name(module));
  // PEFT stores the frozen head and embedding too, in case the vocabulary was resized.
  for (const std::string& tensor : others) {
    if (tensor.find(".lora_") != std::string::npos) refuse(tensor);
    constexpr std::string_view kWrapped = ".base_layer";
    std::string& own = base_tensors[tensor] = tensor.substr(kPrefix.size());
    if (const size_t at = own.find(kWrapped); at != std::string::npos) own.erase(at, kWrapped.size());
  }
  if (lora.modules.empty()) refuse("no adapter");
  check_targets(config, lora.modules);
  lora.nf4 = was_trained_on_nf4(source, weights->location());
  lora.tokens = read_trained_tokens(config);
  lora.head_tokens = token_modules.contains("lm_head");
  if (lora.tokens.empty() != token_modules.empty())
    config.refuse("trainable_token_indices", "the tokens that the adapter's weights have rows for");
}

// An adapter names a model in a folder by that folder's name alone, so that it holds no path.
std::string Adapter::find_base() const {
  const Json of_run = source.is_folder() ? setting_of_run(source.name(), "model") : Json();
  if (of_run.is_string() && fs::path(of_run.get<std::string>()).filename() == base_name &&
      fs::is_directory(of_run.get<std::string>())) {
    return of_run;
  }
  if (!base_revision.empty() || base_name.find('/') != std::string::npos || fs::is_directory(base_name))
    return base_name;
  throw InputError("{}: was trained on {}; give that as --model", source.name(),
                   base_name.empty() ? "a model that it does not name" : "a folder named " + printable(base_name));
}

}  // namespace finetune
