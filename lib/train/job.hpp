// What follows from a config and the model's config.json, before any device is opened or weight is read.
#pragma once

#include "train/starting_point.hpp"

namespace finetune {

struct Job : StartingPoint {
  explicit Job(const RunConfig& run_config);

  // Also checks that the model and the precision suit the device.
  Workload workload_on(const DeviceInfo& device) const;
  // The most tokens that the model sees at once in writing a sample; 0 when there are no samples.
  int64_t sample_window() const;
  // Null when the weights are random.
  ModelSource* base_weights() { return config.random_init ? nullptr : &source; }
  // What step 1 starts from. Fetches the weight files if need be.
  InitialWeights initial_weights();

  const RunConfig& config;
  ReadOptions read_options;  // with the sequence length settled
  Architecture model;
};

}  // namespace finetune
