// The length and CRC-32 of each file in a folder, kept in a list beside them.
#pragma once

#include <map>
#include <string>

#include "core/error.hpp"
#include "core/json.hpp"

namespace finetune {

class JsonNode;

// A file is not as its list says. Failing to read one is another matter, which may pass.
class Damaged : public InputError {
 public:
  using InputError::InputError;
};

struct Checksum {
  int64_t bytes = 0;
  uint32_t crc32 = 0;

  void add(const void* data, int64_t count);
  void add(std::string_view text) { add(text.data(), std::ssize(text)); }
  // As if `later`'s bytes had been added.
  void append(const Checksum& later);
  bool operator==(const Checksum&) const = default;
};

Checksum checksum_of(std::string_view text);
Checksum checksum_of_file(const fs::path& path);

// By the path inside the folder.
using Checksums = std::map<std::string, Checksum>;
constexpr const char* kChecksumsFile = "checkpoint-checksums.json";

Json checksums_json(const Checksums& checksums);
Checksums parse_checksums(const JsonNode& list);
void write_checksums(const fs::path& folder, const Checksums& checksums);
Checksums read_checksums(const fs::path& folder);

// The entry for `name` in the list of `folder`. Its absence is Damaged.
const Checksum& listed_checksum(const Checksums& checksums, const fs::path& folder, const std::string& name);

// Reads the whole file. A difference is Damaged.
void verify_file(const fs::path& path, const Checksum& expected);
// The same, if there is a list beside the file and it names the file.
void verify_if_listed(const fs::path& path);

}  // namespace finetune
