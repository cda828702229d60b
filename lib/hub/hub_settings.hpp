// The environment variables that huggingface_hub reads, with the same meanings.
#pragma once

#include <string>

#include "core/file.hpp"

namespace finetune {

struct HubSettings {
  static HubSettings from_environment();

  std::string endpoint;      // no slash at the end
  std::string token;         // empty for none
  std::string token_source;  // for messages: a variable, or "the token in FILE"
  bool token_forbidden = false;
  fs::path cache;
  bool offline = false;
  long metadata_patience = 0;  // seconds
  long download_patience = 0;
};

}  // namespace finetune
