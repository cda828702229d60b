// "NAME" or "OWNER/NAME", with "@REVISION" after it for a branch, a tag, refs/pr/N or a commit.
#pragma once

#include <optional>
#include <string>
#include <string_view>

namespace finetune {

enum class RepositoryKind { model, dataset };

// Both parts are safe to use in paths.
struct HubName {
  // Nothing if the hub's rules, or git's for the revision, do not allow `text`.
  static std::optional<HubName> parse(const std::string& text);

  std::string repository;
  std::string revision = "main";
};

constexpr std::string_view kDatasetPrefix = "hf://datasets/";

// "hf://datasets/OWNER/NAME@REVISION/PATH", where the last two are optional. A slash in a revision is written %2F,
// except in refs/pr/N and refs/convert/FORMAT.
struct DatasetName {
  static std::optional<DatasetName> parse(const std::string& text);

  HubName repository;
  std::string path;  // a file, a folder or a glob inside it
};

}  // namespace finetune
