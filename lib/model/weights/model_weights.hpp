// A model's weight files, under the names that its architecture uses.
#pragma once

#include "model/architecture.hpp"
#include "model/weights/lora_targets.hpp"
#include "model/weights/spellings.hpp"

namespace finetune {

// It answers to the names of `model.shapes`, however the files spell them, and to a tied head's.
class ModelWeights final : public RespelledWeights {
 public:
  // Checks that the files have every one of those in its shape, and no other weight but those that are carried.
  ModelWeights(const Architecture& model, ModelSource& source);

  // As `files` has them.
  const std::vector<std::string>& carried() const { return carried_; }

 private:
  std::vector<std::string> carried_;
};

// Also checks that `adapter`, which may be null, replaces no weight.
std::shared_ptr<ModelWeights> open_model_weights(const Architecture& model, ModelSource& source, Adapter* adapter);

// Whether the files hold both an embedding and a head, with different values.
bool has_own_head(const ModelSpec& spec, ModelSource& source);

}  // namespace finetune
