#include "hub/hub_cache.hpp"

#include <sys/file.h>

#include <cerrno>
#include <nlohmann/json.hpp>

#include "core/error.hpp"
#include "core/json.hpp"
#include "core/log.hpp"
#include "formats/json_node.hpp"

namespace finetune {
namespace {

constexpr std::string_view kNotServedNote = "not served\n";
constexpr std::string_view kExpectedNote = "expected\n";

std::string folder_name(std::string repository, RepositoryKind kind) {
  if (const size_t slash = repository.find('/'); slash != std::string::npos) repository.replace(slash, 1, "--");
  return (kind == RepositoryKind::model ? "models--" : "datasets--") + repository;
}

void check_written(const fs::path& path, const std::error_code& error) {
  if (!error) return;
  throw RunError("{}: cannot write to the model cache: {}; set HF_HOME to a folder that you can write to",
                 path.string(), error.message());
}

void make_parent(const fs::path& path) {
  std::error_code error;
  fs::create_directories(path.parent_path(), error);
  check_written(path.parent_path(), error);
}

bool is_file(const fs::path& path) {
  std::error_code unknown;
  return fs::is_regular_file(path, unknown);
}

// For notes that only save a later request, so that a cache which cannot be written still serves what it holds.
void write_if_possible(const fs::path& path, std::string_view contents) {
  try {
    make_parent(path);
    write_file_atomically(path, contents);
  } catch (const RunError&) {
    return;
  }
}

// Nothing when there is no list, or one that cannot be read, which huggingface_hub ignores too.
std::optional<JsonNode> read_tree(const fs::path& tree) {
  if (!is_file(tree)) return std::nullopt;
  try {
    const JsonNode list = JsonNode::read(tree);
    if (list.at("format_version").count() != 1 || !list.at("files").is_object()) return std::nullopt;
    return list.at("files");
  } catch (const InputError&) {
    return std::nullopt;
  }
}

}  // namespace

bool is_hexadecimal(std::string_view text, size_t digits) {
  return text.size() == digits && text.find_first_not_of("0123456789abcdef") == std::string_view::npos;
}

HubCache::HubCache(const fs::path& root, const std::string& repository, RepositoryKind kind)
    : folder_(root / folder_name(repository, kind)), locks_(root / ".locks" / folder_.filename()) {}

std::optional<std::string> HubCache::commit_of(const std::string& revision) const {
  const fs::path ref = folder_ / "refs" / revision;
  if (!is_file(ref)) return std::nullopt;
  std::string commit = read_file(ref);
  commit.erase(commit.find_last_not_of(" \r\n") + 1);
  if (!is_commit_id(commit)) return std::nullopt;
  return commit;
}

void HubCache::set_commit_of(const std::string& revision, const std::string& commit) const {
  if (commit_of(revision) != commit) write_if_possible(folder_ / "refs" / revision, commit);
}

bool HubCache::has_snapshot(const std::string& commit) const {
  std::error_code unknown;
  return fs::is_directory(folder_ / "snapshots" / commit, unknown);
}

std::optional<fs::path> HubCache::find(const std::string& commit, const std::string& file) const {
  fs::path path = folder_ / "snapshots" / commit / file;
  if (!is_file(path)) return std::nullopt;
  return path;
}

HubCache::Record HubCache::record_of(const std::string& commit, const std::string& file) const {
  if (is_file(folder_ / ".no_exist" / commit / file)) return Record::absent;
  if (const auto listed = read_tree(folder_ / "trees" / (commit + ".json"))) {
    return listed->has(file) ? Record::expected : Record::absent;
  }
  std::error_code unknown;
  if (fs::is_symlink(folder_ / "snapshots" / commit / file, unknown)) return Record::expected;
  const fs::path note = folder_ / ".finetune" / commit / file;
  if (!is_file(note)) return Record::none;
  return read_file(note) == kNotServedNote ? Record::not_served : Record::expected;
}

void HubCache::note(const std::string& commit, const std::string& file, Record record) const {
  if (record_of(commit, file) == record) return;
  // Python trusts .no_exist for ever, so only the hub's own word goes there.
  if (record == Record::absent) return write_if_possible(folder_ / ".no_exist" / commit / file, "");
  write_if_possible(folder_ / ".finetune" / commit / file, record == Record::expected ? kExpectedNote : kNotServedNote);
}

std::optional<std::vector<std::string>> HubCache::listing(const std::string& commit) const {
  for (const char* lists : {".finetune", "trees"}) {
    const std::optional<JsonNode> tree = read_tree(folder_ / lists / (commit + ".json"));
    if (!tree) continue;
    std::vector<std::string> files;
    tree->for_each_member([&](const std::string& file, const JsonNode&) { files.push_back(file); });
    return files;
  }
  return std::nullopt;
}

void HubCache::set_listing(const std::string& commit, const std::vector<std::string>& files) const {
  std::string members;
  for (const std::string& file : files)
    members += fmt::format("{}{}: {{}}", members.empty() ? "" : ",\n", dump_json(file));
  write_if_possible(folder_ / ".finetune" / (commit + ".json"),
                    fmt::format("{{\"format_version\": 1, \"files\": {{\n{}\n}}}}\n", members));
}

File HubCache::lock_blob(const std::string& etag, const std::string& file) const {
  const fs::path path = locks_ / (etag + ".lock");
  make_parent(path);
  make_parent(blob(etag));
  File lock(path, File::Mode::update);
  // The lock only saves traffic, so where the file system has none this goes on without.
  if (::flock(lock.descriptor(), LOCK_EX | LOCK_NB) != 0 && errno == EWOULDBLOCK) {
    log::info("waiting for another process to finish downloading {}", file);
    while (::flock(lock.descriptor(), LOCK_EX) != 0 && errno == EINTR) continue;
  }
  return lock;
}

fs::path HubCache::publish(const std::string& commit, const std::string& file, const std::string& etag) const {
  fs::path link = folder_ / "snapshots" / commit / file;
  make_parent(link);
  std::error_code error;
  if (fs::is_symlink(link, error) && !is_file(link)) fs::remove(link, error);
  fs::create_symlink(blob(etag).lexically_relative(link.parent_path()), link, error);
  // Mounted buckets and drives often have no links. Another process may do either step first.
  if (error && !is_file(link)) fs::rename(blob(etag), link, error);
  if (!is_file(link)) check_written(link, error);
  return link;
}

}  // namespace finetune
