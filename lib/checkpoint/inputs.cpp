#include "checkpoint/inputs.hpp"

#include <nlohmann/json.hpp>

namespace finetune {

void add_inputs(Json& record, const Inputs& inputs) {
  record["inputs"] = inputs.fingerprints;
  record["commits"] = inputs.commits;
  for (const auto& [key, files] : inputs.files) {
    Json& list = record["input_files"][key] = Json::array();
    for (const InputFile& file : files) list.push_back({{"name", file.name}, {"checksum", file.checksum}});
  }
}

Inputs read_inputs(const JsonNode& record) {
  Inputs inputs;
  const auto texts_into = [](std::map<std::string, std::string>& texts) {
    return [&texts](const std::string& key, const JsonNode& text) { texts[key] = text.text(); };
  };
  record.at("inputs").for_each_member(texts_into(inputs.fingerprints));
  if (const auto commits = record.find("commits")) commits->for_each_member(texts_into(inputs.commits));
  if (const auto lists = record.find("input_files")) {
    lists->for_each_member([&](const std::string& key, const JsonNode& list) {
      std::vector<InputFile>& files = inputs.files[key];
      for (const JsonNode& file : list.items()) files.push_back({file.at("name").text(), file.at("checksum").text()});
    });
  }
  return inputs;
}

}  // namespace finetune
