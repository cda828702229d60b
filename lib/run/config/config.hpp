// A run's settings. docs/config.md describes each key. Those whose defaults depend on the data are 0 here until a Job
// has settled them.
#pragma once

#include "checkpoint/output_names.hpp"
#include "data/store/reader.hpp"
#include "devices/team.hpp"
#include "plan/planner.hpp"
#include "run/config/objective_config.hpp"
#include "train/schedule.hpp"

namespace finetune {

struct DataConfig {
  std::vector<DataEntry> train;
  std::vector<DataEntry> eval;
  std::optional<double> eval_fraction;
  ReadOptions read;
  bool shuffle = true;
  bool packing = false;
};

struct TrainingConfig {
  std::optional<int64_t> steps;
  double epochs = 0;  // counts when there are no `steps`
  int64_t batch_size = 0;
  double dropout = 0;
  int64_t eval_every = 0;
  double initial_loss_scale = 0;
  bool keeps_best = false;  // the result is the step with the least held-out loss, and not the last
  int64_t patience = 0;
  std::optional<std::vector<std::string>> sample_prompts;  // by default, from the held-out rows
  int64_t sample_tokens = 0;
};

// 0 turns either interval off.
struct SaveConfig {
  int64_t every = 0;
  double minutes = 0;
  int64_t keep = 0;
  double grace_seconds = 0;

  bool is_on() const { return every > 0 || minutes > 0; }
};

struct OptimizerConfig {
  OptimizerStep rule;  // at the peak learning rate
  bool narrow_master = false;
  double clip_norm = 0;
  Schedule schedule = Schedule::cosine;
  int64_t warmup_steps = 0;
};

struct LoraConfig {
  int64_t rank = 0;
  double alpha = 0;
  double dropout = 0;
  std::vector<std::string> targets;  // none means every linear layer of the blocks
  std::optional<bool> nf4;           // by default, as `init` was trained
  std::string init;                  // an adapter to start from, which then gives the first three settings
};

struct RunConfig {
  fs::path file;
  bool continues = false;  // the output holds a run, which gave the keys that the file leaves unset
  std::string model;       // an absolute folder or a hub name
  fs::path output;
  uint64_t seed = 0;
  bool random_init = false;
  bool profile = false;
  std::vector<std::string> add_tokens;
  DeviceRequest devices;
  std::optional<DType> precision;
  DataConfig data;
  TrainingConfig training;
  SaveConfig saving;
  OptimizerConfig optimizer;
  MemoryConfig memory;
  std::optional<LoraConfig> lora;
  std::optional<DpoConfig> dpo;
  std::optional<GrpoConfig> grpo;
  Deadlines deadlines;

  Method method() const { return dpo ? Method::dpo : grpo ? Method::grpo : Method::sft; }
  // Where the trained weights go.
  fs::path result_folder() const { return output / (lora ? kAdapterFolder : kModelFolder); }

  // The same settings as JSON, with defaults filled in and paths absolute. It parses to an equal config.
  std::string resolved;
};

// `overrides` are "key=value". Relative paths start at the folder of `path`. `stored_config` is that of the run to go
// on with, if there is one.
RunConfig parse_config(std::string_view text, const fs::path& path, const std::vector<std::string>& overrides,
                       const std::string& stored_config = "");

// Such keys neither decide the result nor follow a run to another machine.
bool describes_machine(const std::string& key);

}  // namespace finetune
