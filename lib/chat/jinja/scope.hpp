// The variables of the template, of one pass through a loop, of a macro's call or of a block.
#pragma once

#include <algorithm>
#include <vector>

#include "chat/jinja/value.hpp"

namespace finetune::jinja {

struct Scope {
  explicit Scope(const Scope* enclosing) : outer(enclosing) {}
  Scope(const Scope&) = delete;
  ~Scope() {
    if (handle_) *handle_ = nullptr;
  }

  void set(std::string_view name, const Value& value) {
    const auto found = std::ranges::find(variables, name, &Variable::first);
    (found == variables.end() ? variables.emplace_back() : *found) = {name, value};
  }

  // Points to this scope while it lasts, and then to null. A namespace can carry a macro out of its scope.
  const Scope* const* handle(Heap& heap) {
    if (!handle_) handle_ = &(heap.allocate<const Scope*>(1)[0] = this);
    return handle_;
  }

  using Variable = std::pair<std::string_view, Value>;
  const Scope* outer;
  std::vector<Variable> variables;

 private:
  const Scope** handle_ = nullptr;
};

}  // namespace finetune::jinja
