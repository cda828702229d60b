// The fields of a row or a message: which kind of row they make, what they hold, and which of them nothing has used.
#pragma once

#include <optional>
#include <string>
#include <vector>

#include "core/json.hpp"

namespace finetune {

enum class RowKind { ids, messages, conversations, completion, instruction, text, pair };

// `fields` are in lower case, and are never taken for a pair. Data sets often carry a ready-made "text" beside the
// parts it was made from, so text comes last unless data.text_field asks for it.
std::optional<RowKind> kind_of_row(const std::vector<std::string>& fields, const std::string& text_field);

// The field whose name is `name` in any case. Null if there is none.
const Json& field_of(const Json& row, std::string_view name);

// Whether a row has a chosen and a rejected answer.
bool is_pair(const Json& row);

// What to do with such a row where it is not wanted.
constexpr std::string_view kPairRemedy =
    R"(to train on these preferences, add a section "dpo": {} to the config; to use the chosen answers alone, )"
    R"(name them in data.columns)";

// How data sets with a fixed schema fill a field that a row lacks: null, "", [] or {}, the last two also as text.
bool is_vacant(const Json& value);

// True, false, 1 or 0, also as the text of a table's cell. Nothing for any other value.
std::optional<bool> truth_of(const Json& value);

// Reads a JSON object, and remembers what was taken from it. Names match in any case.
class Fields {
 public:
  struct Field {
    const std::string& name;
    const Json& value;
  };
  using Names = std::initializer_list<std::string_view>;

  // `where` opens every error's message. `object` must outlive this.
  Fields(const Json& object, std::string where);

  const std::string& where() const { return where_; }
  // The kind of row that these make, or else an InputError.
  RowKind kind(const std::string& text_field) const;
  // Of several spellings of one field, the first that is not vacant, or else that is not null, or else the first.
  std::string_view spelling(Names names) const;

  const Json& peek(std::string_view name) const { return field_of(object_, name); }
  const Json& take(std::string_view name);
  // A value that is not a string is an InputError.
  const std::string& take_text(std::string_view name);
  // The same, but empty for null.
  std::string take_optional_text(std::string_view name);
  // A list or an object, which may be kept as text. Null if it is vacant.
  Json take_structure(std::string_view name);

  // Those that were not taken and are not null.
  std::vector<Field> rest() const;
  // Throws an InputError if one of `names` holds something.
  void refuse_media(Names names) const;

 private:
  const Json& object_;
  std::string where_;
  std::vector<const Json*> taken_;
};

}  // namespace finetune
