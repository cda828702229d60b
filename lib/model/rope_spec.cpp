#include "model/rope_spec.hpp"

#include <cmath>

namespace finetune {

std::vector<double> inverse_frequencies(double base, int64_t size) {
  std::vector<double> frequencies;
  for (int64_t element = 0; element < size; element += 2) {
    frequencies.push_back(std::pow(base, -static_cast<double>(element) / static_cast<double>(size)));
  }
  return frequencies;
}

std::vector<double> RopeSpec::frequencies(bool long_text) const {
  std::vector<double> result = inverse_frequencies(theta, size);
  const std::vector<double>& chosen = long_text ? long_paces : paces;
  for (size_t pair = 0; pair < chosen.size(); ++pair) result[pair] *= chosen[pair];
  return result;
}

}  // namespace finetune
