// The filters, tests, methods and functions that a template can call.
#pragma once

#include <array>
#include <chrono>
#include <optional>
#include <string_view>

#include "chat/jinja/value.hpp"

namespace finetune::jinja {

using Moment = std::chrono::system_clock::time_point;

struct Call {
  Heap& heap;
  std::string_view name;
  Value self;  // what is filtered or tested, or whose method this is
  Items positional;
  Entries named;

  // The arguments in the order of `names`, null where left out. Any other argument is an error.
  template <size_t kCount>
  std::array<const Value*, kCount> take(const std::string_view (&names)[kCount], size_t required = 0) const {
    std::array<const Value*, kCount> arguments{};
    bind(names, arguments, required);
    return arguments;
  }
  // `self`, for a function that takes no arguments.
  const Value& alone() const {
    bind({}, {}, 0);
    return self;
  }
  void bind(std::span<const std::string_view> names, std::span<const Value*> arguments, size_t required) const;
};

// Whether an argument whose default is None was given as something else.
inline bool is_given(const Value* argument) { return argument && !argument->is(Kind::none); }

inline bool is_set(const Value* flag) { return flag && flag->truth(); }

using Native = Value (*)(const Call&);

struct Builtin {
  std::string_view name;
  Native run;
};

// Null if `table` has no such name.
Native find_builtin(std::span<const Builtin> table, std::string_view name);

struct Scope;
struct Statement;

struct Function {
  std::string_view name;
  Native native = nullptr;
  Value self;
  const Statement* macro = nullptr;    // when not native
  const Scope* const* home = nullptr;  // where the macro was defined; points to null once that scope has ended
};

// For a name that is not implemented, these two give a function that refuses it: a template may never get there.
Native find_filter(std::string_view name);
Native find_test(std::string_view name);
bool has_filter(std::string_view name);
// Parts of what find_filter and find_method know. Null for any other name.
Native find_sequence_filter(std::string_view name);
Native find_text_method(std::string_view name);
// Nothing if Python has no such method either.
std::optional<Value> find_method(Heap& heap, const Value& owner, std::string_view name);
// Undefined if there is none. `now` is the time that strftime_now tells.
Value find_global(Heap& heap, std::string_view name, Moment now);

}  // namespace finetune::jinja
