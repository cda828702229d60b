// What a reward needs to know of the record that a prompt was made from.
#pragma once

#include <string>
#include <string_view>

namespace finetune {

struct PromptSource {
  std::string_view place;
  std::string_view fields;  // the record's own, as one line of JSON
  std::string_view answer;  // empty if the record gives none

  // The first two hold no NUL.
  std::string packed() const {
    return std::string(place).append(1, '\0').append(fields).append(1, '\0').append(answer);
  }
  static PromptSource unpack(std::string_view packed) {
    const size_t first = packed.find('\0');
    const size_t second = packed.find('\0', first + 1);
    return {packed.substr(0, first), packed.substr(first + 1, second - first - 1), packed.substr(second + 1)};
  }
};

}  // namespace finetune
