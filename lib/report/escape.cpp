#include "report/escape.hpp"

#include <fmt/format.h>
#include <utf8proc.h>

#include "core/control_codes.hpp"

namespace finetune {

std::string escape_html(std::string_view bytes) {
  constexpr utf8proc_int32_t kControlPictures = 0x2400;
  std::string html;
  while (!bytes.empty()) {
    utf8proc_int32_t character = 0;
    const auto length =
        utf8proc_iterate(reinterpret_cast<const utf8proc_uint8_t*>(bytes.data()), std::ssize(bytes), &character);
    const std::string_view piece = bytes.substr(0, length > 0 ? static_cast<size_t>(length) : 1);
    if (length <= 0) {
      html += "&#65533;";
    } else if (piece.find_first_of("&<>\"'") == 0) {
      html += fmt::format("&#{};", character);
    } else if (character < ' ' && piece != "\n" && piece != "\t" && !bytes.starts_with("\r\n")) {
      html += fmt::format("&#{};", kControlPictures + character);
    } else if (character >= 0x7f && character < 0xa0) {
      html += escape_controls(piece);
    } else {
      html += piece;
    }
    bytes.remove_prefix(piece.size());
  }
  return html;
}

}  // namespace finetune
