#include "hub/dataset_layout.hpp"

#include <fmt/ranges.h>
#include <fnmatch.h>

#include <algorithm>
#include <array>
#include <map>
#include <optional>

#include "core/error.hpp"
#include "core/file.hpp"

namespace finetune {
namespace {

using Paths = std::vector<std::string>;
using Splits = std::map<std::string, Paths>;

// Where a split has files of several formats, the commonest is its data, and of equally common ones the first here.
const std::array<Paths, 7> kDataFormats{{{".parquet"},
                                         {".arrow", ".feather"},
                                         {".jsonl", ".json", ".ndjson"},
                                         {".csv"},
                                         {".tsv"},
                                         {".zip", ".tar", ".tgz"},
                                         {".txt", ".dialog"}}};

std::optional<size_t> format_of(std::string_view file) {
  const auto ends = [&](const std::string& extension) { return without_compression(file).ends_with(extension); };
  const auto* found =
      std::ranges::find_if(kDataFormats, [&](const Paths& all) { return std::ranges::any_of(all, ends); });
  return found == kDataFormats.end() ? std::nullopt : std::optional<size_t>(found - kDataFormats.begin());
}

Paths parts_of(std::string_view text, std::string_view separators) {
  Paths parts;
  while (!text.empty()) {
    const std::string_view part = text.substr(0, text.find_first_of(separators));
    if (!part.empty() && part != ".") parts.emplace_back(part);
    text.remove_prefix(std::min(part.size() + 1, text.size()));
  }
  return parts;
}

bool matches_glob(const Paths& path, const Paths& pattern) {
  // Whether the pattern so far matches each number of the path's parts.
  std::vector<char> reached(path.size() + 1);
  reached[0] = 1;
  for (const std::string& part : pattern) {
    if (part.starts_with("**")) std::fill(std::ranges::find(reached, 1), reached.end(), 1);
    if (part == "**") continue;
    for (size_t count = path.size(); count > 0; --count) {
      reached[count] = reached[count - 1] != 0 && fnmatch(part.c_str(), path[count - 1].c_str(), 0) == 0 ? 1 : 0;
    }
    reached[0] = 0;
  }
  return reached.back() != 0;
}

// Such files count only where a pattern spells them out.
bool is_passed_over(const Paths& path, const Paths& pattern) {
  static const Paths kMetadata{"config.json",       "dataset_info.json", "dataset_infos.json",
                               "dataset_dict.json", "dummy_data.zip",    "state.json",
                               "README.txt",        "LICENSE.txt",       "requirements.txt"};
  return std::ranges::any_of(path, [&](const std::string& part) {
    const bool special = part.starts_with('.') || (part.starts_with("__") && &part != &path.back()) ||
                         std::ranges::count(kMetadata, part) > 0;
    return special && std::ranges::count(pattern, part) == 0;
  });
}

Paths data_matching(const Paths& files, const std::string& glob) {
  const Paths pattern = parts_of(glob, "/");
  Paths found;
  for (const std::string& file : files) {
    const Paths path = parts_of(file, "/");
    if (matches_glob(path, pattern) && format_of(file) && !is_passed_over(path, pattern)) found.push_back(file);
  }
  return found;
}

Paths of_commonest_format(Paths files) {
  std::array<int64_t, std::tuple_size_v<decltype(kDataFormats)>> counts{};
  for (const std::string& file : files) ++counts[format_of(file).value()];
  const auto commonest = static_cast<size_t>(std::ranges::max_element(counts) - counts.begin());
  std::erase_if(files, [&](const std::string& file) { return format_of(file) != commonest; });
  return files;
}

// The splits whose usual words occur in `names`.
void add_by_keyword(std::string_view names, const std::string& file, Splits& splits) {
  static const Splits kKeywords{{"train", {"train", "training"}},
                                {"validation", {"validation", "valid", "dev", "val"}},
                                {"test", {"test", "testing", "eval", "evaluation"}}};
  const Paths words = parts_of(names, "/-._ 0123456789");
  for (const auto& [split, keywords] : kKeywords) {
    if (std::ranges::find_first_of(words, keywords) != words.end()) splits[split].push_back(file);
  }
}

// The hub's conventions, of which the first that fits any file holds. `files` lie in a folder of `prefix` characters.
Splits splits_by_name(const Paths& files, size_t prefix) {
  constexpr const char* kShard = "-[0-9][0-9][0-9][0-9][0-9]-of-[0-9][0-9][0-9][0-9][0-9]*.*";
  Splits sharded;
  Splits by_folder;
  Splits by_file;
  for (const std::string& file : files) {
    const fs::path path = file.substr(prefix);
    const std::string name = path.filename();
    for (size_t dash = name.find('-', 1); path.parent_path() == "data" && dash != name.npos;
         dash = name.find('-', dash + 1)) {
      if (fnmatch(kShard, name.c_str() + dash, 0) != 0) continue;
      sharded[name.substr(0, dash)].push_back(file);
      break;
    }
    add_by_keyword(path.parent_path().native(), file, by_folder);
    add_by_keyword(name, file, by_file);
  }
  return !sharded.empty() ? sharded : !by_folder.empty() ? by_folder : by_file;
}

std::string listed(const Paths& names) { return fmt::format("{:.400}", fmt::format("{}", fmt::join(names, ", "))); }

CardConfig choose_config(const std::string& shown, const std::vector<CardConfig>& configs, const std::string& subset) {
  if (configs.empty()) {
    if (subset.empty() || subset == "default") return {};
    throw InputError("{}: its card names no subsets; remove \"subset\", or add the subset's folder to the path", shown);
  }
  Paths names;
  for (const CardConfig& config : configs) {
    const bool usual = configs.size() == 1 || config.is_default || config.name == "default";
    if (subset.empty() ? usual : config.name == subset) return config;
    names.push_back(config.name);
  }
  throw InputError("{}: has {}; set \"subset\" (or --subset) to one of {}", shown,
                   subset.empty() ? "several subsets" : fmt::format("no subset \"{}\"", subset), listed(names));
}

// A script's own inputs, such as lists of addresses, are not the data.
void refuse_script(const std::string& shown, const Paths& files, bool has_other_files) {
  const std::string own = fs::path(shown.substr(0, shown.find('@'))).filename().string() + ".py";
  const auto script = std::ranges::find_if(files, [&](const std::string& file) {
    return file == own || (!has_other_files && file.ends_with(".py") && file.find('/') == file.npos);
  });
  if (script == files.end()) return;
  throw InputError(
      "{}: is made by the Python script {}, which this program does not run; use a copy of the data set "
      "in Parquet or JSON Lines",
      shown, *script);
}

}  // namespace

std::string_view without_compression(std::string_view file) {
  for (const std::string_view extension : {".gz", ".gzip", ".zst", ".zstd", ".xz", ".bz2", ".lz4"}) {
    if (file.ends_with(extension)) return without_compression(file.substr(0, file.size() - extension.size()));
  }
  return file;
}

bool has_data_extension(std::string_view file) { return format_of(file) || without_compression(file) != file; }

std::vector<std::string> data_files_at(const std::vector<std::string>& files, const std::string& path) {
  if (std::ranges::binary_search(files, path)) return {path};
  const Paths found = data_matching(files, path);
  return of_commonest_format(found.empty() ? data_matching(files, path + "/**") : found);
}

std::string choose_split_name(const std::string& shown, const std::vector<std::string>& splits,
                              const SplitRequest& request) {
  const Paths usual = request.for_training ? Paths{"train"} : Paths{"validation", "valid", "dev", "test"};
  for (const std::string& name : request.split.empty() ? usual : Paths{request.split}) {
    if (std::ranges::count(splits, name) > 0) return name;
  }
  if (request.split.empty() && splits.size() == 1) return splits.front();
  throw InputError("{}: has no split \"{}\"; set \"split\" (or --split) to one of {}{}", shown,
                   request.split.empty() ? usual.front() : request.split, listed(splits),
                   request.split.ends_with(']') ? ", and take its first rows with \"limit\"" : "");
}

ChosenSplit choose_split(const std::string& shown, const std::vector<std::string>& files,
                         const std::vector<CardConfig>& configs, const SplitRequest& request) {
  if (configs.empty() && !request.subset.empty()) refuse_script(shown, files, /*has_other_files=*/true);
  const CardConfig config = choose_config(shown, configs, request.subset);
  std::string folder;
  for (const std::string& part : parts_of(config.folder, "/")) folder += part + "/";
  Splits splits;
  for (const CardSplit& split : config.splits) splits[split.name];
  if (splits.empty()) {
    const Paths data = data_matching(files, folder + "**");
    splits = splits_by_name(data, folder.size());
    if (splits.empty()) refuse_script(shown, files, !data.empty());
    if (splits.empty()) splits["train"] = data;
  }
  Paths names;
  for (const auto& split : splits) names.push_back(split.first);
  const std::string name = choose_split_name(shown, names, request);
  Paths& found = splits[name];
  for (const CardSplit& split : config.splits) {
    for (const std::string& pattern : split.name == name ? split.patterns : Paths()) {
      const Paths more = data_matching(files, folder + pattern);
      if (more.empty() && pattern.find_first_of("*?[") == pattern.npos) {
        throw InputError("{}: its card names {:.200}, which is not among its data files; name the files by their path",
                         shown, pattern);
      }
      found.insert(found.end(), more.begin(), more.end());
    }
  }
  if (found.empty()) {
    throw InputError("{}: the split {} has no Parquet, Arrow, JSON, CSV or text files; choose a data set of text",
                     shown, name);
  }
  return {config.name, name, of_commonest_format(std::move(found))};
}

}  // namespace finetune
