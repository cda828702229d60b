#include <algorithm>

#include "core/error.hpp"
#include "core/log.hpp"
#include "core/rounding.hpp"
#include "core/wording.hpp"
#include "export/dtype_flag.hpp"
#include "export/formats.hpp"
#include "export/gguf_architecture.hpp"
#include "export/gguf_tokenizer.hpp"
#include "export/merged_weights.hpp"
#include "export/modelfile.hpp"
#include "export/staged_output.hpp"
#include "formats/model_file.hpp"

namespace finetune {
namespace {

GgufType gguf_type_of(DType dtype) {
  return dtype == DType::f32 ? GgufType::f32 : dtype == DType::f16 ? GgufType::f16 : GgufType::bf16;
}

std::optional<GgufType> requested_type(const std::string& word) {
  if (word.empty()) return std::nullopt;
  if (names_q8_0(word)) return GgufType::q8_0;
  if (const auto dtype = float_dtype_named(word)) return gguf_type_of(*dtype);
  throw InputError("--dtype {}: choose f32, f16, bf16 or q8_0; llama.cpp's llama-quantize makes other types from those",
                   printable(word));
}

void add_file_type(GgufMetadata& metadata, GgufType type) {
  // llama.cpp numbers whole files differently from tensors.
  const std::map<GgufType, int64_t> numbers{
      {GgufType::f32, 0}, {GgufType::f16, 1}, {GgufType::q8_0, 7}, {GgufType::bf16, 32}};
  metadata.add_count("general.file_type", numbers.at(type));
  metadata.add_count("general.quantization_version", 2);
}

void report_unquantised(const std::vector<GgufTensor>& tensors) {
  const auto count =
      std::count_if(tensors.begin(), tensors.end(), [](const GgufTensor& one) { return one.type == GgufType::f16; });
  if (count == 0) return;
  log::warning("q8_0 needs rows of a multiple of {} weights, so f16 is used for {}", kQ8Run,
               format_count(count, "tensor"));
}

// Turns each run of `rows` x `cols` cells, of `cell` values each, into `cols` x `rows`.
std::vector<float> transpose_cells(std::span<const float> values, int64_t rows, int64_t cols, int64_t cell) {
  std::vector<float> result(values.size());
  for (int64_t start = 0; start < std::ssize(values); start += rows * cols * cell) {
    for (int64_t row = 0; row < rows; ++row) {
      for (int64_t col = 0; col < cols; ++col) {
        std::copy_n(&values[start + (row * cols + col) * cell], cell, &result[start + (col * rows + row) * cell]);
      }
    }
  }
  return result;
}

void write_tensor(GgufWriter& writer, const GgufSource& source, MergedWeights& weights, int64_t head_size) {
  if (source.name.empty()) return writer.append(source.computed);
  const std::vector<int64_t>& shape = source.tensor.shape;
  const bool is_vector = shape.size() == 1;
  const auto read = [&](int64_t rows_together, const std::function<void(std::span<float>)>& take) {
    weights.read(source.name, is_vector ? shape[0] : rows_together, [&](int64_t first, std::span<float> values) {
      // Before any rearranging, so that the weights are those of a folder in the same dtype.
      for (const DType dtype : {DType::f16, DType::bf16}) {
        if (source.tensor.type == gguf_type_of(dtype)) round_stochastically(values, dtype, source.name, first);
      }
      take(values);
    });
  };
  if (source.rewrite) {
    read(shape[0], [&](std::span<float> all) {
      source.rewrite(all);
      writer.append(all);
    });
  } else if (source.rearrangement == Rearrangement::transposed) {
    read(shape[1], [&](std::span<float> all) { writer.append(transpose_cells(all, shape[1], shape[0], 1)); });
  } else if (source.rearrangement == Rearrangement::heads_interleaved) {
    read(head_size, [&](std::span<float> heads) {
      writer.append(transpose_cells(heads, 2, head_size / 2, is_vector ? 1 : shape[1]));
    });
  } else {
    read(1, [&](std::span<float> rows) { writer.append(rows); });
  }
}

// Ollama looks for "Modelfile" unless told otherwise, but that name may be taken.
fs::path modelfile_beside(const fs::path& output, const std::string& contents) {
  const fs::path named = output.string() + ".Modelfile";
  for (const fs::path& path : {output.parent_path() / "Modelfile", named}) {
    if (path == output) continue;
    if (!fs::exists(fs::symlink_status(path)) || (fs::is_regular_file(path) && read_file(path) == contents))
      return path;
  }
  throw InputError("{}: already exists, and an export overwrites nothing; delete it or choose another --output",
                   named.string());
}

}  // namespace

void export_gguf_file(const ExportRequest& request) {
  const std::optional<GgufType> requested = requested_type(request.dtype);
  const fs::path output = unused_output(request.output, OutputKind::file);
  ChosenModel chosen(request.choice);
  GgufMetadata metadata;
  add_hyperparameters(metadata, chosen.spec, chosen.source.name());
  const GgufTokenizer tokenizer(chosen);
  tokenizer.describe(metadata);
  const std::string modelfile = ollama_modelfile(output.filename(), tokenizer.chat(), tokenizer.stop_texts());
  modelfile_beside(output, modelfile);  // fails before the long part

  MergedWeights weights(chosen);
  const GgufType type = requested.value_or(gguf_type_of(weights.stored_dtype(chosen.spec.typical_matrix())));
  add_file_type(metadata, type);
  const std::vector<GgufSource> sources = gguf_tensors(weights.model(), type);
  std::vector<GgufTensor> tensors(sources.size());
  std::transform(sources.begin(), sources.end(), tensors.begin(), [](const GgufSource& one) { return one.tensor; });
  if (type == GgufType::q8_0) report_unquantised(tensors);

  const int64_t bytes = gguf_file_bytes(metadata, tensors);
  const StagedOutput staged(output, bytes + std::ssize(modelfile));
  GgufWriter writer(staged.draft_of(output), metadata, tensors);
  for (const GgufSource& one : sources)
    write_tensor(writer, one, weights, chosen.spec.layers.front().attention.head_size);
  writer.finish();
  // Asked again, since another export to this folder may have finished meanwhile.
  const fs::path beside = modelfile_beside(output, modelfile);
  if (!fs::exists(beside)) {
    write_file_atomically(staged.draft_of(beside), modelfile);
    staged.publish(beside);
  }
  staged.publish(output);
  log::info("Wrote {} ({}). For Ollama: ollama create NAME -f {}", output.string(), format_bytes(bytes),
            beside.string());
}

}  // namespace finetune
