#include "chat/jinja/builtins/arguments.hpp"

#include "core/error.hpp"

namespace finetune::jinja {

void Call::bind(std::span<const std::string_view> names, std::span<const Value*> arguments, size_t required) const {
  if (positional.size() > names.size()) throw InputError("'{}' is given too many arguments", name);
  for (size_t index = 0; index < positional.size(); ++index) arguments[index] = &positional[index];
  for (const Entry& entry : named) {
    const size_t index = std::find(names.begin(), names.end(), entry.key.as_text()) - names.begin();
    if (index == names.size()) throw InputError("'{}' has no argument '{}'", name, entry.key.as_text());
    if (arguments[index]) throw InputError("'{}' is given '{}' twice", name, names[index]);
    arguments[index] = &entry.value;
  }
  for (size_t index = 0; index < required; ++index) {
    if (!arguments[index]) throw InputError("'{}' needs the argument '{}'", name, names[index]);
  }
}

Call arrange_call(Heap& heap, Items operands, const std::vector<std::string>& keywords, const Entry* extra) {
  Items positional = operands.subspan(1, operands.size() - 1 - keywords.size());
  std::vector<Entry> named;
  if (extra) named.push_back(*extra);
  for (size_t index = 0; index < keywords.size(); ++index) {
    const Value& value = operands.last(keywords.size())[index];
    if (keywords[index] == "*") {
      positional = heap.sequence(Kind::tuple, positional, iterate(heap, value)).items();
    } else if (keywords[index] == "**") {
      if (!value.is(Kind::dict)) value.fail_kind("a dict");
      named.insert(named.end(), value.entries().begin(), value.entries().end());
    } else {
      named.push_back({Value::text(keywords[index]), value});
    }
  }
  const std::span<Entry> kept = heap.allocate<Entry>(named.size());
  std::ranges::copy(named, kept.begin());
  return {heap, {}, {}, positional, kept};
}

std::vector<bool> bind_parameters(const Statement& macro, const Call& call, Scope& scope) {
  const std::vector<std::string_view> names(macro.parameters.begin(), macro.parameters.end());
  call.heap.spend(8 + (1 + names.size()) * (1 + call.named.size()));
  Call declared = call;
  if (macro.takes_varargs) {
    declared.positional = call.positional.first(std::min(names.size(), call.positional.size()));
    scope.set("varargs", Value::sequence(Kind::tuple, call.positional.subspan(declared.positional.size())));
  }
  std::vector<Entry> named;
  std::vector<Entry> spare;
  for (const Entry& entry : call.named) {
    const std::string_view name = entry.key.as_text();
    if (macro.takes_caller && name == "caller") {
      scope.set(name, entry.value);
    } else {
      (macro.takes_kwargs && std::ranges::count(names, name) == 0 ? spare : named).push_back(entry);
    }
  }
  if (macro.takes_kwargs) scope.set("kwargs", make_dict(call.heap, spare));
  declared.named = named;

  std::vector<const Value*> arguments(names.size());
  declared.bind(names, arguments, 0);
  std::vector<bool> given;
  for (size_t index = 0; index < names.size(); ++index) {
    scope.variables.emplace_back(names[index], arguments[index] ? *arguments[index] : Value::undefined(names[index]));
    given.push_back(arguments[index] != nullptr);
  }
  return given;
}

}  // namespace finetune::jinja
