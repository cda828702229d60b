#include "model/weights/model_files.hpp"

#include <algorithm>
#include <cmath>
#include <nlohmann/json.hpp>

#include "chat/chat_template_files.hpp"
#include "core/json.hpp"
#include "formats/model_file.hpp"
#include "model/families/model_config.hpp"
#include "model/weights/generation_keys.hpp"
#include "model/weights/lora_targets.hpp"

namespace finetune {
namespace {

constexpr const char* kTokenizerConfigFile = "tokenizer_config.json";
constexpr const char* kGenerationFile = "generation_config.json";

std::string file_text(const Json& json) { return dump_json(json, 2) + "\n"; }

// transformers 4 noted where it had loaded things from.
void erase_origins(Json& config) {
  for (const char* key : {"_name_or_path", "name_or_path", "tokenizer_file", "special_tokens_map_file", "vocab_file",
                          "merges_file", "added_tokens_file", "full_tokenizer_file", "cache_dir"}) {
    if (config.contains(key) && config[key].is_string()) config.erase(key);
  }
}

// The file's bytes stay as they are unless its contents change.
void edit_json(SmallFiles& files, const std::string& name, const std::function<void(Json&)>& edit) {
  if (!files.contains(name)) return;
  const Json original = parse_json(files[name], name);
  Json edited = original;
  erase_origins(edited);
  edit(edited);
  if (edited != original) files[name] = file_text(edited);
}

// Programs differ in where they look first, so no file may hold a template that is not in force.
void settle_templates(SmallFiles& files, ModelSource& source, const std::optional<std::string>& replacement) {
  if (replacement) {
    std::erase_if(files, [](const auto& file) { return file.first.ends_with(".jinja"); });
    files["chat_template.jinja"] = *replacement;
    edit_json(files, "processor_config.json", [](Json& config) { config.erase("chat_template"); });
  }
  // A multimodal model's processor does not read the tokenizer's template, and its own also places the pictures.
  const bool has_processor = files.contains("processor_config.json") || files.contains("preprocessor_config.json");
  if (replacement || !has_processor) files.erase("chat_template.json");
  bool in_config = false;
  edit_json(files, kTokenizerConfigFile, [&](Json& config) {
    in_config = config.contains("chat_template") && !config["chat_template"].is_null();
    const auto file = files.find("chat_template.jinja");
    if (in_config && file != files.end() && config["chat_template"] != file->second) config.erase("chat_template");
  });
  if (in_config || files.contains("chat_template.jinja")) return;
  for (const auto& [name, found] : read_chat_templates(source)) {
    if (name == "default") files["chat_template.jinja"] = found.text;
    if (name == "tool_use") files["additional_chat_templates/tool_use.jinja"] = found.text;
  }
}

// transformers stops only at what generation_config.json lists. It reads config.json when there is no such file.
void settle_stops(SmallFiles& files, ModelSource& source, const std::vector<TokenId>& end_tokens) {
  const std::optional<fs::path> path = source.find(kGenerationFile);
  const ModelConfig settings(path ? *path : source.require("config.json"));
  std::vector<TokenId> stops =
      (settings.has("eos_token_id") ? settings : settings.section("text_config")).tokens("eos_token_id", {});
  const size_t listed = stops.size();
  for (const TokenId id : end_tokens) {
    if (std::ranges::count(stops, id) == 0) stops.push_back(id);
  }
  if (path) {
    files[kGenerationFile] = read_file(*path);
  } else if (stops.size() > listed) {
    Json inherited = Json::object();
    for (const GenerationKey& key : kGenerationKeys) {
      if (const Json* value = settings.find(key.name)) inherited[key.name] = *value;
    }
    files[kGenerationFile] = file_text(inherited);
  }
  edit_json(files, kGenerationFile, [&](Json& config) {
    if (stops.size() == listed) return;
    config["eos_token_id"] = stops;
    // With this key, transformers 4 would rebuild the settings from config.json.
    config.erase("_from_model_config");
  });
}

// transformers 4 reads only rope_theta and rope_scaling, and looks for the original context only in the latter. The
// families that have RoPE in another form keep the one that they came in.
void spell_rope_both_ways(Json& config, const ModelSpec& model) {
  const std::optional<RopeSpec> spec = model.rope();
  const LayerSpec& layer = model.layers.front();
  if (!spec || model.is_multimodal() || layer.output_norms || spec->size != layer.attention.head_size ||
      spec->kind == RopeKind::longrope) {
    return;
  }
  if (!config.contains("rope_parameters") && !config.contains("original_max_position_embeddings") &&
      !config.contains(Json::json_pointer("/rope_scaling/rope_theta"))) {
    return;
  }
  Json rope{{"rope_type", "default"}};
  if (spec->kind != RopeKind::plain) {
    const bool scaled = config.contains("rope_scaling") && !config["rope_scaling"].empty();
    if (!scaled && !config.contains("rope_parameters")) return;
    rope = config[scaled ? "rope_scaling" : "rope_parameters"];
    if (!rope.contains("rope_type")) rope["rope_type"] = rope["type"];
    for (const char* key : {"type", "rope_theta"}) rope.erase(key);
    if (spec->original_context > 0) rope["original_max_position_embeddings"] = spec->original_context;
  }
  config["rope_scaling"] = spec->kind != RopeKind::plain ? rope : Json();
  config["rope_theta"] = rope["rope_theta"] = spec->theta;
  config["rope_parameters"] = rope;
}

// The modules' short names, as people write them, if those select the same modules; else their full names. A
// tower's modules have the same short names.
std::set<std::string> target_modules(const ModelSpec& spec, const LoraSpec& lora) {
  if (spec.is_multimodal()) return lora.modules;
  std::set<std::string> names;
  for (const std::string& module : lora.modules) names.insert(short_name(module));
  return modules_matching(spec, {names.begin(), names.end()}) == lora.modules ? names : lora.modules;
}

}  // namespace

SmallFiles text_files(ModelSource& source, const TextFormat& format) {
  SmallFiles files;
  for (const fs::path& path : tokenizer_files(source)) {
    const fs::path name = tokenizer_file_name(path);
    // With an adapter, the model's tokenizer_config.json may be listed only for its template.
    if (name != kTokenizerConfigFile || source.find(name) == path) files[name] = read_file(path);
  }
  settle_templates(files, source, format.new_chat_template);
  settle_stops(files, source, format.end_tokens);
  return files;
}

std::string model_config_text(ModelSource& source, const ModelSpec& spec, DType dtype) {
  Json config = read_json(source.require("config.json"));
  erase_origins(config);
  // transformers picks the class from `architectures`. The model's own code was not run, and is not copied.
  config["architectures"] = {spec.torch_class};
  config.erase("auto_map");
  // The dtype to load in has two keys, by the version of transformers.
  config["torch_dtype"] = dtype == DType::f32 ? "float32" : dtype == DType::f16 ? "float16" : "bfloat16";
  if (config.contains("dtype")) config["dtype"] = config["torch_dtype"];
  if (spec.new_rows > 0)
    (config.contains("text_config") ? config["text_config"] : config)["vocab_size"] = spec.vocab_size;
  if (!spec.tied_head) config["tie_word_embeddings"] = false;
  // LFM2's own key overrides that one.
  if (config.contains("tie_embedding")) config["tie_embedding"] = spec.tied_head;
  if (!spec.tied_head && config.contains("text_config")) config["text_config"]["tie_word_embeddings"] = false;
  spell_rope_both_ways(config, spec);
  return file_text(config);
}

std::string adapter_config_text(const ModelSource& source, const ModelSpec& spec, const LoraSpec& lora) {
  const double alpha = double{lora.scale} * static_cast<double>(lora.rank);
  const bool whole = std::abs(alpha - std::round(alpha)) < 1e-6 * alpha;
  const bool local = source.is_folder();
  Json config({{"peft_type", "LORA"},
               {"task_type", "CAUSAL_LM"},
               {"base_model_name_or_path", local ? fs::path(source.name()).filename().string() : source.repository()},
               {"revision", local ? Json() : Json(source.commit())},
               {"r", lora.rank},
               {"lora_alpha", whole ? Json(std::llround(alpha)) : Json(alpha)},
               {"lora_dropout", std::round(double{lora.dropout} * 1e6) / 1e6},
               {"target_modules", target_modules(spec, lora)},
               {"fan_in_fan_out", spec.input_major},
               {"bias", "none"},
               {"inference_mode", true}});
  if (lora.tokens.empty()) return file_text(config);
  // PEFT carries a plain list over to a tied head.
  const bool both = lora.head_tokens && !spec.tied_head;
  config["trainable_token_indices"] =
      both ? Json{{spec.names.embedding.hf, lora.tokens}, {spec.names.head.hf, lora.tokens}} : Json(lora.tokens);
  return file_text(config);
}

}  // namespace finetune
