#include "core/json.hpp"

#include <algorithm>
#include <nlohmann/json.hpp>

#include "core/control_codes.hpp"
#include "core/error.hpp"
#include "core/json_fault.hpp"
#include "core/strict_json.hpp"
#include "core/wording.hpp"

namespace finetune {
namespace {

// The library copies and prints values by recursion, so a deep one would overflow the stack.
constexpr size_t kMaxNesting = 200;
// Keys are found by a linear search, so filling an object takes quadratic time.
constexpr size_t kMaxKeys = 10'000;

// The library's own way to watch a parse, a callback, takes quadratic time on a list of objects.
class Builder final : public nlohmann::json_sax<Json> {
 public:
  Builder(std::string_view text, std::string_view source, std::int64_t first_line, bool strict)
      : text_(text), source_(source), first_line_(first_line), strict_(strict) {}

  Json build() {
    Json root;
    slot_ = &root;
    Json::sax_parse(text_, this, Json::input_format_t::json, /*strict=*/true, /*ignore_comments=*/true);
    return root;
  }

  bool null() override { return add(nullptr); }
  bool boolean(bool value) override { return add(value); }
  bool number_integer(number_integer_t value) override { return add(value); }
  bool number_unsigned(number_unsigned_t value) override { return add(value); }
  bool number_float(number_float_t value, const string_t&) override { return add(value); }
  bool string(string_t& value) override { return add(std::move(value)); }
  bool binary(binary_t&) override { return false; }
  bool start_object(size_t) override { return open(Json::object()); }
  bool start_array(size_t) override { return open(Json::array()); }
  bool end_object() override { return close(); }
  bool end_array() override { return close(); }

  bool key(string_t& name) override {
    Json& object = *open_.back();
    const size_t keys = object.size();
    if (keys == kMaxKeys) {
      throw InputError("{}:{}: a JSON object has more than {}; write rows as a list, or one a line", source_,
                       first_line_, format_count(kMaxKeys, "key"));
    }
    slot_ = &object[name];
    if (object.size() > keys || !strict_) return true;
    throw InputError("{}:{}: the JSON that starts here has the key {:.60} twice in one object; keep one", source_,
                     first_line_, dump_json(name));
  }

  bool parse_error(size_t byte, const std::string&, const Json::exception& error) override {
    const std::string_view before = text_.substr(0, byte == 0 ? 0 : byte - 1);
    const auto line = first_line_ + std::count(before.begin(), before.end(), '\n');
    const size_t column = before.size() - (before.rfind('\n') + 1) + 1;
    throw InputError("{}:{}: not valid JSON at column {}: {}; {}", source_, line, column,
                     json_fault_cause(error.what()), json_fault_remedy(text_, before.size()));
  }

 private:
  bool add(Json value) {
    if (!open_.empty() && open_.back()->is_array()) slot_ = &open_.back()->emplace_back();
    *slot_ = std::move(value);
    return true;
  }

  bool open(Json empty) {
    if (open_.size() == kMaxNesting) {
      throw InputError("{}:{}: JSON is nested more than {} deep; flatten it", source_, first_line_, kMaxNesting);
    }
    add(std::move(empty));
    open_.push_back(slot_);
    return true;
  }

  bool close() {
    open_.pop_back();
    return true;
  }

  std::string_view text_;
  std::string_view source_;
  std::int64_t first_line_;
  bool strict_;
  std::vector<Json*> open_;
  Json* slot_ = nullptr;  // of the newest value
};

}  // namespace

Json parse_json(std::string_view text, std::string_view source, std::int64_t first_line) {
  return Builder(text, source, first_line, /*strict=*/false).build();
}

Json parse_strict_json(std::string_view text, std::string_view source, std::int64_t first_line) {
  return Builder(text, source, first_line, /*strict=*/true).build();
}

Json read_json(const fs::path& path) { return parse_json(read_file(path), path.string()); }

std::string dump_json(const Json& value, int indent) {
  return escape_controls_in_json(value.dump(indent, ' ', /*ensure_ascii=*/false, Json::error_handler_t::replace));
}

}  // namespace finetune
