#include "run/output/saved_contents.hpp"

#include "generate/stop_tokens.hpp"

namespace finetune {

FolderContents result_contents(Job& job, const Corpus& corpus, const InitialWeights& initial, DType precision) {
  FolderContents contents(
      job.model, job, [&](const std::string& name) { return initial.stored_dtype(name); },
      text_format_of(job, corpus.new_chat_template()));
  contents.evaluated_in = precision;
  return contents;
}

FolderContents checkpoint_contents(Job& job, const Corpus& corpus) {
  return {job.model, job, [](const std::string&) { return DType::f32; },
          text_format_of(job, corpus.new_chat_template())};
}

}  // namespace finetune
