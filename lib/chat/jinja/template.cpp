#include "chat/jinja/template.hpp"

#include <algorithm>

#include "chat/jinja/builtins/arguments.hpp"
#include "chat/jinja/printing.hpp"
#include "chat/jinja/scope.hpp"
#include "core/error.hpp"
#include "core/wording.hpp"

namespace finetune::jinja {
namespace {

class Renderer {
 public:
  Renderer(Heap& heap, Moment now, int& line) : heap_(heap), now_(now), line_(line) {}

  std::string render(const Block& body, Entries variables) {
    top_.variables.reserve(variables.size() + 8);
    for (const Entry& variable : variables) top_.set(variable.key.as_text(), variable.value);
    run(body, top_);
    return std::move(out_);
  }

 private:
  enum class Flow { onward, next, leave };

  Flow run(const Block& block, Scope& scope) {
    const Heap::Level level(heap_);
    for (const Statement& statement : block) {
      if (const Flow flow = run(statement, scope); flow != Flow::onward) return flow;
    }
    return Flow::onward;
  }

  Flow run(const Statement& statement, Scope& scope) {
    using Type = Statement::Type;
    line_ = statement.line;
    switch (statement.type) {
      case Type::print:
        append(out_, to_text(heap_, value_of(statement, scope)));
        break;
      case Type::assign:
        assign(statement.expressions[1], value_of(statement, scope), scope);
        break;
      case Type::condition:
        for (size_t branch = 0; branch < statement.blocks.size(); ++branch) {
          if (branch == statement.expressions.size() || evaluate(statement.expressions[branch], scope).truth()) {
            return run(statement.blocks[branch], scope);
          }
        }
        break;
      case Type::loop:
        return run_loop(statement, evaluate(statement.expressions[0], scope), 0, scope);
      case Type::macro:
        heap_.spend(scope.variables.size());
        scope.set(statement.name, define(statement, scope));
        break;
      case Type::call: {
        const Entry caller = {Value::text("caller"), define(statement.blocks[0][0], scope)};
        append(out_, to_text(heap_, call(statement.expressions[0], scope, &caller)));
        break;
      }
      case Type::scope: {
        Scope inner(&scope);
        for (size_t value = 0; value < statement.expressions.size(); value += 2) {
          assign(statement.expressions[value + 1], evaluate(statement.expressions[value], scope), inner);
        }
        return run(statement.blocks[0], inner);
      }
      case Type::next:
        return Flow::next;
      case Type::leave:
        return Flow::leave;
    }
    return Flow::onward;
  }

  Value define(const Statement& macro, Scope& scope) {
    return heap_.object(Kind::function, Function{macro.name, nullptr, {}, &macro, scope.handle(heap_)});
  }

  Value value_of(const Statement& statement, const Scope& scope) {
    if (statement.blocks.empty()) return evaluate(statement.expressions[0], scope);
    Scope inner(&scope);
    captured_ = capture(statement.blocks[0], inner);
    return evaluate(statement.expressions[0], inner);
  }

  Value capture(const Block& block, Scope& scope) {
    const size_t start = out_.size();
    run(block, scope);
    return take_output(start);
  }

  Value take_output(size_t start) {
    const Value text = heap_.text(std::string_view(out_).substr(start));
    out_.resize(start);
    return text;
  }

  void assign(const Expression& target, const Value& value, Scope& scope) {
    heap_.spend(1 + scope.variables.size() / 4);
    if (target.type == Expression::Type::variable) return scope.set(target.text, value);
    if (target.type == Expression::Type::attribute) {
      return set_attribute(heap_, evaluate(target.operands[0], scope), target.text, value);
    }
    const Items parts = iterate(heap_, value);
    if (parts.size() != target.operands.size()) {
      throw InputError("cannot unpack {} into {}", format_count(std::ssize(parts), "value"),
                       format_count(std::ssize(target.operands), "name"));
    }
    for (size_t index = 0; index < parts.size(); ++index) assign(target.operands[index], parts[index], scope);
  }

