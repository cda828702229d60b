#include "data/readers/data_files.hpp"

#include <glob.h>

#include <algorithm>
#include <memory>

#include "core/error.hpp"
#include "core/pipes.hpp"
#include "data/readers/dataset_files.hpp"
#include "data/readers/file_formats.hpp"

namespace finetune {
namespace {

// Only the part of the path that does not exist as written is a pattern: a folder may well be called "[old]".
fs::path literal_part(fs::path path) {
  while (path.has_relative_path() && !fs::exists(path)) path = path.parent_path();
  return path;
}

std::string glob_pattern(const fs::path& path) {
  const fs::path literal = literal_part(path);
  std::string pattern;
  for (const char letter : literal.string()) {
    if (std::string_view("*?[\\").find(letter) != std::string_view::npos) pattern += '\\';
    pattern += letter;
  }
  return pattern + path.string().substr(literal.string().size());
}

std::vector<fs::path> expand_glob(const std::string& pattern) {
  glob_t found{};
  const std::unique_ptr<glob_t, void (*)(glob_t*)> owner(&found, globfree);
  if (glob(glob_pattern(pattern).c_str(), 0, nullptr, &found) != 0) return {};
  return {found.gl_pathv, found.gl_pathv + found.gl_pathc};
}

fs::path real_path(const fs::path& path) {
  // A pipe's link leads to no path.
  std::error_code no_path;
  const fs::path absolute = fs::current_path() / path;
  const fs::path real = fs::weakly_canonical(absolute, no_path);
  return no_path ? absolute.lexically_normal() : real;
}

bool starts_with_path(const fs::path& path, const fs::path& start) {
  const fs::path relative = path.lexically_relative(start);
  return !relative.empty() && *relative.begin() != "..";
}

// The search for one pattern's files.
class FileSearch {
 public:
  FileSearch(const std::string& pattern, std::vector<fs::path> not_data, SplitRequest request)
      : request_(std::move(request)) {
    const fs::path start = literal_part(pattern);
    // The log may well be redirected into the folder.
    not_data.insert(not_data.end(), {"/proc/self/fd/1", "/proc/self/fd/2"});
    for (const fs::path& path : not_data) {
      if (!lies_inside(start, path)) not_data_.push_back(real_path(path));
    }
    for (const fs::path& match : expand_glob(pattern)) {
      if (start == pattern || is_data(match)) add(match, {});
    }
    // Whoever asks for nothing but READMEs means them.
    if (found.empty()) std::swap(found, descriptions);
  }

  std::vector<fs::path> found;
  std::vector<fs::path> descriptions;

 private:
  bool is_data(const fs::path& path) {
    const fs::path real = real_path(path);
    const auto holds_it = [&](const fs::path& other) { return starts_with_path(real, other); };
    std::error_code unreadable;
    if (std::any_of(not_data_.begin(), not_data_.end(), holds_it) || fs::exists(path / kLockFile, unreadable))
      return false;
    if (!describes_data(path, fs::is_directory(path))) return true;
    if (!fs::is_directory(path)) descriptions.push_back(path);
    return false;
  }

  // `above` holds the folders on the way here, since a link back to one would give its files again and again.
  void add(const fs::path& path, std::vector<fs::path> above) {
    if (!fs::is_directory(path)) return found.push_back(path);
    if (is_saved_dataset(path)) {
      const std::vector<fs::path> shards = saved_dataset_files(path, request_);
      found.insert(found.end(), shards.begin(), shards.end());
      return;
    }
    above.push_back(fs::canonical(path));
    if (std::count(above.begin(), above.end(), above.back()) > 1) return;
    std::vector<fs::path> entries{fs::directory_iterator(path), fs::directory_iterator()};
    std::sort(entries.begin(), entries.end());
    for (const fs::path& entry : entries) {
      if (!entry.filename().string().starts_with('.') && is_data(entry)) add(entry, above);
    }
  }

  SplitRequest request_;
  std::vector<fs::path> not_data_;
};

DatasetFiles local_files(const DataEntry& entry, const SplitRequest& request, const FileChoice& choice,
                         std::vector<fs::path>& left_out) {
  if (!(request.subset.empty() && request.split.empty()) && !is_saved_dataset(entry.path)) {
    return cloned_dataset_files(entry.path, request);
  }
  const FileSearch search(entry.path, choice.not_data, request);
  if (search.found.empty()) {
    throw InputError("{}: {}; check the path", entry.path,
                     expand_glob(entry.path).empty() ? "no such file" : "holds no files that could be this data");
  }
  left_out.insert(left_out.end(), search.descriptions.begin(), search.descriptions.end());
  return {.names = {search.found.begin(), search.found.end()}, .fetch = [](const std::string& name) { return name; }};
}

// Reads on through the files that the entry has so far.
bool reaches_limit(EntryReader& reader) {
  while (const std::shared_ptr<OpenFile> file = reader.next_file()) {
    while (file->records && reader.next_record(*file)) continue;
    while (!file->records && !reader.at_limit() && !file->text.peek(1).empty()) {
      reader.allowed_part(file->text.take(std::string_view::npos));
    }
  }
  return reader.at_limit();
}

}  // namespace

DataFiles::DataFiles(const std::vector<DataEntry>& entries, const FileChoice& choice) {
  for (const DataEntry& entry : entries) {
    const SplitRequest request{entry.subset, entry.split, choice.for_training};
    const DatasetFiles files =
        entry.is_on_hub() ? hub_dataset_files(entry, request) : local_files(entry, request, choice, left_out);
    DataSource source{.entry = entry, .commit = files.commit};
    EntryReader counter(source, choice.read);
    for (const std::string& name : files.names) {
      if (entry.limit > 0 && reaches_limit(counter)) break;
      keep_if_pipe(source.paths.emplace_back(files.fetch(name)));
    }
    if (!files.choice.empty()) choices.push_back(fmt::format("Reading {}: {}", entry.path, files.choice));
    patterns.push_back(entry.path);
    paths.insert(paths.end(), source.paths.begin(), source.paths.end());
    sources.push_back(source);
  }
}

DataFiles::DataFiles(const std::vector<std::string>& typed, const ReadOptions& options)
    : DataFiles(parse_typed_entries(typed), FileChoice{.read = options}) {}

std::vector<fs::path> files_matching(const std::string& pattern) {
  try {
    return FileSearch(pattern, {}, {}).found;
  } catch (const InputError&) {
    return {};
  }
}

bool lies_inside(const fs::path& path, const fs::path& folder) {
  return starts_with_path(real_path(path), real_path(folder));
}

}  // namespace finetune
