#include "model/weights/spellings.hpp"

#include <algorithm>

namespace finetune {

std::vector<std::string> spellings_of(const ModelSpec& spec, const std::string& name) {
  std::vector<std::string> spellings{name};
  const std::string& base = spec.names.base;
  if (!name.starts_with(base)) {
    if (spec.is_multimodal()) spellings.push_back("language_model." + name);
    return spellings;
  }
  // Files of a bare base model leave out the first part of each name.
  const std::string within = name.substr(base.size());
  for (const std::string& other : spec.names.other_bases) spellings.push_back(other + within);
  spellings.push_back(within);
  return spellings;
}

bool is_carried(const ModelSpec& spec, const std::string& name) {
  return std::ranges::any_of(spec.names.carried,
                             [&](const std::string& part) { return name.find(part) != std::string::npos; });
}

std::vector<std::string> RespelledWeights::names() const {
  std::vector<std::string> all;
  all.reserve(spellings_.size());
  for (const auto& entry : spellings_) all.push_back(entry.first);
  return all;
}

}  // namespace finetune
