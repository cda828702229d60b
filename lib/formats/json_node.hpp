// Typed access to the JSON in a model's files, which may hold hundreds of thousands of keys. A value of the wrong
// type is an InputError naming the file and the way to the value.
#pragma once

#include <cstdint>
#include <functional>
#include <memory>
#include <nlohmann/json_fwd.hpp>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "core/file.hpp"

namespace finetune {

class JsonNode {
 public:
  static JsonNode parse(std::string_view text, std::string source);
  static JsonNode read(const fs::path& path);

  bool is_text() const;
  bool is_integer() const;
  bool is_list() const;
  bool is_object() const;

  const std::string& text() const;
  // A whole number that is not negative.
  std::int64_t count() const;
  double number() const;
  std::vector<JsonNode> items() const;
  // Visits an object's members in the order of their keys, leaving out those that are null.
  void for_each_member(const std::function<void(const std::string& key, const JsonNode& value)>& visit) const;

  // True even when the value is null.
  bool has(const std::string& key) const;
  // Nothing when the key is absent or null.
  std::optional<JsonNode> find(const std::string& key) const;
  JsonNode at(const std::string& key) const;
  bool flag_or(const std::string& key, bool fallback) const;
  std::string text_or(const std::string& key, const std::string& fallback) const;

  // "tokenizer.json: model.type".
  std::string where() const;
  // Reports that the file is damaged here. `problem` continues a sentence about this value.
  [[noreturn]] void fail(std::string_view problem) const;

 private:
  struct Document;

  JsonNode(std::shared_ptr<const Document> document, const nlohmann::json* value)
      : document_(std::move(document)), value_(value) {}

  std::shared_ptr<const Document> document_;
  const nlohmann::json* value_;
};

}  // namespace finetune
