// A file as text, a little at a time, whatever saved it: UTF-8 with no byte-order mark and "\n" for "\r\n".
// A lone "\r" ends a line only in a file whose first line ends so.
#pragma once

#include <optional>

#include "core/arithmetic.hpp"
#include "data/readers/byte_stream.hpp"

namespace finetune {

// The most that is held at once: a row, or plain text in which the tokenizer finds no place to cut.
constexpr size_t kMaxRowBytes = 64 * kMiB;

class TextStream {
 public:
  // `encoding` is data.encoding, or nothing for a file that it does not apply to. An empty one means UTF-8. A
  // byte-order mark overrules it.
  TextStream(std::unique_ptr<ByteStream> bytes, const std::optional<std::string>& encoding);
  // For a file that is no archive.
  TextStream(const fs::path& path, const std::optional<std::string>& encoding);

  const std::string& name() const { return name_; }
  // Whether it is JSON Lines that was made from a Parquet or Arrow file.
  bool is_converted() const { return bytes_->is_converted(); }
  // Whether it is read in another encoding although its opening looks like UTF-8.
  bool overruled_utf8() const { return overruled_utf8_; }
  // Of the next character, from 1.
  int64_t line() const { return line_; }
  std::string place(int64_t line) const;

  // Whole characters: at least `bytes` of them unless the file ends first. Valid until the next `peek`.
  std::string_view peek(size_t bytes);
  // Moves past `bytes` that were peeked at, and returns them.
  std::string_view take(size_t bytes);
  // Without its "\n". Nothing at the end of the file.
  std::optional<std::string_view> take_line();
  // Refuses a row that starts at `line` and has grown past kMaxRowBytes.
  void check_row_size(size_t bytes, int64_t line) const;

 private:
  void decode_block();
  std::string convert();
  std::string take_whole_characters();
  std::string with_plain_line_ends(std::string text);
  void check(std::string_view text) const;
  int64_t line_after(std::string_view new_text) const;

  std::string name_;
  std::unique_ptr<ByteStream> bytes_;
  std::string undecoded_;
  std::string encoding_;
  bool has_setting_;
  std::unique_ptr<void, int (*)(void*)> converter_;
  std::string text_;
  size_t taken_ = 0;
  int64_t line_ = 1;
  bool overruled_utf8_ = false;
  bool ended_ = false;
  bool after_carriage_return_ = false;
  std::optional<bool> lone_carriage_returns_;  // known from the first line's end
};

// `text` without the spaces, tabs and line ends around it.
std::string_view without_blanks(std::string_view text);
std::string lower_case(std::string_view text);

}  // namespace finetune
