// Typed access to the keys of a run's JSON, with command-line overrides. It remembers every key it is asked for, which
// gives both the resolved config and the list of known keys.
#pragma once

#include <map>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "core/json.hpp"

namespace finetune {

// A config's values, in one object.
Json dotted_keys(const Json& config);

// Keys are dotted paths. A missing or null key gives the fallback, and a wrong value is an InputError.
class Settings {
 public:
  // `overrides` are "key=value", where the value is JSON or a bare string. `source` names the text in messages.
  Settings(std::string_view text, std::string source, const std::vector<std::string>& overrides);
  ~Settings();

  struct Range {
    double least;
    double most;
    const char* description;
  };

  std::optional<int64_t> integer(const std::string& key, int64_t least, std::optional<int64_t> fallback);
  std::optional<double> number(const std::string& key, const Range& range, std::optional<double> fallback);
  bool boolean(const std::string& key, std::optional<bool> fallback);
  std::string string(const std::string& key, const std::string& fallback = "");
  // A string or a list of them.
  std::vector<std::string> strings(const std::string& key);
  // The index of the value among `words`. The first is the fallback.
  size_t choice(const std::string& key, const std::vector<std::string>& words);
  // Whether a section is present. If so, read its keys.
  bool has_section(const std::string& key);
  // For keys of other forms. Null when missing.
  const Json& value(const std::string& key);

  // The same, without making the key known.
  const Json& find(const std::string& key) const;
  bool is_given(const std::string& key) const;
  // As if the text had said so.
  void give(const std::string& key, const Json& value);

  // Replaces what `resolved` shows for the key.
  void resolve(const std::string& key, const Json& value);
  std::string resolved() const;

  void reject_unknown_keys() const;
  [[noreturn]] void refuse(const std::string& key, std::string_view expected) const;
  // The source, or else "--set".
  std::string place_of(const std::string& key) const;
  const std::string& source() const { return source_; }

 private:
  void apply_override(const std::string& assignment);
  void reject_unknown_keys(const Json& section, const std::string& prefix) const;
  std::string advice_for(const std::string& name, const std::vector<std::string>& siblings) const;

  std::string source_;
  std::unique_ptr<Json> given_;
  std::unique_ptr<Json> resolved_;
  std::map<std::string, std::string> overridden_;  // each key's value as typed
  std::vector<std::string> known_;
};

}  // namespace finetune
