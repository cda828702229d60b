#include "data/held_out.hpp"

#include <algorithm>
#include <cmath>

namespace finetune {
namespace {

int64_t held_out_count(int64_t rows, std::optional<double> fraction) {
  if (!fraction) return std::min<int64_t>(rows / 20, 256);
  if (*fraction == 0) return 0;
  return std::min(std::max<int64_t>(std::llround(*fraction * static_cast<double>(rows)), 1), rows - 1);
}

struct HashAndPlace {
  uint64_t hash;
  int64_t place;
};

using Hash = uint64_t RowEntry::*;

// In the order of the places.
std::vector<HashAndPlace> rows_with_hashes(const Rows& rows, const Order& order, Hash which,
                                           std::vector<uint64_t> hashes) {
  std::vector<HashAndPlace> found;
  std::sort(hashes.begin(), hashes.end());
  for (int64_t place = 0; place < order.size() && !hashes.empty(); ++place) {
    const uint64_t hash = rows.entry(order[place]).*which;
    if (std::binary_search(hashes.begin(), hashes.end(), hash)) found.push_back({hash, place});
  }
  return found;
}

std::vector<int64_t> choose_by(Hash which, const Rows& rows, const Order& order, std::optional<double> fraction) {
  const int64_t count = held_out_count(order.size(), fraction);
  std::vector<uint64_t> candidates;
  for (int64_t back = 1; back <= count; ++back) candidates.push_back(rows.entry(order[order.size() - back]).*which);
  std::vector<HashAndPlace> copies = rows_with_hashes(rows, order, which, candidates);
  const auto by_hash = [](const HashAndPlace& a, const HashAndPlace& b) { return a.hash < b.hash; };
  std::stable_sort(copies.begin(), copies.end(), by_hash);

  std::vector<int64_t> places;
  int64_t place = order.size();
  for (const uint64_t hash : candidates) {
    const auto [first, end] = std::equal_range(copies.begin(), copies.end(), HashAndPlace{hash, 0}, by_hash);
    const bool met_before = std::prev(end)->place != --place;
    // Whoever gives a fraction wants something held out.
    const int64_t room = fraction && places.empty() ? order.size() - 1 : count - std::ssize(places);
    if (met_before || end - first > room) continue;
    for (auto copy = first; copy != end; ++copy) places.push_back(copy->place);
  }
  std::sort(places.begin(), places.end());
  return places;
}

}  // namespace

// The pairs of one prompt often share an answer, so they stay on one side, unless that leaves nothing to hold out.
std::vector<int64_t> choose_held_out(const Rows& rows, const Order& order, std::optional<double> fraction) {
  const std::vector<int64_t> places = choose_by(&RowEntry::prompt_hash, rows, order, fraction);
  return places.empty() ? choose_by(&RowEntry::hash, rows, order, fraction) : places;
}

std::vector<int64_t> find_copies(const Rows& rows, const Order& order, const Rows& others) {
  std::vector<uint64_t> hashes(static_cast<size_t>(others.size()));
  for (int64_t index = 0; index < others.size(); ++index) hashes[index] = others.entry(index).hash;
  std::vector<int64_t> places;
  for (const HashAndPlace& copy : rows_with_hashes(rows, order, &RowEntry::hash, std::move(hashes)))
    places.push_back(copy.place);
  return places;
}

}  // namespace finetune
