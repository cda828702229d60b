// Reads statements.
#include <algorithm>
#include <initializer_list>

#include "chat/jinja/expression_parser.hpp"
#include "core/error.hpp"

namespace finetune::jinja {
namespace {

using Type = Statement::Type;
using Words = std::initializer_list<std::string_view>;

bool is_among(Words words, std::string_view word) { return std::ranges::find(words, word) != words.end(); }

bool mentions(const Expression& expression, std::string_view name) {
  return (expression.type == Expression::Type::variable && expression.text == name) ||
         std::ranges::any_of(expression.operands, [&](const Expression& operand) { return mentions(operand, name); });
}

bool mentions(const Block& block, std::string_view name) {
  const auto inside = [&](const auto& part) { return mentions(part, name); };
  return std::ranges::any_of(block, [&](const Statement& statement) {
    return std::ranges::any_of(statement.expressions, inside) || std::ranges::any_of(statement.blocks, inside);
  });
}

class StatementParser : ExpressionParser {
 public:
  StatementParser(std::string_view source, int& line) : ExpressionParser(source, line) {}

  // Reads up to the name of a tag among `endings`, or to the end if there are none.
  Block block(Words endings) {
    const Level level(*this);
    Block statements;
    while (peek().type != Lexeme::Type::end) {
      Statement statement;
      statement.line = peek().line;
      if (accept("{%")) {
        if (std::ranges::any_of(endings, [&](std::string_view ending) { return sees(ending); })) return statements;
        read_tag(statement);
        require("%}");
      } else if (accept("{{")) {
        statement.expressions.push_back(tuple());
        require("}}");
      } else {
        statement.expressions.push_back(node(Expression::Type::string));
        statement.expressions[0].text = take().text;
        statement.expressions[0].line = statement.line;
      }
      statements.push_back(std::move(statement));
    }
    if (endings.size() > 0) fail_expected(fmt::format("'{}'", *std::rbegin(endings)));
    return statements;
  }

 private:
  void read_tag(Statement& statement) {
    const std::string tag = take_name();
    if (tag == "if") return read_condition(statement);
    if (tag == "for") return read_loop(statement);
    if (tag == "set") return read_assignment(statement);
    if (tag == "macro") return read_macro(statement);
    if (tag == "call") return read_call(statement);
    if (tag == "with") return read_scope(statement);
    if (tag == "print") return statement.expressions.push_back(expression());
    if (tag == "generation") return read_capture(statement, node(Expression::Type::captured), "endgeneration");
    if (tag == "filter") return read_capture(statement, filtered(node(Expression::Type::captured)), "endfilter");
    if (tag == "break" || tag == "continue") {
      if (!in_loop_) throw InputError("'{}' is not directly inside a loop", tag);
      statement.type = tag == "break" ? Type::leave : Type::next;
      return;
    }
    if (is_among({"autoescape", "block", "extends", "from", "import", "include"}, tag)) {
      refuse(fmt::format("the tag '{}'", tag));
    }
    throw InputError("unexpected tag '{}'", tag.substr(0, 80));
  }

  // Reads the rest of a tag and the block that it opens.
  Block body(Words endings, bool in_loop) {
    accept(":");
    require("%}");
    const bool outer = std::exchange(in_loop_, in_loop);
    Block statements = block(endings);
    in_loop_ = outer;
    return statements;
  }

  void read_condition(Statement& statement) {
    statement.type = Type::condition;
    do {
      statement.expressions.push_back(tuple(false));
      statement.blocks.push_back(body({"elif", "else", "endif"}, in_loop_));
    } while (accept("elif"));
    if (accept("else")) statement.blocks.push_back(body({"endif"}, in_loop_));
    take();
  }

