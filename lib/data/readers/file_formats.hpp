// Names the formats that people give as data and that are not text.
#pragma once

#include <string>
#include <string_view>

namespace finetune {

// Throws an InputError if `opening`, the first block of the file `name` after gunzipping, is of one.
void refuse_other_formats(std::string_view opening, const std::string& name);

}  // namespace finetune
