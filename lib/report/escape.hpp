#pragma once

#include <string>
#include <string_view>

namespace finetune {

// Any bytes as text for an HTML element or a quoted attribute. A byte that is not UTF-8 becomes U+FFFD, and a control
// character that a browser would hide becomes its picture, such as U+2400 for NUL, or is spelled out.
std::string escape_html(std::string_view bytes);

}  // namespace finetune
