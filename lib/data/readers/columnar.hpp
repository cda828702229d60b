// Parquet and Arrow files. They are read as JSON Lines, so a row means the same in each, and its number is its line.
#pragma once

#include "data/readers/byte_stream.hpp"

namespace finetune {

bool is_columnar(std::string_view opening);

// Loads the Arrow module. Without it, this is an InputError that says how to get it.
std::unique_ptr<ByteStream> columnar_as_json_lines(std::unique_ptr<ByteStream> source);

}  // namespace finetune
