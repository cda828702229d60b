// "NAME" or "OWNER/NAME", with "@REVISION" after it for a branch, a tag, refs/pr/N or a commit.
#pragma once

#include <optional>
#include <string>

namespace finetune {

// Both parts are safe to use in paths.
struct HubName {
  // Nothing if the hub's rules, or git's for the revision, do not allow `text`.
  static std::optional<HubName> parse(const std::string& text);

  std::string repository;
  std::string revision = "main";
};

}  // namespace finetune
