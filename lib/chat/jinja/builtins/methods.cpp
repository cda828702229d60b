// The methods of dicts, lists and loops.
#include <algorithm>

#include "chat/jinja/builtins/builtins.hpp"
#include "chat/jinja/operators.hpp"
#include "core/error.hpp"

namespace finetune::jinja {
namespace {

Value get(const Call& call) {
  const auto [key, fallback] = call.take({"key", "default"}, 1);
  const Value* value = find_entry(call.heap, call.self.entries(), *key);
  return value ? *value : fallback ? *fallback : Value::none();
}

template <Value Entry::*kPart>
Value view(const Call& call) {
  const Entries entries = call.alone().entries();
  const std::span<Value> parts = call.heap.allocate<Value>(entries.size());
  std::ranges::transform(entries, parts.begin(), kPart);
  return Value::sequence(Kind::view, parts);
}

Value items(const Call& call) { return Value::sequence(Kind::view, pairs_of(call.heap, call.alone().entries())); }

Value cycle(const Call& call) {
  if (call.positional.empty() || !call.named.empty()) throw InputError("'cycle' needs values to choose from");
  return call.positional[call.self.as<Loop>().index % call.positional.size()];
}

Value changed(const Call& call) {
  const Value now = Value::sequence(Kind::tuple, call.positional);
  return Value::boolean(!equal(call.heap, std::exchange(call.self.as<Loop>().last_change, now), now));
}

Value count(const Call& call) {
  const Value& sought = *call.take({"value"}, 1)[0];
  return Value::integer(
      std::ranges::count_if(call.self.items(), [&](const Value& item) { return equal(call.heap, item, sought); }));
}

Value index_of(const Call& call) {
  const Value& sought = *call.take({"value"}, 1)[0];
  const Items all = call.self.items();
  const auto found = std::ranges::find_if(all, [&](const Value& item) { return equal(call.heap, item, sought); });
  if (found == all.end()) throw InputError("'index' does not find {}", sought.description());
  return Value::integer(found - all.begin());
}

Value from_keys(const Call& call) {
  const auto [keys, value] = call.take({"iterable", "value"}, 1);
  const Items all = iterate(call.heap, *keys);
  const std::span<Entry> entries = call.heap.allocate<Entry>(all.size());
  std::ranges::transform(all, entries.begin(), [&, given = value](const Value& key) {
    return Entry{key, given ? *given : Value::none()};
  });
  return make_dict(call.heap, entries);
}

// Nothing can change a list or a dict, so a copy is the thing itself.
Value copy(const Call& call) { return call.alone(); }

Value missing_method(const Call& call) {
  refuse(fmt::format("the method '{}' of {}", call.name, call.self.description()));
}

constexpr Builtin kDictMethods[] = {
    {"get", get},   {"items", items},       {"keys", view<&Entry::key>}, {"values", view<&Entry::value>},
    {"copy", copy}, {"fromkeys", from_keys}};
constexpr Builtin kListMethods[] = {{"copy", copy}, {"count", count}, {"index", index_of}};
constexpr Builtin kLoopMethods[] = {{"cycle", cycle}, {"changed", changed}};

// Python's other methods count as defined, so they must be known even though they cannot run.
constexpr std::string_view kMissingOfText[] = {"casefold", "encode",    "expandtabs", "format_map", "isidentifier",
                                               "istitle",  "maketrans", "swapcase",   "translate"};
// Jinja2's sandbox makes these undefined.
constexpr std::string_view kChangesDict[] = {"clear", "pop", "popitem", "setdefault", "update"};

bool is_among(std::span<const std::string_view> names, std::string_view name) {
  return std::ranges::find(names, name) != names.end();
}

Native method_of(const Value& owner, std::string_view name) {
  if (owner.is(Kind::dict)) return find_builtin(kDictMethods, name);
  if (owner.is(Kind::function)) return owner.as<Function>().name == "dict" && name == "fromkeys" ? from_keys : nullptr;
  if (owner.is(Kind::text)) return is_among(kMissingOfText, name) ? missing_method : find_text_method(name);
  if (owner.is(Kind::loop)) return find_builtin(kLoopMethods, name);
  return owner.is_indexed() ? find_builtin(kListMethods, name) : nullptr;
}

}  // namespace

std::optional<Value> find_method(Heap& heap, const Value& owner, std::string_view name) {
  if (owner.is(Kind::dict) && is_among(kChangesDict, name)) return Value::undefined(name);
  const Native method = method_of(owner, name);
  if (!method) return std::nullopt;
  return heap.object(Kind::function, Function{name, method, owner});
}

}  // namespace finetune::jinja
