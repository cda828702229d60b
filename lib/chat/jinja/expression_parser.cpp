#include "chat/jinja/expression_parser.hpp"

#include <algorithm>
#include <charconv>

#include "core/error.hpp"

namespace finetune::jinja {
namespace {

using Type = Expression::Type;

struct Spelling {
  size_t precedence;  // 0 binds least
  std::string_view word;
  Operator operation;
};

constexpr size_t kPrecedences = 5;
constexpr Spelling kSpellings[] = {{0, "==", Operator::equal},      {0, "!=", Operator::unequal},
                                   {0, "<", Operator::less},        {0, "<=", Operator::less_or_equal},
                                   {0, ">", Operator::greater},     {0, ">=", Operator::greater_or_equal},
                                   {0, "in", Operator::in},         {0, "not", Operator::not_in},
                                   {1, "+", Operator::add},         {1, "-", Operator::subtract},
                                   {2, "~", Operator::concatenate}, {3, "*", Operator::multiply},
                                   {3, "/", Operator::divide},      {3, "//", Operator::floor_divide},
                                   {3, "%", Operator::modulo},      {4, "**", Operator::power}};

// An initializer list would copy whole trees.
template <class... Rest>
std::vector<Expression> list_of(Expression first, Rest... rest) {
  std::vector<Expression> list;
  list.push_back(std::move(first));
  (list.push_back(std::move(rest)), ...);
  return list;
}

}  // namespace

ExpressionParser::Level::Level(ExpressionParser& parser) : depth_(parser.depth_) {
  if (++depth_ > kMaxDepth) Heap::fail_depth();
}

const Lexeme& ExpressionParser::take() {
  const Lexeme& lexeme = peek();
  line_ = lexeme.line;
  ++at_;
  return lexeme;
}

bool ExpressionParser::sees(std::string_view word, size_t ahead) const {
  const Lexeme& lexeme = peek(ahead);
  return (lexeme.type == Lexeme::Type::symbol || lexeme.type == Lexeme::Type::name) && lexeme.text == word;
}

bool ExpressionParser::accept(std::string_view word) {
  if (!sees(word)) return false;
  take();
  return true;
}

void ExpressionParser::require(std::string_view word) {
  if (!accept(word)) fail_expected(fmt::format("'{}'", word));
}

std::string ExpressionParser::take_name() {
  if (peek().type != Lexeme::Type::name) fail_expected("a name");
  return take().text;
}

void ExpressionParser::fail_expected(std::string_view wanted) {
  const Lexeme& found = take();
  if (found.type == Lexeme::Type::end) throw InputError("expected {} before the end", wanted);
  if (found.type == Lexeme::Type::string) throw InputError("expected {}, not a string", wanted);
  throw InputError("expected {}, not '{}'", wanted, found.text.substr(0, 80));
}

Expression ExpressionParser::node(Type type, std::vector<Expression> operands) const {
  Expression made;
  made.type = type;
  made.line = line_;
  for (const Expression& operand : operands) made.height = std::max(made.height, operand.height + 1);
  // A chain such as a.b.c makes a tall tree with no recursion here.
  if (made.height > kMaxDepth) Heap::fail_depth();
  made.operands = std::move(operands);
  return made;
}

Expression ExpressionParser::constant(Value value) const {
  Expression made = node(Type::constant);
  made.constant = value;
  return made;
}

Expression ExpressionParser::tuple(bool with_choice) {
  std::vector<Expression> parts;
  do {
    parts.push_back(with_choice ? expression() : logical(Type::disjunction));
    if (parts.size() == 1 && !sees(",")) return std::move(parts[0]);
  } while (accept(",") && !sees(")") && !sees("%}") && !sees("}}"));
  return node(Type::tuple, std::move(parts));
}

Expression ExpressionParser::expression() {
  const Level level(*this);
  Expression value = logical(Type::disjunction);
  while (accept("if")) {
    Expression condition = logical(Type::disjunction);
    Expression other = accept("else") ? expression() : constant({});
    value = node(Type::choice, list_of(std::move(condition), std::move(value), std::move(other)));
  }
  return value;
}

Expression ExpressionParser::logical(Type type) {
  std::vector<Expression> parts;
  do {
    parts.push_back(type == Type::disjunction ? logical(Type::conjunction) : negation());
  } while (accept(type == Type::disjunction ? "or" : "and"));
  return parts.size() == 1 ? std::move(parts[0]) : node(type, std::move(parts));
}

Expression ExpressionParser::negation() {
  if (!accept("not")) return operations(0);
  const Level level(*this);
  return node(Type::negation, list_of(negation()));
}

Expression ExpressionParser::operations(size_t precedence) {
  if (precedence == kPrecedences) return unary(true);
  std::vector<Expression> parts;
  std::vector<Operator> operators;
  while (true) {
    parts.push_back(operations(precedence + 1));
    const auto* next = std::ranges::find_if(
        kSpellings, [&](const Spelling& spelling) { return spelling.precedence == precedence && sees(spelling.word); });
    if (next == std::end(kSpellings)) break;
    take();
    if (next->operation == Operator::not_in) require("in");
    operators.push_back(next->operation);
  }
  if (operators.empty()) return std::move(parts[0]);
  Expression made = node(precedence == 0 ? Type::comparisons : Type::operations, std::move(parts));
  made.operators = std::move(operators);
  return made;
}

Expression ExpressionParser::unary(bool with_filters) {
  Expression value;
  if (sees("-") || sees("+")) {
    const Level level(*this);
    const int factor = take().text == "-" ? -1 : 1;
    value = node(Type::sign, list_of(unary(false)));
    value.constant = Value::integer(factor);
  } else {
    value = postfix(primary());
  }
  while (with_filters) {
    if (accept("|")) {
      value = filtered(std::move(value));
    } else if (accept("is")) {
      value = tested(std::move(value));
    } else if (sees("(")) {
      value = called(Type::call, std::move(value));
    } else {
      break;
    }
  }
  return value;
}

std::vector<Expression> ExpressionParser::items(std::string_view closing) {
  std::vector<Expression> parts;
  while (!sees(closing)) {
    parts.push_back(expression());
    if (closing == "}") {
      require(":");
      parts.push_back(expression());
    }
    if (!accept(",")) break;
  }
  require(closing);
  return parts;
}

Expression ExpressionParser::primary() {
  const Lexeme::Type type = peek().type;
  if (type == Lexeme::Type::integer || type == Lexeme::Type::real) return number();
  if (accept("true") || accept("True")) return constant(Value::boolean(true));
  if (accept("false") || accept("False")) return constant(Value::boolean(false));
  if (accept("none") || accept("None")) return constant(Value::none());
  if (accept("[")) return node(Type::list, items("]"));
  if (accept("{")) return node(Type::dict, items("}"));
  if (accept("(")) {
    Expression inside = sees(")") ? node(Type::tuple) : tuple();
    require(")");
    return inside;
  }
  if (type != Lexeme::Type::name && type != Lexeme::Type::string) fail_expected("a value");
  std::string text = take().text;
  while (type == Lexeme::Type::string && peek().type == type) text += take().text;
  Expression made = node(type == Lexeme::Type::name ? Type::variable : Type::string);
  made.text = std::move(text);
  return made;
}

Expression ExpressionParser::number() {
  const Lexeme& lexeme = take();
  std::string_view digits = lexeme.text;
  if (lexeme.type == Lexeme::Type::real) {
    double real = 0;
    if (std::from_chars(digits.begin(), digits.end(), real).ec != std::errc()) refuse("a float beyond 64 bits");
    return constant(Value::real(real));
  }
  const int mark = digits.size() > 1 ? digits[1] | 0x20 : 0;
  const int base = mark == 'x' ? 16 : mark == 'o' ? 8 : mark == 'b' ? 2 : 10;
  if (base != 10) digits.remove_prefix(2);
  std::int64_t whole = 0;
  const auto [end, error] = std::from_chars(digits.begin(), digits.end(), whole, base);
  if (error == std::errc::result_out_of_range) refuse("an integer beyond 64 bits");
  if (error != std::errc() || end != digits.end() || (base == 10 && digits[0] == '0' && whole != 0)) {
    throw InputError("'{}' is not a number", lexeme.text.substr(0, 80));
  }
  return constant(Value::integer(whole));
}

Expression ExpressionParser::postfix(Expression value) {
  while (true) {
    if (accept("[")) {
      value = subscript(std::move(value));
      require("]");
    } else if (sees("(")) {
      value = called(Type::call, std::move(value));
    } else if (!accept(".")) {
      return value;
    } else if (peek().type == Lexeme::Type::integer) {
      value = node(Type::item, list_of(std::move(value), number()));
    } else {
      value = node(Type::attribute, list_of(std::move(value)));
      value.text = take_name();
    }
  }
}

Expression ExpressionParser::subscript(Expression owner) {
  std::vector<Expression> parts = list_of(std::move(owner));
  parts.push_back(sees(":") ? constant(Value::none()) : tuple());
  if (!sees(":")) return node(Type::item, std::move(parts));
  while (parts.size() < 4) {
    parts.push_back(accept(":") && !sees(":") && !sees("]") ? expression() : constant(Value::none()));
  }
  return node(Type::slice, std::move(parts));
}

// Reads the arguments, if there are any.
Expression ExpressionParser::called(Type type, Expression first) {
  const int line = line_;
  std::vector<Expression> parts = list_of(std::move(first));
  std::vector<std::string> keywords;
  if (accept("(")) {
    while (!sees(")")) {
      if (sees("*") || sees("**")) {
        keywords.push_back(take().text);
      } else if (!keywords.empty() || sees("=", 1)) {
        keywords.push_back(take_name());
        require("=");
      }
      parts.push_back(expression());
      if (!accept(",")) break;
    }
    require(")");
  }
  Expression made = node(type, std::move(parts));
  made.line = line;
  made.keywords = std::move(keywords);
  return made;
}

Expression ExpressionParser::filtered(Expression value) {
  std::string name = take_name();
  const Native filter = find_filter(name);
  Expression made = called(Type::builtin, std::move(value));
  made.builtin = filter;
  made.text = std::move(name);
  return made;
}

Expression ExpressionParser::tested(Expression value) {
  const bool negated = accept("not");
  std::string name = take_name();
  const Native test = find_test(name);
  if (sees("is")) throw InputError("one test cannot follow another");
  // One argument needs no brackets: "x is divisibleby 3".
  const bool bare_argument =
      peek().type == Lexeme::Type::symbol ? sees("[") || sees("{") : !sees("else") && !sees("or") && !sees("and");
  Expression made = bare_argument ? node(Type::builtin, list_of(std::move(value), postfix(primary())))
                                  : called(Type::builtin, std::move(value));
  made.builtin = test;
  made.text = std::move(name);
  if (negated) return node(Type::negation, list_of(std::move(made)));
  return made;
}

}  // namespace finetune::jinja
