// Rows that come as token ids, with the masks and labels that other trainers store beside them.
#pragma once

#include "data/readers/fields.hpp"
#include "data/rows.hpp"

namespace finetune {

struct OwnedRow {
  std::vector<TokenId> ids;
  std::vector<TokenId> labels;
  int64_t second = 0;
  std::string source = {};

  Row view() const { return {.ids = ids, .labels = labels, .second = second, .source = source}; }
};

// One row, unless several were packed into it. Padding is left out.
std::vector<OwnedRow> read_id_rows(Fields& row, int64_t vocabulary_size);

}  // namespace finetune
