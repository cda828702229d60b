// The hub's ETags are checksums: SHA-256 for large files, and git's SHA-1 of the blob for the rest.
#pragma once

#include <string>

#include "core/file.hpp"

namespace finetune {

// The header's value without its quotes, or empty if that could not safely be a file's name.
std::string parse_etag(std::string header);

// An ETag of any other form says nothing about the contents, and matches.
bool matches_etag(const File& file, const std::string& etag, const std::string& shown_name);

}  // namespace finetune
