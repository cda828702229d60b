// What every reader of a model's files needs, since those files come from strangers and over unreliable links.
#pragma once

#include <string>
#include <string_view>

#include "core/file.hpp"

namespace finetune {

constexpr std::string_view kFetchAgain = "copy or download the file again";

[[noreturn]] void fail_damaged(std::string_view where, std::string_view problem);

// Names what a failed download leaves in a file's place: nothing, a Git LFS pointer or a web page.
void refuse_placeholder(const File& file);

// A whole configuration or vocabulary file, without its byte-order mark.
std::string read_model_text(const fs::path& path);

// Whether `name` is a relative path that cannot lead out of the folder it is joined to.
bool stays_inside(std::string_view name);

// Text from a file or a server, shortened and with control characters escaped, for a message.
std::string printable(std::string_view text);

}  // namespace finetune
