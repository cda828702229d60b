// Writes Arrow's values as the JSON that they were most likely made from.
#pragma once

#include <arrow/type_fwd.h>

#include <string>

namespace finetune {

// One line. Throws ColumnarLimitPassed if it would take more than `max_bytes`.
void append_json_row(const arrow::RecordBatch& batch, int64_t row, int64_t max_bytes, std::string& out);

}  // namespace finetune
