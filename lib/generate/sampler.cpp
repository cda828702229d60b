#include "generate/sampler.hpp"

#include <algorithm>
#include <cmath>
#include <limits>

#include "core/random.hpp"

namespace finetune {
namespace {

struct Candidate {
  double weight;  // in proportion to its probability
  TokenId id;
};

bool likelier(const Candidate& a, const Candidate& b) {
  return a.weight != b.weight ? a.weight > b.weight : a.id < b.id;
}

double total_weight(const std::vector<Candidate>& candidates) {
  double total = 0;
  for (const Candidate& candidate : candidates) total += candidate.weight;
  return total;
}

void keep_top_k(std::vector<Candidate>& candidates, int64_t k) {
  if (k == 0 || k >= std::ssize(candidates)) return;
  std::partial_sort(candidates.begin(), candidates.begin() + k, candidates.end(), likelier);
  candidates.resize(static_cast<size_t>(k));
}

// Keeps the fewest likeliest candidates whose probabilities reach `p`.
void keep_top_p(std::vector<Candidate>& candidates, double p) {
  if (p >= 1) return;
  const double total = total_weight(candidates);
  // Candidates this unlikely add up to less than 1 - p, so they need not be sorted.
  const double negligible = (1 - p) * total / static_cast<double>(candidates.size() + 1);
  std::erase_if(candidates, [&](const Candidate& candidate) { return candidate.weight < negligible; });
  std::sort(candidates.begin(), candidates.end(), likelier);
  size_t kept = 1;
  for (double sum = candidates.front().weight; sum < p * total && kept < candidates.size();)
    sum += candidates[kept++].weight;
  candidates.resize(kept);
}

}  // namespace

void Sampler::observe(TokenId id) {
  if (id != options_.unpenalised) seen_.insert(id);
}

TokenPenalties Sampler::penalties(std::vector<TokenId> banned, int64_t vocab_size) const {
  if (options_.banned) banned.push_back(*options_.banned);
  std::erase_if(banned, [&](TokenId id) { return id < 0 || id >= vocab_size; });
  std::ranges::sort(banned);
  banned.erase(std::unique(banned.begin(), banned.end()), banned.end());
  std::vector<TokenId> repeated;
  if (options_.repetition_penalty != 1) {
    std::ranges::copy_if(seen_, std::back_inserter(repeated),
                         [&](TokenId id) { return !std::ranges::binary_search(banned, id); });
  }
  return {std::move(repeated), static_cast<float>(options_.repetition_penalty), std::move(banned)};
}

TokenId Sampler::choose(std::vector<float> logits, const TokenPenalties& penalties) {
  const float penalty = penalties.repetition_penalty;
  for (const TokenId id : penalties.repeated) logits[id] = logits[id] < 0 ? logits[id] * penalty : logits[id] / penalty;
  for (const TokenId id : penalties.banned) logits[id] = -std::numeric_limits<float>::infinity();
  const auto best = static_cast<TokenId>(std::max_element(logits.begin(), logits.end()) - logits.begin());
  if (options_.temperature == 0) return best;

  std::vector<Candidate> candidates{{1, best}};
  for (TokenId id = 0; id < std::ssize(logits); ++id) {
    const double weight = std::exp((double{logits[id]} - logits[best]) / options_.temperature);
    if (id != best && weight > 0) candidates.push_back({weight, id});
  }
  keep_top_k(candidates, options_.top_k);
  keep_top_p(candidates, options_.top_p);
  std::erase_if(candidates, [&](const Candidate& candidate) { return candidate.weight < options_.min_p; });
  double left = random_unit(key_for(options_.seed, RandomUse::sampling), draws_++) * total_weight(candidates);
  for (const Candidate& candidate : candidates) {
    left -= candidate.weight;
    if (left < 0) return candidate.id;
  }
  return best;
}

}  // namespace finetune
