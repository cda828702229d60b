#include "hub/hub_name.hpp"

#include <algorithm>
#include <cctype>

namespace finetune {
namespace {

bool is_name_part(std::string_view part) {
  const auto is_word = [](unsigned char character) { return std::isalnum(character) != 0 || character == '_'; };
  const auto is_allowed = [&](char character) { return is_word(character) || character == '-' || character == '.'; };
  return !part.empty() && part.size() <= 96 && is_word(part.front()) && is_word(part.back()) &&
         std::all_of(part.begin(), part.end(), is_allowed) && part.find("--") == std::string_view::npos &&
         part.find("..") == std::string_view::npos;
}

bool is_repository(const std::string& name) {
  const size_t slash = name.find('/');
  return is_name_part(name.substr(0, slash)) && (slash == std::string::npos || is_name_part(name.substr(slash + 1)));
}

bool is_revision(const std::string& revision) {
  const std::string between_slashes = "/" + revision + "/";
  const auto holds = [&](const char* text) { return between_slashes.find(text) != std::string::npos; };
  const auto is_blank = [](unsigned char character) { return character <= ' ' || character == 0x7f; };
  return revision.size() <= 200 && !holds("//") && !holds("/.") && !holds("..") &&
         revision.find_first_of("~^:?*[\\") == std::string::npos &&
         std::none_of(revision.begin(), revision.end(), is_blank);
}

}  // namespace

std::optional<HubName> HubName::parse(const std::string& text) {
  const size_t at = text.find('@');
  HubName name{.repository = text.substr(0, at)};
  if (at != std::string::npos) name.revision = text.substr(at + 1);
  if (!is_repository(name.repository) || !is_revision(name.revision)) return std::nullopt;
  return name;
}

std::optional<DatasetName> DatasetName::parse(const std::string& text) {
  if (!text.starts_with(kDatasetPrefix)) return std::nullopt;
  const std::string rest = text.substr(kDatasetPrefix.size());
  const auto next_slash = [&](size_t after) { return after == rest.npos ? after : rest.find('/', after + 1); };
  const size_t at = rest.find('@');
  size_t end = next_slash(rest.find('/'));
  if (at < end) {
    end = next_slash(at);
    if (rest.substr(at).starts_with("@refs/")) end = next_slash(next_slash(end));
  }
  std::string name = rest.substr(0, end);
  for (size_t escape = 0; (escape = name.find("%2F")) != name.npos;) name.replace(escape, 3, "/");
  const std::optional<HubName> repository = HubName::parse(name);
  if (!repository) return std::nullopt;
  return DatasetName{*repository, end == rest.npos ? "" : rest.substr(end + 1)};
}

}  // namespace finetune
