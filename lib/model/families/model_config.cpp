#include "model/families/model_config.hpp"

#include <algorithm>
#include <nlohmann/json.hpp>

#include "core/error.hpp"
#include "formats/model_file.hpp"

namespace finetune {
namespace {

// Far above any real model, and low enough that no product of sizes overflows.
constexpr int64_t kMaxSize = 1 << 21;

}  // namespace

ModelConfig::ModelConfig() : values_(std::make_shared<Json>(Json::object())) {}

ModelConfig::ModelConfig(const fs::path& path)
    : path_(path), values_(std::make_shared<Json>(parse_json(read_model_text(path), path.string()))) {
  if (!values_->is_object()) {
    throw InputError("{}: is not a JSON object; restore the original file", path_.string());
  }
}

ModelConfig ModelConfig::section(const std::string& key) const {
  const Json* value = find(key);
  if (value != nullptr && !value->is_object()) refuse(key, "an object");
  ModelConfig inner = *this;
  inner.prefix_ += key + ".";
  inner.values_ = std::make_shared<Json>(value != nullptr ? *value : Json::object());
  return inner;
}

ModelConfig ModelConfig::with_defaults(std::string_view defaults) const {
  ModelConfig parsed;
  parsed.values_ = std::make_shared<Json>(Json::parse(defaults));
  return with_defaults(parsed);
}

ModelConfig ModelConfig::with_defaults(const ModelConfig& defaults) const {
  Json values = *values_;
  for (const auto& [key, value] : defaults.values_->items()) {
    if (!has(key)) values[key] = value;
  }
  ModelConfig filled = *this;
  filled.values_ = std::make_shared<Json>(std::move(values));
  return filled;
}

bool ModelConfig::is_null(const std::string& key) const { return values_->contains(key) && !has(key); }

const Json* ModelConfig::find(const std::string& key) const {
  const auto found = values_->find(key);
  return found == values_->end() || found->is_null() ? nullptr : &*found;
}

std::vector<std::string> ModelConfig::keys() const {
  std::vector<std::string> all;
  for (const auto& [key, value] : values_->items()) {
    if (!value.is_null()) all.push_back(key);
  }
  return all;
}

void ModelConfig::refuse(const std::string& key, std::string_view expected, std::string_view remedy) const {
  const Json* value = find(key);
  throw InputError("{}: {} is {}, but must be {}; {}", path_.string(), printable(prefix_ + key),
                   value != nullptr ? dump_json(*value).substr(0, 80) : "missing", expected, remedy);
}

int64_t ModelConfig::size(const std::string& key, int64_t fallback) const {
  const Json* value = find(key);
  if (value == nullptr) return fallback;
  if (!value->is_number_integer() || *value < 1 || *value > kMaxSize) {
    refuse(key, fmt::format("a whole number from 1 to {}", kMaxSize));
  }
  return value->get<int64_t>();
}

int64_t ModelConfig::count(const std::string& key, int64_t fallback) const {
  return has(key) && *find(key) == 0 ? 0 : size(key, fallback);
}

double ModelConfig::positive(const std::string& key, std::optional<double> fallback) const {
  const Json* value = find(key);
  if (value == nullptr && fallback) return *fallback;
  if (value == nullptr || !value->is_number() || *value <= 0) refuse(key, "a positive number");
  return value->get<double>();
}

std::vector<double> ModelConfig::positives(const std::string& key, int64_t count) const {
  const Json* list = find(key);
  const auto is_positive = [](const Json& item) { return item.is_number() && item > 0; };
  if (list == nullptr || !list->is_array() || std::ssize(*list) != count ||
      !std::all_of(list->begin(), list->end(), is_positive)) {
    refuse(key, fmt::format("a list of {} positive numbers", count));
  }
  return list->get<std::vector<double>>();
}

bool ModelConfig::flag(const std::string& key, bool fallback) const {
  const Json* value = find(key);
  if (value != nullptr && !value->is_boolean()) refuse(key, "true or false");
  return value != nullptr ? value->get<bool>() : fallback;
}

std::string ModelConfig::text(const std::string& key, const std::string& fallback) const {
  const Json* value = find(key);
  if (value != nullptr && !value->is_string()) refuse(key, "a string");
  return value != nullptr ? value->get<std::string>() : fallback;
}

std::vector<std::string> ModelConfig::texts(const std::string& key) const {
  const Json* value = find(key);
  if (value == nullptr) return {};
  const auto is_text = [](const Json& item) { return item.is_string(); };
  if (!value->is_array() || !std::all_of(value->begin(), value->end(), is_text)) refuse(key, "a list of strings");
  return value->get<std::vector<std::string>>();
}

std::vector<TokenId> ModelConfig::tokens(const std::string& key, const std::vector<TokenId>& fallback) const {
  if (!values_->contains(key)) return fallback;
  const Json* value = find(key);
  if (value == nullptr) return {};
  return ids_in(value->is_array() ? *value : Json::array({*value}), key);
}

std::vector<std::vector<TokenId>> ModelConfig::token_lists(const std::string& key) const {
  std::vector<std::vector<TokenId>> lists;
  if (!has(key)) return lists;
  for (const Json& list : *find(key)) {
    if (!list.is_array() || list.empty()) refuse(key, "a list of lists of token ids");
    lists.push_back(ids_in(list, key));
  }
  return lists;
}

std::vector<TokenId> ModelConfig::ids_in(const Json& list, const std::string& key) const {
  std::vector<TokenId> ids;
  for (const Json& id : list) {
    if (!id.is_number_integer() || id < -1 || id > kMaxSize) refuse(key, "a token id or a list of them");
    ids.push_back(id.get<TokenId>());
  }
  return ids;
}

void ModelConfig::only(const std::string& key, std::string_view implemented) const {
  const Json* value = find(key);
  if (value != nullptr && *value != Json::parse(implemented)) {
    refuse(key, fmt::format("{}, as nothing else is implemented", implemented));
  }
}

void ModelConfig::only_each(const std::string& key, std::string_view implemented) const {
  const Json* list = find(key);
  if (list != nullptr && std::count(list->begin(), list->end(), Json::parse(implemented)) != std::ssize(*list)) {
    refuse(key, fmt::format("{} throughout, as nothing else is implemented", implemented));
  }
}

}  // namespace finetune
