// A model and perhaps an adapter on it. Every command finds their weights, tokenizer and chat template here.
#pragma once

#include <optional>

#include "model/families/family.hpp"
#include "model/weights/adapter.hpp"
#include "model/weights/grown_tokenizer.hpp"

namespace finetune {

struct ModelChoice {
  std::string model;        // if empty, the one that the adapter was trained on
  std::string adapter;      // may be empty
  std::optional<bool> nf4;  // by default, as the adapter was trained
};

class ChosenModel {
 public:
  // A hub name with no revision means the commit that the adapter was trained on. Fetches none of the model's weights.
  explicit ChosenModel(const ModelChoice& choice);
  ChosenModel(const ChosenModel&) = delete;
  ChosenModel& operator=(const ChosenModel&) = delete;

  // The tokenizer, the chat templates and generation_config.json: each is the adapter's if it has one, else the
  // model's.
  ModelSource& tokenizer_source() { return grown_ ? grown_->source() : layered_ ? *layered_ : source; }
  // Gives the tokenizer these special tokens, and `spec` rows for them. Returns the ids of those that it did not have.
  std::vector<TokenId> add_tokens(const std::vector<std::string>& spellings);
  // True the first time if the weights changed `spec`: as in transformers, a head that differs is not tied.
  bool fetch_weights();

  std::optional<Adapter> adapter;
  ModelSource source;
  ModelSpec spec;
  LoraSpec lora;
  bool base_was_chosen;  // whether it is in NF4 or not

 private:
  std::optional<fs::path> find_layered(const std::string& file);

  std::optional<ModelSource> layered_;
  std::unique_ptr<GrownTokenizer> grown_;
  std::optional<bool> adapter_has_template_;
  bool fetched_ = false;
};

}  // namespace finetune
