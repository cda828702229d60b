#include "model/weights/chosen_model.hpp"

#include <utility>

#include "chat/chat_template_files.hpp"
#include "core/error.hpp"
#include "model/weights/lora_targets.hpp"
#include "model/weights/model_weights.hpp"

namespace finetune {
namespace {

ModelSource open_base(const std::string& name, const std::optional<Adapter>& adapter) {
  ModelSource source(name);
  if (!adapter && source.is_folder() && source.find("config.json") && source.find("adapter_config.json")) {
    throw InputError(
        "{}: holds an adapter as well as a model, and transformers would apply it; also give this folder as --adapter "
        "or lora.init, or move adapter_config.json away",
        source.name());
  }
  const bool pinned = adapter && !adapter->base_revision.empty() && !source.is_folder() && adapter->base_name == name &&
                      source.repository() == name;
  return pinned ? ModelSource(fmt::format("{}@{}", name, adapter->base_revision)) : std::move(source);
}

}  // namespace

ChosenModel::ChosenModel(const ModelChoice& choice)
    : adapter(choice.adapter.empty() ? std::nullopt : std::optional<Adapter>(choice.adapter)),
      source(open_base(choice.model.empty() && adapter ? adapter->find_base() : choice.model, adapter)),
      spec(read_spec(source)),
      base_was_chosen(choice.nf4.has_value()) {
  if (adapter) {
    fit_to_text_model(*adapter, spec);
    check_adapter(*adapter, spec);
    for (const TokenId id : adapter->lora.tokens) {
      if (id >= spec.vocab_size) spec.add_token(id);
    }
    add_end_tokens(spec, adapter->source);
    lora = adapter->lora;
    layered_.emplace(source.name(), [this](const std::string& file) { return find_layered(file); });
  }
  lora.nf4 = choice.nf4.value_or(lora.nf4);
}

std::vector<TokenId> ChosenModel::add_tokens(const std::vector<std::string>& spellings) {
  grown_ = std::make_unique<GrownTokenizer>(tokenizer_source(), spellings);
  for (const TokenId id : grown_->new_ids()) spec.add_token(id);
  return grown_->new_ids();
}

std::optional<fs::path> ChosenModel::find_layered(const std::string& file) {
  ModelSource& own = adapter->source;
  if (file == "config.json") return source.find(file);
  if (file.find("chat_template") != std::string::npos) {
    if (!adapter_has_template_) adapter_has_template_ = !read_chat_templates(own).empty();
    if (*adapter_has_template_) return own.find(file);
    // The model's template may lie in a tokenizer_config.json that the adapter's hides, under this file's own key.
    if (file == "chat_template.json") {
      if (auto hidden = source.find("tokenizer_config.json")) return hidden;
    }
    return source.find(file);
  }
  if (auto path = own.find(file)) return path;
  // One vocabulary's files are never mixed with another's.
  const bool of_vocabulary = file != "generation_config.json" && !file.ends_with("processor_config.json");
  if (of_vocabulary && own.find_first({"tokenizer.json", "vocab.json"})) return std::nullopt;
  return source.find(file);
}

bool ChosenModel::fetch_weights() {
  if (std::exchange(fetched_, true) || !spec.tied_head || !has_own_head(spec, source)) return false;
  spec.tied_head = false;
  return true;
}

}  // namespace finetune
