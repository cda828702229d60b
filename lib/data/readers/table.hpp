// CSV and TSV as spreadsheets save them.
#pragma once

#include "data/readers/columns.hpp"
#include "data/readers/records.hpp"

namespace finetune {

struct TableSyntax {
  char delimiter = ',';         // "\n" when there is one column, whose commas are then text
  bool spaced = false;          // the header has a space after each delimiter, so the rows will too
  bool often_unquoted = false;  // many programs write this kind of table with no quoting
};

struct TableHeader {
  TableSyntax syntax;
  std::vector<std::string> columns;  // in lower case
  int64_t line = 1;
};

// For a file that is named as a table: the first line of `sample` that names the fields of a row. There may be a title
// above it. If there is none, throws an InputError.
TableHeader require_header(std::string_view sample, const std::string& name, const ColumnMap& fields);
// For any other file: its first line, if that names such fields and the next rows have as many cells.
std::optional<TableHeader> guess_header(std::string_view sample, const ColumnMap& fields);

class TableReader {
 public:
  TableReader(TextStream& text, TableHeader header, Findings& findings);

  const std::vector<std::string>& columns() const { return header_.columns; }
  // With one part for each column.
  std::optional<Record> next();

 private:
  bool could_be_unquoted_row(std::string_view line) const;

  TextStream& text_;
  TableHeader header_;
  int64_t header_cells_ = 0;  // with the empty ones at its end
  Findings& findings_;
};

}  // namespace finetune
