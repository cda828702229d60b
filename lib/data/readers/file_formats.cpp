#include "data/readers/file_formats.hpp"

#include <array>

#include "core/error.hpp"

namespace finetune {
namespace {

using namespace std::string_view_literals;

struct ForeignFormat {
  std::string_view signature;
  std::string_view advice;
  size_t offset = 0;
};

constexpr std::string_view kArrowAdvice = "an Arrow file; save it as JSON Lines or CSV, as Dataset.to_json does";
constexpr std::string_view kPickleAdvice = "a Python pickle; save its rows as JSON Lines or CSV";
constexpr std::string_view kImageAdvice = "an image, and only text is implemented; leave it out of the data";
constexpr std::string_view kMediaAdvice = "audio, video or an image, and only text is implemented; leave it out";

// No text starts with one of these.
constexpr auto kForeignFormats = std::to_array<ForeignFormat>({
    {"PAR1\x15", "a Parquet file; save it as JSON Lines or CSV"},
    {"ARROW1\0"sv, kArrowAdvice},
    {"\xff\xff\xff\xff", kArrowAdvice},
    {"FEA1\0"sv, kArrowAdvice},
    {"Obj\1", "an Avro file; save it as JSON Lines or CSV"},
    {"\x89HDF", "an HDF5 file; save its rows as JSON Lines or CSV"},
    {"\x93NUMPY", R"(a NumPy array; save its rows as JSON Lines, such as {"input_ids": [...]})"},
    {"\x80\2", kPickleAdvice},
    {"\x80\3", kPickleAdvice},
    {"\x80\4\x95", kPickleAdvice},
    {"\x80\5\x95", kPickleAdvice},
    {"SQLite format 3\0"sv, "an SQLite database; export its rows as JSON Lines or CSV"},
    {"ustar\0"sv, "a tar archive; unpack it with tar xf, and name the folder", 257},
    {"ustar  \0"sv, "a tar archive; unpack it with tar xf, and name the folder", 257},
    {"PK\3\4", "a zip archive or a spreadsheet; unpack it, or save the sheet as CSV"},
    {"7z\xbc\xaf", "a 7-Zip archive; unpack it"},
    {"Rar!\x1a", "a RAR archive; unpack it"},
    {"\x1f\x8b", "gzipped twice; gunzip it once"},
    {"\x28\xb5\x2f\xfd", "compressed with zstd; unpack it, or use gzip"},
    {"\xfd\x37zXZ", "compressed with xz; unpack it, or use gzip"},
    {"1AY&SY", "compressed with bzip2; unpack it, or use gzip", 4},
    {"\4\x22\x4d\x18", "compressed with lz4; unpack it, or use gzip"},
    {"\xd0\xcf\x11\xe0", "an Excel or Word file; save it as CSV or plain text"},
    {"{\\rtf", "rich text (RTF); save it as plain text"},
    {"%PDF-", "a PDF; save its text to a file"},
    {"\x89PNG", kImageAdvice},
    {"\xff\xd8\xff", kImageAdvice},
    {"GIF89a", kImageAdvice},
    {"WEBPVP8", kImageAdvice, 8},
    {"WAVEfmt", kMediaAdvice, 8},
    {"fLaC\0"sv, kMediaAdvice},
    {"OggS\0"sv, kMediaAdvice},
    {"ID3\3", kMediaAdvice},
    {"ID3\4", kMediaAdvice},
    {"ftypisom", kMediaAdvice, 4},
    {"GGUF\3", "a GGUF model; leave it out of the data"},
    {"\0\0\0\0{\""sv, "a safetensors file; leave it out of the data", 4},
    {"version https://git-lfs.", "a Git LFS pointer, not the data; run git lfs pull"},
});

}  // namespace

void refuse_other_formats(std::string_view opening, const std::string& name) {
  for (const auto& [signature, advice, offset] : kForeignFormats) {
    if (offset < opening.size() && opening.substr(offset).starts_with(signature)) {
      throw InputError("{}: is {}", name, advice);
    }
  }
  // Text in UTF-32 has at most five zero bytes in a row.
  if (opening.find("\0\0\0\0\0\0"sv) != opening.npos) {
    throw InputError("{}: is a binary file, not text; save it as JSON Lines, CSV or plain text", name);
  }
}

}  // namespace finetune
