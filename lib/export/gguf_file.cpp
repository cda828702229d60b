#include <algorithm>

#include "core/error.hpp"
#include "core/log.hpp"
#include "core/wording.hpp"
#include "export/formats.hpp"
#include "export/gguf_architecture.hpp"
#include "export/gguf_mix.hpp"
#include "export/gguf_tokenizer.hpp"
#include "export/gguf_weights.hpp"
#include "export/merged_weights.hpp"
#include "export/modelfile.hpp"
#include "export/staged_output.hpp"
#include "formats/model_file.hpp"

namespace finetune {
namespace {

std::optional<GgufMix> requested_mix(const std::string& word) {
  const std::optional<GgufMix> mix = GgufMix::named(word);
  if (mix || word.empty()) return mix;
  throw InputError(
      "--dtype {}: choose f32, f16, bf16, q8_0, q6_k, q5_k_m or q4_k_m; llama.cpp's llama-quantize makes "
      "other types from f16",
      printable(word));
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

WrittenGguf export_gguf_file(const ExportRequest& request) {
  const std::optional<GgufMix> requested = requested_mix(request.dtype);
  const fs::path output = unused_output(request.output, OutputKind::file);
  ChosenModel chosen(request.choice);
  GgufMetadata metadata;
  add_hyperparameters(metadata, chosen.spec, chosen.source.name());
  const GgufTokenizer tokenizer(chosen);
  tokenizer.describe(metadata);
  const std::string modelfile = ollama_modelfile(output.filename(), tokenizer.chat(), tokenizer.stop_texts());
  modelfile_beside(output, modelfile);  // fails before the long part

  MergedWeights weights(chosen);
  const GgufMix mix = requested.value_or(GgufMix::of(weights.stored_dtype(chosen.spec.typical_matrix())));
  metadata.add_count("general.file_type", mix.file_type);
  metadata.add_count("general.quantization_version", 2);
  const std::vector<GgufSource> sources = mix.tensors_of(weights.model());
  std::vector<GgufTensor> tensors(sources.size());
  std::transform(sources.begin(), sources.end(), tensors.begin(), [](const GgufSource& one) { return one.tensor; });

  const int64_t bytes = gguf_file_bytes(metadata, tensors);
  const StagedOutput staged(output, bytes + std::ssize(modelfile));
  GgufWriter writer(staged.draft_of(output), metadata, tensors);
  for (const GgufSource& one : sources) write_tensor(writer, one, weights);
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
  return {output, sources};
}

}  // namespace finetune
