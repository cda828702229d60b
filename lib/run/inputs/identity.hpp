// What decides a run's result, so that a run never goes on as if it were another. Inputs count by their contents and
// not by their paths, so everything may be moved.
#pragma once

#include <map>

#include "formats/json_node.hpp"
#include "run/inputs/corpus.hpp"

namespace finetune {

struct InputFile {
  std::string name;
  std::string checksum;
};

// Each is by the config key that names the input, or else by "tokenizer".
struct Inputs {
  using Files = std::map<std::string, std::vector<InputFile>>;

  std::map<std::string, std::string> fingerprints;  // of the weights, and of the rows as they were read
  std::map<std::string, std::string> commits;       // of those that came from the hub
  Files files;                                      // that the rows were read from. The first release recorded none
};

Inputs describe_inputs(Job& job, const Corpus& corpus, InitialWeights& initial);
// Those of the data alone, which need no model.
Inputs::Files data_files_of(const DataFiles& train, const DataFiles& eval);

// As keys of checkpoint.json and summary.json.
void add_inputs(Json& record, const Inputs& inputs);
Inputs read_inputs(const JsonNode& record);

// A run as it was stored, or as it is asked for now.
struct RunIdentity {
  std::string config;
  Inputs inputs;
};

// These say what differs, if anything does, as a phrase for a message. The run's length is not compared.
std::optional<std::string> changed_setting(const std::string& config_then, const std::string& config_now);
// Only inputs that both have are compared.
std::optional<std::string> changed_file(const Inputs::Files& then, const Inputs::Files& now);
// Other rows from files that are not known to have changed are no change: the reader has been corrected.
std::optional<std::string> changed_input(const RunIdentity& then, const RunIdentity& now);
// What to say in that case.
std::optional<std::string> corrected_rows(const Inputs& then, const Inputs& now);

bool has_same_values(const std::string& config, const std::string& other, std::initializer_list<const char*> keys);
bool has_same_length(const std::string& config, const std::string& other);

}  // namespace finetune
