#include "hub/hub_settings.hpp"

#include <strings.h>
#include <unistd.h>

#include <algorithm>
#include <cstdlib>
#include <initializer_list>

#include "core/error.hpp"
#include "hub/http.hpp"

namespace finetune {
namespace {

// The first of the variables that is set and not empty.
std::string variable(std::initializer_list<const char*> names, const std::string& fallback = "") {
  for (const char* name : names) {
    if (const char* value = std::getenv(name); value != nullptr && *value != '\0') return value;
  }
  return fallback;
}

bool is_on(const std::string& value) {
  const auto spellings = {"1", "on", "yes", "true"};
  return std::any_of(spellings.begin(), spellings.end(),
                     [&](const char* spelling) { return strcasecmp(value.c_str(), spelling) == 0; });
}

long seconds(const char* name, long fallback) {
  const long value = std::strtol(variable({name}).c_str(), nullptr, 10);
  return value > 0 ? std::min(value, 3600L) : fallback;
}

void read_token(const fs::path& home, HubSettings& settings) {
  std::string source = variable({"HF_TOKEN"}).empty() ? "HUGGING_FACE_HUB_TOKEN" : "HF_TOKEN";
  std::string token = variable({source.c_str()});
  settings.token_source = source;
  if (token.empty()) {
    source = expand_home(variable({"HF_TOKEN_PATH"}, home / "token"));
    if (::access(source.c_str(), R_OK) == 0) token = read_file(source);
    settings.token_source = "the token in " + source;
  }
  token.erase(token.find_last_not_of(" \t\r\n") + 1);
  token.erase(0, token.find_first_not_of(" \t\r\n"));
  if (std::any_of(token.begin(), token.end(), [](char character) { return character <= ' ' || character > '~'; })) {
    throw InputError("{}: holds spaces or other characters that no access token has; copy the token again", source);
  }
  settings.token = token;
}

// With one of these signs in a password, a part of it would pass for the host or the port, which messages show.
bool has_ambiguous_password(const std::string& url) {
  const size_t last_at = url.rfind('@');
  return last_at != std::string::npos && url.find_first_of("#/?@", url.find("//") + 2) != last_at;
}

}  // namespace

HubSettings HubSettings::from_environment() {
  const fs::path home = expand_home(variable({"HF_HOME"}, variable({"XDG_CACHE_HOME"}, "~/.cache") + "/huggingface"));
  HubSettings settings;
  settings.endpoint = variable({"HF_ENDPOINT"}, "https://huggingface.co");
  settings.endpoint.erase(settings.endpoint.find_last_not_of('/') + 1);
  if (has_ambiguous_password(settings.endpoint)) {
    throw InputError("HF_ENDPOINT: is not a web address; {}", kEncodePassword);
  }
  if (origin_of(settings.endpoint).empty()) {
    throw InputError("HF_ENDPOINT: is not a web address; write it like https://huggingface.co, or unset it");
  }
  settings.token_forbidden = is_on(variable({"HF_HUB_DISABLE_IMPLICIT_TOKEN"}));
  if (!settings.token_forbidden) read_token(home, settings);
  settings.cache = fs::absolute(expand_home(variable({"HF_HUB_CACHE", "HUGGINGFACE_HUB_CACHE"}, home / "hub")));
  settings.offline = is_on(variable({"HF_HUB_OFFLINE", "TRANSFORMERS_OFFLINE"}));
  settings.metadata_patience = seconds("HF_HUB_ETAG_TIMEOUT", 10);
  settings.download_patience = seconds("HF_HUB_DOWNLOAD_TIMEOUT", 30);
  return settings;
}

}  // namespace finetune
