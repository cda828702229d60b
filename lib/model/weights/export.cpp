#include "model/weights/export.hpp"

#include <algorithm>

#include "core/error.hpp"
#include "core/rounding.hpp"
#include "formats/tensor_index.hpp"

namespace finetune {
namespace {

int64_t bytes_of(const std::map<std::string, StoredTensor>& tensors) {
  int64_t total = 0;
  for (const auto& [name, tensor] : tensors) total += count_elements(tensor.shape).value() * size_of(tensor.dtype);
  return total;
}

}  // namespace

const char* weights_file_of(const Architecture& model) {
  return model.has_adapters() ? "adapter_model.safetensors" : "model.safetensors";
}

FolderContents::FolderContents(const Architecture& model, ChosenModel& origin,
                               const std::shared_ptr<ModelWeights>& base_weights, const StoredDType& dtype_of,
                               const TextFormat& format)
    : weights_file(weights_file_of(model)), small_files(text_files(origin.tokenizer_source(), format)) {
  for (const auto& [name, shape] : model.trained_shapes()) tensors[name] = {dtype_of(name), shape};
  if (model.has_adapters()) {
    small_files["adapter_config.json"] = adapter_config_text(origin.source, model.spec, model.lora);
    metadata = adapter_metadata(model.lora);
    return;
  }
  const ModelSpec& spec = model.spec;
  small_files["config.json"] = model_config_text(origin.source, spec, dtype_of(spec.typical_matrix()));
  if (!base_weights || base_weights->carried().empty()) return;
  base = base_weights;
  const std::vector<std::string> typical = spellings_of(spec, spec.typical_matrix());
  const auto way = std::ranges::find(typical, base->spelling(spec.typical_matrix())) - typical.begin();
  for (const auto& entry : tensors) {
    // The head has a second spelling only in the second way.
    const std::vector<std::string> ways = spellings_of(spec, entry.first);
    spellings[entry.first] = ways[way < std::ssize(ways) ? way : 0];
  }
}

const std::string& FolderContents::spelling(const std::string& name) const {
  return base ? spellings.at(name) : tensors.find(name)->first;
}

std::map<std::string, StoredTensor> FolderContents::stored_tensors() const {
  if (!base) return tensors;
  std::map<std::string, StoredTensor> all;
  for (const auto& [name, tensor] : tensors) all[spelling(name)] = tensor;
  for (const std::string& name : base->carried()) all[name] = base->files().describe(name);
  return all;
}

int64_t FolderContents::untrained_bytes() const { return bytes() - bytes_of(tensors); }

int64_t FolderContents::bytes() const {
  int64_t total = bytes_of(stored_tensors());
  for (const auto& [name, contents] : small_files) total += std::ssize(contents);
  return total;
}

FolderWriter::FolderWriter(const fs::path& folder, const FolderContents& contents, const CoWriters& writers)
    : contents_(contents),
      weights_(folder / contents.weights_file, contents.stored_tensors(), contents.metadata, writers) {
  if (!writers.leads) return;
  for (const auto& [name, text] : contents.small_files) {
    fs::create_directories((folder / name).parent_path());
    write_file_atomically(folder / name, text);
    checksums_[name] = checksum_of(text);
  }
  if (!contents.base) return;
  for (const std::string& name : contents.base->carried()) carry(name);
}

void FolderWriter::carry(const std::string& name) {
  WeightReader& files = contents_.base->files();
  const auto [dtype, shape] = files.describe(name);
  const int64_t elements = count_elements(shape).value();
  std::vector<std::byte> piece(static_cast<size_t>(std::min(elements, kMiB) * size_of(dtype)));
  for (int64_t first = 0; first < elements; first += kMiB) {
    const int64_t count = std::min(kMiB, elements - first);
    files.read(name, first, count, piece.data(), dtype);
    weights_.write(name, first, count, piece.data(), dtype);
  }
}

void FolderWriter::write(const std::string& name, int64_t first, std::span<const float> values) {
  const StoredTensor& tensor = contents_.tensors.at(name);
  // Vectors and filters are evaluated in fp32 at any precision.
  const bool as_evaluated = tensor.dtype == contents_.evaluated_in && tensor.shape.size() == 2;
  std::vector<float> rounded;
  if (tensor.dtype != DType::f32 && !as_evaluated) {
    rounded.assign(values.begin(), values.end());
    round_stochastically(rounded, tensor.dtype, name, first);
    values = rounded;
  }
  weights_.write(contents_.spelling(name), first, std::ssize(values), values.data(), DType::f32);
}

Checksums FolderWriter::finish() {
  checksums_[contents_.weights_file] = weights_.finish();
  return checksums_;
}

void ModelExport::write(GroupId group, int64_t first, Tensor values) {
  if (values.dtype != DType::f32) {
    widened_.resize(static_cast<size_t>(values.cols));
    convert(widened_.data(), DType::f32, values.data, values.dtype, values.cols);
    values = Tensor::dense(widened_.data(), DType::f32, 1, values.cols);
  }
  for (const TensorPart& part : model_.groups[group].parts_within(first, values.cols)) {
    const float* data = values.row<float>() + (part.offset - first);
    if (!all_finite(data, part.count)) {
      throw RunError("training diverged: {} holds NaN or infinity; lower optimizer.learning_rate", part.name);
    }
    writer_.write(part.name, part.first, {data, static_cast<size_t>(part.count)});
  }
}

}  // namespace finetune
