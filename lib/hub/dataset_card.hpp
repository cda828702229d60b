// The `configs` in the YAML front matter of a data set's README.md, which say what files make each subset and split.
#pragma once

#include <string>
#include <string_view>
#include <vector>

namespace finetune {

struct CardSplit {
  std::string name;
  std::vector<std::string> patterns;
};

struct CardConfig {
  std::string name;
  bool is_default = false;
  std::string folder;             // where the patterns start
  std::vector<CardSplit> splits;  // none if the files' names are to tell
};

// None if the card has no front matter, or no `configs` in it. A malformed one is an InputError that names `source`.
std::vector<CardConfig> parse_card_configs(std::string_view card, const std::string& source);

}  // namespace finetune
