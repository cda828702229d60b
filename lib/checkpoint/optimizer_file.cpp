#include "checkpoint/optimizer_file.hpp"

#include "core/error.hpp"
#include "formats/safetensors.hpp"

namespace finetune {
namespace {

// The group as the field's vector holds it, under the names in the file. A part starts on a quantisation block, so no
// two tensors share a scale.
ParameterGroup as_stored(ParameterGroup group, Field field) {
  for (TensorPart& part : group.parts) {
    part.name += field == Field::first ? ":first" : field == Field::second ? ":second" : ":scales";
    if (field != Field::scales) continue;
    expect(part.first == 0, "a tensor with 8-bit state lies in one group");
    part.offset = 2 * part.offset / kQuantisationBlock;
    part.count = 2 * ceil_div(part.count, kQuantisationBlock);
  }
  return group;
}

}  // namespace

std::map<std::string, StoredTensor> optimizer_tensors(const Architecture& model, OptimizerKind optimizer) {
  std::map<std::string, StoredTensor> tensors;
  for (const ParameterGroup& group : model.groups) {
    for (const Field field : kStateFields) {
      const std::optional<DType> dtype = state_dtype(optimizer_for(group, optimizer), field);
      if (!group.trained || !dtype) continue;
      for (const TensorPart& part : as_stored(group, field).parts) {
        tensors.try_emplace(part.name, StoredTensor{*dtype, {0}}).first->second.shape[0] += part.count;
      }
    }
  }
  return tensors;
}

void OptimizerWriter::write(GroupId group, Field field, int64_t first, Tensor values) {
  for (const TensorPart& part : as_stored(model_.groups[group], field).parts_within(first, values.cols)) {
    const void* data = values.at(0, part.offset - first);
    if (values.dtype == DType::f32 && !all_finite(static_cast<const float*>(data), part.count)) {
      throw RunError("training diverged: {} holds NaN or infinity; lower optimizer.learning_rate", part.name);
    }
    writer_.write(part.name, part.first, part.count, data, values.dtype);
  }
}

OptimizerReader::OptimizerReader(const fs::path& folder, const Architecture& model, OptimizerKind optimizer)
    : model_(model), index_(index_safetensors(folder / kOptimizerFile)) {
  for (const auto& [name, wanted] : optimizer_tensors(model, optimizer)) {
    const auto found = index_.find(name);
    if (found == index_.end() || found->second.dtype_name != safetensors_name(wanted.dtype) ||
        found->second.shape != wanted.shape) {
      throw InputError("{}: lacks {} in the form that this run needs", (folder / kOptimizerFile).string(), name);
    }
  }
}

void OptimizerReader::read(GroupId group, Field field, int64_t first, Tensor values) const {
  const int64_t width = size_of(values.dtype);
  for (const TensorPart& part : as_stored(model_.groups[group], field).parts_within(first, values.cols)) {
    const TensorLocation& tensor = index_.at(part.name);
    tensor.source->read_at(tensor.offset + part.first * width, values.at(0, part.offset - first), part.count * width);
  }
}

}  // namespace finetune
