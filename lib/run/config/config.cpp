#include "run/config/config.hpp"

#include <algorithm>
#include <cmath>
#include <nlohmann/json.hpp>
#include <set>

#include "chat/chat_template.hpp"
#include "chat/chat_template_files.hpp"
#include "core/error.hpp"

namespace finetune {
namespace {

constexpr int64_t kMaxRank = 4096;
constexpr Settings::Range kPositive{1e-300, 1e30, "a number above 0"};
constexpr Settings::Range kNotNegative{0, 1e30, "a number, at least 0"};
constexpr Settings::Range kFraction{0, 1 - 1e-7, "a number from 0 up to, but not including, 1"};
constexpr Settings::Range kModerate{1e-9, 1e9, "a number above 0 and at most 1e9"};

// One of `words` after "auto", as the matching entry of `values`.
template <class T>
std::optional<T> choice_or_auto(Settings& settings, const std::string& key, std::vector<std::string> words,
                                const std::vector<T>& values) {
  words.insert(words.begin(), "auto");
  const size_t index = settings.choice(key, words);
  return index == 0 ? std::nullopt : std::optional<T>(values.at(index - 1));
}

bool is_count(const Json& value, int least) {
  return value.is_number_integer() && value >= least && value <= INT32_MAX;
}

std::string absolute_path(const std::string& path, const fs::path& base) { return base / expand_home(path); }

std::vector<DataEntry> read_entries(Settings& settings, const std::string& key, const fs::path& base) {
  const Json& given = settings.value(key);
  if (given.is_null()) return {};
  std::vector<DataEntry> entries;
  Json resolved = Json::array();
  for (const Json& item : given.is_array() ? given : Json::array({given})) {
    entries.push_back(parse_data_entry(item, base, fmt::format("{}: {}", settings.place_of(key), key)));
    resolved.push_back(data_entry_json(entries.back()));
  }
  settings.resolve(key, resolved.size() == 1 ? resolved.front() : resolved);
  return entries;
}

DeviceRequest read_devices(Settings& settings) {
  DeviceRequest request{.is_long_work = true};
  request.kind = choice_or_auto<DeviceKind>(settings, "device", {"cpu", "cuda"}, {DeviceKind::cpu, DeviceKind::cuda});
  const Json& gpus = settings.value("gpus");
  const auto is_index = [&](const Json& index) {
    return is_count(index, 0) && std::count(gpus.begin(), gpus.end(), index) == 1;
  };
  if (is_count(gpus, 1)) {
    request.gpu_count = gpus.get<int>();
  } else if (gpus.is_array() && !gpus.empty() && std::all_of(gpus.begin(), gpus.end(), is_index)) {
    request.gpu_indices = gpus.get<std::vector<int>>();
  } else if (gpus.is_null() || gpus == "all") {
    settings.resolve("gpus", "all");
  } else {
    settings.refuse("gpus", "\"all\", a count from 1, or a list of different indices");
  }
  const int64_t threads = settings.integer("threads", 1, std::nullopt).value_or(0);
  if (threads > kMaxThreads) settings.refuse("threads", fmt::format("at most {}", kMaxThreads));
  request.threads = narrow<int>(threads);
  return request;
}

DataConfig read_data(Settings& settings, const fs::path& base) {
  DataConfig data;
  data.train = read_entries(settings, "data.train", base);
  data.eval = read_entries(settings, "data.eval", base);
  if (std::ranges::any_of(data.eval, [](const DataEntry& entry) { return entry.weight.has_value(); })) {
    throw InputError("{}: data.eval has a weight, but each of its rows is scored once; remove it, or use a limit",
                     settings.place_of("data.eval"));
  }
  if (const Json& columns = settings.value("data.columns"); !columns.is_null()) {
    data.read.columns = parse_columns(columns, settings.place_of("data.columns") + ": data.columns");
    settings.resolve("data.columns", columns_json(data.read.columns));
  }
  data.eval_fraction = settings.number("data.eval_fraction", kFraction, std::nullopt);
  data.read.sequence_length = settings.integer("data.sequence_length", 2, std::nullopt).value_or(0);
  data.shuffle = settings.boolean("data.shuffle", true);
  data.packing = settings.boolean("data.packing", std::nullopt);
  data.read.text_field = settings.string("data.text_field", "text");
  data.read.encoding = settings.string("data.encoding");
  data.read.control_code = settings.string("data.control_code");
  data.read.overlong = static_cast<Overlong>(settings.choice("data.overlong", {"truncate", "drop", "error"}));
  data.read.train_on_all = settings.choice("data.train_on", {"assistant", "all"}) == 1;
  data.read.chat_template = settings.string("data.chat_template");
  if (!data.read.chat_template.empty() && !has_jinja_tags(data.read.chat_template) &&
      data.read.chat_template != kAlpacaTemplate) {
    data.read.chat_template = absolute_path(data.read.chat_template, base);
    settings.resolve("data.chat_template", data.read.chat_template);
  }
  return data;
}

TrainingConfig read_training(Settings& settings) {
  TrainingConfig training;
  training.steps = settings.integer("training.steps", 1, std::nullopt);
  const auto epochs = settings.number("training.epochs", kModerate, std::nullopt);
  if (training.steps && epochs) {
    throw InputError("{}: training.steps and training.epochs both give the run's length; remove one, or set it to null",
                     settings.source());
  }
  training.epochs = epochs.value_or(0);
  training.batch_size = settings.integer("training.batch_size", 1, std::nullopt).value_or(0);
  training.dropout = *settings.number("training.dropout", kFraction, 0);
  training.eval_every = settings.integer("training.eval_every", 0, std::nullopt).value_or(0);
  training.initial_loss_scale =
      *settings.number("training.initial_loss_scale", {1, 1e30, "a number, at least 1"}, 65536);
  training.keeps_best = settings.choice("training.result", {"last", "best"}) == 1;
  training.patience = *settings.integer("training.patience", 0, 0);
  training.sample_prompts = settings.strings("training.sample_prompts");
  if (!settings.is_given("training.sample_prompts")) training.sample_prompts.reset();
  training.sample_tokens = *settings.integer("training.sample_tokens", 1, 64);
  return training;
}

void read_betas(Settings& settings, OptimizerStep& rule) {
  Json betas = settings.value("optimizer.betas");
  if (betas.is_null()) betas = {0.9, 0.999};
  const auto is_beta = [](const Json& beta) { return beta.is_number() && beta >= 0 && beta <= kFraction.most; };
  if (!betas.is_array() || betas.size() != 2 || !is_beta(betas[0]) || !is_beta(betas[1])) {
    settings.refuse("optimizer.betas", "two numbers from 0 up to 1, such as [0.9, 0.999]");
  }
  settings.resolve("optimizer.betas", betas);
  rule.beta1 = betas[0].get<double>();
  rule.beta2 = betas[1].get<double>();
}

OptimizerConfig read_optimizer(Settings& settings) {
  OptimizerConfig optimizer;
  OptimizerStep& rule = optimizer.rule;
  rule.kind = static_cast<OptimizerKind>(settings.choice("optimizer.name", {"adamw", "adamw8bit", "adagrad"}));
  const bool adagrad = rule.kind == OptimizerKind::adagrad;
  optimizer.narrow_master = settings.choice("optimizer.master", {"fp32", "16bit"}) == 1;
  rule.learning_rate = settings.number("optimizer.learning_rate", kNotNegative, std::nullopt).value_or(0);
  read_betas(settings, rule);
  // With no epsilon, a weight whose gradient is zero would become 0 / 0.
  rule.epsilon =
      *settings.number("optimizer.epsilon", {1e-30, 1e30, "a number, at least 1e-30"}, adagrad ? 1e-10 : 1e-8);
  rule.weight_decay = *settings.number("optimizer.weight_decay", kNotNegative, adagrad ? 0 : 0.01);
  optimizer.clip_norm = *settings.number("optimizer.clip_norm", kNotNegative, 1);
  optimizer.schedule = static_cast<Schedule>(settings.choice("optimizer.schedule", {"cosine", "linear", "constant"}));
  optimizer.warmup_steps = settings.integer("optimizer.warmup_steps", 0, std::nullopt).value_or(0);
  return optimizer;
}

// A count, one of the `named` counts, or "auto".
std::optional<int64_t> count_or_auto(Settings& settings, const std::string& key, int least,
                                     const std::map<std::string, int64_t>& named, std::string_view expected) {
  const Json& given = settings.value(key);
  if (is_count(given, least)) return given.get<int64_t>();
  if (given.is_string() && named.contains(given.get<std::string>())) return named.at(given.get<std::string>());
  if (!given.is_null() && given != "auto") settings.refuse(key, expected);
  settings.resolve(key, "auto");
  return std::nullopt;
}

std::optional<Offloaded> read_offload(Settings& settings) {
  const Json& given = settings.value("memory.offload");
  if (given.is_null() || given == "auto") {
    settings.resolve("memory.offload", "auto");
    return std::nullopt;
  }
  Offloaded kinds;
  if (given == "none") return kinds;
  for (const Json& name : given.is_array() ? given : Json::array({given})) {
    const auto* kind = std::ranges::find_if(kOffloads, [&](Offload offload) { return name == name_of(offload); });
    if (kind == kOffloads.end()) {
      settings.refuse("memory.offload",
                      R"("auto", "none", or a list from "optimizer", "gradients", "weights" and "activations")");
    }
    kinds[*kind] = 1;
  }
  return kinds;
}

MemoryConfig read_memory(Settings& settings) {
  MemoryConfig memory;
  memory.micro_batch_size = count_or_auto(settings, "training.micro_batch_size", 1, {}, "\"auto\" or a count from 1");
  memory.recomputed_blocks = count_or_auto(settings, "memory.recompute", 0, {{"none", 0}, {"full", INT32_MAX}},
                                           R"("auto", "none", "full" or a number of blocks)");
  memory.shard = choice_or_auto<Shard>(settings, "memory.shard", {kShardNames.begin(), kShardNames.end()},
                                       {Shard::none, Shard::optimizer, Shard::gradients, Shard::weights});
  memory.offload = read_offload(settings);
  memory.feed_forward_tokens =
      count_or_auto(settings, "memory.feed_forward_tokens", 0, {}, R"("auto", a number of tokens, or 0 for all)");
  if (const auto limit = settings.number("memory.limit_gib", kModerate, std::nullopt)) {
    memory.limit_bytes = static_cast<int64_t>(*limit * kGiB);
  }
  return memory;
}

std::optional<LoraConfig> read_lora(Settings& settings, const fs::path& base) {
  if (!settings.has_section("lora")) return std::nullopt;
  LoraConfig lora;
  lora.init = settings.string("lora.init");
  const bool fresh = lora.init.empty();
  if (!fresh) settings.resolve("lora.init", lora.init = ModelSource(lora.init, base).name());
  lora.rank = settings.integer("lora.rank", 1, fresh ? std::optional(kDefaultLoraRank) : std::nullopt).value_or(0);
  if (lora.rank > kMaxRank) settings.refuse("lora.rank", fmt::format("at most {}", kMaxRank));
  const double twice_the_rank = 2 * static_cast<double>(lora.rank);
  lora.alpha =
      settings.number("lora.alpha", kModerate, fresh ? std::optional(twice_the_rank) : std::nullopt).value_or(0);
  lora.dropout = *settings.number("lora.dropout", kFraction, 0);
  lora.targets = settings.strings("lora.targets");
  lora.nf4 = choice_or_auto<bool>(settings, "lora.base", {"nf4", "original"}, {true, false});
  return lora;
}

void read_objective(Settings& settings, const fs::path& base, RunConfig& config) {
  config.dpo = read_dpo(settings);
  config.grpo = read_grpo(settings, base);
  if (config.method() == Method::sft) return;
  if (config.dpo && config.grpo) {
    throw InputError(
        "{}: a run has one objective, but there are both dpo and grpo; remove one, or choose another output",
        settings.source());
  }
  if (config.data.read.train_on_all) {
    throw InputError(R"({}: {} learns from answers alone; remove data.train_on)", settings.place_of("data.train_on"),
                     config.dpo ? "DPO" : "GRPO");
  }
  config.data.read.form = config.dpo ? RowForm::pairs : RowForm::prompts;
}

SaveConfig read_saving(Settings& settings) {
  // Cloud providers give 30 seconds' notice.
  return {.every = *settings.integer("training.save_every", 0, 0),
          .minutes = *settings.number("training.save_minutes", kNotNegative, 30),
          .keep = *settings.integer("training.keep_checkpoints", 1, 2),
          .grace_seconds = *settings.number("training.grace_seconds", {0, 86400, "a number from 0 to 86400"}, 25)};
}

uint64_t read_seed(Settings& settings) {
  const Json& seed = settings.value("seed");
  if (!seed.is_null() && !seed.is_number_integer()) settings.refuse("seed", "a whole number");
  if (seed.is_null()) settings.resolve("seed", 0);
  return seed.is_null() ? 0 : seed.get<uint64_t>();
}

void inherit(Settings& settings, const std::string& stored_config) {
  Json stored = dotted_keys(parse_json(stored_config, "the stored config"));
  if (stored.contains("lora.base")) {
    // Release 0.1 stored "auto" for the original weights.
    if (stored["lora.base"] == "auto") stored["lora.base"] = "original";
    if (settings.find("lora.base") == "auto") settings.give("lora.base", nullptr);
  }
  // No command is run that the user's own config does not name.
  stored.erase("grpo.reward");
  // Each of these pairs says one thing in two ways.
  for (const auto& [one, other] :
       {std::pair("training.steps", "training.epochs"), {"data.eval", "data.eval_fraction"}}) {
    if (settings.is_given(one) && !stored.contains(one)) stored.erase(other);
    if (settings.is_given(other) && !stored.contains(other)) stored.erase(one);
  }
  for (const auto& [key, value] : stored.items()) {
    if (!describes_machine(key) && !settings.is_given(key)) settings.give(key, value);
  }
}

}  // namespace

bool describes_machine(const std::string& key) {
  static const std::set<std::string> kKeys{"device", "gpus", "threads", "profile", "training.micro_batch_size"};
  return kKeys.contains(key) || key.starts_with("memory.") || key.starts_with("distributed.");
}

RunConfig parse_config(std::string_view text, const fs::path& path, const std::vector<std::string>& overrides,
                       const std::string& stored_config) {
  // A config from a pipe has no folder of its own.
  const bool piped = path.string().starts_with("/dev/") && !path.string().starts_with("/dev/shm/");
  const fs::path base = piped ? fs::current_path() : fs::weakly_canonical(fs::absolute(path).parent_path());
  Settings settings(text, path.string(), overrides);
  if (!stored_config.empty()) inherit(settings, stored_config);
  RunConfig config{.file = fs::absolute(path), .continues = !stored_config.empty()};
  const std::string model = settings.string("model");
  const std::string output = settings.string("output");
  config.seed = read_seed(settings);
  config.random_init = settings.choice("init", {"pretrained", "random"}) == 1;
  config.profile = settings.boolean("profile", false);
  config.add_tokens = settings.strings("add_tokens");
  config.devices = read_devices(settings);
  config.precision =
      choice_or_auto<DType>(settings, "precision", {"fp32", "fp16", "bf16"}, {DType::f32, DType::f16, DType::bf16});
  config.data = read_data(settings, base);
  config.training = read_training(settings);
  config.saving = read_saving(settings);
  config.optimizer = read_optimizer(settings);
  if (config.optimizer.narrow_master && config.precision == DType::f32) {
    throw InputError(R"({}: optimizer.master "16bit" needs a 16-bit precision; remove it, or set precision to "auto")",
                     settings.source());
  }
  config.memory = read_memory(settings);
  config.lora = read_lora(settings, base);
  read_objective(settings, base, config);
  config.deadlines = {*settings.number("distributed.startup_seconds", kPositive, Deadlines().startup_seconds),
                      *settings.number("distributed.timeout_seconds", kPositive, Deadlines().timeout_seconds)};
  settings.reject_unknown_keys();

  const auto require = [&](bool present, std::string_view key, std::string_view meaning) {
    if (!present) throw InputError("{}: {} is missing; set it to {}", settings.source(), key, meaning);
  };
  require(!model.empty(), "model", "a Hugging Face folder or a hub name such as \"distilbert/distilgpt2\"");
  require(!config.data.train.empty(), "data.train", "the file, folder or glob to learn from");
  require(!output.empty(), "output", "the folder for the results");
  config.model = ModelSource(model, base).name();
  config.output = fs::weakly_canonical(absolute_path(output, base));
  settings.resolve("model", config.model);
  settings.resolve("output", config.output.string());
  config.resolved = settings.resolved();
  return config;
}

}  // namespace finetune
