// Reads expressions from lexemes, with Jinja's precedence.
#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "chat/jinja/lexer.hpp"
#include "chat/jinja/syntax.hpp"

namespace finetune::jinja {

class ExpressionParser {
 protected:
  // One level of recursion.
  class Level {
   public:
    explicit Level(ExpressionParser& parser);
    Level(const Level&) = delete;
    ~Level() { --depth_; }

   private:
    int& depth_;
  };

  ExpressionParser(std::string_view source, int& line) : lexemes_(lex(source, line)), line_(line) { line = 1; }

  const Lexeme& peek(size_t ahead = 0) const { return lexemes_[std::min(at_ + ahead, lexemes_.size() - 1)]; }
  const Lexeme& take();
  // These three look for a symbol or a name.
  bool sees(std::string_view word, size_t ahead = 0) const;
  bool accept(std::string_view word);
  void require(std::string_view word);
  std::string take_name();
  [[noreturn]] void fail_expected(std::string_view wanted);

  Expression node(Expression::Type type, std::vector<Expression> operands = {}) const;
  // Expressions between commas, or just one. In the head of a statement, "if" is not part of them.
  Expression tuple(bool with_choice = true);
  Expression expression();
  // Applies the filter whose name comes next.
  Expression filtered(Expression value);

 private:
  // Expressions between commas, up to and including `closing`.
  std::vector<Expression> items(std::string_view closing);
  Expression logical(Expression::Type type);
  Expression negation();
  Expression operations(size_t precedence);
  Expression unary(bool with_filters);
  Expression primary();
  Expression number();
  Expression postfix(Expression value);
  Expression subscript(Expression owner);
  Expression tested(Expression value);
  Expression called(Expression::Type type, Expression first);
  Expression constant(Value value) const;

  std::vector<Lexeme> lexemes_;
  size_t at_ = 0;
  int& line_;
  int depth_ = 0;
};

}  // namespace finetune::jinja
