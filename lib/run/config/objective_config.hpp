// The sections dpo and grpo of a run's settings.
#pragma once

#include "run/config/settings.hpp"

namespace finetune {

struct DpoConfig {
  double beta = 0;
};

enum class RewardKind { exact, regex, command };

struct RewardConfig {
  RewardKind kind = RewardKind::exact;
  double weight = 1;
  std::string pattern = {};
  std::vector<std::string> command = {};  // a line for the shell, or a program and its arguments
  double timeout_seconds = 0;
};

struct GrpoConfig {
  std::vector<RewardConfig> rewards;
  fs::path folder;  // in which commands run
  int64_t generations = 0;
  int64_t max_new_tokens = 0;
  double temperature = 0;
  double beta = 0;
};

// Each gives nothing if its section is absent.
std::optional<DpoConfig> read_dpo(Settings& settings);
std::optional<GrpoConfig> read_grpo(Settings& settings, const fs::path& base);

}  // namespace finetune
