// Python's operators, and its ways of looking into a value. What would be a TypeError there is an InputError.
#pragma once

#include <compare>
#include <optional>

#include "chat/jinja/value.hpp"

namespace finetune::jinja {

enum class Operator : std::uint8_t {
  add,
  subtract,
  multiply,
  divide,
  floor_divide,
  modulo,
  power,
  concatenate,
  equal,
  unequal,
  less,
  less_or_equal,
  greater,
  greater_or_equal,
  in,
  not_in
};

Value apply(Heap& heap, Operator operation, const Value& left, const Value& right);
bool equal(Heap& heap, const Value& left, const Value& right);
std::partial_ordering order(Heap& heap, const Value& left, const Value& right);

// What a loop over `value` would see. Uses up an iterator.
Items iterate(Heap& heap, const Value& value);
std::int64_t length(const Value& value);

const Value* find_entry(Heap& heap, Entries entries, const Value& key);
// A repeated key keeps its first place and its last value.
Value make_dict(Heap& heap, Entries entries);
// A dict's (key, value) tuples.
Items pairs_of(Heap& heap, Entries entries);

// `owner.name` prefers a method to an item, and `owner[key]` an item to a method. What is missing is undefined.
Value get_attribute(Heap& heap, const Value& owner, std::string_view name);
Value get_item(Heap& heap, const Value& owner, const Value& key);
// Each bound is an integer or none.
Value get_slice(Heap& heap, const Value& owner, const Value& start, const Value& stop, const Value& step);
void set_attribute(Heap& heap, const Value& name_space, std::string_view name, const Value& value);

}  // namespace finetune::jinja
