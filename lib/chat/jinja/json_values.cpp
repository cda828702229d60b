#include "chat/jinja/json_values.hpp"

#include <nlohmann/json.hpp>

#include "core/error.hpp"

namespace finetune::jinja {
namespace {

Value to_value(Heap& heap, const Json& json, bool copies) {
  const auto text = [&](const std::string& given) { return copies ? heap.text(given) : Value::text(given); };
  const Heap::Level level(heap);
  if (json.is_string()) return text(json.get_ref<const std::string&>());
  if (json.is_boolean()) return Value::boolean(json.get<bool>());
  if (json.is_number_float()) return Value::real(json.get<double>());
  if (json.is_number_unsigned() && !std::in_range<std::int64_t>(json.get<std::uint64_t>())) {
    throw InputError("has the integer {}, which is too large; write it as a string", json.get<std::uint64_t>());
  }
  if (json.is_number()) return Value::integer(json.get<std::int64_t>());
  if (json.is_array()) {
    const std::span<Value> items = heap.allocate<Value>(json.size());
    for (size_t index = 0; index < items.size(); ++index) items[index] = to_value(heap, json[index], copies);
    return Value::sequence(Kind::list, items);
  }
  if (!json.is_object()) return Value::none();
  const std::span<Entry> entries = heap.allocate<Entry>(json.size());
  auto next = entries.begin();
  for (const auto& [key, value] : json.get_ref<const Json::object_t&>())
    *next++ = {text(key), to_value(heap, value, copies)};
  return Value::dict(entries);
}

}  // namespace

Value view_of_json(Heap& heap, const Json& json) { return to_value(heap, json, /*copies=*/false); }
Value copy_of_json(Heap& heap, const Json& json) { return to_value(heap, json, /*copies=*/true); }

}  // namespace finetune::jinja
