// The values that a template handles, which behave as Python's do, and the memory and time that one rendering has.
#pragma once

#include <array>
#include <bit>
#include <cstdint>
#include <functional>
#include <memory>
#include <memory_resource>
#include <span>
#include <string>
#include <string_view>

namespace finetune::jinja {

// A template comes with a downloaded model, so whatever it does is bounded.
inline constexpr int kMaxDepth = 200;
inline constexpr std::int64_t kMaxIterations = 1'000'000;
inline constexpr std::int64_t kMaxSteps = 50'000'000;
inline constexpr size_t kMaxRangeItems = 100'000;  // as in Jinja2's sandbox
inline constexpr size_t kMaxTextBytes = size_t{64} << 20;
inline constexpr size_t kMaxHeapBytes = size_t{512} << 20;

enum class Kind : std::uint8_t {
  undefined,
  none,
  boolean,
  integer,
  real,
  text,
  list,
  tuple,
  range,
  view,      // a dict's keys(), values() or items()
  iterator,  // what `select`, `map` and the like give: always true, of unknown length, and used up by reading
  dict,
  name_space,
  loop,
  function
};

class Value;
struct Entry;
using Items = std::span<const Value>;
using Entries = std::span<const Entry>;

// Owns nothing: it points into the template, the caller's data or the Heap, all of which outlive the rendering. So
// copies are free, and threads share no reference counts.
class Value {
 public:
  Value() = default;
  // `name` is what was looked for, for the message if the value is then used.
  static Value undefined(std::string_view name) { return {Kind::undefined, name.data(), name.size()}; }
  static Value none() { return {Kind::none, nullptr, 0}; }
  static Value boolean(bool flag) { return {Kind::boolean, nullptr, flag}; }
  static Value integer(std::int64_t number) { return {Kind::integer, nullptr, static_cast<std::uint64_t>(number)}; }
  static Value real(double number) { return {Kind::real, nullptr, std::bit_cast<std::uint64_t>(number)}; }
  static Value text(std::string_view text) { return {Kind::text, text.data(), text.size()}; }
  // A string that is marked safe. Adding another string to it escapes that one's HTML.
  static Value markup(std::string_view text) {
    Value made = Value::text(text);
    made.markup_ = true;
    return made;
  }
  static Value sequence(Kind kind, Items items) { return {kind, items.data(), items.size()}; }
  static Value dict(Entries entries);
  // An iterator is an Items, a namespace an Entries, a loop a Loop and a function a Function.
  static Value object(Kind kind, void* object) { return {kind, object, 0}; }

  Kind kind() const { return kind_; }
  bool is(Kind kind) const { return kind_ == kind; }
  bool is_markup() const { return markup_; }
  bool is_whole() const { return is(Kind::boolean) || is(Kind::integer); }
  bool is_number() const { return is_whole() || is(Kind::real); }
  bool is_indexed() const { return is(Kind::list) || is(Kind::tuple) || is(Kind::range); }
  bool has_items() const { return is_indexed() || is(Kind::view); }
  bool truth() const;

  // These four report a value of the wrong kind, as an InputError.
  std::int64_t as_integer() const;
  double as_real() const;
  std::string_view as_text() const { return is(Kind::text) ? characters() : (fail_kind("a string"), characters()); }
  [[noreturn]] void fail_kind(std::string_view wanted) const;

  Items items() const { return {static_cast<const Value*>(data_), bits_}; }
  Entries entries() const;
  template <class Object>
  Object& as() const {
    return *static_cast<Object*>(const_cast<void*>(data_));
  }
  bool is_same_object(const Value& other) const {
    return kind_ == other.kind_ && data_ == other.data_ && bits_ == other.bits_;
  }

  // "a string", or "the undefined 'x'".
  std::string description() const;

 private:
  Value(Kind kind, const void* data, std::uint64_t bits) : kind_(kind), data_(data), bits_(bits) {}
  std::string_view characters() const { return {static_cast<const char*>(data_), bits_}; }

  Kind kind_ = Kind::undefined;
  bool markup_ = false;
  const void* data_ = nullptr;
  std::uint64_t bits_ = 0;  // a size or a number
};

struct Entry {
  Value key;
  Value value;
};

inline Value Value::dict(Entries entries) { return {Kind::dict, entries.data(), entries.size()}; }
inline Entries Value::entries() const { return {static_cast<const Entry*>(data_), bits_}; }

// The `loop` variable. The condition of "for ... if" may depend on what the body has done, so items are fetched late.
struct Loop {
  Items known;
  size_t index = 0;
  const std::function<bool()>* fetch = nullptr;                 // adds an item to `known`, if there is one
  const std::function<Value(const Value&)>* recurse = nullptr;  // what loop(items) does in a recursive loop
  std::int64_t depth = 0;
  Value last_change;  // the arguments of the last loop.changed()

  bool has(size_t position) const {
    while (position >= known.size() && fetch && (*fetch)()) continue;
    return position < known.size();
  }
};

// All that one rendering makes, freed at once when it ends, and the count of its work.
class Heap {
 public:
  // One level of recursion, in the template or in a value.
  class Level {
   public:
    explicit Level(Heap& heap) : heap_(heap) {
      heap.spend(1);
      if (++heap.depth_ > kMaxDepth) fail_depth();
    }
    Level(const Level&) = delete;
    ~Level() { --heap_.depth_; }

   private:
    Heap& heap_;
  };

  template <class Item>
  std::span<Item> allocate(size_t count) {
    // NOLINTNEXTLINE(bugprone-sizeof-expression): the items may well be pointers.
    auto* first = static_cast<Item*>(allocate_bytes(count, sizeof(Item), alignof(Item)));
    std::uninitialized_default_construct_n(first, count);
    return {first, count};
  }
  template <class Object>
  Value object(Kind kind, const Object& object) {
    return Value::object(kind, &(allocate<Object>(1)[0] = object));
  }
  Value text(std::string_view first, std::string_view second = {});
  // Copies the items. `kind` may be Kind::iterator.
  Value sequence(Kind kind, Items first, Items second = {});

  void spend(size_t steps) {
    if ((steps_ += static_cast<std::int64_t>(steps)) > kMaxSteps) fail_steps();
  }
  // Charges for one pass over `value`, if it is a string.
  void scan(const Value& value) { spend(value.is(Kind::text) ? value.as_text().size() / 16 : 0); }

  [[noreturn]] static void fail_depth();

 private:
  void* allocate_bytes(size_t count, size_t size, size_t alignment);
  [[noreturn]] static void fail_steps();

  std::array<std::byte, 16384> first_block_;
  std::pmr::monotonic_buffer_resource memory_{first_block_.data(), first_block_.size()};
  size_t bytes_ = 0;
  std::int64_t steps_ = 0;
  int depth_ = 0;
};

// Refuses a string longer than kMaxTextBytes.
void check_text_size(size_t bytes);
// Adds to a string that is being built, within that limit.
inline void append(std::string& out, std::string_view text) {
  check_text_size(out.size() + text.size());
  out += text;
}

// Refuses something that Jinja2 can do and this engine cannot.
[[noreturn]] void refuse(std::string_view construct);

}  // namespace finetune::jinja
