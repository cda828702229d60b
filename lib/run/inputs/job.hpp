// What follows from a config, the model's config.json and the data, before any device is opened or weight is read.
#pragma once

#include "run/inputs/run_data.hpp"

namespace finetune {

// Where the defaults that depend on the data come from.
enum class DataSize { measured, assumed_plentiful };

class Job : public StartingPoint {
  // First, because settling the config may read it.
  std::unique_ptr<RunData> data_;

 public:
  explicit Job(const RunConfig& given, DataSize size = DataSize::measured);

  // Reads the rows, unless the defaults needed them already.
  const RunData& data();
  // Also checks that the model and the precision suit the device.
  Workload workload_on(const DeviceInfo& device) const;
  // The most tokens that the model sees at once in writing a sample; 0 when there are no samples.
  int64_t sample_window() const;
  // Null when the weights are random.
  ModelSource* base_weights() { return config.random_init ? nullptr : &source; }
  // Fetches the weight files, and returns whether they gave `model` a head that its config does not have. A run that
  // has a `checkpoint` keeps the head that it began with.
  bool untie_own_head(const fs::path& checkpoint);
  // Has LoRA train the rows of these tokens and no others.
  void train_tokens(std::vector<TokenId> tokens);
  // What step 1 starts from. Fetches the weight files if need be.
  InitialWeights initial_weights();

  const RunConfig config;  // with every default filled in
  const ReadOptions& read_options = config.data.read;
  Architecture model;

 private:
  RunData& open_data(const RunConfig& given);
  RunConfig settle(const RunConfig& given, DataSize size);
};

}  // namespace finetune
