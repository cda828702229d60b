// A model's weight files, under the names that its architecture uses.
#pragma once

#include <mutex>

#include "model/architecture.hpp"
#include "model/weights/lora_targets.hpp"
#include "model/weights/spellings.hpp"

namespace finetune {

// It answers to the names of `model.shapes`, however the files spell them, and to a tied head's. It supplies the
// rows of new tokens.
class ModelWeights final : public RespelledWeights {
 public:
  // Checks that the files have every one of those in its shape, and no other weight but those that are carried.
  ModelWeights(const Architecture& model, ModelSource& source);

  // As `files` has them.
  const std::vector<std::string>& carried() const { return carried_; }
  // Of the rows that the files have for the embedding or the head.
  const std::vector<float>& mean_row(const std::string& name);

  StoredTensor describe(const std::string& name) const override;
  void read(const std::string& name, int64_t first, int64_t count, void* out, DType dtype) override;

 private:
  bool has_new_rows(const std::string& name) const { return !new_tokens_.empty() && tables_.contains(name); }

  std::set<std::string> tables_;
  std::set<int64_t> new_tokens_;
  int64_t vocab_size_;
  std::mutex averaging_;
  std::map<std::string, std::vector<float>> means_;
  std::vector<std::string> carried_;
};

// Also checks that `adapter`, which may be null, replaces no weight.
std::shared_ptr<ModelWeights> open_model_weights(const Architecture& model, ModelSource& source, Adapter* adapter);

// Whether the files hold both an embedding and a head, with different values.
bool has_own_head(const ModelSpec& spec, ModelSource& source);

}  // namespace finetune