  void count_iteration(const Statement& loop) {
    line_ = loop.line;
    if (++iterations_ > kMaxIterations) {
      throw InputError("passes the limit of {} loop iterations", format_count(kMaxIterations));
    }
  }

  Flow run_loop(const Statement& statement, const Value& sequence, std::int64_t depth, Scope& scope) {
    const Expression& target = statement.expressions[1];
    Items waiting = iterate(heap_, sequence);
    const Value variable = heap_.object(Kind::loop, Loop{waiting});
    auto& loop = variable.as<Loop>();

    std::function<bool()> fetch;
    if (statement.expressions.size() > 2) {
      fetch = [&, accepted = heap_.allocate<Value>(waiting.size())] {
        while (!waiting.empty()) {
          count_iteration(statement);
          const Value item = std::exchange(waiting, waiting.subspan(1)).front();
          Scope trial(&scope);
          assign(target, item, trial);
          if (!evaluate(statement.expressions[2], trial).truth()) continue;
          accepted[loop.known.size()] = item;
          loop.known = accepted.first(loop.known.size() + 1);
          return true;
        }
        return false;
      };
      loop = {{}, 0, &fetch};
    }
    const std::function<Value(const Value&)> recurse = [&](const Value& children) {
      const size_t start = out_.size();
      run_loop(statement, children, depth + 1, scope);
      return take_output(start);
    };
    loop.recurse = statement.recursive ? &recurse : nullptr;
    loop.depth = depth;

    // Jinja2 runs "else" unless some pass reached the end of the body.
    bool finished_a_pass = false;
    Scope inner(&scope);
    for (size_t index = 0; loop.has(index); ++index) {
      count_iteration(statement);
      loop.index = index;
      inner.variables.clear();
      inner.set("loop", variable);
      assign(target, loop.known[index], inner);
      const Flow flow = run(statement.blocks[0], inner);
      if (flow == Flow::leave) break;
      finished_a_pass |= flow == Flow::onward;
    }
    loop.fetch = nullptr;  // a namespace may keep `loop`
    loop.recurse = nullptr;
    inner.variables.clear();
    return finished_a_pass ? Flow::onward : run(statement.blocks[1], inner);
  }

  Value look_up(std::string_view name, const Scope& innermost) {
    for (const Scope* scope = &innermost; scope; scope = scope->outer) {
      heap_.spend(scope->variables.size() / 8);
      const auto found = std::ranges::find(scope->variables, name, &Scope::Variable::first);
      if (found != scope->variables.end()) return found->second;
    }
    return find_global(heap_, name, now_);
  }

  Items evaluate_all(std::span<const Expression> expressions, const Scope& scope) {
    const std::span<Value> values = heap_.allocate<Value>(expressions.size());
    for (size_t index = 0; index < values.size(); ++index) values[index] = evaluate(expressions[index], scope);
    return values;
  }

  Value evaluate(const Expression& expression, const Scope& scope) {
    using Type = Expression::Type;
    line_ = expression.line;
    const Heap::Level level(heap_);
    const auto operand = [&](size_t index) { return evaluate(expression.operands[index], scope); };
    switch (expression.type) {
      case Type::constant:
        return expression.constant;
      case Type::string:
        return Value::text(expression.text);
      case Type::variable:
        return look_up(expression.text, scope);
      case Type::list:
        return Value::sequence(Kind::list, evaluate_all(expression.operands, scope));
      case Type::tuple:
        return Value::sequence(Kind::tuple, evaluate_all(expression.operands, scope));
      case Type::dict: {
        std::vector<Entry> entries;
        for (size_t key = 0; key < expression.operands.size(); key += 2) {
          entries.push_back({operand(key), operand(key + 1)});
        }
        return make_dict(heap_, entries);
      }
      case Type::attribute:
        return get_attribute(heap_, operand(0), expression.text);
      case Type::item: {
        const Value owner = operand(0);
        return get_item(heap_, owner, operand(1));
      }
      case Type::slice: {
        const Items parts = evaluate_all(expression.operands, scope);
        return get_slice(heap_, parts[0], parts[1], parts[2], parts[3]);
      }
      case Type::call:
      case Type::builtin:
        return call(expression, scope);
      case Type::negation:
        return Value::boolean(!operand(0).truth());
      case Type::sign: {
        const Value number = operand(0);
        if (!number.is_number()) number.fail_kind("a number");
        return apply(heap_, Operator::multiply, number, expression.constant);
      }
      case Type::operations:
      case Type::comparisons:
        return apply_in_turn(expression, scope);
      case Type::conjunction:
      case Type::disjunction:
        for (size_t index = 0;; ++index) {
          const Value value = operand(index);
          const bool decides = value.truth() == (expression.type == Type::disjunction);
          if (decides || index + 1 == expression.operands.size()) return value;
        }
      case Type::choice:
        return operand(operand(0).truth() ? 1 : 2);
      case Type::captured:
        break;
    }
    return captured_;
  }

