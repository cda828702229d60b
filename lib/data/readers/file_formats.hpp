// Names what people give as data and is not: formats that are not text, and the files that describe data.
#pragma once

#include <string>
#include <string_view>

#include "core/file.hpp"

namespace finetune {

// Throws an InputError if `opening`, the first block of the file `name` after unpacking, is of one.
void refuse_other_formats(std::string_view opening, const std::string& name);

// What people, the hub and their tools put beside data.
bool describes_data(const fs::path& path, bool is_folder);

}  // namespace finetune
