#include "chat/jinja/operators.hpp"

#include <algorithm>
#include <cmath>

#include "chat/jinja/builtins/formatting.hpp"
#include "chat/jinja/printing.hpp"
#include "chat/jinja/strings.hpp"
#include "core/error.hpp"

namespace finetune::jinja {
namespace {

[[noreturn]] void fail_operands(const char* verb, const Value& left, const Value& right) {
  throw InputError("cannot {} {} and {}", verb, left.description(), right.description());
}

bool is_list_or_tuple(const Value& value) { return value.is(Kind::list) || value.is(Kind::tuple); }

Value integer_arithmetic(Operator operation, std::int64_t left, std::int64_t right) {
  std::int64_t result = 1;
  bool overflow = false;
  if (operation == Operator::add) {
    overflow = __builtin_add_overflow(left, right, &result);
  } else if (operation == Operator::subtract) {
    overflow = __builtin_sub_overflow(left, right, &result);
  } else if (operation == Operator::multiply) {
    overflow = __builtin_mul_overflow(left, right, &result);
  } else if (operation == Operator::power) {
    // Past 64, only the exponent's parity can matter to a result that fits.
    for (std::int64_t count = std::min(right, 64 + right % 2); count > 0; --count) {
      overflow |= __builtin_mul_overflow(result, left, &result);
    }
  } else if (right == -1) {
    overflow = __builtin_mul_overflow(left, operation == Operator::modulo ? 0 : -1, &result);
  } else {
    // Python rounds down, and C++ towards zero.
    const bool rounded_up = left % right != 0 && (left < 0) != (right < 0);
    result = operation == Operator::modulo ? left % right + (rounded_up ? right : 0) : left / right - rounded_up;
  }
  if (overflow) refuse("an integer beyond 64 bits");
  return Value::integer(result);
}

double real_arithmetic(Operator operation, double left, double right) {
  if (operation == Operator::add) return left + right;
  if (operation == Operator::subtract) return left - right;
  if (operation == Operator::multiply) return left * right;
  if (operation == Operator::divide) return left / right;
  if (operation == Operator::power) {
    const double result = std::pow(left, right);
    if (!std::isfinite(result)) throw InputError("{} ** {} is not a finite real number", left, right);
    return result;
  }
  double rest = std::fmod(left, right);
  if (rest != 0 && (rest < 0) != (right < 0)) rest += right;
  if (operation == Operator::modulo) return std::copysign(rest, right);
  return std::copysign(std::round((left - rest) / right), left / right);
}

Value repeat(Heap& heap, const Value& value, std::int64_t times) {
  // Any larger count passes a limit too, and this one cannot overflow.
  const size_t count = value.truth() ? std::clamp<std::int64_t>(times, 0, kMaxHeapBytes) : 0;
  const auto copies = [&]<class Item>(std::span<const Item> once) {
    const std::span<Item> all = heap.allocate<Item>(once.size() * count);
    for (auto next = all.begin(); next != all.end();) next = std::copy(once.begin(), once.end(), next);
    return all;
  };
  if (!value.is(Kind::text)) return Value::sequence(value.kind(), copies(value.items()));
  check_text_size(value.as_text().size() * count);
  const std::span<char> text = copies(std::span<const char>(value.as_text()));
  return Value::text({text.data(), text.size()});
}

Value arithmetic(Heap& heap, Operator operation, const Value& left, const Value& right) {
  if (left.is_number() && right.is_number()) {
    const bool divides =
        operation == Operator::divide || operation == Operator::floor_divide || operation == Operator::modulo;
    if (divides && !right.truth()) throw InputError("divides by zero");
    const bool whole = left.is_whole() && right.is_whole() && operation != Operator::divide &&
                       (operation != Operator::power || right.as_integer() >= 0);
    return whole ? integer_arithmetic(operation, left.as_integer(), right.as_integer())
                 : Value::real(real_arithmetic(operation, left.as_real(), right.as_real()));
  }
  if (operation == Operator::add) {
    if (left.is(Kind::text) && right.is(Kind::text)) {
      if (!left.is_markup() && !right.is_markup()) return heap.text(left.as_text(), right.as_text());
      return Value::markup(heap.text(escape_html(heap, left).as_text(), escape_html(heap, right).as_text()).as_text());
    }
    if (!is_list_or_tuple(left) || left.kind() != right.kind()) fail_operands("add", left, right);
    return heap.sequence(left.kind(), left.items(), right.items());
  }
  if (operation == Operator::multiply) {
    const auto& [value, times] = left.is_whole() ? std::pair(right, left) : std::pair(left, right);
    if (value.is(Kind::text) || is_list_or_tuple(value)) return repeat(heap, value, times.as_integer());
  }
  if (operation == Operator::modulo && left.is(Kind::text))
    return heap.text(format_percent(heap, left.as_text(), right));
  fail_operands("do arithmetic on", left, right);
}

bool contains(Heap& heap, const Value& whole, const Value& part) {
  heap.scan(whole);
  if (whole.is(Kind::text)) return find_text(whole.as_text(), part.as_text()) != kNowhere;
  if (whole.is(Kind::dict)) return find_entry(heap, whole.entries(), part) != nullptr;
  const Items items = iterate(heap, whole);
  const auto found =
      std::find_if(items.begin(), items.end(), [&](const Value& item) { return equal(heap, item, part); });
  if (found != items.end() && whole.is(Kind::iterator)) whole.as<Items>() = {found + 1, items.end()};
  return found != items.end();
}

}  // namespace

Value apply(Heap& heap, Operator operation, const Value& left, const Value& right) {
  switch (operation) {
    case Operator::concatenate:
      return heap.text(to_text(heap, left), to_text(heap, right));
    case Operator::equal:
      return Value::boolean(equal(heap, left, right));
    case Operator::unequal:
      return Value::boolean(!equal(heap, left, right));
    case Operator::less:
      return Value::boolean(std::is_lt(order(heap, left, right)));
    case Operator::less_or_equal:
      return Value::boolean(std::is_lteq(order(heap, left, right)));
    case Operator::greater:
      return Value::boolean(std::is_gt(order(heap, left, right)));
    case Operator::greater_or_equal:
      return Value::boolean(std::is_gteq(order(heap, left, right)));
    case Operator::in:
      return Value::boolean(contains(heap, right, left));
    case Operator::not_in:
      return Value::boolean(!contains(heap, right, left));
    default:
      return arithmetic(heap, operation, left, right);
  }
}

bool equal(Heap& heap, const Value& left, const Value& right) {
  const Heap::Level level(heap);
  if (left.is_number() && right.is_number()) return std::is_eq(order(heap, left, right));
  if (left.kind() != right.kind()) return false;
  if (left.is(Kind::text)) {
    if (left.as_text().size() == right.as_text().size()) heap.scan(left);
    return left.as_text() == right.as_text();
  }
  if (left.is_indexed()) {
    return std::ranges::equal(left.items(), right.items(),
                              [&](const Value& one, const Value& other) { return equal(heap, one, other); });
  }
  if (left.is(Kind::dict)) {
    return left.entries().size() == right.entries().size() &&
           std::ranges::all_of(left.entries(), [&](const Entry& entry) {
             const Value* other = find_entry(heap, right.entries(), entry.key);
             return other && equal(heap, entry.value, *other);
           });
  }
  if (left.is(Kind::view)) refuse("comparing views of dicts");
  return left.is(Kind::undefined) || left.is_same_object(right);
}

std::partial_ordering order(Heap& heap, const Value& left, const Value& right) {
  const Heap::Level level(heap);
  if (left.is_whole() && right.is_whole()) return left.as_integer() <=> right.as_integer();
  if (left.is_number() && right.is_number()) return left.as_real() <=> right.as_real();
  heap.scan(left);
  // UTF-8 sorts as its code points do.
  if (left.is(Kind::text) && right.is(Kind::text)) return left.as_text() <=> right.as_text();
  if (!is_list_or_tuple(left) || left.kind() != right.kind()) fail_operands("compare", left, right);
  const Items ours = left.items();
  const Items theirs = right.items();
  for (size_t index = 0; index < std::min(ours.size(), theirs.size()); ++index) {
    if (!equal(heap, ours[index], theirs[index])) return order(heap, ours[index], theirs[index]);
  }
  return ours.size() <=> theirs.size();
}

}  // namespace finetune::jinja
