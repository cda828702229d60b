#include "core/control_codes.hpp"

#include <fmt/format.h>

namespace finetune {
namespace {

std::string spell_out_controls(std::string_view text, std::string_view prefix) {
  std::string shown;
  shown.reserve(text.size());
  for (size_t at = 0; at < text.size(); ++at) {
    // U+0080 to U+009F are the byte C2 and then their own number.
    const bool wide = text[at] == '\xc2' && at + 1 < text.size() && (text[at + 1] & 0xe0) == 0x80;
    const auto code = static_cast<unsigned char>(text[wide ? ++at : at]);
    if (wide || code == 0x7f || (code < ' ' && code != '\n' && code != '\t')) {
      shown += fmt::format("{}{:02x}", prefix, code);
    } else {
      shown += text[at];
    }
  }
  return shown;
}

}  // namespace

std::string escape_controls(std::string_view text) { return spell_out_controls(text, "\\x"); }

std::string escape_controls_in_json(std::string_view json) { return spell_out_controls(json, "\\u00"); }

}  // namespace finetune
