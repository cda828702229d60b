#include "formats/checksums.hpp"

#include <zlib.h>

#include <algorithm>
#include <nlohmann/json.hpp>
#include <vector>

#include "core/arithmetic.hpp"
#include "core/error.hpp"
#include "core/json.hpp"
#include "core/wording.hpp"
#include "formats/json_node.hpp"
#include "formats/model_file.hpp"

namespace finetune {
namespace {

[[noreturn]] void fail_checksum(const fs::path& path, std::string_view symptom) {
  throw Damaged("{}: is damaged: {}; use an earlier checkpoint, or copy this one again", path.string(), symptom);
}

// A link to a disk that is not mounted is present, and fails when it is opened.
void require_present(const fs::path& path) {
  if (!fs::exists(fs::symlink_status(path))) fail_checksum(path, "it is missing");
}

}  // namespace

void Checksum::add(const void* data, int64_t count) {
  // zlib takes a null pointer as a request to start again.
  if (count == 0) return;
  crc32 = static_cast<uint32_t>(crc32_z(crc32, static_cast<const Bytef*>(data), static_cast<size_t>(count)));
  bytes += count;
}

void Checksum::append(const Checksum& later) {
  crc32 = static_cast<uint32_t>(crc32_combine(crc32, later.crc32, later.bytes));
  bytes += later.bytes;
}

Checksum checksum_of(std::string_view text) {
  Checksum checksum;
  checksum.add(text);
  return checksum;
}

Checksum checksum_of_file(const fs::path& path) {
  const File file(path, File::Mode::read);
  const int64_t bytes = file.size();
  Checksum found;
  std::vector<char> block(static_cast<size_t>(std::min(bytes, kMiB)));
  while (found.bytes < bytes) {
    const int64_t count = std::min(kMiB, bytes - found.bytes);
    file.read_at(found.bytes, block.data(), count);
    found.add(block.data(), count);
  }
  return found;
}

Json checksums_json(const Checksums& checksums) {
  Json list = Json::object();
  for (const auto& [name, sum] : checksums) list[name] = {{"bytes", sum.bytes}, {"crc32", sum.crc32}};
  return list;
}

void write_checksums(const fs::path& folder, const Checksums& checksums) {
  write_file_atomically(folder / kChecksumsFile, dump_json(checksums_json(checksums), 1) + "\n");
}

Checksums parse_checksums(const JsonNode& list) {
  Checksums checksums;
  list.for_each_member([&](const std::string& name, const JsonNode& entry) {
    if (!stays_inside(name)) entry.fail("is outside the folder");
    if (entry.at("crc32").count() > UINT32_MAX) entry.fail("has no valid CRC-32");
    checksums[name] = {entry.at("bytes").count(), static_cast<uint32_t>(entry.at("crc32").count())};
  });
  return checksums;
}

Checksums read_checksums(const fs::path& folder) {
  const fs::path path = folder / kChecksumsFile;
  require_present(path);
  const std::string text = read_file(path);
  try {
    return parse_checksums(JsonNode::parse(text, path));
  } catch (const InputError&) {
    fail_checksum(path, "it is not a list of checksums");
  }
}

const Checksum& listed_checksum(const Checksums& checksums, const fs::path& folder, const std::string& name) {
  const auto found = checksums.find(name);
  if (found == checksums.end()) fail_checksum(folder / kChecksumsFile, "it does not list " + name);
  return found->second;
}

void verify_file(const fs::path& path, const Checksum& expected) {
  require_present(path);
  if (const int64_t bytes = File(path, File::Mode::read).size(); bytes != expected.bytes) {
    fail_checksum(path, fmt::format("it has {}, not {}", format_count(bytes, "byte"), format_count(expected.bytes)));
  }
  if (checksum_of_file(path) != expected) fail_checksum(path, "its checksum is wrong");
}

void verify_if_listed(const fs::path& path) {
  if (!fs::exists(path.parent_path() / kChecksumsFile)) return;
  const Checksums checksums = read_checksums(path.parent_path());
  if (const auto found = checksums.find(path.filename()); found != checksums.end()) verify_file(path, found->second);
}

}  // namespace finetune
