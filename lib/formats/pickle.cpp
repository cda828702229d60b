#include "formats/pickle.hpp"

#include <cstring>
#include <unordered_map>

#include "core/error.hpp"
#include "formats/model_file.hpp"

namespace finetune {
namespace {

using Kind = PickleValue::Kind;

// A tensor takes about 60 values and references. The limit keeps a small file from asking for much memory.
constexpr size_t kMaxValues = 4'000'000;
constexpr size_t kMaxStringBytes = 4096;
constexpr std::string_view kOrderedDict = "collections.OrderedDict";

// The opcodes that protocols 2 to 5 use for plain data, under pickletools' names.
enum class Opcode : std::uint8_t {
  mark = '(',
  empty_tuple = ')',
  stop = '.',
  binbytes = 'B',
  short_binbytes = 'C',
  binfloat = 'G',
  binint = 'J',
  binint1 = 'K',
  binint2 = 'M',
  none = 'N',
  binpersid = 'Q',
  reduce = 'R',
  binstring = 'T',
  short_binstring = 'U',
  binunicode = 'X',
  empty_list = ']',
  append = 'a',
  build = 'b',
  global = 'c',
  appends = 'e',
  binget = 'h',
  long_binget = 'j',
  binput = 'q',
  long_binput = 'r',
  setitem = 's',
  tuple = 't',
  setitems = 'u',
  empty_dict = '}',
  proto = 0x80,
  tuple1 = 0x85,
  tuple2 = 0x86,
  tuple3 = 0x87,
  newtrue = 0x88,
  newfalse = 0x89,
  long1 = 0x8a,
  short_binunicode = 0x8c,
  stack_global = 0x93,
  memoize = 0x94,
  frame = 0x95
};

class Unpickler {
 public:
  Unpickler(std::string_view& bytes, const std::function<bool(std::string_view)>& is_known, const std::string& where)
      : bytes_(bytes), is_known_(is_known), where_(where) {}

  Pickle run() && {
    for (auto opcode = take<Opcode>(); opcode != Opcode::stop; opcode = take<Opcode>()) {
      spend(1);
      if (!push_scalar(opcode) && !build_container(opcode) && !use_memo(opcode) && !record_object(opcode)) {
        fail(fmt::format("uses the opcode {:#04x}, which torch.save does not write for tensors",
                         static_cast<int>(opcode)));
      }
    }
    pickle_.root = pop();
    return std::move(pickle_);
  }

 private:
  [[noreturn]] void fail(std::string_view problem) const {
    fail_damaged(where_, fmt::format("its pickle {}", problem));
  }

  void spend(size_t values) {
    spent_ += values;
    if (spent_ > kMaxValues) fail(fmt::format("has more than {} values", kMaxValues));
  }

  std::string_view take_bytes(size_t count) {
    if (count > bytes_.size()) fail("ends early, so the file is truncated");
    const std::string_view taken = bytes_.substr(0, count);
    bytes_.remove_prefix(count);
    return taken;
  }

  template <class Number>
  Number take() {
    Number number{};
    std::memcpy(&number, take_bytes(sizeof number).data(), sizeof number);
    return number;
  }

  std::string take_line() {
    std::string line(take_bytes(bytes_.find('\n')));
    take_bytes(1);
    return line;
  }

  bool push(PickleValue value) {
    if (value.text.size() > kMaxStringBytes) fail(fmt::format("has a string of more than {} bytes", kMaxTextBytes));
    stack_.push_back(&pickle_.values.emplace_back(std::move(value)));
    return true;
  }

  PickleValue* top() const {
    if (stack_.empty()) fail("is malformed: an opcode lacks its operands");
    return stack_.back();
  }

  PickleValue* pop() {
    PickleValue* value = top();
    stack_.pop_back();
    return value;
  }

  std::vector<const PickleValue*> pop(size_t count) {
    std::vector<const PickleValue*> values(count);
    while (count > 0) values[--count] = pop();
    return values;
  }

  std::vector<const PickleValue*> pop_to_mark() {
    if (marks_.empty() || marks_.back() > stack_.size()) fail("is malformed: an opcode lacks its mark");
    const size_t count = stack_.size() - marks_.back();
    marks_.pop_back();
    return pop(count);
  }

  bool extend(Kind kind, const std::vector<const PickleValue*>& items) {
    if (top()->kind != kind || (kind == Kind::dict && items.size() % 2 != 0)) {
      fail("is malformed: items are added to a value that cannot hold them");
    }
    top()->items.insert(top()->items.end(), items.begin(), items.end());
    return true;
  }

  bool push_integer(std::int64_t value) { return push({.kind = Kind::integer, .integer = value}); }
  bool push_bytes(Kind kind, size_t count) { return push({.kind = kind, .text = std::string(take_bytes(count))}); }
  bool push_sequence(std::vector<const PickleValue*> items) {
    return push({.kind = Kind::sequence, .items = std::move(items)});
  }

  // Little-endian two's complement of any length.
  bool push_long(size_t length) {
    if (length > sizeof(std::int64_t)) return push_bytes(Kind::other, length);
    const std::string_view digits = take_bytes(length);
    std::int64_t value = length > 0 && (digits.back() & 0x80) != 0 ? -1 : 0;
    std::memcpy(&value, digits.data(), length);
    return push_integer(value);
  }

