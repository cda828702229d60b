#include "formats/state_dict.hpp"

#include <algorithm>
#include <array>

#include "core/error.hpp"
#include "formats/model_file.hpp"
#include "formats/pickle.hpp"

namespace finetune {
namespace {

using Kind = PickleValue::Kind;
using Items = std::vector<const PickleValue*>;

constexpr size_t kMaxDimensions = 16;

// A storage's class, or for the dtypes that came after those classes, the dtype beside an untyped storage.
struct ElementType {
  std::string_view name;
  int64_t bytes;
  std::optional<DType> dtype;
};

constexpr auto kElementTypes = std::to_array<ElementType>({
    {"torch.FloatStorage", 4, DType::f32},
    {"torch.HalfStorage", 2, DType::f16},
    {"torch.BFloat16Storage", 2, DType::bf16},
    {"torch.DoubleStorage", 8},
    {"torch.LongStorage", 8},
    {"torch.IntStorage", 4},
    {"torch.ShortStorage", 2},
    {"torch.CharStorage", 1},
    {"torch.ByteStorage", 1},
    {"torch.BoolStorage", 1},
    {"torch.ComplexFloatStorage", 8},
    {"torch.ComplexDoubleStorage", 16},
    {"torch.storage.UntypedStorage", 1},
    {"torch.float8_e4m3fn", 1},
    {"torch.float8_e5m2", 1},
    {"torch.uint16", 2},
    {"torch.uint32", 4},
    {"torch.uint64", 8},
});

// These take (storage, offset, shape, strides, ...).
constexpr std::string_view kTensorV1 = "torch._utils._rebuild_tensor";
constexpr std::string_view kTensorV2 = "torch._utils._rebuild_tensor_v2";
constexpr std::string_view kTensorV3 = "torch._utils._rebuild_tensor_v3";
// These take (tensor, ...).
constexpr std::string_view kParameter = "torch._utils._rebuild_parameter";
constexpr std::string_view kParameterWithState = "torch._utils._rebuild_parameter_with_state";

const ElementType* find_element_type(std::string_view name) {
  const auto* found = std::find_if(kElementTypes.begin(), kElementTypes.end(),
                                   [&](const ElementType& type) { return type.name == name; });
  return found == kElementTypes.end() ? nullptr : found;
}

bool rebuilds_tensor(std::string_view name) { return name == kTensorV1 || name == kTensorV2 || name == kTensorV3; }
bool rebuilds_parameter(std::string_view name) { return name == kParameter || name == kParameterWithState; }

bool is_known(std::string_view name) {
  return rebuilds_tensor(name) || rebuilds_parameter(name) || find_element_type(name) != nullptr;
}

bool is_row_major(const TensorLocation& tensor) {
  int64_t expected = 1;
  for (size_t axis = tensor.shape.size(); axis-- > 0; expected *= tensor.shape[axis]) {
    if (tensor.shape[axis] != 1 && tensor.strides[axis] != expected) return false;
  }
  return true;
}

bool lies_within(const TensorLocation& tensor, int64_t first, int64_t storage_elements) {
  if (first >= storage_elements) return false;
  int64_t room = storage_elements - first - 1;
  for (size_t axis = 0; axis < tensor.shape.size(); ++axis) {
    const int64_t steps = tensor.shape[axis] - 1;
    if (steps > 0 && tensor.strides[axis] > room / steps) return false;
    room -= steps * tensor.strides[axis];
  }
  return true;
}

// Interprets the call that would rebuild one tensor.
class TensorReader {
 public:
  TensorReader(const std::string& name, const std::string& where) : name_(name), where_(where) {}

  void add_to(StateDict& state, const PickleValue& value) const {
    const PickleValue& call = rebuilds_parameter(value.text) ? item(value.items, 0, Kind::call) : value;
    if (!rebuilds_tensor(call.text)) malformed();
    // ("storage", class, key, device, elements), and in the older form also the part of that storage that is meant.
    const Items& storage = item(call.items, 0, Kind::persistent).items;
    const std::string& key = item(storage, 2, Kind::text).text;
    const ElementType& storage_type = element_type(storage, 1);
    const StorageSize size{count(storage, 4), storage_type.bytes};
    if (state.storages.try_emplace(key, size).first->second.bytes() != size.bytes()) malformed();
    const bool is_part = storage.size() > 5 && storage[5]->kind != Kind::none;
    const int64_t first = count(call.items, 1) + (is_part ? count(storage[5]->items, 1) : 0);

    const bool has_dtype = call.text == kTensorV3;
    const ElementType& type = has_dtype ? element_type(call.items, 6) : storage_type;
    // A last argument marks a view as negated or conjugated, which its storage does not show.
    const size_t flags = has_dtype ? 7 : 6;
    if (call.items.size() > flags && !call.items[flags]->items.empty()) fail("is a negated or conjugated view");

    TensorLocation tensor{.offset = first * type.bytes,
                          .dtype = type.dtype,
                          .dtype_name = std::string(type.name),
                          .shape = counts(call.items, 2),
                          .strides = counts(call.items, 3)};
    const std::optional<int64_t> elements = count_elements(tensor.shape);
    if (!elements || tensor.strides.size() != tensor.shape.size()) malformed();
    if (*elements > 0 && !lies_within(tensor, first, size.bytes() / type.bytes)) {
      fail("has an offset or strides that reach outside its storage");
    }
    if (*elements == 0 || is_row_major(tensor)) tensor.strides.clear();
    state.tensors[name_] = std::move(tensor);
    state.storage_of[name_] = key;
  }

 private:
  [[noreturn]] void fail(std::string_view problem) const {
    fail_damaged(where_, fmt::format("the tensor {} {}", printable(name_), problem));
  }
  [[noreturn]] void malformed() const { fail("is not described the way torch.save describes one"); }

  const PickleValue& item(const Items& items, size_t index, Kind kind) const {
    if (index >= items.size() || items[index]->kind != kind) malformed();
    return *items[index];
  }

  // Small enough to be multiplied by an element's size.
  int64_t count(const Items& items, size_t index) const {
    const int64_t value = item(items, index, Kind::integer).integer;
    if (!count_elements({value})) malformed();
    return value;
  }

  std::vector<int64_t> counts(const Items& items, size_t index) const {
    const Items& list = item(items, index, Kind::sequence).items;
    if (list.size() > kMaxDimensions) malformed();
    std::vector<int64_t> values(list.size());
    for (size_t axis = 0; axis < list.size(); ++axis) values[axis] = count(list, axis);
    return values;
  }

  const ElementType& element_type(const Items& items, size_t index) const {
    const ElementType* type = find_element_type(item(items, index, Kind::name).text);
    if (type == nullptr) malformed();
    return *type;
  }

  const std::string& name_;
  const std::string& where_;
};

}  // namespace

StateDict read_state_dict(std::string_view& bytes, const std::string& where) {
  const Pickle pickle = read_pickle(bytes, is_known, where);
  StateDict state;
  const Items& entries = pickle.root->items;
  for (size_t at = 0; pickle.root->kind == Kind::dict && at < entries.size(); at += 2) {
    const PickleValue& value = *entries[at + 1];
    if (value.kind == Kind::call) TensorReader(entries[at]->text, where).add_to(state, value);
  }
  if (state.tensors.empty()) {
    throw InputError(
        "{}: holds no named tensors at its top level; if it is a training checkpoint, save the model's state_dict() "
        "by itself",
        where);
  }
  return state;
}

}  // namespace finetune
