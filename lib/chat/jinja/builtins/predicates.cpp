// Jinja's tests: what follows "is".
#include "chat/jinja/builtins/builtins.hpp"
#include "chat/jinja/operators.hpp"
#include "chat/jinja/printing.hpp"
#include "core/error.hpp"

namespace finetune::jinja {
namespace {

template <Kind... kKinds>
Value is_kind(const Call& call) {
  const Kind kind = call.alone().kind();
  return Value::boolean(((kind == kKinds) || ...));
}

template <bool kFlag>
Value is_flag(const Call& call) {
  return Value::boolean(call.alone().is(Kind::boolean) && call.self.truth() == kFlag);
}

template <Operator kOperator>
Value compares(const Call& call) {
  return apply(call.heap, kOperator, call.self, *call.take({"other"}, 1)[0]);
}

Value leaves(const Call& call, const Value& divisor, int remainder) {
  return Value::boolean(apply(call.heap, Operator::modulo, call.self, divisor).as_real() == remainder);
}

template <int kRemainder>
Value has_parity(const Call& call) {
  call.alone();
  return leaves(call, Value::integer(2), kRemainder);
}

Value same_as(const Call& call) {
  const Value& other = *call.take({"other"}, 1)[0];
  if (other.is(Kind::text)) refuse("'sameas' with a string");
  return Value::boolean(call.self.is_same_object(other));
}

Value has_case(const Call& call) {
  const Native method = find_text_method(call.name == "upper" ? "isupper" : "islower");
  return method({call.heap, call.name, Value::text(to_text(call.heap, call.alone())), {}, {}});
}

Value missing_test(const Call& call) { refuse(fmt::format("the test '{}'", call.name.substr(0, 80))); }

// An undefined value has a length, items and a call, though the last two fail, and so passes three of these.
constexpr Builtin kTests[] = {
    {"defined", [](const Call& call) { return Value::boolean(!call.alone().is(Kind::undefined)); }},
    {"undefined", is_kind<Kind::undefined>},
    {"none", is_kind<Kind::none>},
    {"boolean", is_kind<Kind::boolean>},
    {"integer", is_kind<Kind::integer>},
    {"float", is_kind<Kind::real>},
    {"number", is_kind<Kind::boolean, Kind::integer, Kind::real>},
    {"string", is_kind<Kind::text>},
    {"mapping", is_kind<Kind::dict>},
    {"sequence", is_kind<Kind::undefined, Kind::text, Kind::list, Kind::tuple, Kind::range, Kind::dict>},
    {"iterable", is_kind<Kind::undefined, Kind::text, Kind::list, Kind::tuple, Kind::range, Kind::dict, Kind::view,
                         Kind::iterator, Kind::loop>},
    {"callable", is_kind<Kind::undefined, Kind::function, Kind::loop>},
    {"true", is_flag<true>},
    {"false", is_flag<false>},
    {"even", has_parity<0>},
    {"odd", has_parity<1>},
    {"divisibleby", [](const Call& call) { return leaves(call, *call.take({"num"}, 1)[0], 0); }},
    {"sameas", same_as},
    {"lower", has_case},
    {"upper", has_case},
    {"escaped", [](const Call& call) { return Value::boolean(call.alone().is_markup()); }},
    {"filter", [](const Call& call) { return Value::boolean(has_filter(call.alone().as_text())); }},
    {"test", [](const Call& call) { return Value::boolean(find_test(call.alone().as_text()) != missing_test); }},
    {"in", compares<Operator::in>},
    {"==", compares<Operator::equal>},
    {"eq", compares<Operator::equal>},
    {"equalto", compares<Operator::equal>},
    {"!=", compares<Operator::unequal>},
    {"ne", compares<Operator::unequal>},
    {"<", compares<Operator::less>},
    {"lt", compares<Operator::less>},
    {"lessthan", compares<Operator::less>},
    {"<=", compares<Operator::less_or_equal>},
    {"le", compares<Operator::less_or_equal>},
    {">", compares<Operator::greater>},
    {"gt", compares<Operator::greater>},
    {"greaterthan", compares<Operator::greater>},
    {">=", compares<Operator::greater_or_equal>},
    {"ge", compares<Operator::greater_or_equal>}};

}  // namespace

Native find_test(std::string_view name) {
  const Native test = find_builtin(kTests, name);
  return test ? test : missing_test;
}

}  // namespace finetune::jinja
