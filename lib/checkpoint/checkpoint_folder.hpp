// A run's checkpoints/.
#pragma once

#include <vector>

#include "core/file.hpp"

namespace finetune {

class CheckpointFolder {
 public:
  explicit CheckpointFolder(fs::path output);

  const fs::path& path() const { return path_; }
  fs::path path_of(int64_t step) const;
  // Newest first.
  std::vector<int64_t> steps() const;
  // Of what new checkpoints will take the place of.
  int64_t replaceable_bytes() const;

  // Sets aside those after `step`, which a run that goes on from there has found to be damaged.
  void set_aside_after(int64_t step) const;
  // Removes unfinished checkpoints, and those of weights that diverged.
  void clear_leftovers() const;
  // Removes all but the newest `keep` of those up to `step` that the run which `started` then wrote. That of an earlier
  // result stays for as long as the result does, and that of step `best` stays too.
  void prune(int64_t step, int64_t keep, int64_t started, int64_t best) const;
  // Removes them all.
  void clear() const;
  // Keeps its files for now, but no run will resume from it.
  void mark_diverged(int64_t step) const;

 private:
  struct Entry {
    int64_t step;
    std::string suffix;
    fs::path path;
  };

  std::vector<Entry> entries() const;
  bool belongs_to_result(int64_t step) const;

  fs::path output_;
  fs::path path_;
};

}  // namespace finetune
