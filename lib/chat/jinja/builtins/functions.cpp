// The functions that every template has.
#include <algorithm>
#include <ctime>
#include <vector>

#include "chat/jinja/builtins/builtins.hpp"
#include "chat/jinja/operators.hpp"
#include "chat/jinja/printing.hpp"
#include "core/error.hpp"
#include "core/wording.hpp"

namespace finetune::jinja {
namespace {

Value raise_exception(const Call& call) {
  const auto [message] = call.take({"message"}, 1);
  throw InputError("the template says: {}", to_text(call.heap, *message).substr(0, 1000));
}

Value range(const Call& call) {
  const auto [first, second, third] = call.take({"start", "stop", "step"}, 1);
  std::int64_t next = second ? first->as_integer() : 0;
  const std::int64_t stop = (second ? second : first)->as_integer();
  const std::int64_t step = third ? third->as_integer() : 1;
  if (step == 0) throw InputError("the step of a range is zero");
  std::vector<Value> items;
  while (step > 0 ? next < stop : next > stop) {
    if (items.size() == kMaxRangeItems) {
      throw InputError("passes the limit of {} items in a range", format_count(kMaxRangeItems));
    }
    items.push_back(Value::integer(next));
    if (__builtin_add_overflow(next, step, &next)) break;
  }
  return call.heap.sequence(Kind::range, items);
}

Value dict(const Call& call) {
  if (call.positional.size() > 1) throw InputError("'{}' is given too many arguments", call.name);
  std::vector<Entry> entries;
  for (const Value& source : call.positional) {
    if (source.is(Kind::undefined)) source.fail_kind("a dict");
    for (const Value& pair :
         source.is(Kind::dict) ? pairs_of(call.heap, source.entries()) : iterate(call.heap, source)) {
      const Items parts = iterate(call.heap, pair);
      if (parts.size() != 2) pair.fail_kind("a pair");
      entries.push_back({parts[0], parts[1]});
    }
  }
  entries.insert(entries.end(), call.named.begin(), call.named.end());
  return make_dict(call.heap, entries);
}

Value name_space(const Call& call) {
  const Value made = call.heap.object(Kind::name_space, Entries());
  const Value given = dict(call);
  for (const Entry& entry : given.entries()) set_attribute(call.heap, made, entry.key.as_text(), entry.value);
  return made;
}

// `call.self` is the time in microseconds.
Value strftime_now(const Call& call) {
  const std::string_view format = call.take({"format"}, 1)[0]->as_text();
  const std::time_t seconds = call.self.as_integer() / 1'000'000;
  std::tm local{};
  localtime_r(&seconds, &local);

  // Python fills in three fields itself. The first character tells an empty result from one that does not fit.
  std::string pattern = " ";
  for (size_t index = 0; index < format.size(); ++index) {
    const std::string_view field = format.substr(index, format[index] == '%' ? 2 : 1);
    index += field.size() - 1;
    if (field == "%f") {
      pattern += fmt::format("{:06}", call.self.as_integer() % 1'000'000);
    } else if (field != "%z" && field != "%Z") {
      pattern += field;
    }
  }
  std::array<char, 4096> text{};
  const size_t size = std::strftime(text.data(), text.size(), pattern.c_str(), &local);
  if (size == 0) throw InputError("'strftime_now' passes the limit of {} bytes", format_count(text.size()));
  return call.heap.text({text.data() + 1, size - 1});
}

// `call.self` is a namespace that holds the separator.
Value join_next(const Call& call) {
  const bool used = get_attribute(call.heap, call.alone(), "used").truth();
  set_attribute(call.heap, call.self, "used", Value::boolean(true));
  return used ? get_attribute(call.heap, call.self, "sep") : Value::text("");
}

Value joiner(const Call& call) {
  const auto [separator] = call.take({"sep"});
  const Value state = call.heap.object(Kind::name_space, Entries());
  set_attribute(call.heap, state, "sep", separator ? *separator : Value::text(", "));
  return call.heap.object(Kind::function, Function{call.name, join_next, state});
}

Value missing_function(const Call& call) { refuse(fmt::format("the function '{}'", call.name)); }

constexpr Builtin kGlobals[] = {{"raise_exception", raise_exception},
                                {"namespace", name_space},
                                {"range", range},
                                {"dict", dict},
                                {"strftime_now", strftime_now},
                                {"cycler", missing_function},
                                {"joiner", joiner},
                                {"lipsum", missing_function}};

}  // namespace

Native find_builtin(std::span<const Builtin> table, std::string_view name) {
  const auto found = std::ranges::find(table, name, &Builtin::name);
  return found == table.end() ? nullptr : found->run;
}

Value find_global(Heap& heap, std::string_view name, Moment now) {
  const Native native = find_builtin(kGlobals, name);
  if (!native) return Value::undefined(name);
  const auto microseconds = std::chrono::duration_cast<std::chrono::microseconds>(now.time_since_epoch());
  return heap.object(Kind::function, Function{name, native, Value::integer(microseconds.count())});
}

}  // namespace finetune::jinja
