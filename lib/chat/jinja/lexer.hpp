// Cuts a template into lexemes, dropping the white space that trim_blocks, lstrip_blocks and "-" drop.
#pragma once

#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

namespace finetune::jinja {

struct Lexeme {
  enum class Type : std::uint8_t {
    data,    // text outside tags
    symbol,  // an operator, a bracket, or one of {{ }} {% %}
    name,
    string,   // with its escapes undone
    integer,  // like the next, without underscores
    real,
    end
  };

  Type type;
  std::string text;
  int line;
};

// The last lexeme is Type::end. `line` follows the work, so that the caller can say where an InputError arose.
std::vector<Lexeme> lex(std::string_view source, int& line);

}  // namespace finetune::jinja
