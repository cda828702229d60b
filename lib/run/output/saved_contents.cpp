#include "run/output/saved_contents.hpp"

#include "generate/stop_tokens.hpp"

namespace finetune {

FolderContents result_contents(Job& job, const Corpus& corpus, const InitialWeights& initial, DType precision) {
  FolderContents contents(
      job.model, job, initial.base(), [&](const std::string& name) { return initial.stored_dtype(name); },
      text_format_of(job, corpus.new_chat_template()));
  contents.evaluated_in = precision;
  return contents;
}

FolderContents checkpoint_contents(Job& job, const Corpus& corpus, const InitialWeights& initial, DType precision) {
  FolderContents contents(
      job.model, job, initial.base(), [&](const std::string& name) { return master_dtype(job, name, precision); },
      text_format_of(job, corpus.new_chat_template()));
  contents.evaluated_in = precision;
  return contents;
}

DType master_dtype(const Job& job, const std::string& tensor, DType precision) {
  const bool is_matrix = !job.model.has_adapters() && job.model.shapes.at(tensor).size() > 1;
  return job.config.optimizer.narrow_master && is_matrix ? precision : DType::f32;
}

}  // namespace finetune
