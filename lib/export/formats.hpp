// The two forms that a model can be exported in. `dtype` is as the user typed it, and empty for the model's own.
#pragma once

#include "export/gguf_architecture.hpp"
#include "model/weights/chosen_model.hpp"

namespace finetune {

struct ExportRequest {
  ModelChoice choice;
  std::string output;
  std::string dtype;
};

struct WrittenGguf {
  fs::path path;
  std::vector<GgufSource> sources;
};

// A folder that transformers loads.
void export_hf_folder(const ExportRequest& request);
// A file that llama.cpp loads, and a Modelfile for Ollama beside it.
WrittenGguf export_gguf_file(const ExportRequest& request);

}  // namespace finetune
