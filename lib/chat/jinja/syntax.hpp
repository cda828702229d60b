// A parsed template.
#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "chat/jinja/builtins/builtins.hpp"
#include "chat/jinja/operators.hpp"

namespace finetune::jinja {

struct Expression {
  // The comments list the operands.
  enum class Type : std::uint8_t {
    constant,
    string,
    variable,
    list,
    tuple,
    dict,       // keys and values in turn
    attribute,  // owner
    item,       // owner, key
    slice,      // owner, start, stop, step
    call,       // function, arguments
    builtin,    // what is filtered or tested, arguments
    negation,
    sign,         // a number, to be multiplied by `constant`
    operations,   // two or more, taken from the left, with `operators` between them
    comparisons,  // the same, but true when each neighbouring pair is
    conjunction,
    disjunction,
    choice,   // condition, value, other value
    captured  // stands for the output of the statement's body
  };

  Type type = Type::constant;
  int line = 0;
  int height = 1;
  Value constant;
  std::string text;  // of a string, or the name of a variable, attribute or builtin
  Native builtin = nullptr;
  std::vector<Expression> operands;
  std::vector<Operator> operators;
  std::vector<std::string> keywords;  // the names of the last arguments; "*" and "**" unpack theirs
};

struct Statement;
using Block = std::vector<Statement>;

struct Statement {
  // The comments list the expressions, then the blocks.
  enum class Type : std::uint8_t {
    print,      // value; perhaps a body that the value captures
    assign,     // value, target; the same
    condition,  // a test for each branch; the branches, then perhaps "else"
    loop,       // sequence, target, perhaps a condition; body, "else"
    macro,      // the defaults of the last parameters; body
    call,       // a call; the macro that is passed to it as `caller`
    scope,      // values and targets in turn; body
    next,       // "continue"
    leave       // "break"
  };

  Type type = Type::print;
  int line = 0;
  std::vector<Expression> expressions;
  std::vector<Block> blocks;
  std::string name;  // of a macro
  std::vector<std::string> parameters;
  // Which of "varargs", "kwargs" and "caller" a macro reads, and so accepts.
  bool takes_varargs = false;
  bool takes_kwargs = false;
  bool takes_caller = false;
  bool recursive = false;  // of a loop
};

// `line` follows the work, so that the caller can say where an InputError arose.
Block parse(std::string_view source, int& line);

}  // namespace finetune::jinja
