// The files of data.train and data.eval, and their rows.
#pragma once

#include "data/mixture.hpp"
#include "run/inputs/starting_point.hpp"

namespace finetune {

class RunData {
 public:
  struct Part {
    DataFiles files;
    Rows rows;  // those of the last `read`

    // None unless an entry has a weight.
    std::vector<MixturePart> mixture() const;
    // With rows counted as often as the mixture repeats them.
    RowCounts epoch_counts() const;
  };

  // Finds the files. `start` must outlive this.
  RunData(const RunConfig& config, StartingPoint& start);

  // The default for data.sequence_length, with room for an answer of so many tokens after each row.
  int64_t survey_length(int64_t answer_tokens);
  // Does nothing if the last reading gave the same rows.
  void read(int64_t sequence_length);

  const Part& train() const { return train_; }
  // With no files unless data.eval is set.
  const Part& eval() const { return eval_; }

 private:
  void read_both(ReadOptions options);

  const ModelSpec& spec_;
  ReadOptions options_;
  ModelTokens tokens_;
  Part eval_;
  Part train_;
  std::optional<ReadOptions> last_read_;
};

// Reads now whichever of the run's inputs are pipes, so that its workers can read them too.
void keep_piped_inputs(const RunConfig& config);

// As RunData finds them.
DataFiles eval_files(const RunConfig& config);
DataFiles train_files(const RunConfig& config, const DataFiles& eval);

}  // namespace finetune
