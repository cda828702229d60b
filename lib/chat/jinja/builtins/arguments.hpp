// How a call's arguments reach a function's parameters.
#pragma once

#include "chat/jinja/scope.hpp"
#include "chat/jinja/syntax.hpp"

namespace finetune::jinja {

// `operands` are what is called and then its arguments, the last of which have `keywords`. `extra` may be null.
// The result has no name and no `self` yet.
Call arrange_call(Heap& heap, Items operands, const std::vector<std::string>& keywords, const Entry* extra);

// Sets the macro's variables in `scope`, and says which of its parameters the call gave.
std::vector<bool> bind_parameters(const Statement& macro, const Call& call, Scope& scope);

}  // namespace finetune::jinja
