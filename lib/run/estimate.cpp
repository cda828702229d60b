#include "run/estimate.hpp"

#include <cmath>

#include "core/wording.hpp"
#include "devices/cards.hpp"
#include "devices/cpu_rates.hpp"
#include "run/objectives/grpo.hpp"

namespace finetune {
namespace {

constexpr int64_t kSampledSteps = 16;

Course course_of(Corpus& corpus, const RunConfig& config) {
  const int64_t steps = corpus.total_steps();
  const int64_t every = config.training.eval_every;
  const int64_t evaluations = every == 0 ? 0 : 1 + ceil_div(steps, every);
  const Sequences& held_out = corpus.held_out();
  Course course{.steps = steps, .packs = config.data.packing};
  if (config.grpo) {
    course.held_out_answers = evaluations * held_out.size() * answers_for_held_out(*config.grpo, held_out.size());
    return course;
  }
  const int64_t sampled = std::min(steps, kSampledSteps);
  for (int64_t i = 0; i < sampled; ++i) course.typical_batches.push_back(corpus.batches().at(1 + i * steps / sampled));
  const Rows& rows = corpus.rows();
  int64_t targets = held_out.targets() * evaluations;
  if (config.dpo) {
    const int64_t pairs = std::min(corpus.batches().sequences(), steps * config.training.batch_size);
    targets += held_out.targets() + rows.targets() / rows.size() * pairs;
  }
  // Their tokens are taken to be in the same proportion to their targets as the training rows' are.
  const double tokens_per_target = static_cast<double>(rows.tokens()) / static_cast<double>(rows.targets());
  course.scored_tokens = std::llround(tokens_per_target * static_cast<double>(targets));
  return course;
}

// More digits would claim too much.
int64_t two_digits(double value) {
  const double unit = std::pow(10, std::max(0.0, std::floor(std::log10(value)) - 1));
  return std::llround(std::round(value / unit) * unit);
}

}  // namespace

RunEstimate estimate_run(const RunConfig& config, Corpus* corpus, const Workload& workload, const Layout& layout,
                         const Hardware& hardware) {
  const DeviceInfo& device = hardware.device;
  const bool on_cpu = device.kind == DeviceKind::cpu;
  const Rates rates = on_cpu ? measure_cpu_rates(device, workload.precision) : rates_of(device, workload.precision);
  const Course course = corpus != nullptr ? course_of(*corpus, config) : Course{.steps = config.training.steps};
  const Duration duration = estimate_duration(workload, layout, hardware, rates, course);
  Rates instant_links = rates;
  instant_links.host_link_bytes = instant_links.peer_link_bytes = INFINITY;
  const Duration computing = estimate_duration(workload, layout, hardware, instant_links, course);
  return {
      course.steps, duration, 1 - duration.tokens_per_second / computing.tokens_per_second,
      fmt::format("{} and {}",
                  on_cpu ? "this CPU's speed just now" : fmt::format("the {}'s specifications", nearest_card(device)),
                  config.grpo         ? "answers that all reach their limit"
                  : corpus != nullptr ? "the rows of data.train"
                                      : "full rows")};
}

std::string describe_estimate(const RunEstimate& estimate) {
  const auto& [tokens_per_second, seconds] = estimate.duration;
  const std::string rate =
      tokens_per_second < 10 ? fmt::format("{:.2g}", tokens_per_second) : format_count(two_digits(tokens_per_second));
  const std::string length = estimate.steps && seconds
                                 ? fmt::format("so {} {} about {}", format_count(*estimate.steps, "step"),
                                               *estimate.steps == 1 ? "takes" : "take", format_duration(*seconds))
                                 : "but the number of steps needs the data or training.steps";
  const int64_t percent = std::llround(100 * estimate.transfer_share);
  return fmt::format(
      "Estimated from {}: about {} target tokens/s, {}.{}", estimate.basis, rate, length,
      percent > 0 ? fmt::format("\nAbout {}% of a step is transfers that computing does not hide.", percent) : "");
}

}  // namespace finetune
