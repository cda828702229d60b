// The greedy choice of a token.
#include <algorithm>
#include <cmath>
#include <span>

#include "cpu/runtime/cpu_backend.hpp"

namespace finetune::cpu {

void CpuBackend::argmax(Tensor token, Tensor logits, const LogitPenalties& penalties) {
  const auto tokens_in = [](Tensor list) {
    return std::span(list.row<int32_t>(), static_cast<size_t>(list.elements()));
  };
  float* values = logits.row<float>();
  const bool finite = all_finite(values, logits.cols);
  const float penalty = penalties.repetition_penalty;
  for (const int32_t id : tokens_in(penalties.repeated))
    values[id] = values[id] < 0 ? values[id] * penalty : values[id] / penalty;
  for (const int32_t id : tokens_in(penalties.banned)) values[id] = -INFINITY;
  *token.row<float>() = finite ? static_cast<float>(std::max_element(values, values + logits.cols) - values) : NAN;
}

}  // namespace finetune::cpu
