// The chunked form of the gated delta rule, and the arithmetic of one token that the back ends share.
//
// In one chunk of one head, let Q and K be the scaled queries and keys, S the state at the start and beta the steps.
// D[i][j], for j <= i, is the product of the decay factors of tokens j + 1 to i. `kept`[i] is that from the start of
// the chunk to i, and `lasting` is the last row of D. A row's first token has a factor of 0, so packed rows need no
// mask. With * for an element-wise product, or for scaling rows:
//
//   A = beta * D * K K^T, below the diagonal      M = D * Q K^T
//   U = (I + A)^-1 (beta * (V - kept * K S))      the deltas: what each token writes
//   O = kept * Q S + M U                          S' = kept[last] S + K^T (lasting * U)
//
// Backwards, with X for the gradient of the weighted error beta * (V - kept * K S):
//
//   X = (I + A)^-T (M^T dO + lasting * K dS')     dV = beta * X
//   dS = kept[last] dS' + Q^T (kept * dO) - K^T (kept * dV)
//   dM = dO U^T                                   dA = -X U^T
//   dQ = kept * dO S^T + (D * dM) K
//   dK = lasting * U dS'^T - kept * dV S^T + (D * dM)^T Q + (B + B^T) K, for B = beta * D * dA below the diagonal
//
// Token i's delta is proportional to its beta, so the gradient of log(beta[i]) is X[i] . U[i]. That of the logarithm of
// a decay factor is the sum of value times gradient over all the products that the factor is in. Those are summed as
// they stand, because the usual differences of running sums cancel.
#pragma once

#include <cmath>

#include "backend/recurrence.hpp"

namespace finetune {

// A token's rates in one head. The default is padding, which leaves the state alone.
struct DeltaRates {
  DeltaRates() = default;
  FINETUNE_HOST_DEVICE DeltaRates(float step_logit, float biased_decay, float log_rate, bool starts_row)
      : step(1 / (1 + expf(-step_logit))), log_step_slope(1 / (1 + expf(step_logit))) {
    const float rate = expf(log_rate);
    log_factor = -rate * (fmaxf(biased_decay, 0) + log1pf(expf(-fabsf(biased_decay))));
    log_factor_slope = -rate / (1 + expf(-biased_decay));
    factor = starts_row ? 0 : expf(log_factor);
  }

  float step = 0;
  float log_step_slope = 0;
  float factor = 1;      // by which the state decays
  float log_factor = 0;  // which is also its own slope in `log_rate`
  float log_factor_slope = 0;
};

FINETUNE_HOST_DEVICE inline float inverse_length(float squared_length) {
  return 1 / sqrtf(squared_length + kDeltaEpsilon);
}

}  // namespace finetune
