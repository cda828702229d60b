#include "run/inputs/identity.hpp"

#include <algorithm>
#include <nlohmann/json.hpp>
#include <set>

#include "chat/chat_template_files.hpp"
#include "core/json.hpp"
#include "data/prompt_source.hpp"
#include "formats/checksums.hpp"
#include "run/config/settings.hpp"

namespace finetune {
namespace {

std::string as_text(const Checksum& checksum) { return fmt::format("{:08x}-{}", checksum.crc32, checksum.bytes); }

void add_row(Checksum& checksum, const Row& row) {
  const int64_t size = row.size();
  checksum.add(&size, sizeof size);
  checksum.add(row.ids.data(), size * int64_t{sizeof(TokenId)});
  checksum.add(row.labels.data(), size * int64_t{sizeof(TokenId)});
  if (!row.source.empty()) checksum.add(PromptSource::unpack(row.source).fields);
}

std::string fingerprint_rows(const Corpus& corpus, const std::vector<MixturePart>& mixture) {
  const Rows& rows = corpus.rows();
  Checksum checksum;
  if (corpus.copies_of_eval() > 0) checksum.add(std::to_string(corpus.copies_of_eval()));
  for (const MixturePart& part : mixture) checksum.add(fmt::format("{} {};", part.rows, part.weight));
  for (int64_t index = 0; index < rows.size(); ++index) add_row(checksum, rows[index]);
  return as_text(checksum);
}

std::string fingerprint_held_out(const Sequences& sequences) {
  Checksum checksum;
  for (int64_t index = 0; index < sequences.size(); ++index) {
    for (const Row& row : sequences[index]) add_row(checksum, row);
  }
  return as_text(checksum);
}

std::string fingerprint_model(Job& job, InitialWeights& initial) {
  Json config = read_json(job.source.require("config.json"));
  for (const char* key : {"transformers_version", "_name_or_path"}) config.erase(key);
  // This kind of JSON object sorts its keys.
  Checksum checksum = checksum_of(nlohmann::json(config).dump());
  // By the config's tensors, whether or not the files also hold a head.
  initial.sample_base(Architecture(read_spec(job.source), /*length=*/1).shapes,
                      [&](std::span<const float> values) { checksum.add(values.data(), std::ssize(values) * 4); });
  return as_text(checksum);
}

std::string fingerprint_adapter(const Architecture& model, InitialWeights& initial) {
  Checksum checksum = checksum_of(fmt::format("{}", model.lora.scale));
  std::vector<float> values(1 << 20);
  for (int64_t first = 0; first < model.groups[model.adapters].elements; first += std::ssize(values)) {
    initial.read(model.adapters, first, values);
    checksum.add(values.data(), std::ssize(values) * int64_t{sizeof(float)});
  }
  return as_text(checksum);
}

std::vector<InputFile> describe_files(const std::vector<fs::path>& paths) {
  std::vector<InputFile> files;
  files.reserve(paths.size());
  for (const fs::path& path : paths) files.push_back({path.filename(), as_text(checksum_of_file(path))});
  return files;
}

Json settings_of(const std::string& config) { return dotted_keys(parse_json(config, "config")); }

// Keys that only say where or how an input is found are left to the fingerprints.
bool is_decisive(const std::string& key) {
  static const std::set<std::string> kOthers{"model",
                                             "output",
                                             "precision",
                                             "data.train",
                                             "data.eval",
                                             "data.encoding",
                                             "data.text_field",
                                             "data.columns",
                                             "data.chat_template",
                                             "training.steps",
                                             "training.epochs",
                                             "training.initial_loss_scale",
                                             "training.eval_every",
                                             "training.save_every",
                                             "training.save_minutes",
                                             "training.keep_checkpoints",
                                             "training.grace_seconds",
                                             "training.sample_prompts",
                                             "training.sample_tokens"};
  return !describes_machine(key) && !kOthers.contains(key);
}

// A key that is newer than the config has its default there, which does what releases without the key did.
Json comparable_settings(const std::string& config) {
  Json given = settings_of(config);
  const std::string least = fmt::format(R"({{"model": "/", "output": "/", "data": {{"train": "/"}}{}}})",
                                        given.contains("lora.base") ? R"(, "lora": {"init": "/"})" : "");
  Json defaults = settings_of(parse_config(least, "/run.json", {}).resolved);
  defaults.erase("lora.init");
  if (given.value("lora.base", "") == "auto") given["lora.base"] = "original";
  if (given.contains("lora.init")) given["lora.init"] = "an adapter";
  // A template in a file counts by the file's checksum.
  if (const Json text = given.value("data.chat_template", Json());
      text.is_string() && text.get<std::string>().starts_with('/')) {
    if (!has_jinja_tags(text)) given["data.chat_template"] = "a file";
  }
  for (const auto& [key, value] : defaults.items()) given.emplace(key, Json(value));
  return given;
}

std::optional<std::string> changed_among(const std::string& config_then, const std::string& config_now,
                                         bool (*counts)(const std::string&)) {
  const Json then = comparable_settings(config_then);
  const Json now = comparable_settings(config_now);
  const auto shown = [](const Json& settings, const std::string& key) {
    return settings.contains(key) ? dump_json(settings[key]).substr(0, 80) : "not set";
  };
  for (const Json* settings : {&now, &then}) {
    for (const auto& [key, value] : settings->items()) {
      if (!counts(key) || then.value(key, Json()) == now.value(key, Json())) continue;
      return fmt::format("{} was {} and is now {}", key, shown(then, key), shown(now, key));
    }
  }
  return std::nullopt;
}

// What the entries that are objects say besides their paths, by their places in the list.
Json entry_settings(const Json& given) {
  Json settings = Json::object();
  int place = 0;
  for (Json entry : given.is_array() ? given : Json::array({given})) {
    ++place;
    if (!entry.is_object()) continue;
    entry.erase("path");
    settings[fmt::format("entry {}", place)] = entry;
  }
  return settings;
}

std::optional<std::string> changed_entries(const std::string& config_then, const std::string& config_now) {
  for (const char* key : {"data.train", "data.eval"}) {
    const Json then = entry_settings(settings_of(config_then).value(key, Json()));
    const Json now = entry_settings(settings_of(config_now).value(key, Json()));
    if (then != now) return fmt::format("{} had {:.200} and now has {:.200}", key, dump_json(then), dump_json(now));
  }
  return std::nullopt;
}

bool fingerprint_differs(const Inputs& then, const Inputs& now, const std::string& key) {
  return !then.fingerprints.contains(key) || then.fingerprints.at(key) != now.fingerprints.at(key);
}

std::optional<std::string> part_with_other_rows(const Inputs& then, const Inputs& now) {
  for (const char* key : {"data.train", "data.eval"}) {
    if (fingerprint_differs(then, now, key)) return key;
  }
  return std::nullopt;
}

}  // namespace

Inputs::Files data_files_of(const DataFiles& train, const DataFiles& eval) {
  return {{"data.train", describe_files(train.paths)}, {"data.eval", describe_files(eval.paths)}};
}

Inputs describe_inputs(Job& job, const Corpus& corpus, InitialWeights& initial) {
  Inputs inputs{.fingerprints = {{"model", fingerprint_model(job, initial)},
                                 {"data.train", fingerprint_rows(corpus, job.data().train().mixture())},
                                 {"data.eval", fingerprint_held_out(corpus.held_out())}},
                .files = data_files_of(job.data().train().files, job.data().eval().files)};
  // DPO's reference outlives the first step.
  if (job.config.dpo && job.adapter) inputs.fingerprints["lora.init"] = fingerprint_adapter(job.model, initial);
  std::vector<fs::path> tokenizer = tokenizer_files(job.tokenizer_source());
  // It names the end tokens.
  if (const auto generation = job.tokenizer_source().find("generation_config.json")) tokenizer.push_back(*generation);
  inputs.files["tokenizer"] = describe_files(tokenizer);
  if (const std::string& text = job.read_options.chat_template; text.starts_with('/') && !has_jinja_tags(text)) {
    inputs.files["data.chat_template"] = describe_files({text});
  }
  if (!job.source.is_folder()) inputs.commits["model"] = job.source.commit();
  if (job.adapter && !job.adapter->source.is_folder()) {
    inputs.commits["lora.init"] = job.adapter->source.commit();
  }
  for (const RunData::Part* part : {&job.data().train(), &job.data().eval()}) {
    for (const DataSource& source : part->files.sources) {
      if (!source.commit.empty()) inputs.commits[source.entry.path] = source.commit;
    }
  }
  return inputs;
}

std::optional<std::string> changed_setting(const std::string& config_then, const std::string& config_now) {
  return changed_among(config_then, config_now, is_decisive);
}

std::string without_reward_commands(const std::string& config) {
  Json settings = parse_json(config, "config");
  const Json::json_pointer key("/grpo/reward");
  if (!settings.contains(key)) return config;
  if (!settings[key].is_array()) settings[key] = Json::array({Json(settings[key])});
  for (Json& reward : settings[key]) {
    if (!reward.contains("command")) continue;
    reward = {{"command", "any"}, {"weight", reward.value("weight", Json(1))}};
  }
  return dump_json(settings);
}

std::optional<std::string> changed_file(const Inputs::Files& then, const Inputs::Files& now) {
  for (const auto& [key, files] : now) {
    if (!then.contains(key)) continue;
    const std::vector<InputFile>& old = then.at(key);
    const auto [was, is] = std::ranges::mismatch(old, files, {}, &InputFile::checksum, &InputFile::checksum);
    if (was == old.end() && is == files.end()) continue;
    if (old.size() > files.size()) return fmt::format("{} has lost {}", key, was->name);
    return fmt::format("{} has {}, {}", key, old.size() < files.size() ? "a new file" : "changed in a file", is->name);
  }
  return std::nullopt;
}

std::optional<std::string> changed_input(const RunIdentity& then, const RunIdentity& now) {
  if (fingerprint_differs(then.inputs, now.inputs, "model"))
    return "the model has other weights or another config.json";
  if (now.inputs.fingerprints.contains("lora.init") && fingerprint_differs(then.inputs, now.inputs, "lora.init"))
    return "lora.init, which is DPO's reference, has other weights";
  if (!part_with_other_rows(then.inputs, now.inputs)) return std::nullopt;
  if (auto change = changed_entries(then.config, now.config)) return change;
  if (auto change = changed_file(then.inputs.files, now.inputs.files)) return change;
  if (settings_of(then.config).contains("data.eval") != settings_of(now.config).contains("data.eval")) {
    return "data.eval has been added or removed";
  }
  const auto decodes = [](const std::string& key) {
    return key == "data.encoding" || key == "data.text_field" || key == "data.columns";
  };
  if (auto change = changed_among(then.config, now.config, decodes)) return change;
  // A run from before files had checksums may have a template that is now refused, so it may take another.
  if (then.inputs.files.empty()) return std::nullopt;
  return changed_among(then.config, now.config, [](const std::string& key) { return key == "data.chat_template"; });
}

std::optional<std::string> corrected_rows(const Inputs& then, const Inputs& now) {
  const std::optional<std::string> part = part_with_other_rows(then, now);
  if (!part) return std::nullopt;
  return fmt::format("{} gives other rows than it did, because this version reads it more correctly{}",
                     *part == "data.eval" ? "the held-out data" : *part,
                     then.files.empty() ? " or its files have changed" : "");
}

bool has_same_values(const std::string& config, const std::string& other, std::initializer_list<const char*> keys) {
  const Json one = settings_of(config);
  const Json two = settings_of(other);
  return std::ranges::all_of(keys, [&](const char* key) { return one.value(key, Json()) == two.value(key, Json()); });
}

bool has_same_length(const std::string& config, const std::string& other) {
  return has_same_values(config, other, {"training.steps", "training.epochs"});
}

}  // namespace finetune
