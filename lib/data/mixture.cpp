#include "data/mixture.hpp"

#include <algorithm>
#include <cmath>

#include "core/error.hpp"
#include "core/random.hpp"
#include "core/wording.hpp"

namespace finetune {
namespace {

constexpr double kMaxEpochGrowth = 1000;

// One part's stretch of an epoch.
struct Stretch {
  int64_t end;
  int64_t first_row;
  Order kept;
  Order turns;  // its first rows are those that a last, partial round takes
};

}  // namespace

std::vector<int64_t> rows_in_epoch(const std::vector<MixturePart>& parts) {
  const auto rows_per_weight = [](const MixturePart& part) { return static_cast<double>(part.rows) / part.weight; };
  const MixturePart& slowest = *std::ranges::max_element(parts, {}, rows_per_weight);
  double given = 0;
  double weights = 0;
  for (const MixturePart& part : parts) {
    if (part.rows == 0) {
      throw InputError("{}: has a weight, but no rows that are not held out; add rows, or remove the entry", part.name);
    }
    given += static_cast<double>(part.rows);
    weights += part.weight;
  }
  if (weights * rows_per_weight(slowest) > kMaxEpochGrowth * given) {
    throw InputError(
        "{}: its weight is so small that an epoch would be over {} times as long as the data; raise the weight, or "
        "give the entry a limit",
        slowest.name, kMaxEpochGrowth);
  }
  std::vector<int64_t> counts;
  counts.reserve(parts.size());
  for (const MixturePart& part : parts) counts.push_back(std::llround(part.weight * rows_per_weight(slowest)));
  return counts;
}

Mixture mix_rows(const std::vector<MixturePart>& parts, const std::vector<int64_t>& withheld,
                 std::optional<uint64_t> shuffle_key) {
  std::vector<Stretch> stretches;
  std::vector<MixturePart> left = parts;
  int64_t first_row = 0;
  for (MixturePart& part : left) {
    std::vector<int64_t> gaps(std::ranges::lower_bound(withheld, first_row),
                              std::ranges::lower_bound(withheld, first_row + part.rows));
    for (int64_t& row : gaps) row -= first_row;
    const Order kept = order_of(part.rows, std::nullopt).without(std::move(gaps));
    const auto key = shuffle_key ? std::optional(derive_key(~*shuffle_key, stretches.size())) : std::nullopt;
    stretches.push_back({0, first_row, kept, order_of(kept.size(), key)});
    first_row += std::exchange(part.rows, kept.size());
  }
  const std::vector<int64_t> counts = rows_in_epoch(left);
  int64_t total = 0;
  for (size_t index = 0; index < left.size(); ++index) stretches[index].end = total += counts[index];
  std::vector<std::string> shares;
  for (size_t index = 0; index < left.size(); ++index) {
    const auto count = static_cast<double>(counts[index]);
    shares.push_back(fmt::format("{:.1f}% of an epoch is {}: {}, {:.2f} times each",
                                 100 * count / static_cast<double>(total), left[index].name,
                                 format_count(left[index].rows, "row"), count / static_cast<double>(left[index].rows)));
  }
  const auto row_at = [stretches = std::move(stretches)](int64_t place) {
    const auto stretch = std::ranges::upper_bound(stretches, place, {}, &Stretch::end);
    if (stretch != stretches.begin()) place -= std::prev(stretch)->end;
    return stretch->first_row + stretch->kept[stretch->turns[place % stretch->turns.size()]];
  };
  return {order_of(total, shuffle_key).through(row_at), std::move(shares)};
}

}  // namespace finetune
