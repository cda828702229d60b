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

}  // namespace finetune
