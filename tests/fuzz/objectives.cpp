// The settings of DPO and GRPO, a line from a reward command, and the file of DPO's reference scores.
#include <cmath>

#include "checkpoint/reference_scores.hpp"
#include "harness.hpp"
#include "run/objectives/rewards.hpp"

namespace finetune::fuzz {

std::vector<std::string> seeds() {
  const std::string scores = read_file(fixture("checkpoint-format-1/llama-dpo/output/reference-scores.bin"));
  return {join_parts({R"({"dpo": {"beta": 0.5}})", " +1.5e-3\r", scores}),
          join_parts({R"json({"grpo": {"reward": ["exact", {"regex": "^(a|\\d+)$", "weight": 2}, {"exact": true},)json"
                      R"({"command": ["sh", "a"], "timeout_seconds": 1}], "generations": 2, "temperature": 0.5}})",
                      "0"})};
}

void read(std::string_view input) {
  const std::vector<std::string_view> parts = split_parts(input);
  if (parts.size() > 2) {
    static Team team(choose_devices({.kind = DeviceKind::cpu, .threads = 1}).front());
    const std::string_view rest = parts[2].substr(parts[2].find('\n') + 1);
    const ReferenceScores scores(put("scores", parts[2]), std::string(rest.substr(0, rest.find('\n'))), team);
  }
  if (parts.size() > 1) expect(std::isfinite(parse_reward(parts[1]).value_or(0)), "a reward is finite");
  // No command is started.
  Settings settings(parts[0], "run.json", {});
  read_dpo(settings);
  read_grpo(settings, scratch());
}

}  // namespace finetune::fuzz
