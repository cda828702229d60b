#include "data/readers/data_files.hpp"

#include <glob.h>

#include <algorithm>
#include <array>
#include <memory>

#include "core/error.hpp"
#include "core/pipes.hpp"
#include "data/readers/text_stream.hpp"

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

// What people, the hub and their tools put beside data.
bool describes_data(const fs::path& path) {
  static constexpr std::array kDocuments{"readme", "read_me", "license", "licence", "copying", "notice", "citation"};
  static constexpr std::array kTextExtensions{"", ".md", ".markdown", ".txt", ".rst", ".cff", ".bib", ".html", ".pdf"};
  static constexpr std::array kMetadata{
      "dataset_info.json", "dataset_infos.json", "dataset_dict.json", "dataset-metadata.json",
      "thumbs.db",         "desktop.ini",        "nohup.out",         "__macosx"};
  const auto among = [](const auto& names, const fs::path& name) {
    return std::find(names.begin(), names.end(), lower_case(name.native())) != names.end();
  };
  const std::string stem = lower_case(path.stem().native());
  const bool document = among(kDocuments, stem) || stem.starts_with("readme") || stem.starts_with("license-");
  return (document && among(kTextExtensions, path.extension()) && !fs::is_directory(path)) ||
         among(kMetadata, path.filename());
}

// The search for one pattern's files.
class FileSearch {
 public:
  FileSearch(const std::string& pattern, std::vector<fs::path> not_data) {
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
    if (!describes_data(path)) return true;
    if (!fs::is_directory(path)) descriptions.push_back(path);
    return false;
  }

  // `above` holds the folders on the way here, since a link back to one would give its files again and again.
  void add(const fs::path& path, std::vector<fs::path> above) {
    if (!fs::is_directory(path)) return found.push_back(path);
    above.push_back(fs::canonical(path));
    if (std::count(above.begin(), above.end(), above.back()) > 1) return;
    std::vector<fs::path> entries{fs::directory_iterator(path), fs::directory_iterator()};
    std::sort(entries.begin(), entries.end());
    for (const fs::path& entry : entries) {
      if (!entry.filename().string().starts_with('.') && is_data(entry)) add(entry, above);
    }
  }

  std::vector<fs::path> not_data_;
};

}  // namespace

DataFiles::DataFiles(std::vector<std::string> given, const std::vector<fs::path>& not_data)
    : patterns(std::move(given)) {
  for (const std::string& pattern : patterns) {
    const FileSearch search(pattern, not_data);
    if (search.found.empty()) {
      throw InputError("{}: {}; check the path", pattern,
                       expand_glob(pattern).empty() ? "no such file" : "holds no files that could be this data");
    }
    paths.insert(paths.end(), search.found.begin(), search.found.end());
    left_out.insert(left_out.end(), search.descriptions.begin(), search.descriptions.end());
  }
  for (const fs::path& path : paths) keep_if_pipe(path);
}

std::vector<fs::path> files_matching(const std::string& pattern) { return FileSearch(pattern, {}).found; }

bool lies_inside(const fs::path& path, const fs::path& folder) {
  return starts_with_path(real_path(path), real_path(folder));
}

}  // namespace finetune
