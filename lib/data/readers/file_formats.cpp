#include "data/readers/file_formats.hpp"

#include <algorithm>
#include <array>

#include "core/error.hpp"
#include "data/readers/text_stream.hpp"

namespace finetune {
namespace {

using namespace std::string_view_literals;

struct ForeignFormat {
  std::string_view signature;
  std::string_view advice;
  size_t offset = 0;
};

constexpr std::string_view kArchiveAdvice = "an archive where a single file is expected; unpack it";
constexpr std::string_view kPickleAdvice = "a Python pickle; save its rows as JSON Lines or CSV";
constexpr std::string_view kImageAdvice = "an image, and only text is implemented; leave it out of the data";
constexpr std::string_view kMediaAdvice = "audio, video or an image, and only text is implemented; leave it out";

// No text starts with one of these.
constexpr auto kForeignFormats = std::to_array<ForeignFormat>({
    {"FEA1\0"sv, "a Feather file of version 1; save it again, or as Parquet"},
    {"Obj\1", "an Avro file; save it as JSON Lines or CSV"},
    {"\x89HDF", "an HDF5 file; save its rows as JSON Lines or CSV"},
    {"\x93NUMPY", R"(a NumPy array; save its rows as JSON Lines, such as {"input_ids": [...]})"},
    {"\x80\2", kPickleAdvice},
    {"\x80\3", kPickleAdvice},
    {"\x80\4\x95", kPickleAdvice},
    {"\x80\5\x95", kPickleAdvice},
    {"SQLite format 3\0"sv, "an SQLite database; export its rows as JSON Lines or CSV"},
    {"ustar\0"sv, kArchiveAdvice, 257},
    {"ustar  \0"sv, kArchiveAdvice, 257},
    {"PK\3\4", kArchiveAdvice},
    {"7z\xbc\xaf", "a 7-Zip archive; unpack it"},
    {"Rar!\x1a", "a RAR archive; unpack it"},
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

bool describes_data(const fs::path& path, bool is_folder) {
  static constexpr std::array kDocuments{"readme", "read_me", "license", "licence", "copying", "notice", "citation"};
  static constexpr std::array kTextExtensions{"", ".md", ".markdown", ".txt", ".rst", ".cff", ".bib", ".html", ".pdf"};
  static constexpr std::array kMetadata{
      "dataset_info.json", "dataset_infos.json", "dataset_dict.json", "dataset-metadata.json",
      "thumbs.db",         "desktop.ini",        "nohup.out",         "__macosx"};
  const auto among = [](const auto& names, const fs::path& name) {
    return std::find(names.begin(), names.end(), lower_case(name.native())) != names.end();
  };
  const std::string stem = lower_case(path.stem().native());
  const bool document = among(kDocuments, stem) || stem.starts_with("readme") || stem.starts_with("license-");
  return (document && among(kTextExtensions, path.extension()) && !is_folder) || among(kMetadata, path.filename());
}

}  // namespace finetune
