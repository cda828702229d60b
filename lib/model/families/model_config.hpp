// Typed access to a model's or an adapter's config file.
#pragma once

#include <memory>
#include <optional>

#include "core/json.hpp"
#include "tokenizer/tokenizer.hpp"

namespace finetune {

// A missing or null key gives the fallback, which is transformers' default. A wrong value is an InputError.
class ModelConfig {
 public:
  // With no keys.
  ModelConfig();
  explicit ModelConfig(const fs::path& path);

  // The object under `key`, which is empty if there is none.
  ModelConfig section(const std::string& key) const;

  // The same, with each key of the JSON object `defaults` that it lacks.
  ModelConfig with_defaults(std::string_view defaults) const;
  ModelConfig with_defaults(const ModelConfig& defaults) const;

  // Null for a key that is missing or null, which `keys` leaves out too.
  const Json* find(const std::string& key) const;
  std::vector<std::string> keys() const;
  bool has(const std::string& key) const { return find(key) != nullptr; }
  // For the few keys where null does not mean the default.
  bool is_null(const std::string& key) const;
  int64_t size(const std::string& key, int64_t fallback) const;
  // A size that may be 0.
  int64_t count(const std::string& key, int64_t fallback) const;
  // With no fallback the key is required.
  double positive(const std::string& key, std::optional<double> fallback) const;
  // A list of so many, which is required.
  std::vector<double> positives(const std::string& key, int64_t count) const;
  bool flag(const std::string& key, bool fallback) const;
  std::string text(const std::string& key, const std::string& fallback) const;
  std::vector<std::string> texts(const std::string& key) const;
  // One id or a list. Here null means none.
  std::vector<TokenId> tokens(const std::string& key, const std::vector<TokenId>& fallback) const;
  // A list of lists of ids, none of them empty.
  std::vector<std::vector<TokenId>> token_lists(const std::string& key) const;

  // Refuses the option unless it is absent or has the `implemented` value, written as JSON.
  void only(const std::string& key, std::string_view implemented) const;
  // The same for each item of a list.
  void only_each(const std::string& key, std::string_view implemented) const;
  [[noreturn]] void refuse(const std::string& key, std::string_view expected,
                           std::string_view remedy = "correct the file or choose another model") const;

 private:
  std::vector<TokenId> ids_in(const Json& list, const std::string& key) const;

  fs::path path_;
  std::string prefix_;  // of a section's keys, for messages
  std::shared_ptr<const Json> values_;
};

}  // namespace finetune
