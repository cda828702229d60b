// Gives a file's columns the names of our fields, as data.columns says or as is usual.
#pragma once

#include "core/error.hpp"
#include "data/read_options.hpp"
#include "data/readers/fields.hpp"

namespace finetune {

// A row or a header whose fields make no kind of row.
struct UnknownFields : InputError {
  UnknownFields(const std::string& message, Columns likely) : InputError("{}", message), proposal(std::move(likely)) {}

  Columns proposal;  // empty if the fields give no hint
};

// `subject` opens the message, as "a.jsonl:3: the row" does.
[[noreturn]] void refuse_fields(const std::string& subject, const Json& row, const std::string& text_field);
[[noreturn]] void refuse_as_pair(const std::string& subject, const Json& row);
[[noreturn]] void refuse_as_prompt(const std::string& subject, const Json& row);

class ColumnMap {
 public:
  explicit ColumnMap(const ReadOptions& options);

  // The kind of row under a table's header, whose `names` are in lower case.
  std::optional<RowKind> kind_under(std::vector<std::string> names) const;
  // Throws an InputError that says what is wrong with such a header.
  [[noreturn]] void refuse_header(const std::vector<std::string>& names, const std::string& place) const;
  // A column that the row's form needs and the row lacks is an InputError.
  Json apply(Json row, const std::string& place) const;

 private:
  bool needs_no_answer() const { return form_ == RowForm::questions || form_ == RowForm::prompts; }
  bool is_set_aside(const std::string& name) const;
  Json renamed(const Json& row, const Columns& columns, const std::string& place) const;

  Columns columns_;
  std::string text_field_;
  RowForm form_;
};

}  // namespace finetune
