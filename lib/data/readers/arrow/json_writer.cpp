#include "data/readers/arrow/json_writer.hpp"

#include <arrow/array.h>
#include <arrow/extension_type.h>
#include <arrow/record_batch.h>
#include <arrow/scalar.h>
#include <arrow/util/utf8.h>

#include <algorithm>
#include <array>
#include <charconv>
#include <cmath>

#include "data/readers/arrow_module.hpp"

namespace finetune {
namespace {

using arrow::Array;
using arrow::Type;

template <class Kind>
const Kind& as(const Array& array) {
  return static_cast<const Kind&>(array);
}

// For any kind of string or binary array.
std::string_view bytes_at(const Array& array, int64_t index) {
  if (arrow::is_binary_like(array.type_id())) return as<arrow::BinaryArray>(array).GetView(index);
  if (arrow::is_large_binary_like(array.type_id())) return as<arrow::LargeBinaryArray>(array).GetView(index);
  return as<arrow::BinaryViewArray>(array).GetView(index);
}

class JsonWriter {
 public:
  JsonWriter(std::string& out, int64_t max_bytes) : out_(out), end_(out.size() + static_cast<size_t>(max_bytes)) {}

  void row(const arrow::RecordBatch& batch, int64_t index) {
    out_ += '{';
    for (int column = 0; column < batch.num_columns(); ++column) {
      // pandas stores its index under this name.
      if (batch.column_name(column).starts_with("__index_level_")) continue;
      key(batch.column_name(column));
      value(*batch.column(column), index);
    }
    out_ += "}\n";
  }

 private:
  void value(const Array& array, int64_t index) {
    make_room(0);
    if (array.IsNull(index)) return put("null");
    switch (array.type_id()) {
      case Type::BOOL:
        return put(as<arrow::BooleanArray>(array).Value(index) ? "true" : "false");
      case Type::INT8:
        return number(as<arrow::Int8Array>(array).Value(index));
      case Type::INT16:
        return number(as<arrow::Int16Array>(array).Value(index));
      case Type::INT32:
        return number(as<arrow::Int32Array>(array).Value(index));
      case Type::INT64:
        return number(as<arrow::Int64Array>(array).Value(index));
      case Type::UINT8:
        return number(as<arrow::UInt8Array>(array).Value(index));
      case Type::UINT16:
        return number(as<arrow::UInt16Array>(array).Value(index));
      case Type::UINT32:
        return number(as<arrow::UInt32Array>(array).Value(index));
      case Type::UINT64:
        return number(as<arrow::UInt64Array>(array).Value(index));
      case Type::FLOAT:
        return real(as<arrow::FloatArray>(array).Value(index));
      case Type::DOUBLE:
        return real(as<arrow::DoubleArray>(array).Value(index));
      case Type::STRING:
      case Type::LARGE_STRING:
      case Type::STRING_VIEW:
        return text(bytes_at(array, index));
      case Type::BINARY:
      case Type::LARGE_BINARY:
      case Type::BINARY_VIEW:
        return binary(bytes_at(array, index));
      case Type::LIST:
        return list(as<arrow::ListArray>(array), index);
      case Type::LARGE_LIST:
        return list(as<arrow::LargeListArray>(array), index);
      case Type::LIST_VIEW:
        return list(as<arrow::ListViewArray>(array), index);
      case Type::LARGE_LIST_VIEW:
        return list(as<arrow::LargeListViewArray>(array), index);
      case Type::FIXED_SIZE_LIST:
        return list(as<arrow::FixedSizeListArray>(array), index);
      case Type::STRUCT:
        return object(as<arrow::StructArray>(array), index);
      case Type::MAP:
        return map(as<arrow::MapArray>(array), index);
      case Type::DICTIONARY:
        return entry(as<arrow::DictionaryArray>(array), index);
      case Type::EXTENSION:
        return extension(as<arrow::ExtensionArray>(array), index);
      default:
        if (arrow::is_temporal(array.type_id()) || arrow::is_decimal(array.type_id())) return text(shown(array, index));
        return opaque(array.type()->name());
    }
  }

  template <class List>
  void list(const List& lists, int64_t index) {
    out_ += '[';
    for (int64_t item = 0; item < lists.value_length(index); ++item) {
      if (item > 0) out_ += ',';
      value(*lists.values(), lists.value_offset(index) + item);
    }
    out_ += ']';
  }

