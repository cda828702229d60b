// The choice of each row's next token.
#include <algorithm>
#include <cmath>
#include <functional>
#include <span>

#include "cpu/runtime/chunks.hpp"
#include "cpu/runtime/cpu_backend.hpp"

namespace finetune::cpu {
namespace {

// The greatest weight such that those which are no less `measure` at least `wanted` in all. Floats that are not
// negative have the order of their bits, so it is found a bit at a time.
template <class Measure>
float least_weight_kept(std::span<const float> weights, double wanted, const Measure& measure) {
  uint32_t bits = 0;
  for (uint32_t bit = 1U << 29; bit > 0; bit /= 2) {
    const auto border = std::bit_cast<float>(bits | bit);
    float sum = 0;
#pragma omp simd reduction(+ : sum)
    for (size_t id = 0; id < weights.size(); ++id) sum += weights[id] >= border ? measure(weights[id]) : 0;
    if (sum >= wanted) bits |= bit;
  }
  return std::bit_cast<float>(bits);
}

double total_from(std::span<const float> weights, float least) {
  double total = 0;
  for (const float weight : weights) total += weight >= least ? weight : 0;
  return total;
}

int64_t choose(std::span<float> logits, const Sampling& sampling, float draw) {
  const int64_t best = std::ranges::max_element(logits) - logits.begin();
  if (sampling.temperature == 0) return best;
  // From here on they are weights, of which the largest is 1.
  simd::standardise(logits.data(), logits.data(), logits[best], 1 / sampling.temperature, std::ssize(logits));
  simd::exp_shifted(logits.data(), logits.data(), 0, std::ssize(logits));
  float least = 0;
  if (sampling.top_k > 0) least = least_weight_kept(logits, sampling.top_k, [](float) { return 1.0F; });
  if (sampling.top_p < 1)
    least = std::max(
        least, least_weight_kept(logits, std::max(sampling.top_p * total_from(logits, least), 1.0), std::identity()));
  least = std::max(least, sampling.min_p);
  double left = draw * total_from(logits, least);
  for (int64_t id = 0; id < std::ssize(logits); ++id) {
    if (logits[id] >= least && (left -= logits[id]) < 0) return id;
  }
  return best;
}

}  // namespace

void CpuBackend::sample(Tensor tokens, Tensor logits, const Sampling& sampling, const SampledRows& rows) {
  parallel_for(logits.rows, logits.elements(), [&](int64_t row) {
    const std::span values(logits.row<float>(row), static_cast<size_t>(logits.cols));
    float& token = tokens.row<float>()[row] = NAN;
    if (!all_finite(values.data(), logits.cols)) return;
    const float penalty = sampling.repetition_penalty;
    const int32_t* ends = rows.list_ends.row<int32_t>();
    for (int32_t at = row > 0 ? ends[row - 1] : 0; at < ends[row]; ++at) {
      const int32_t id = rows.listed.row<int32_t>()[at];
      float& logit = values[id < 0 ? ~id : id];
      logit = id < 0 ? -INFINITY : logit < 0 ? logit * penalty : logit / penalty;
    }
    token = static_cast<float>(choose(values, sampling, rows.draws.row<float>()[row]));
  });
}

}  // namespace finetune::cpu
