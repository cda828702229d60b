#include "report/best_step.hpp"

#include <fmt/format.h>

#include <cmath>

#include "core/wording.hpp"

namespace finetune {

std::optional<HeldOutScore> held_out_score(const Evaluation& evaluation) {
  if (evaluation.loss) return HeldOutScore{*evaluation.loss};
  const std::optional<double> reward = find_measure(evaluation.measures, "eval_reward");
  return reward ? std::optional(HeldOutScore{*reward, /*is_reward=*/true}) : std::nullopt;
}

std::optional<BestStep> best_step(std::span<const StepMetrics> steps) {
  std::optional<BestStep> best;
  for (const StepMetrics& metrics : steps) {
    const std::optional<HeldOutScore> score = held_out_score(metrics);
    if (!score || !std::isfinite(score->value)) continue;
    if (!best || (score->is_reward ? score->value > best->score.value : score->value < best->score.value)) {
      best = {metrics.step, *score};
    } else {
      ++best->evaluations_since;
    }
  }
  return best;
}

std::string remark_on_result(const RunRecord& record) {
  const std::optional<BestStep> best = best_step(record.steps);
  if (record.state != RunState::finished || !best || best->evaluations_since == 0) return "";
  const double last = held_out_score(record.steps.back()).value_or(best->score).value;
  if (!std::isfinite(last)) return "";
  if (record.keeps_best) {
    return fmt::format("The result is that of step {}, whose held-out {} of {:.4f} was the best. The last was {:.4f}.",
                       format_count(best->step), best->score.name(), best->score.value, last);
  }
  // A loss near zero wanders by a large share of itself, and a sampled reward by more.
  if (best->score.is_reward || last < 1.03 * best->score.value + 0.01) return "";
  return fmt::format(
      "The held-out loss ended at {:.4f}, well above its best of {:.4f} at step {}, so the model has probably "
      "overfitted. Train for fewer epochs, or set training.result to \"best\".",
      last, best->score.value, format_count(best->step));
}

}  // namespace finetune
