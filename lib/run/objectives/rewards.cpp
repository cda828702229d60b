#include "run/objectives/rewards.hpp"

#include <charconv>
#include <cmath>
#include <nlohmann/json.hpp>

#include "core/stop_signal.hpp"
#include "data/readers/text_stream.hpp"

namespace finetune {
namespace {

// Sums and squares of rewards stay finite.
constexpr double kMaxReward = 1e100;

std::vector<std::string> words_of_command(std::vector<std::string> command, const fs::path& folder) {
  // A shell would look for a bare name only on the PATH, and would split it at a space.
  std::error_code unknown;
  if (fs::is_regular_file(folder / command.front(), unknown)) {
    command.front() = folder / command.front();
  } else if (command.size() == 1) {
    command.insert(command.begin(), {"/bin/sh", "-c"});
  }
  return command;
}

// The completion comes last, where a simple script can find it.
std::string line_for_command(const PromptSource& row, const std::string& completion) {
  Json fields = parse_json(row.fields, row.place);
  if (fields.contains("completion")) {
    fields["row_completion"] = Json(fields["completion"]);
    fields.erase("completion");
  }
  fields["completion"] = completion;
  return dump_json(fields);
}

double read_reward_number(const std::string& line) {
  if (const std::optional<double> value = parse_reward(line)) return *value;
  throw RunError("printed {:.80}, which is not a number; have it print one such as 0 or 0.5, and other text to stderr",
                 fmt::format("{:?}", line));
}

}  // namespace

std::optional<double> parse_reward(std::string_view line) {
  std::string_view text = without_blanks(line);
  if (text.starts_with('+')) text.remove_prefix(1);
  double value = 0;
  const auto [end, failure] = std::from_chars(text.data(), text.data() + text.size(), value);
  const bool is_number = failure == std::errc() && end == text.data() + text.size() && std::abs(value) <= kMaxReward;
  return is_number ? std::optional(value) : std::nullopt;
}

Rewards::Rewards(const GrpoConfig& config) {
  for (const RewardConfig& one : config.rewards) {
    Reward& reward = rewards_.emplace_back(Reward{one});
    if (one.kind == RewardKind::regex) reward.regex.emplace(one.pattern);
    if (one.kind == RewardKind::command)
      reward.process = std::make_unique<LineProcess>(words_of_command(one.command, config.folder), config.folder);
  }
}

std::optional<double> Rewards::of(const PromptSource& row, const std::string& completion,
                                  const std::function<void()>& meanwhile) {
  const auto is_stopping = [&] {
    meanwhile();
    return stop_signal() != 0;
  };
  if (is_stopping()) return std::nullopt;
  double sum = 0;
  for (Reward& reward : rewards_) {
    const std::string which = rewards_.size() > 1 ? fmt::format(" (reward {})", &reward - rewards_.data() + 1) : "";
    double value = 0;
    try {
      if (reward.process) {
        const auto reply =
            reward.process->ask(line_for_command(row, completion), reward.config.timeout_seconds, is_stopping);
        if (!reply) return std::nullopt;
        value = read_reward_number(*reply);
      } else if (reward.regex ? reward.regex->is_found_in(completion)
                              : without_blanks(completion) == without_blanks(row.answer)) {
        value = 1;
      }
    } catch (const RunError& error) {
      // A machine that shuts down signals the command too.
      if (is_stopping()) return std::nullopt;
      if (reward.regex)
        throw RunError("{}: for an answer to this row, the regex{} gave up: {}; simplify it", row.place, which,
                       error.what());
      // Under several ranks no destructor would do this.
      reward.process.reset();
      throw RunError("{}: for an answer to this row, the reward command{} {}", row.place, which, error.what());
    }
    sum += reward.config.weight * value;
  }
  return sum;
}

}  // namespace finetune
