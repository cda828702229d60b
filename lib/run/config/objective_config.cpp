#include "run/config/objective_config.hpp"

#include <algorithm>
#include <nlohmann/json.hpp>

#include "core/error.hpp"
#include "unicode/regex.hpp"

namespace finetune {
namespace {

constexpr const char* kRewardKey = "grpo.reward";
constexpr const char* kRewardForms =
    R"("exact", {"regex": PATTERN}, {"command": COMMAND}, or a list of them, in which each may have a "weight")";
constexpr double kUsualRewardSeconds = 60;
constexpr int64_t kMaxGenerations = 4096;

bool is_word(const Json& value) {
  return value.is_string() && value.get_ref<const std::string&>().find('\0') == std::string::npos;
}

RewardConfig read_reward(const Json& given, const Settings& settings) {
  if (given == "exact") return {};
  const size_t kinds = given.count("exact") + given.count("regex") + given.count("command");
  if (kinds != 1) settings.refuse(kRewardKey, kRewardForms);
  RewardConfig reward{.timeout_seconds = kUsualRewardSeconds};
  for (const auto& member : given.items()) {
    const std::string& key = member.key();
    const Json& value = member.value();
    const auto require = [&](bool holds, std::string_view expected) {
      if (holds) return;
      throw InputError("{}: {}: \"{}\" must be {}, not {:.80}", settings.place_of(kRewardKey), kRewardKey, key,
                       expected, dump_json(value));
    };
    if (key == "exact") {
      require(value == true, "true");
    } else if (key == "regex") {
      require(value.is_string() && !value.get_ref<const std::string&>().empty(), "a regular expression");
      reward.kind = RewardKind::regex;
      reward.pattern = value.get<std::string>();
      // This is what "\b" means in JSON, and the pattern would silently never match.
      require(reward.pattern.find('\b') == std::string::npos, R"(free of backspaces, so write a word's edge as \\b)");
      if (const auto fault = Regex::fault_of(reward.pattern))
        throw InputError("{}: {}: the regex {}; correct it", settings.place_of(kRewardKey), kRewardKey, *fault);
    } else if (key == "command") {
      const Json words = value.is_array() ? value : Json::array({value});
      require(!words.empty() && std::all_of(words.begin(), words.end(), is_word) &&
                  !words.front().get_ref<const std::string&>().empty(),
              "a line for the shell, or a list of a program and its arguments");
      reward.kind = RewardKind::command;
      reward.command = words.get<std::vector<std::string>>();
    } else if (key == "weight") {
      require(value.is_number() && value >= -1e9 && value <= 1e9, "a number from -1e9 to 1e9");
      reward.weight = value.get<double>();
    } else if (key == "timeout_seconds" && given.contains("command")) {
      require(value.is_number() && value > 0 && value <= 86400, "a number above 0 and at most 86400");
      reward.timeout_seconds = value.get<double>();
    } else {
      throw InputError("{}: unknown key {:.60} in {}; a reward may have a weight, and a command timeout_seconds too",
                       settings.place_of(kRewardKey), key, kRewardKey);
    }
  }
  return reward;
}

}  // namespace

std::optional<DpoConfig> read_dpo(Settings& settings) {
  if (!settings.has_section("dpo")) return std::nullopt;
  return DpoConfig{*settings.number("dpo.beta", {1e-9, 1e3, "a number above 0 and at most 1000"}, 0.1)};
}

std::optional<GrpoConfig> read_grpo(Settings& settings, const fs::path& base) {
  if (!settings.has_section("grpo")) return std::nullopt;
  GrpoConfig grpo{.folder = base};
  Json given = settings.value(kRewardKey);
  if (given.is_null()) settings.resolve(kRewardKey, given = "exact");
  for (const Json& one : given.is_array() ? given : Json::array({given}))
    grpo.rewards.push_back(read_reward(one, settings));
  if (grpo.rewards.empty()) settings.refuse(kRewardKey, kRewardForms);
  grpo.generations = *settings.integer("grpo.generations", 2, 8);
  if (grpo.generations > kMaxGenerations)
    settings.refuse("grpo.generations", fmt::format("at most {}", kMaxGenerations));
  grpo.max_new_tokens = *settings.integer("grpo.max_new_tokens", 1, 256);
  grpo.temperature = *settings.number("grpo.temperature", {0.01, 100, "a number from 0.01 to 100"}, 1);
  grpo.beta = *settings.number("grpo.beta", {0, 1e3, "a number from 0 to 1000"}, 0);
  return grpo;
}

}  // namespace finetune
