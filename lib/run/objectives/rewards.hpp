// Scores GRPO's answers as grpo.reward says.
#pragma once

#include "core/error.hpp"
#include "core/line_process.hpp"
#include "data/prompt_source.hpp"
#include "run/config/objective_config.hpp"
#include "unicode/regex.hpp"

namespace finetune {

// Every rank throws it at once, between two steps.
class RewardFailed : public RunError {
 public:
  using RunError::RunError;
};

// The number that is all of a line from a command, apart from blanks.
std::optional<double> parse_reward(std::string_view line);

class Rewards {
 public:
  // Starts the commands. `config` must outlive this.
  explicit Rewards(const GrpoConfig& config);

  // The weighted sum. Nothing if a stop signal cut it short. A reward that fails is a RunError that names the row.
  // `meanwhile` is called several times a second.
  std::optional<double> of(const PromptSource& row, const std::string& completion,
                           const std::function<void()>& meanwhile);

 private:
  struct Reward {
    const RewardConfig& config;
    std::optional<Regex> regex = {};
    std::unique_ptr<LineProcess> process = {};
  };

  std::vector<Reward> rewards_;
};

}  // namespace finetune
