// DPO's scores of each pair under the model as it began. They go to a file as they come, so a run that is stopped
// computes none of them twice. docs/preferences.md gives the format.
#pragma once

#include <unordered_map>

#include "data/rows.hpp"
#include "devices/team.hpp"

namespace finetune {

// The log-probability of each answer of a pair.
struct PairScore {
  uint64_t key = 0;
  double chosen = 0;
  double rejected = 0;
};

// It follows from the pair's tokens, so it survives any new order of the rows.
uint64_t key_of_pair(const Row& pair, bool held_out);

// Every rank has all the scores, and the leader keeps the file.
class ReferenceScores {
 public:
  // Keeps what `path` holds if it was written for the same `model`, which is one line of text. A collective.
  ReferenceScores(const fs::path& path, const std::string& model, Team& team);

  bool has(uint64_t key) const { return scores_.contains(key); }
  const PairScore& at(uint64_t key) const { return scores_.at(key); }
  // A pair keeps its first score.
  void add(std::span<const PairScore> scores);

 private:
  std::unordered_map<uint64_t, PairScore> scores_;
  std::optional<File> file_;
};

// Deletes the file, if a run wrote it.
void remove_reference_scores(const fs::path& path);

}  // namespace finetune