  bool push_name(const std::string& module, const std::string& member) {
    const std::string name = module + "." + member;
    if (name != kOrderedDict && !is_known_(name)) {
      throw InputError(
          "{}: asks Python to load {}, which is no part of plain weights, and nothing in it was run; use the model's "
          "safetensors file, or save only its state_dict()",
          where_, printable(name));
    }
    return push({.kind = Kind::name, .text = name});
  }

  bool push_call(const PickleValue& function, const PickleValue& arguments) {
    if (function.kind != Kind::name || arguments.kind != Kind::sequence) fail("is malformed: it calls a plain value");
    spend(arguments.items.size());
    if (function.text != kOrderedDict)
      return push({.kind = Kind::call, .text = function.text, .items = arguments.items});
    push({.kind = Kind::dict});
    // Python 2 passed the contents as a list of pairs, where Python 3 sets them afterwards.
    if (arguments.items.empty()) return true;
    for (const PickleValue* pair : arguments.items[0]->items) {
      spend(pair->items.size() + 1);
      extend(Kind::dict, pair->items);
    }
    return true;
  }

  // Each of the next four returns whether the opcode is one of its own.
  bool push_scalar(Opcode opcode) {
    switch (opcode) {
      case Opcode::none:
        return push({});
      case Opcode::newtrue:
      case Opcode::newfalse:
        return push_integer(opcode == Opcode::newtrue ? 1 : 0);
      case Opcode::binint:
        return push_integer(take<std::int32_t>());
      case Opcode::binint1:
        return push_integer(take<std::uint8_t>());
      case Opcode::binint2:
        return push_integer(take<std::uint16_t>());
      case Opcode::long1:
        return push_long(take<std::uint8_t>());
      case Opcode::binfloat:
        return push_bytes(Kind::other, sizeof(double));
      case Opcode::short_binbytes:
      case Opcode::short_binstring:
      case Opcode::short_binunicode:
        return push_bytes(Kind::text, take<std::uint8_t>());
      case Opcode::binbytes:
      case Opcode::binstring:
      case Opcode::binunicode:
        return push_bytes(Kind::text, take<std::uint32_t>());
      case Opcode::proto:
      case Opcode::frame:
        take_bytes(opcode == Opcode::frame ? 8 : 1);
        return true;
      default:
        return false;
    }
  }

  bool build_container(Opcode opcode) {
    switch (opcode) {
      case Opcode::mark:
        marks_.push_back(stack_.size());
        return true;
      case Opcode::empty_tuple:
      case Opcode::empty_list:
        return push_sequence({});
      case Opcode::tuple1:
      case Opcode::tuple2:
      case Opcode::tuple3:
        return push_sequence(pop(static_cast<size_t>(opcode) - static_cast<size_t>(Opcode::tuple1) + 1));
      case Opcode::tuple:
        return push_sequence(pop_to_mark());
      case Opcode::empty_dict:
        return push({.kind = Kind::dict});
      case Opcode::append:
        return extend(Kind::sequence, pop(1));
      case Opcode::appends:
        return extend(Kind::sequence, pop_to_mark());
      case Opcode::setitem:
        return extend(Kind::dict, pop(2));
      case Opcode::setitems:
        return extend(Kind::dict, pop_to_mark());
      default:
        return false;
    }
  }

  bool use_memo(Opcode opcode) {
    const auto slot = [&](Opcode short_form) -> size_t {
      return opcode == short_form ? take<std::uint8_t>() : take<std::uint32_t>();
    };
    if (opcode == Opcode::binget || opcode == Opcode::long_binget) {
      const auto found = memo_.find(slot(Opcode::binget));
      if (found == memo_.end()) fail("is malformed: it recalls a value that it never stored");
      stack_.push_back(found->second);
      return true;
    }
    if (opcode != Opcode::binput && opcode != Opcode::long_binput && opcode != Opcode::memoize) return false;
    const size_t index = opcode == Opcode::memoize ? memo_.size() : slot(Opcode::binput);
    memo_[index] = top();
    return true;
  }

  bool record_object(Opcode opcode) {
    switch (opcode) {
      case Opcode::global: {
        const std::string module = take_line();
        return push_name(module, take_line());
      }
      case Opcode::stack_global: {
        const auto parts = pop(2);
        return push_name(parts[0]->text, parts[1]->text);
      }
      case Opcode::reduce: {
        const auto parts = pop(2);
        return push_call(*parts[0], *parts[1]);
      }
      case Opcode::binpersid:
        spend(top()->items.size());
        return push({.kind = Kind::persistent, .items = pop()->items});
      case Opcode::build:
        // Sets attributes, such as a state_dict's `_metadata`, that say nothing about its tensors.
        pop();
        return extend(Kind::dict, {});
      default:
        return false;
    }
  }

  std::string_view& bytes_;
  const std::function<bool(std::string_view)>& is_known_;
  const std::string& where_;
  Pickle pickle_;
  std::vector<PickleValue*> stack_;
  std::vector<size_t> marks_;  // heights of the stack
  std::unordered_map<size_t, PickleValue*> memo_;
  size_t spent_ = 0;
};

}  // namespace

Pickle read_pickle(std::string_view& bytes, const std::function<bool(std::string_view)>& is_known,
                   const std::string& where) {
  return Unpickler(bytes, is_known, where).run();
}

}  // namespace finetune
