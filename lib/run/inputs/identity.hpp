// What decides a run's result, so that a run never goes on as if it were another. Inputs count by their contents and
// not by their paths, so everything may be moved.
#pragma once

#include "checkpoint/inputs.hpp"
#include "run/inputs/corpus.hpp"

namespace finetune {

Inputs describe_inputs(Job& job, const Corpus& corpus, InitialWeights& initial);
// Those of the data alone, which need no model.
Inputs::Files data_files_of(const DataFiles& train, const DataFiles& eval);

// These say what differs, if anything does, as a phrase for a message. The run's length is not compared.
std::optional<std::string> changed_setting(const std::string& config_then, const std::string& config_now);
// An unfinished run is compared so, because a command that has failed must be free to change.
std::string without_reward_commands(const std::string& config);
// Only inputs that both have are compared.
std::optional<std::string> changed_file(const Inputs::Files& then, const Inputs::Files& now);
// Other rows from files that are not known to have changed are no change: the reader has been corrected.
std::optional<std::string> changed_input(const RunIdentity& then, const RunIdentity& now);
// What to say in that case.
std::optional<std::string> corrected_rows(const Inputs& then, const Inputs& now);

bool has_same_values(const std::string& config, const std::string& other, std::initializer_list<const char*> keys);
bool has_same_length(const std::string& config, const std::string& other);

}  // namespace finetune
