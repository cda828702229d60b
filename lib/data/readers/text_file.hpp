// Small files as text, whatever saved them.
#pragma once

#include <string>

#include "core/file.hpp"

namespace finetune {

// All of a TextStream at once, for a config or a prompt. It is UTF-8 unless a byte-order mark says otherwise.
std::string read_text_file(const fs::path& path);

// Throws an InputError that names the line of `source` and ends with `remedy`.
void require_utf8(std::string_view text, std::string_view source, std::string_view remedy);

}  // namespace finetune
