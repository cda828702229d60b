#include "train/saved_contents.hpp"

namespace finetune {

FolderContents result_contents(Job& job, const Corpus& corpus, const InitialWeights& initial, DType /*precision*/) {
  return {job.model, job.source, [&](const std::string& name) { return initial.stored_dtype(name); },
          corpus.new_chat_template()};
}

FolderContents checkpoint_contents(Job& job, const Corpus& corpus) {
  return {job.model, job.source, [](const std::string&) { return DType::f32; }, corpus.new_chat_template()};
}

}  // namespace finetune
