// What the program sees of its Apache Arrow module. Only this header is compiled into both.
#pragma once

#include <cstdint>
#include <memory>
#include <stdexcept>
#include <string>

namespace finetune {

enum class ColumnarFormat { parquet, arrow_file, arrow_stream };

// The module throws this when a limit is passed, and another std::exception for a damaged file.
struct ColumnarLimitPassed : std::length_error {
  using std::length_error::length_error;
};

struct ColumnarLimits {
  int64_t row_bytes;     // as JSON
  int64_t memory_bytes;  // of pages and record batches
};

class ColumnarRows {
 public:
  virtual ~ColumnarRows() = default;

  // Appends the next row as one line of JSON. False at the end.
  virtual bool append_row(std::string& lines) = 0;
};

struct ArrowModule {
  // Reads through a duplicate of `descriptor`, which is of a regular file.
  std::unique_ptr<ColumnarRows> (*open)(int descriptor, ColumnarFormat format, const ColumnarLimits& limits);
};

}  // namespace finetune
