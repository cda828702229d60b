// Takes compression and archives off a file. The content decides, not the name.
#pragma once

#include <functional>

#include "data/readers/byte_stream.hpp"

namespace finetune {

// Whether a file that opens so holds more text than its size.
bool is_packed(std::string_view opening);

// The file's text: decompressed, and as JSON Lines if it is Parquet or Arrow. An archive is left as it is.
std::unique_ptr<ByteStream> open_unpacked(const fs::path& path);

// Gives the next text, or null at the end. The one before may then no longer be read.
using NextText = std::function<std::unique_ptr<ByteStream>()>;

// The one text of the file, or else those in a zip or tar archive that a folder would give, in the archive's order.
NextText open_texts(const fs::path& path);

}  // namespace finetune
