#include "checkpoint/reference_scores.hpp"

#include <bit>
#include <cstring>

#include "checkpoint/own_files.hpp"
#include "core/random.hpp"

namespace finetune {
namespace {

constexpr std::string_view kScoresOpening = "finetune reference scores 1\n";

struct StoredScore {
  PairScore score;
  uint64_t check = 0;
};

uint64_t check_of(const PairScore& score) {
  return derive_key(derive_key(score.key, std::bit_cast<uint64_t>(score.chosen)),
                    std::bit_cast<uint64_t>(score.rejected));
}

std::string stored(const PairScore& score) {
  const StoredScore record{score, check_of(score)};
  return {reinterpret_cast<const char*>(&record), sizeof record};
}

// Nothing unless a run wrote it.
std::optional<std::string> read_own_scores(const fs::path& path) {
  if (!fs::is_regular_file(fs::symlink_status(path))) return std::nullopt;
  std::string contents = read_file(path);
  return contents.starts_with(kScoresOpening) ? std::optional(std::move(contents)) : std::nullopt;
}

// A record that was cut short or damaged is left out, to be computed again.
std::vector<PairScore> whole_scores(std::string_view records) {
  std::vector<PairScore> scores;
  for (StoredScore record; records.size() >= sizeof record; records.remove_prefix(sizeof record)) {
    std::memcpy(&record, records.data(), sizeof record);
    if (record.check == check_of(record.score)) scores.push_back(record.score);
  }
  return scores;
}

}  // namespace

uint64_t key_of_pair(const Row& pair, bool held_out) {
  uint64_t key = derive_key(held_out ? 1 : 0, static_cast<uint64_t>(pair.second));
  for (const auto& tokens : {pair.ids, pair.labels}) {
    for (const TokenId token : tokens) key = derive_key(key, static_cast<uint32_t>(token));
  }
  return key;
}

ReferenceScores::ReferenceScores(const fs::path& path, const std::string& model, Team& team) {
  std::vector<PairScore> kept;
  if (team.leads()) {
    std::string contents = fmt::format("{}{}\n", kScoresOpening, model);
    const std::optional<std::string> old = read_own_scores(path);
    if (!old && is_taken(path)) set_aside(path, "is not as a run writes it");
    if (old && old->starts_with(contents)) kept = whole_scores(std::string_view(*old).substr(contents.size()));
    for (const PairScore& score : kept) contents += stored(score);
    if (contents != old) write_file_atomically(path, contents);
    file_.emplace(path, File::Mode::update);
  }
  for (const PairScore& score : team.all_gather_values(kept)) scores_.emplace(score.key, score);
}

void ReferenceScores::add(std::span<const PairScore> scores) {
  std::string records;
  for (const PairScore& score : scores) {
    if (scores_.emplace(score.key, score).second) records += stored(score);
  }
  if (file_) file_->append(records);
}

void remove_reference_scores(const fs::path& path) {
  if (read_own_scores(path)) fs::remove(path);
}

}  // namespace finetune
