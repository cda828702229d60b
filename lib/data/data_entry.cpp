#include "data/data_entry.hpp"

#include <fmt/ranges.h>

#include <algorithm>
#include <array>
#include <nlohmann/json.hpp>

#include "core/error.hpp"
#include "core/strict_json.hpp"
#include "hub/dataset_layout.hpp"
#include "hub/hub_name.hpp"

namespace finetune {
namespace {

// What is not there to be read, and looks like no misspelt file.
bool can_only_be_hub_name(const std::string& path, const fs::path& base) {
  const std::optional<HubName> name = HubName::parse(path);
  const size_t slash = name ? name->repository.find('/') : std::string::npos;
  std::error_code unknown;
  return slash != std::string::npos && !has_data_extension(path) && !fs::exists(base / path.substr(0, slash), unknown);
}

std::string locate_entry(const std::string& path, const fs::path& base, const std::string& where) {
  if (path.starts_with("hf://")) {
    if (DatasetName::parse(path)) return path;
    throw InputError("{}: {:.100} names no hub data set; write {}OWNER/NAME, with any @REVISION and /PATH after it",
                     where, path, kDatasetPrefix);
  }
  // An address is not shown, since it may hold a password or a signature.
  if (path.starts_with("http://") || path.starts_with("https://")) {
    throw InputError("{}: is a web address; download the file, or name a hub data set as OWNER/NAME", where);
  }
  return can_only_be_hub_name(path, base) ? std::string(kDatasetPrefix) + path : (base / expand_home(path)).string();
}

bool is_filled_text(const Json& value) { return value.is_string() && !value.get_ref<const std::string&>().empty(); }

}  // namespace

bool DataEntry::is_on_hub() const { return path.starts_with(kDatasetPrefix); }

DataEntry parse_data_entry(const Json& given, const fs::path& base, const std::string& where) {
  if (is_filled_text(given)) return {.path = locate_entry(given.get<std::string>(), base, where)};
  if (!given.is_object() || !is_filled_text(given.value("path", Json()))) {
    throw InputError(R"({} must be a string, an object with a "path", or a list of them, not {:.80})", where,
                     dump_json(given));
  }
  DataEntry entry = parse_data_entry(given["path"], base, where);
  for (const auto& member : given.items()) {
    const std::string& key = member.key();
    const Json& value = member.value();
    const auto require = [&](bool holds, std::string_view expected) {
      if (!holds) throw InputError("{}: an entry's {} must be {}, not {:.80}", where, key, expected, dump_json(value));
    };
    if (key == "path" || value.is_null()) continue;
    if (key == "weight") {
      require(value.is_number() && value >= 1e-9 && value <= 1e15, "a number above 0");
      entry.weight = value.get<double>();
    } else if (key == "limit") {
      require(value.is_number() && value >= 1 && value <= 1e15 && value == value.get<int64_t>(),
              "a whole number, at least 1");
      entry.limit = value.get<int64_t>();
    } else if (key == "subset" || key == "split") {
      require(is_filled_text(value), "a name");
      (key == "subset" ? entry.subset : entry.split) = value.get<std::string>();
    } else if (key == "columns") {
      entry.columns = parse_columns(value, where + ": an entry's columns");
    } else {
      throw InputError(
          "{}: unknown key {:.60} in an entry; the keys are path, weight, columns, subset, split and limit", where,
          key);
    }
  }
  return entry;
}

Json data_entry_json(const DataEntry& entry) {
  Json json{{"path", entry.path}};
  if (!entry.subset.empty()) json["subset"] = entry.subset;
  if (!entry.split.empty()) json["split"] = entry.split;
  if (entry.limit > 0) json["limit"] = entry.limit;
  if (entry.weight) json["weight"] = *entry.weight;
  if (entry.columns) json["columns"] = columns_json(*entry.columns);
  return json.size() == 1 ? Json(entry.path) : json;
}

Json typed_data_entry(const std::string& typed) {
  std::error_code unknown;
  return typed.starts_with('{') && !fs::exists(typed, unknown) ? parse_strict_json(typed, "the data") : Json(typed);
}

std::string typed_entry_with(const std::string& typed, const char* key, const std::string& value) {
  Json entry = typed_data_entry(typed);
  if (entry.is_string()) entry = {{"path", typed}};
  entry.emplace(key, value);
  return dump_json(entry);
}

std::vector<DataEntry> parse_typed_entries(const std::vector<std::string>& typed) {
  std::vector<DataEntry> entries;
  entries.reserve(typed.size());
  for (const std::string& one : typed) entries.push_back(parse_data_entry(typed_data_entry(one), {}, "the data"));
  return entries;
}

Columns parse_columns(const Json& given, const std::string& where) {
  static constexpr std::array kOurs{
      "text",      "prompt", "completion",     "instruction",     "input",           "context",   "output", "response",
      "history",   "system", "messages",       "conversations",   "tools",           "documents", "label",  "weight",
      "input_ids", "labels", "attention_mask", "completion_mask", "assistant_masks", "loss_mask", "chosen", "rejected"};
  const auto is_ours = [](const Json& name) {
    return name.is_string() && std::ranges::count(kOurs, name.get<std::string>()) > 0;
  };
  const auto is_column = [](const Json& name) { return name.is_null() || is_filled_text(name); };
  if (!given.is_object() || !std::all_of(given.begin(), given.end(), is_column)) {
    throw InputError(R"({} must map our fields to the file's, as {{"prompt": "question"}} does, not be {:.80})", where,
                     dump_json(given));
  }
  Columns columns;
  for (const auto& [ours, theirs] : given.items()) {
    if (!theirs.is_null() && !is_ours(ours)) {
      throw InputError("{}: no row has a field \"{:.60}\"; {}", where, ours,
                       is_ours(theirs) ? fmt::format("ours comes first, as in {}",
                                                     dump_json(columns_json({{theirs.get<std::string>(), ours}})))
                                       : fmt::format("ours are {}", fmt::join(kOurs, ", ")));
    }
    columns[ours] = theirs.is_null() ? "" : theirs.get<std::string>();
  }
  return columns;
}

Columns parse_typed_columns(const std::string& typed) {
  if (typed.starts_with('{')) return parse_columns(parse_strict_json(typed, "--columns"), "--columns");
  Json given = Json::object();
  for (size_t start = 0, end = 0; start < typed.size(); start = end + 1) {
    end = std::min(typed.find(',', start), typed.size());
    const size_t equals = typed.find('=', start);
    if (equals > end) throw InputError("--columns {}: write it as prompt=question,completion=answer", typed);
    given[typed.substr(start, equals - start)] = typed.substr(equals + 1, end - equals - 1);
  }
  return parse_columns(given, "--columns");
}

Json columns_json(const Columns& columns) {
  Json json = Json::object();
  for (const auto& [ours, theirs] : columns) json[ours] = theirs.empty() ? Json() : Json(theirs);
  return json;
}

}  // namespace finetune