  void read_loop(Statement& statement) {
    statement.type = Type::loop;
    Expression names = target();
    if (mentions(names, "loop")) throw InputError("cannot assign to 'loop'");
    require("in");
    statement.expressions.push_back(tuple(false));
    statement.expressions.push_back(std::move(names));
    if (accept("if")) statement.expressions.push_back(expression());
    statement.recursive = accept("recursive");
    statement.blocks.push_back(body({"else", "endfor"}, /*in_loop=*/true));
    statement.blocks.push_back(accept("else") ? body({"endfor"}, in_loop_ && !statement.recursive) : Block());
    take();
  }

  void read_assignment(Statement& statement) {
    statement.type = Type::assign;
    Expression names = sees(".", 1) ? node(Expression::Type::attribute, {variable()}) : target();
    if (names.type == Expression::Type::attribute) {
      take();
      names.text = take_name();
    }
    if (in_loop_ && mentions(names, "loop")) throw InputError("cannot assign to 'loop'");
    if (accept("=")) {
      statement.expressions.push_back(tuple());
    } else {
      read_capture(statement, node(Expression::Type::captured), "endset");
    }
    statement.expressions.push_back(std::move(names));
  }

  void read_capture(Statement& statement, Expression value, std::string_view ending) {
    while (ending != "endgeneration" && accept("|")) value = filtered(std::move(value));
    statement.expressions.push_back(std::move(value));
    statement.blocks.push_back(body({ending}, /*in_loop=*/false));
    take();
  }

  void read_scope(Statement& statement) {
    statement.type = Type::scope;
    while (!sees("%}")) {
      if (!statement.expressions.empty()) require(",");
      Expression names = target();
      require("=");
      statement.expressions.push_back(expression());
      statement.expressions.push_back(std::move(names));
    }
    statement.blocks.push_back(body({"endwith"}, in_loop_));
    take();
  }

  void read_macro(Statement& macro) {
    macro.name = variable().text;
    read_parameters(macro);
    read_macro_body(macro, "endmacro");
  }

  void read_call(Statement& statement) {
    Statement caller;
    caller.line = statement.line;
    caller.name = "caller";
    if (sees("(")) read_parameters(caller);
    statement.type = Type::call;
    statement.expressions.push_back(expression());
    if (statement.expressions[0].type != Expression::Type::call) throw InputError("'call' needs a call of a macro");
    read_macro_body(caller, "endcall");
    statement.blocks.emplace_back().push_back(std::move(caller));
  }

  void read_parameters(Statement& macro) {
    require("(");
    while (!accept(")")) {
      if (!macro.parameters.empty()) require(",");
      macro.parameters.push_back(variable().text);
      if (!sees("=") && macro.expressions.empty()) continue;
      require("=");
      macro.expressions.push_back(expression());
    }
  }

  void read_macro_body(Statement& macro, std::string_view ending) {
    macro.type = Type::macro;
    macro.blocks.push_back(body({ending}, /*in_loop=*/false));
    const auto reads = [&](std::string_view name) {
      return std::ranges::count(macro.parameters, name) == 0 && mentions(macro.blocks[0], name);
    };
    macro.takes_varargs = reads("varargs");
    macro.takes_kwargs = reads("kwargs");
    macro.takes_caller = reads("caller");
    take();
  }

  Expression variable() {
    if (is_among({"true", "True", "false", "False", "none", "None"}, peek().text)) fail_expected("a name");
    Expression made = node(Expression::Type::variable);
    made.text = take_name();
    return made;
  }

  // A name, or a tuple of targets.
  Expression target() {
    const Level level(*this);
    std::vector<Expression> parts;
    do {
      const bool bracketed = accept("(");
      parts.push_back(bracketed ? target() : variable());
      if (bracketed) require(")");
      if (parts.size() == 1 && !sees(",")) return std::move(parts[0]);
    } while (accept(",") && !sees(")"));
    return node(Expression::Type::tuple, std::move(parts));
  }

  bool in_loop_ = false;  // directly, not counting "if" and "with"
};

}  // namespace

Block parse(std::string_view source, int& line) { return StatementParser(source, line).block({}); }

}  // namespace finetune::jinja
