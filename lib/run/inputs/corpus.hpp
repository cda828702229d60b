// The rows of a job, parted into training and held-out sequences.
#pragma once

#include "data/batches.hpp"
#include "run/inputs/job.hpp"

namespace finetune {

class Corpus {
 public:
  explicit Corpus(Job& job);
  Corpus(const Corpus&) = delete;
  Corpus& operator=(const Corpus&) = delete;

  // All of data.train, in file order.
  const Rows& rows() const { return rows_; }
  const std::vector<DataSource>& train_sources() const { return train_sources_; }
  const std::vector<DataSource>& eval_sources() const { return eval_sources_; }
  Batches& batches() { return *batches_; }
  const Sequences& held_out() const { return *held_out_; }
  int64_t total_steps() const { return total_steps_; }
  // For a run that goes on, and whose rows may no longer give the length that it had.
  void set_total_steps(int64_t steps) { total_steps_ = steps; }
  // The rows of data.train that are not trained on because data.eval holds them too.
  int64_t copies_of_eval() const { return copies_of_eval_; }
  bool has_chats() const { return !rows_.notes().chat_fingerprint.empty(); }
  // The chat template that the rows were rendered with, if the model does not already have it.
  const std::optional<std::string>& new_chat_template() const { return new_chat_template_; }
  // The special tokens that occur in the rows, with their spellings.
  const std::map<TokenId, std::string>& special_tokens() const { return rows_.notes().special_tokens; }
  const std::string& summary() const { return summary_; }

 private:
  Rows rows_;
  std::vector<DataSource> train_sources_;
  std::vector<DataSource> eval_sources_;
  std::optional<Batches> batches_;
  std::optional<Sequences> held_out_;
  int64_t total_steps_ = 0;
  int64_t copies_of_eval_ = 0;
  std::optional<std::string> new_chat_template_;
  std::string summary_;
};

}  // namespace finetune
