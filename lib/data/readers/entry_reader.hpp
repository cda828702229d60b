// Opens the files of one entry of the data in turn, and those in its archives, until its limit is reached.
#pragma once

#include "data/data_entry.hpp"
#include "data/readers/records.hpp"
#include "data/readers/unpacking.hpp"

namespace finetune {

// An entry with the files that it was found to name.
struct DataSource {
  DataEntry entry;
  std::vector<fs::path> paths;
  std::string commit;  // of a hub data set
};

struct OpenFile {
  OpenFile(std::unique_ptr<ByteStream> bytes, const ReadOptions& options);

  TextStream text;
  Findings findings;
  std::unique_ptr<RecordReader> records;  // null for plain text
};

class EntryReader {
 public:
  // `source` must outlive this. Paths may be added to it in the meantime.
  EntryReader(const DataSource& source, ReadOptions options);

  // Null at the end. The file before may then no longer be read, but its records can still be parsed.
  std::shared_ptr<OpenFile> next_file();
  std::optional<Record> next_record(OpenFile& file);
  // As much of `piece`, which is plain text, as the limit allows. There it counts lines.
  std::string_view allowed_part(std::string_view piece);
  bool at_limit() const { return rows_left_ == 0; }

 private:
  const DataSource& source_;
  ReadOptions options_;
  size_t opened_paths_ = 0;
  NextText next_text_;
  int64_t rows_left_;
};

}  // namespace finetune
