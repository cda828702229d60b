// Reads Python's pickle format as plain data. Where Python would import a name or call it, this only records that it
// was asked to, and a name outside the caller's fixed list is refused. So nothing in a file is ever executed.
#pragma once

#include <cstdint>
#include <deque>
#include <functional>
#include <string>
#include <string_view>
#include <vector>

namespace finetune {

struct PickleValue {
  enum class Kind {
    none,
    integer,     // also a bool
    text,        // also bytes
    sequence,    // a tuple or a list
    dict,        // `items` are keys and values in turn; also an OrderedDict
    name,        // `text` is "module.name"
    call,        // `text` is the name called, `items` the arguments
    persistent,  // `items` are the id of something stored outside the pickle
    other        // a float or a huge integer; `text` is its bytes
  };

  Kind kind = Kind::none;
  std::int64_t integer = 0;
  std::string text;
  std::vector<const PickleValue*> items;  // may form cycles
};

// Owns the values of one pickle.
struct Pickle {
  std::deque<PickleValue> values;
  const PickleValue* root = nullptr;
};

// Reads the pickle at the start of `bytes`, and moves `bytes` past it. `where` is for messages.
Pickle read_pickle(std::string_view& bytes, const std::function<bool(std::string_view name)>& is_known,
                   const std::string& where);

}  // namespace finetune
