#include "core/error.hpp"
#include "core/log.hpp"
#include "core/wording.hpp"
#include "export/dtype_flag.hpp"
#include "export/formats.hpp"
#include "export/gguf_mix.hpp"
#include "export/merged_weights.hpp"
#include "export/staged_output.hpp"
#include "formats/model_file.hpp"
#include "generate/stop_tokens.hpp"
#include "model/weights/export.hpp"

namespace finetune {
namespace {

// More than a tensor's entry in the header of a safetensors file takes.
constexpr int64_t kHeaderBytesPerTensor = 256;

std::optional<DType> requested_dtype(const std::string& word) {
  const std::optional<DType> dtype = float_dtype_named(word);
  if (dtype || word.empty()) return dtype;
  throw InputError("--dtype {}: a Hugging Face folder holds f32, f16 or bf16; choose one of those{}", printable(word),
                   GgufMix::named(word) ? ", or use --format gguf" : "");
}

}  // namespace

void export_hf_folder(const ExportRequest& request) {
  const std::optional<DType> dtype = requested_dtype(request.dtype);
  const fs::path output = unused_output(request.output, OutputKind::folder);
  ChosenModel chosen(request.choice);
  MergedWeights weights(chosen);
  const auto dtype_of = [&](const std::string& name) { return dtype.value_or(weights.stored_dtype(name)); };
  const FolderContents contents(weights.model(), chosen, weights.base(), dtype_of,
                                text_format_of(chosen, std::nullopt));

  const int64_t bytes = contents.bytes() + kHeaderBytesPerTensor * std::ssize(contents.stored_tensors());
  const StagedOutput staged(output, bytes);
  fs::create_directory(staged.draft_of(output));
  FolderWriter writer(staged.draft_of(output), contents);
  for (const auto& entry : contents.tensors) {
    weights.read(entry.first, 1,
                 [&](int64_t first, std::span<float> values) { writer.write(entry.first, first, values); });
  }
  writer.finish();
  staged.publish(output);
  log::info("Wrote {} ({})", output.string(), format_bytes(bytes));
}

}  // namespace finetune
