#include "chat/jinja/value.hpp"

#include <algorithm>

#include "core/error.hpp"
#include "core/wording.hpp"

namespace finetune::jinja {

bool Value::truth() const {
  if (is(Kind::undefined)) return false;
  if (is(Kind::real)) return as_real() != 0;
  return bits_ != 0 || is(Kind::iterator) || is(Kind::name_space) || is(Kind::loop) || is(Kind::function);
}

std::int64_t Value::as_integer() const {
  if (!is_whole()) fail_kind("an integer");
  return static_cast<std::int64_t>(bits_);
}

double Value::as_real() const {
  if (!is_number()) fail_kind("a number");
  return is(Kind::real) ? std::bit_cast<double>(bits_) : static_cast<double>(as_integer());
}

void Value::fail_kind(std::string_view wanted) const {
  throw InputError("{} is used where {} is needed", description(), wanted);
}

std::string Value::description() const {
  static constexpr std::array kNames = {"an undefined value", "none",   "a boolean",   "an integer", "a float",
                                        "a string",           "a list", "a tuple",     "a range",    "a view of a dict",
                                        "an iterator",        "a dict", "a namespace", "a loop",     "a function"};
  if (is(Kind::undefined) && bits_ > 0) return fmt::format("the undefined '{}'", characters().substr(0, 80));
  return kNames[static_cast<size_t>(kind_)];
}

Value Heap::text(std::string_view first, std::string_view second) {
  check_text_size(first.size() + second.size());
  const std::span<char> copy = allocate<char>(first.size() + second.size());
  std::copy(second.begin(), second.end(), std::copy(first.begin(), first.end(), copy.begin()));
  return Value::text({copy.data(), copy.size()});
}

Value Heap::sequence(Kind kind, Items first, Items second) {
  const std::span<Value> copy = allocate<Value>(first.size() + second.size());
  std::copy(second.begin(), second.end(), std::copy(first.begin(), first.end(), copy.begin()));
  return kind == Kind::iterator ? object(kind, Items(copy)) : Value::sequence(kind, copy);
}

void* Heap::allocate_bytes(size_t count, size_t size, size_t alignment) {
  if (count > (kMaxHeapBytes - bytes_) / size) {
    throw InputError("passes the limit of {} MiB of working memory", kMaxHeapBytes >> 20);
  }
  bytes_ += count * size;
  return memory_.allocate(std::max<size_t>(count * size, 1), alignment);
}

void Heap::fail_depth() { throw InputError("passes the limit of {} levels of nesting", kMaxDepth); }

void Heap::fail_steps() { throw InputError("passes the limit of {} steps", format_count(kMaxSteps)); }

void check_text_size(size_t bytes) {
  if (bytes > kMaxTextBytes) throw InputError("passes the limit of {} MiB of text", kMaxTextBytes >> 20);
}

void refuse(std::string_view construct) {
  throw InputError("{} is not implemented; use a template without it (data.chat_template)", construct);
}

}  // namespace finetune::jinja
