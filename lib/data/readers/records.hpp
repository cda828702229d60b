// Tells what form a file has, and cuts it into records. Cutting is quick and serial; parsing is left to any thread.
#pragma once

#include "core/json.hpp"
#include "data/findings.hpp"
#include "data/readers/text_stream.hpp"

namespace finetune {

struct Record {
  int64_t line = 0;
  std::vector<std::string> parts;  // JSON text, a table's cells or a dialog's utterances
};

class RecordReader {
 public:
  virtual ~RecordReader() = default;

  virtual std::optional<Record> next() = 0;
  // A JSON object, with our names for its columns. Other threads may call this during `next`.
  virtual Json parse(const Record& record) const = 0;
  // The same with the file's names.
  virtual Json own_fields(const Record& record) const = 0;
};

// Nothing for plain text. Goes by the content first, so JSON Lines in a .json or .txt file is read as such. The reader
// keeps `text` and `findings`.
std::unique_ptr<RecordReader> open_records(TextStream& text, const ReadOptions& options, Findings& findings);

}  // namespace finetune
