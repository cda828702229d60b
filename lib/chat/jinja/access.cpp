// The part of operators.hpp that looks into values: items, attributes, slices and iteration.
#include <algorithm>
#include <limits>

#include "chat/jinja/builtins/builtins.hpp"
#include "chat/jinja/operators.hpp"
#include "chat/jinja/strings.hpp"
#include "core/error.hpp"

namespace finetune::jinja {
namespace {

Value loop_attribute(const Loop& loop, std::string_view name) {
  const auto index = static_cast<std::int64_t>(loop.index);
  if (name == "index0") return Value::integer(index);
  if (name == "index") return Value::integer(index + 1);
  if (name == "first") return Value::boolean(index == 0);
  if (name == "last") return Value::boolean(!loop.has(index + 1));
  if (name == "previtem" && index > 0) return loop.known[index - 1];
  if (name == "nextitem" && loop.has(index + 1)) return loop.known[index + 1];
  if (name == "depth" || name == "depth0") return Value::integer(loop.depth + (name == "depth"));
  if (name != "length" && name != "revindex" && name != "revindex0") return Value::undefined(name);
  loop.has(std::numeric_limits<size_t>::max());
  const std::int64_t count = std::ssize(loop.known);
  return Value::integer(name == "length" ? count : count - index - (name == "revindex0"));
}

// What Python's getattr gives.
std::optional<Value> own_attribute(Heap& heap, const Value& owner, std::string_view name) {
  if (owner.is(Kind::name_space)) {
    const Value* value = find_entry(heap, owner.as<Entries>(), Value::text(name));
    return value ? std::optional(*value) : std::nullopt;
  }
  const std::optional<Value> method = find_method(heap, owner, name);
  return !method && owner.is(Kind::loop) ? loop_attribute(owner.as<Loop>(), name) : method;
}

void require_defined(const Value& owner) {
  if (owner.is(Kind::undefined)) throw InputError("looks inside {}", owner.description());
}

std::string_view characters_from(std::string_view text, size_t first, size_t count) {
  text.remove_prefix(skip_characters(text, first));
  return text.substr(0, skip_characters(text, count));
}

}  // namespace

Items iterate(Heap& heap, const Value& value) {
  if (value.has_items()) return value.items();
  if (value.is(Kind::iterator)) return std::exchange(value.as<Items>(), {});
  if (value.is(Kind::undefined)) return {};
  if (!value.is(Kind::dict) && !value.is(Kind::text)) value.fail_kind("a sequence");
  const std::span<Value> items = heap.allocate<Value>(length(value));
  if (value.is(Kind::dict)) {
    std::ranges::transform(value.entries(), items.begin(), &Entry::key);
    return items;
  }
  std::string_view rest = value.as_text();
  for (Value& item : items) {
    item = Value::text(rest.substr(0, skip_characters(rest, 1)));
    rest.remove_prefix(item.as_text().size());
  }
  return items;
}

std::int64_t length(const Value& value) {
  if (value.has_items()) return std::ssize(value.items());
  if (value.is(Kind::dict)) return std::ssize(value.entries());
  if (value.is(Kind::text)) return static_cast<std::int64_t>(count_characters(value.as_text()));
  if (value.is(Kind::loop)) return loop_attribute(value.as<Loop>(), "length").as_integer();
  if (!value.is(Kind::undefined)) throw InputError("{} has no length", value.description());
  return 0;
}

const Value* find_entry(Heap& heap, Entries entries, const Value& key) {
  if (key.is(Kind::list) || key.is(Kind::dict)) key.fail_kind("a key");
  for (const Entry& entry : entries) {
    if (equal(heap, entry.key, key)) return &entry.value;
  }
  return nullptr;
}

Value make_dict(Heap& heap, Entries entries) {
  const std::span<Entry> distinct = heap.allocate<Entry>(entries.size());
  size_t count = 0;
  for (const Entry& entry : entries) {
    if (const Value* earlier = find_entry(heap, distinct.first(count), entry.key)) {
      *const_cast<Value*>(earlier) = entry.value;
    } else {
      distinct[count++] = entry;
    }
  }
  return Value::dict(distinct.first(count));
}

Items pairs_of(Heap& heap, Entries entries) {
  const std::span<Value> pairs = heap.allocate<Value>(entries.size());
  std::ranges::transform(entries, pairs.begin(), [&](const Entry& entry) {
    return heap.sequence(Kind::tuple, std::array{entry.key, entry.value});
  });
  return pairs;
}

Value get_attribute(Heap& heap, const Value& owner, std::string_view name) {
  require_defined(owner);
  if (const std::optional<Value> own = own_attribute(heap, owner, name)) return *own;
  const Value* item = owner.is(Kind::dict) ? find_entry(heap, owner.entries(), Value::text(name)) : nullptr;
  return item ? *item : Value::undefined(name);
}

Value get_item(Heap& heap, const Value& owner, const Value& key) {
  require_defined(owner);
  if (owner.is(Kind::dict) && !key.is(Kind::list) && !key.is(Kind::dict)) {
    if (const Value* item = find_entry(heap, owner.entries(), key)) return *item;
  }
  if (key.is(Kind::text)) return own_attribute(heap, owner, key.as_text()).value_or(Value::undefined(key.as_text()));
  if (!key.is_whole() || !(owner.is_indexed() || owner.is(Kind::text))) return {};
  heap.scan(owner);
  const std::int64_t count = length(owner);
  const std::int64_t index = key.as_integer() + (key.as_integer() < 0 ? count : 0);
  if (index < 0 || index >= count) return {};
  return owner.is_indexed() ? owner.items()[index] : Value::text(characters_from(owner.as_text(), index, 1));
}

Value get_slice(Heap& heap, const Value& owner, const Value& start, const Value& stop, const Value& step) {
  if (!owner.is_indexed() && !owner.is(Kind::text)) owner.fail_kind("a string or a list");
  heap.scan(owner);
  const std::int64_t size = length(owner);
  const std::int64_t stride = step.is(Kind::none) ? 1 : std::clamp(step.as_integer(), -size - 1, size + 1);
  if (stride == 0) throw InputError("the step of a slice is zero");
  const std::int64_t least = stride > 0 ? 0 : -1;
  const auto place = [&](const Value& bound, bool low) {
    if (bound.is(Kind::none)) return low ? least : size + least;
    return std::clamp(bound.as_integer() + (bound.as_integer() < 0 ? size : 0), least, size + least);
  };
  const std::int64_t first = place(start, stride > 0);
  const std::int64_t distance = place(stop, stride < 0) - first;
  const std::int64_t count = std::max<std::int64_t>((distance + stride + (stride > 0 ? -1 : 1)) / stride, 0);
  if (stride == 1) {
    return owner.is_indexed() ? Value::sequence(owner.kind(), owner.items().subspan(first, count))
                              : Value::text(characters_from(owner.as_text(), first, count));
  }
  const Items all = iterate(heap, owner);
  const std::span<Value> chosen = heap.allocate<Value>(count);
  for (std::int64_t index = 0; index < count; ++index) chosen[index] = all[first + index * stride];
  if (owner.is_indexed()) return Value::sequence(owner.kind(), chosen);
  std::string text;
  for (const Value& character : chosen) text += character.as_text();
  return heap.text(text);
}

void set_attribute(Heap& heap, const Value& name_space, std::string_view name, const Value& value) {
  if (!name_space.is(Kind::name_space)) name_space.fail_kind("a namespace");
  if (name.starts_with('_')) throw InputError("a namespace cannot hold '{}', which starts with an underscore", name);
  auto& entries = name_space.as<Entries>();
  if (const Value* earlier = find_entry(heap, entries, Value::text(name))) {
    *const_cast<Value*>(earlier) = value;  // a namespace's entries are always its own, made below
    return;
  }
  const std::span<Entry> grown = heap.allocate<Entry>(entries.size() + 1);
  *std::copy(entries.begin(), entries.end(), grown.begin()) = {Value::text(name), value};
  entries = grown;
}

}  // namespace finetune::jinja
