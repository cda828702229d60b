#include "commands.hpp"
#include "core/error.hpp"
#include "export/formats.hpp"

namespace finetune {

int export_command(const ExportOptions& options) {
  const ExportRequest request{options.choice, options.output, options.dtype};
  if (options.format == "hf") {
    export_hf_folder(request);
  } else if (options.format == "gguf") {
    export_gguf_file(request);
  } else {
    throw InputError("--format {}: choose hf or gguf", options.format);
  }
  return 0;
}

}  // namespace finetune
