#include "run/config/settings.hpp"

#include <fmt/ranges.h>

#include <algorithm>
#include <cmath>
#include <nlohmann/json.hpp>
#include <set>

#include "core/error.hpp"
#include "core/strict_json.hpp"
#include "core/wording.hpp"
#include "run/config/foreign_keys.hpp"

namespace finetune {
namespace {

// Large enough for any count, and small enough that products of two stay in 64 bits.
constexpr double kMaxInteger = INT32_MAX;

// Creates the sections on the way.
Json& slot_for(Json& root, const std::string& key) {
  const size_t dot = key.find('.');
  if (!root.is_object()) root = Json::object();
  return dot == std::string::npos ? root[key] : slot_for(root[key.substr(0, dot)], key.substr(dot + 1));
}

Json parse_settings(std::string_view text, const std::string& source) {
  if (text.find_first_not_of(" \t\r\n") != text.npos) return parse_strict_json(text, source);
  throw InputError("{}: is empty; `finetune init` prints a config to start from", source);
}

std::string last_part(const std::string& key) { return key.substr(key.rfind('.') + 1); }

}  // namespace

Json dotted_keys(const Json& config) {
  Json flat = Json::object();
  for (const auto& [name, value] : config.items()) {
    if (!value.is_object()) flat[name] = value;
    if (!value.is_object()) continue;
    for (const auto& [key, inner] : value.items()) flat[fmt::format("{}.{}", name, key)] = inner;
  }
  return flat;
}

Settings::Settings(std::string_view text, std::string source, const std::vector<std::string>& overrides)
    : source_(std::move(source)),
      given_(std::make_unique<Json>(parse_settings(text, source_))),
      resolved_(std::make_unique<Json>()) {
  if (!given_->is_object()) {
    throw InputError("{}: must be a JSON object with at least model, data.train and output", source_);
  }
  for (const std::string& assignment : overrides) apply_override(assignment);
}

Settings::~Settings() = default;

void Settings::apply_override(const std::string& assignment) {
  const size_t equals = assignment.find('=');
  if (equals == std::string::npos || equals == 0) {
    throw InputError("--set {}: write it as key=value, such as optimizer.learning_rate=1e-4", assignment);
  }
  const std::string key = assignment.substr(0, equals);
  const std::string typed = assignment.substr(equals + 1);
  slot_for(*given_, key) = Json::accept(typed) ? parse_strict_json(typed, "--set") : Json(typed);
  overridden_[key] = typed;
}

std::string Settings::place_of(const std::string& key) const {
  const bool typed = std::any_of(overridden_.begin(), overridden_.end(), [&](const auto& entry) {
    return entry.first == key || entry.first.starts_with(key + ".");
  });
  return typed ? "--set" : source_;
}

const Json& Settings::find(const std::string& key) const {
  static const Json missing;
  const size_t dot = key.find('.');
  const Json& section = dot == std::string::npos ? *given_ : find(key.substr(0, dot));
  if (section.is_null()) return missing;
  if (!section.is_object()) {
    refuse(key.substr(0, dot), fmt::format("an object, such as {{\"{}\": ...}}", last_part(key)));
  }
  const auto found = section.find(last_part(key));
  return found == section.end() ? missing : *found;
}

void Settings::refuse(const std::string& key, std::string_view expected) const {
  throw InputError("{}: {} must be {}, not {}", place_of(key), key, expected, dump_json(find(key)).substr(0, 80));
}

const Json& Settings::value(const std::string& key) {
  known_.push_back(key);
  const Json& given = find(key);
  if (!given.is_null()) resolve(key, given);
  return given;
}

bool Settings::has_section(const std::string& key) {
  const bool present = !find(key).is_null();
  // Known even when absent, so that a misspelling of it gets the right suggestion.
  if (!present) known_.push_back(key);
  return present;
}

bool Settings::is_given(const std::string& key) const { return !find(key).is_null(); }

void Settings::give(const std::string& key, const Json& value) { slot_for(*given_, key) = value; }

void Settings::resolve(const std::string& key, const Json& value) { slot_for(*resolved_, key) = value; }

std::string Settings::resolved() const { return dump_json(*resolved_); }

std::optional<int64_t> Settings::integer(const std::string& key, int64_t least, std::optional<int64_t> fallback) {
  const Json& given = value(key);
  if (!given.is_null()) {
    const double number = given.is_number() ? given.get<double>() : NAN;
    if (number != std::floor(number) || number < static_cast<double>(least)) {
      refuse(key, fmt::format("a whole number, at least {}", least));
    }
    if (number > kMaxInteger) refuse(key, fmt::format("at most {}", INT32_MAX));
    fallback = static_cast<int64_t>(number);
  }
  if (fallback) resolve(key, *fallback);
  return fallback;
}

std::optional<double> Settings::number(const std::string& key, const Range& range, std::optional<double> fallback) {
  const Json& given = value(key);
  if (given.is_null()) {
    if (fallback) resolve(key, *fallback);
    return fallback;
  }
  if (!given.is_number() || given < range.least || given > range.most) refuse(key, range.description);
  return given.get<double>();
}

bool Settings::boolean(const std::string& key, std::optional<bool> fallback) {
  const Json& given = value(key);
  if (!given.is_null() && !given.is_boolean()) refuse(key, "true or false");
  if (!given.is_null()) return given.get<bool>();
  if (fallback) resolve(key, *fallback);
  return fallback.value_or(false);
}

std::string Settings::string(const std::string& key, const std::string& fallback) {
  const Json& given = value(key);
  std::string result = fallback;
  if (given.is_number() && overridden_.contains(key)) {
    result = overridden_.at(key);  // --set output=2024 names a folder
  } else if (!given.is_null()) {
    if (!given.is_string() || given.get_ref<const std::string&>().empty()) refuse(key, "a string that is not empty");
    result = given.get<std::string>();
  }
  if (!result.empty()) resolve(key, result);
  return result;
}

std::vector<std::string> Settings::strings(const std::string& key) {
  const Json& given = value(key);
  std::vector<std::string> result;
  if (given.is_null()) return result;
  for (const Json& item : given.is_array() ? given : Json::array({given})) {
    if (!item.is_string() || item.get_ref<const std::string&>().empty()) refuse(key, "a string or a list of strings");
    result.push_back(item.get<std::string>());
  }
  return result;
}

size_t Settings::choice(const std::string& key, const std::vector<std::string>& words) {
  const Json& given = value(key);
  const std::string word = given.is_string() ? given.get<std::string>() : "";
  const auto found = given.is_null() ? words.begin() : std::find(words.begin(), words.end(), word);
  if (found == words.end()) refuse(key, fmt::format("one of \"{}\"", fmt::join(words, "\", \"")));
  resolve(key, *found);
  return static_cast<size_t>(found - words.begin());
}

std::string Settings::advice_for(const std::string& name, const std::vector<std::string>& siblings) const {
  // The right name in the wrong section is a likelier slip than a misspelling.
  const auto moved = std::ranges::find(known_, name, last_part);
  if (moved != known_.end()) return fmt::format("did you mean {}?", *moved);
  if (const auto advice = advice_for_foreign_key(name)) return std::string(*advice);
  std::vector<std::string> close;
  std::ranges::copy_if(siblings, std::back_inserter(close),
                       [&](const std::string& other) { return is_close(name, other); });
  if (!close.empty()) return fmt::format("did you mean {}?", nearest_word(name, close));
  const std::set<std::string> sorted(siblings.begin(), siblings.end());
  return fmt::format("the keys here are {}", fmt::join(sorted, ", "));
}

void Settings::reject_unknown_keys() const { reject_unknown_keys(*given_, ""); }

void Settings::reject_unknown_keys(const Json& section, const std::string& prefix) const {
  std::vector<std::string> siblings;
  for (const std::string& key : known_) {
    if (key.starts_with(prefix))
      siblings.push_back(key.substr(prefix.size(), key.find('.', prefix.size()) - prefix.size()));
  }
  for (const auto& entry : section.items()) {
    const std::string key = prefix + entry.key();
    const bool is_setting = std::count(known_.begin(), known_.end(), key) > 0;
    if (std::count(siblings.begin(), siblings.end(), entry.key()) > 0) {
      if (!is_setting) reject_unknown_keys(entry.value(), key + ".");
      continue;
    }
    if (is_setting) {
      throw InputError("{}: unknown key \"{}\"; nest it, as {{\"{}\": {{\"{}\": ...}}}}", source_, key,
                       key.substr(0, key.find('.')), last_part(key));
    }
    throw InputError("{}: unknown key {}; {}", place_of(key), key, advice_for(entry.key(), siblings));
  }
}

}  // namespace finetune
