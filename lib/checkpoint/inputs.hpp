// What a run was made from, as checkpoint.json and summary.json record it.
#pragma once

#include <map>
#include <string>
#include <vector>

#include "core/json.hpp"
#include "formats/json_node.hpp"

namespace finetune {

struct InputFile {
  std::string name;
  std::string checksum;
};

// Each is by the config key that names the input, or else by "tokenizer".
struct Inputs {
  using Files = std::map<std::string, std::vector<InputFile>>;

  std::map<std::string, std::string> fingerprints;  // of the weights, and of the rows as they were read
  std::map<std::string, std::string> commits;       // of those from the hub. A data set's is by its path
  Files files;                                      // that the rows were read from. The first release recorded none
};

// As keys of checkpoint.json and summary.json.
void add_inputs(Json& record, const Inputs& inputs);
Inputs read_inputs(const JsonNode& record);

// A run as it was stored, or as it is asked for now.
struct RunIdentity {
  std::string config;
  Inputs inputs;
};

}  // namespace finetune