  Value apply_in_turn(const Expression& expression, const Scope& scope) {
    const bool compares = expression.type == Expression::Type::comparisons;
    Value left = evaluate(expression.operands[0], scope);
    Value result;
    for (size_t index = 0; index < expression.operators.size(); ++index) {
      const Value right = evaluate(expression.operands[index + 1], scope);
      line_ = expression.operands[index + 1].line;
      result = apply(heap_, expression.operators[index], left, right);
      if (compares && !result.truth()) break;
      left = compares ? right : result;
    }
    return result;
  }

  Value call(const Expression& expression, const Scope& scope, const Entry* caller = nullptr) {
    const Items values = evaluate_all(expression.operands, scope);
    line_ = expression.line;
    Call call = arrange_call(heap_, values, expression.keywords, caller);
    Function function{expression.text, expression.builtin, values[0]};
    if (expression.type == Expression::Type::call) {
      if (const auto* recurse = values[0].is(Kind::loop) ? values[0].as<Loop>().recurse : nullptr) {
        call.name = "loop";
        return (*recurse)(*call.take({"iterable"}, 1)[0]);
      }
      if (!values[0].is(Kind::function)) values[0].fail_kind("a function");
      function = values[0].as<Function>();
    }
    call.name = function.name;
    call.self = function.self;
    if (function.macro) return call_macro(function, call);
    heap_.scan(call.self);
    for (const Value& argument : values.subspan(1)) heap_.scan(argument);
    return function.native(call);
  }

  Value call_macro(const Function& function, const Call& call) {
    if (!*function.home) refuse("calling a macro outside the block that defines it");
    const Statement& macro = *function.macro;
    Scope scope(*function.home);
    const std::vector<bool> given = bind_parameters(macro, call, scope);
    const size_t first_default = given.size() - macro.expressions.size();
    for (size_t index = first_default; index < given.size(); ++index) {
      if (!given[index]) scope.set(macro.parameters[index], evaluate(macro.expressions[index - first_default], scope));
    }
    return capture(macro.blocks[0], scope);
  }

  Heap& heap_;
  Moment now_;
  int& line_;
  Scope top_{nullptr};
  std::string out_;
  Value captured_;
  std::int64_t iterations_ = 0;
};

// Gives `work` a line number to keep up to date, and adds it to any InputError.
template <class Work>
auto with_line(const std::string& name, Work work) {
  int line = 1;
  try {
    return work(line);
  } catch (const InputError& error) {
    throw InputError("{}, line {}: {}", name, line, error.what());
  }
}

}  // namespace

Template::Template(std::string name, std::string_view source, Moment now)
    : name_(std::move(name)), now_(now), body_(with_line(name_, [&](int& line) { return parse(source, line); })) {}

std::string Template::render(Heap& heap, Entries variables) const {
  return with_line(name_, [&](int& line) { return Renderer(heap, now_, line).render(body_, variables); });
}

}  // namespace finetune::jinja
