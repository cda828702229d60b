#include "report/best_step.hpp"

#include <fmt/format.h>

#include <cmath>

#include "core/wording.hpp"

namespace finetune {

std::optional<BestStep> best_step(std::span<const StepMetrics> steps) {
  std::optional<BestStep> best;
  for (const StepMetrics& metrics : steps) {
    if (!metrics.eval_loss || !std::isfinite(*metrics.eval_loss)) continue;
    if (!best || *metrics.eval_loss < best->loss) {
      best = {metrics.step, *metrics.eval_loss};
    } else {
      ++best->evaluations_since;
    }
  }
  return best;
}

std::string remark_on_result(const RunRecord& record) {
  const std::optional<BestStep> best = best_step(record.steps);
  if (record.state != RunState::finished || !best || best->evaluations_since == 0) return "";
  const double last = record.steps.back().eval_loss.value_or(best->loss);
  if (!std::isfinite(last)) return "";
  if (record.keeps_best) {
    return fmt::format(
        "The result is that of step {}, whose held-out loss of {:.4f} was the best. The last was {:.4f}.",
        format_count(best->step), best->loss, last);
  }
  // A loss near zero wanders by a large share of itself.
  if (last < 1.03 * best->loss + 0.01) return "";
  return fmt::format(
      "The held-out loss ended at {:.4f}, well above its best of {:.4f} at step {}, so the model has probably "
      "overfitted. Train for fewer epochs, or set training.result to \"best\".",
      last, best->loss, format_count(best->step));
}

}  // namespace finetune
