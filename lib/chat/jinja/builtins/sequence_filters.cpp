// Jinja's filters for sequences and dicts.
#include <algorithm>
#include <charconv>
#include <vector>

#include "chat/jinja/builtins/builtins.hpp"
#include "chat/jinja/operators.hpp"
#include "chat/jinja/printing.hpp"
#include "chat/jinja/strings.hpp"
#include "core/error.hpp"

namespace finetune::jinja {
namespace {

Items items_of(const Call& call) {
  const Items items = iterate(call.heap, call.self);
  call.heap.spend(items.size());
  return items;
}

// Follows a path such as "function.name" or "calls.0".
Value follow(Heap& heap, Value value, const Value* path) {
  if (!is_given(path)) return value;
  if (!path->is(Kind::text)) return get_item(heap, value, *path);
  heap.scan(*path);
  for (std::string_view rest = path->as_text();;) {
    const std::string_view part = rest.substr(0, rest.find('.'));
    std::uint32_t index = 0;
    const auto [end, error] = std::from_chars(part.begin(), part.end(), index);
    value =
        get_item(heap, value, error == std::errc() && end == part.end() ? Value::integer(index) : Value::text(part));
    if (part.size() == rest.size()) return value;
    rest.remove_prefix(part.size() + 1);
  }
}

Value size(const Call& call) { return Value::integer(length(call.alone())); }

Value first(const Call& call) {
  const Items items = iterate(call.heap, call.alone());
  if (items.empty()) return {};
  if (call.self.is(Kind::iterator)) call.self.as<Items>() = items.subspan(1);
  return items.front();
}

Value last(const Call& call) {
  if (call.alone().is(Kind::iterator)) call.self.fail_kind("a list");
  const Items items = iterate(call.heap, call.self);
  return items.empty() ? Value() : items.back();
}

Value reversed(const Call& call) {
  if (call.alone().is(Kind::text)) {
    return get_slice(call.heap, call.self, Value::none(), Value::none(), Value::integer(-1));
  }
  const Items items = items_of(call);
  return call.heap.sequence(call.self.is(Kind::iterator) ? Kind::list : Kind::iterator,
                            std::vector(items.rbegin(), items.rend()));
}

Value join(const Call& call) {
  const auto [given, path] = call.take({"d", "attribute"});
  const std::string_view separator = given ? to_text(call.heap, *given) : "";
  const Items items = items_of(call);
  std::string text;
  for (const Value& item : items) {
    if (&item != items.data()) append(text, separator);
    append(text, to_text(call.heap, follow(call.heap, item, path)));
  }
  return call.heap.text(text);
}

Items pairs_in(const Call& call) {
  if (!call.self.is(Kind::dict)) call.self.fail_kind("a dict");
  return pairs_of(call.heap, call.self.entries());
}

Value pairs(const Call& call) {
  return call.heap.object(Kind::iterator, call.alone().is(Kind::undefined) ? Items() : pairs_in(call));
}

// Jinja2's filters that pick from a sequence take any false value, even none, for an empty one.
Items items_if_any(const Call& call) { return call.self.truth() ? items_of(call) : Items(); }

template <bool kKeep, bool kByAttribute>
Value pick(const Call& call) {
  if (kByAttribute && call.positional.empty()) throw InputError("'{}' needs the name of an attribute", call.name);
  const Value* path = kByAttribute ? call.positional.data() : nullptr;
  const Items rest = call.positional.subspan(kByAttribute);
  std::vector<Value> kept;
  for (const Value& item : items_if_any(call)) {
    Value verdict = follow(call.heap, item, path);
    if (!rest.empty()) {
      verdict = find_test(rest[0].as_text())({call.heap, rest[0].as_text(), verdict, rest.subspan(1), call.named});
    }
    if (verdict.truth() == kKeep) kept.push_back(item);
  }
  return call.heap.sequence(Kind::iterator, kept);
}

Value map(const Call& call) {
  const Heap::Level level(call.heap);
  std::vector<Value> results;
  for (const Value& item : items_if_any(call)) {
    if (call.positional.empty()) {
      const auto [path, other] = call.take({"attribute", "default"}, 1);
      const Value found = follow(call.heap, item, path);
      results.push_back(found.is(Kind::undefined) && is_given(other) ? *other : found);
    } else {
      const std::string_view name = call.positional[0].as_text();
      call.heap.scan(item);
      results.push_back(find_filter(name)({call.heap, name, item, call.positional.subspan(1), call.named}));
    }
  }
  return call.heap.sequence(Kind::iterator, results);
}

Value key_of(Heap& heap, const Value& item, const Value* path, const Value* case_sensitive) {
  const Value key = follow(heap, item, path);
  heap.scan(key);
  return key.is(Kind::text) && !is_set(case_sensitive) ? heap.text(to_lower(key.as_text())) : key;
}

Value sorted(Heap& heap, Items items, const Value* path, const Value* case_sensitive, const Value* reverse) {
  const std::span<Entry> keyed = heap.allocate<Entry>(items.size());
  std::ranges::transform(items, keyed.begin(), [&](const Value& item) {
    return Entry{key_of(heap, item, path, case_sensitive), item};
  });
  std::stable_sort(keyed.begin(), keyed.end(), [&](const Entry& left, const Entry& right) {
    if (equal(heap, left.key, right.key)) return false;
    return is_set(reverse) ? std::is_lt(order(heap, right.key, left.key))
                           : std::is_lt(order(heap, left.key, right.key));
  });
  const std::span<Value> result = heap.allocate<Value>(items.size());
  std::ranges::transform(keyed, result.begin(), &Entry::value);
  return Value::sequence(Kind::list, result);
}

Value sort(const Call& call) {
  const auto [reverse, case_sensitive, path] = call.take({"reverse", "case_sensitive", "attribute"});
  if (path && path->is(Kind::text) && path->as_text().find(',') != kNowhere) refuse("sorting by several attributes");
  return sorted(call.heap, items_of(call), path, case_sensitive, reverse);
}

Value dictsort(const Call& call) {
  const auto [case_sensitive, by, reverse] = call.take({"case_sensitive", "by", "reverse"});
  const std::string_view part = by ? by->as_text() : "key";
  if (part != "key" && part != "value") throw InputError("'dictsort' sorts by 'key' or by 'value'");
  const Value place = Value::integer(part == "value");
  return sorted(call.heap, pairs_in(call), &place, case_sensitive, reverse);
}

Value unique(const Call& call) {
  const auto [case_sensitive, path] = call.take({"case_sensitive", "attribute"});
  std::vector<Entry> seen;
  std::vector<Value> kept;
  for (const Value& item : items_of(call)) {
    const Value key = key_of(call.heap, item, path, case_sensitive);
    if (find_entry(call.heap, seen, key)) continue;
    seen.push_back({key, item});
    kept.push_back(item);
  }
  return call.heap.sequence(Kind::iterator, kept);
}

template <bool kGreatest>
Value extreme(const Call& call) {
  const auto [case_sensitive, path] = call.take({"case_sensitive", "attribute"});
  const Value reverse = Value::boolean(kGreatest);
  const Items items = sorted(call.heap, items_of(call), path, case_sensitive, &reverse).items();
  return items.empty() ? Value() : items.front();
}

Value sum(const Call& call) {
  const auto [path, start] = call.take({"attribute", "start"});
  Value total = start ? *start : Value::integer(0);
  for (const Value& item : items_of(call)) {
    total = apply(call.heap, Operator::add, total, follow(call.heap, item, path));
  }
  return total;
}

Value batch(const Call& call) {
  const auto [width, filler] = call.take({"linecount", "fill_with"}, 1);
  if (width->as_integer() < 1) throw InputError("'batch' needs a size of 1 or more");
  const auto count = static_cast<size_t>(width->as_integer());
  std::vector<Value> batches;
  for (Items rest = items_of(call); !rest.empty();) {
    const Items taken = rest.first(std::min(count, rest.size()));
    const std::span<Value> padding = call.heap.allocate<Value>(is_given(filler) ? count - taken.size() : 0);
    if (filler) std::ranges::fill(padding, *filler);
    batches.push_back(call.heap.sequence(Kind::list, taken, padding));
    rest = rest.subspan(taken.size());
  }
  return call.heap.sequence(Kind::iterator, batches);
}

constexpr Builtin kFilters[] = {
    {"batch", batch},
    {"count", size},
    {"dictsort", dictsort},
    {"first", first},
    {"items", pairs},
    {"join", join},
    {"last", last},
    {"length", size},
    {"list", [](const Call& call) { return Value::sequence(Kind::list, iterate(call.heap, call.alone())); }},
    {"map", map},
    {"max", extreme<true>},
    {"min", extreme<false>},
    {"reject", pick<false, false>},
    {"rejectattr", pick<false, true>},
    {"reverse", reversed},
    {"select", pick<true, false>},
    {"selectattr", pick<true, true>},
    {"sort", sort},
    {"sum", sum},
    {"unique", unique}};

}  // namespace

Native find_sequence_filter(std::string_view name) { return find_builtin(kFilters, name); }

}  // namespace finetune::jinja
