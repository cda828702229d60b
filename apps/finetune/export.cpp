#include "core/error.hpp"
#include "export/formats.hpp"
#include "export/gguf_weights.hpp"
#include "scoring.hpp"

namespace finetune {
namespace {

// Nothing for a folder.
std::optional<WrittenGguf> write_export(const ExportOptions& options) {
  const ExportRequest request{options.choice, options.output, options.dtype};
  if (options.format == "gguf") return export_gguf_file(request);
  if (options.format != "hf") throw InputError("--format {}: choose hf or gguf", options.format);
  export_hf_folder(request);
  return std::nullopt;
}

void export_and_check(const ExportOptions& options) {
  // A fault in the data or the device is found before the long part.
  const auto chosen_device = choose_devices(options.check.device.request).front();
  ChosenModel original(options.choice);
  // Left to itself, a small card would score a 4-bit copy.
  original.base_was_chosen = true;
  const ScoredRows rows(original, options.check);
  const std::optional<WrittenGguf> gguf = write_export(options);

  ChosenModel converted(gguf ? options.choice : ModelChoice{options.output});
  converted.base_was_chosen = true;
  const std::unique_ptr<WeightReader> weights = gguf ? read_back(*gguf, converted) : nullptr;
  // Last, because merging opens a CPU back end too, and the latest one sets the number of threads.
  const std::unique_ptr<Backend> device = open_device(chosen_device);
  print(rows.score(original, *device).line("before"));
  print(rows.score(converted, *device, weights.get()).line("after"));
}

}  // namespace

int export_command(const ExportOptions& options) {
  if (options.check.data.empty()) {
    write_export(options);
  } else {
    export_and_check(options);
  }
  return 0;
}

}  // namespace finetune
