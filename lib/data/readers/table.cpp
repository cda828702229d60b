#include "data/readers/table.hpp"

#include <algorithm>
#include <functional>

#include "core/error.hpp"
#include "core/wording.hpp"

namespace finetune {
namespace {

constexpr std::string_view kDelimiters = ",\t;|";
constexpr int64_t kMaxTitleLines = 10;
// A row's fields are found by a linear search.
constexpr int64_t kMaxColumns = 1000;
constexpr int kRowsToConfirmGuess = 5;
constexpr size_t kNone = std::string_view::npos;

using NextLine = std::function<std::optional<std::string_view>()>;

NextLine lines_of(std::string_view& rest) {
  return [&rest]() -> std::optional<std::string_view> {
    if (rest.empty()) return std::nullopt;
    const std::string_view line = rest.substr(0, rest.find('\n'));
    rest.remove_prefix(std::min(line.size() + 1, rest.size()));
    return line;
  };
}

struct Cells {
  std::vector<std::string> values;
  std::string_view fault;  // empty if the row is well formed
};

// Moves what is inside the quotes from `rest` to `cell`. False if they do not close on this line.
bool take_quoted(std::string_view& rest, std::string& cell) {
  for (size_t quote = 0; (quote = rest.find('"')) != kNone;) {
    cell += rest.substr(0, quote);
    rest.remove_prefix(quote + 1);
    if (!rest.starts_with('"')) return true;
    cell += '"';
    rest.remove_prefix(1);
  }
  cell += rest;
  return false;
}

Cells split_cells(std::string_view rest, TableSyntax syntax, const NextLine& next_line) {
  Cells cells;
  while (true) {
    std::string& cell = cells.values.emplace_back();
    const std::string_view start = rest;
    bool quoted = rest.starts_with('"');
    if (quoted) {
      rest.remove_prefix(1);
      bool one_line = true;
      for (; !take_quoted(rest, cell); one_line = false) {
        const auto line = next_line();
        if (!line) return {.fault = "a quote is never closed"};
        cell += '\n';
        rest = *line;
      }
      rest.remove_prefix(std::min(rest.find_first_not_of(' '), rest.size()));
      quoted = rest.empty() || rest.starts_with(syntax.delimiter);
      // Many programs quote nothing in a TSV, so there a cell may simply open with a quotation.
      if (!quoted && (syntax.delimiter != '\t' || !one_line)) return {.fault = "text follows a closing quote"};
    }
    if (!quoted) {
      cell = start.substr(0, start.find(syntax.delimiter));
      rest = start.substr(cell.size());
    }
    if (rest.empty()) return cells;
    rest.remove_prefix(syntax.spaced && rest.substr(1).starts_with(' ') ? 2 : 1);
  }
}

bool is_blank(const std::string& cell) { return without_blanks(cell).empty(); }

std::vector<std::string> as_names(std::vector<std::string> cells) {
  for (std::string& cell : cells) {
    // Files joined with cat have a byte-order mark before each header.
    if (cell.starts_with("\xef\xbb\xbf")) cell.erase(0, 3);
    cell = lower_case(without_blanks(cell));
  }
  return cells;
}

// Splits `line` at whichever delimiter makes it name a row's fields, or else gives the most columns.
TableHeader as_header(std::string_view line, const ColumnMap& fields) {
  TableHeader best;
  const auto merit = [&](const TableHeader& header) {
    return std::pair(fields.kind_under(header.columns).has_value(), header.columns.size());
  };
  for (const char delimiter : kDelimiters) {
    const TableSyntax syntax{delimiter, delimiter != '\t' && line.find(std::string{delimiter, ' '}) != kNone};
    TableHeader header{syntax, as_names(split_cells(line, syntax, [] { return std::nullopt; }).values)};
    if (merit(header) > merit(best)) best = std::move(header);
  }
  if (best.columns.size() == 1) best.syntax.delimiter = '\n';
  best.syntax.often_unquoted = best.syntax.delimiter == '\t' || best.syntax.delimiter == '|';
  return best;
}

}  // namespace

TableHeader require_header(std::string_view sample, const std::string& name, const ColumnMap& fields) {
  const NextLine next_line = lines_of(sample);
  TableHeader first;
  int64_t titles = 0;
  for (int64_t number = 1; const auto line = next_line(); ++number) {
    if (without_blanks(*line).empty()) continue;
    TableHeader header = as_header(*line, fields);
    header.line = number;
    if (fields.kind_under(header.columns)) return header;
    if (first.columns.empty()) first = std::move(header);
    if (++titles > kMaxTitleLines) break;
  }
  fields.refuse_header(first.columns, fmt::format("{}:{}", name, first.line));
}

std::optional<TableHeader> guess_header(std::string_view sample, const ColumnMap& fields) {
  const NextLine next_line = lines_of(sample);
  TableHeader header = as_header(next_line().value_or(""), fields);
  if (header.columns.size() < 2 || !fields.kind_under(header.columns)) return std::nullopt;
  // A sentence may start with "Text," but not with the other fields' names.
  if (fields.kind_under(header.columns) != RowKind::text) return header;
  int confirmed = 0;
  while (const auto line = confirmed < kRowsToConfirmGuess ? next_line() : std::nullopt) {
    if (line->empty()) continue;
    const bool fits = split_cells(*line, header.syntax, next_line).values.size() == header.columns.size();
    // The sample may end inside a row.
    if (!fits && !sample.empty()) return std::nullopt;
    confirmed += fits ? 1 : 0;
  }
  return confirmed > 0 ? std::optional(std::move(header)) : std::nullopt;
}

TableReader::TableReader(TextStream& text, TableHeader header, Findings& findings)
    : text_(text), header_(std::move(header)), findings_(findings) {
  for (int64_t line = 1; line <= header_.line; ++line) {
    const bool blank = without_blanks(text.take_line().value_or("")).empty();
    if (!blank && line < header_.line) findings.note(Finding::title_line, text.place(line));
  }
  std::vector<std::string>& names = header_.columns;
  header_cells_ = std::ssize(names);
  while (names.back().empty()) names.pop_back();
  if (std::ssize(names) > kMaxColumns) {
    throw InputError("{}: names more than {}; keep those that hold the text", text.place(header_.line),
                     format_count(kMaxColumns, "column"));
  }
  for (const std::string& name : names) {
    if (!name.empty() && std::count(names.begin(), names.end(), name) > 1) {
      throw InputError("{}: two columns are called \"{}\"; rename one", text.place(header_.line), name);
    }
  }
}

// Two stray quotes in such a file would join the rows between them.
bool TableReader::could_be_unquoted_row(std::string_view line) const {
  return header_.syntax.often_unquoted &&
         std::count(line.begin(), line.end(), header_.syntax.delimiter) + 1 == header_cells_;
}

std::optional<Record> TableReader::next() {
  for (int64_t number = text_.line(); const auto line = text_.take_line(); number = text_.line()) {
    size_t bytes = 0;
    bool every_line_is_a_row = could_be_unquoted_row(*line);
    auto [cells, fault] = split_cells(*line, header_.syntax, [&] {
      const auto more = text_.take_line();
      text_.check_row_size(bytes += more.value_or("").size() + 1, number);
      if (!without_blanks(more.value_or("")).empty()) every_line_is_a_row &= could_be_unquoted_row(*more);
      return more;
    });
    if (bytes > 0 && every_line_is_a_row && fault.empty()) {
      throw InputError(
          R"({}: a cell opens with " and runs on over lines that could each be a row; if they are, put that cell in )"
          R"(quotes and write each " inside it as "", and if not, save the file as JSON Lines)",
          text_.place(number));
    }
    if (!fault.empty()) {
      throw InputError(R"({}: {}; put the whole cell in quotes, and write each " inside it as "")", text_.place(number),
                       fault);
    }
    if (std::all_of(cells.begin(), cells.end(), is_blank)) continue;
    while (cells.size() > columns().size() && is_blank(cells.back())) cells.pop_back();
    if (cells.size() != columns().size()) {
      throw InputError("{}: has {}, but line {} names {}; {}", text_.place(number),
                       format_count(std::ssize(cells), "cell"), header_.line,
                       format_count(std::ssize(columns()), "column"),
                       cells.size() < columns().size() ? "fill in the row, or quote a cell that holds a line break"
                                                       : "quote a cell that holds the delimiter");
    }
    if (cells.size() == 1 || as_names(cells) != columns()) return Record{number, std::move(cells)};
    findings_.note(Finding::repeated_header, text_.place(number));
  }
  return std::nullopt;
}

}  // namespace finetune