  // A column's objects all have every key that any of them has, so a null stands for a key that was absent. Only a
  // message's content is commonly null in its own right.
  void object(const arrow::StructArray& objects, int64_t index) {
    const arrow::StructType& type = *objects.struct_type();
    out_ += '{';
    for (int field = 0; field < type.num_fields(); ++field) {
      const std::string& name = type.field(field)->name();
      const Array& values = *objects.field(field);
      if (values.IsNull(index) && (name != "content" || type.GetFieldIndex("role") < 0)) continue;
      key(name);
      value(values, index);
    }
    out_ += '}';
  }

  void map(const arrow::MapArray& maps, int64_t index) {
    const auto& pairs = as<arrow::StructArray>(*maps.values());
    out_ += '{';
    for (int64_t pair = maps.value_offset(index); pair < maps.value_offset(index + 1); ++pair) {
      key(shown(*pairs.field(0), pair));
      value(*pairs.field(1), pair);
    }
    out_ += '}';
  }

  // Parquet's reader passes a page's indices on unchecked.
  void entry(const arrow::DictionaryArray& array, int64_t index) {
    const int64_t at = array.GetValueIndex(index);
    if (at < 0 || at >= array.dictionary()->length()) throw std::runtime_error("an index lies outside its dictionary");
    value(*array.dictionary(), at);
  }

  // `datasets` keeps objects whose keys vary as JSON text, which may have line breaks only between its tokens.
  void extension(const arrow::ExtensionArray& array, int64_t index) {
    if (array.extension_type()->extension_name() != "arrow.json") return value(*array.storage(), index);
    const auto start = std::ssize(out_);
    put(bytes_at(*array.storage(), index));
    const auto ends_line = [](char letter) { return letter == '\n' || letter == '\r'; };
    std::replace_if(out_.begin() + start, out_.end(), ends_line, ' ');
  }

  // Older writers do not mark their strings as text.
  void binary(std::string_view bytes) {
    arrow::util::InitializeUTF8();
    if (bytes.find('\0') == bytes.npos && arrow::util::ValidateUTF8(bytes)) return text(bytes);
    opaque("binary");
  }

  // An object, so that it can be an unused field but never text to learn.
  void opaque(std::string_view type) {
    out_ += '{';
    key("arrow_type");
    text(type);
    out_ += '}';
  }

  static std::string shown(const Array& array, int64_t index) {
    const auto scalar = array.GetScalar(index);
    if (!scalar.ok()) throw std::runtime_error(scalar.status().message());
    return (*scalar)->ToString();
  }

  template <class Number>
  void number(Number given) {
    std::array<char, 32> digits{};
    out_.append(digits.data(), std::to_chars(digits.data(), digits.data() + digits.size(), given).ptr);
  }

  // pandas writes NaN for a missing value.
  template <class Real>
  void real(Real given) {
    if (!std::isfinite(given)) return put("null");
    const size_t start = out_.size();
    number(given);
    if (out_.find_first_of(".e", start) == out_.npos) out_ += ".0";
  }

  void key(std::string_view name) {
    if (out_.back() != '{') out_ += ',';
    text(name);
    out_ += ':';
  }

  void text(std::string_view rest) {
    constexpr std::string_view kDigits = "0123456789abcdef";
    const auto needs_escape = [](unsigned char byte) { return byte < ' ' || byte == '"' || byte == '\\'; };
    out_ += '"';
    while (true) {
      const auto plain = static_cast<size_t>(std::find_if(rest.begin(), rest.end(), needs_escape) - rest.begin());
      put(rest.substr(0, plain));
      if (plain == rest.size()) break;
      const char letter = rest[plain];
      if (letter >= ' ' || letter == '\n') {
        out_.append({'\\', letter == '\n' ? 'n' : letter});
      } else {
        out_.append({'\\', 'u', '0', '0', kDigits[letter / 16], kDigits[letter % 16]});
      }
      rest.remove_prefix(plain + 1);
    }
    out_ += '"';
  }

  void put(std::string_view piece) {
    make_room(piece.size());
    out_ += piece;
  }

  void make_room(size_t bytes) const {
    if (out_.size() + bytes > end_) throw ColumnarLimitPassed("a row");
  }

  std::string& out_;
  size_t end_;
};

}  // namespace

void append_json_row(const arrow::RecordBatch& batch, int64_t row, int64_t max_bytes, std::string& out) {
  JsonWriter(out, max_bytes).row(batch, row);
}

}  // namespace finetune
