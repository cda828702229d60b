// Shared by the tests of tokenizers.
#pragma once

#include <map>
#include <nlohmann/json.hpp>

#include "support/files.hpp"
#include "support/scratch_folder.hpp"
#include "tokenizer/tokenizer.hpp"

namespace finetune::test {

using Files = std::map<std::string, std::string>;
using Ids = std::vector<TokenId>;

inline std::unique_ptr<Tokenizer> load(const Files& files) {
  const ScratchFolder folder;
  for (const auto& [name, contents] : files) folder.write(name, contents);
  ModelSource source(folder.path());
  return load_tokenizer(source);
}

// For one of the cases in tokenizer_cases.json.
inline Files files_of_case(const nlohmann::json& one) {
  Files files;
  for (const nlohmann::json& path : one["copied"]) files[fs::path(path.get<std::string>()).filename()] = fixture(path);
  for (const auto& [name, contents] : one["written"].items()) files[name] = contents.dump();
  return files;
}

}  // namespace finetune::test
