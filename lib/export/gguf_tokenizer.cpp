#include "export/gguf_tokenizer.hpp"

#include <algorithm>
#include <array>

#include "chat/chat_template_files.hpp"
#include "core/error.hpp"
#include "core/log.hpp"
#include "formats/model_file.hpp"
#include "generate/stop_tokens.hpp"
#include "tokenizer/special_tokens.hpp"

namespace finetune {
namespace {

constexpr const char* kMainTemplate = "default";
// llama.cpp stops at each of these.
constexpr std::array kStopKeys = {"tokenizer.ggml.eos_token_id", "tokenizer.ggml.eot_token_id",
                                  "tokenizer.ggml.eom_token_id"};

std::vector<TokenId> ids_under(const JsonNode& config, const std::string& key) {
  const std::optional<JsonNode> value = find_text_setting(config, key);
  if (!value) return {};
  std::vector<TokenId> ids;
  for (const JsonNode& id : value->is_list() ? value->items() : std::vector{*value}) {
    if (id.number() >= 0) ids.push_back(read_token_id(id));
  }
  return ids;
}

}  // namespace

GgufTokenizer::GgufTokenizer(ChosenModel& model)
    : tokenizer_(load_tokenizer(model.tokenizer_source())), vocabulary_(model, *tokenizer_) {
  ModelSource& source = model.tokenizer_source();
  for (const auto& [name, found] : read_chat_templates(source)) {
    if (!found.text.empty()) templates_[name] = found.text;
  }
  find_start(source);
  if (templates_.contains(kMainTemplate)) find_chat(source);
  find_stops(model);
  const TokenFrame frame = tokenizer_->frame();
  adds_end_ = !stops_.empty() && frame.after == std::vector{stops_.front()};
  if (frame.before.size() > (adds_start_ ? 1 : 0) || frame.after.empty() == adds_end_) {
    log::warning("llama.cpp can put only one start and one end token around a text, and this tokenizer puts others");
  }
}

void GgufTokenizer::find_start(ModelSource& source) {
  const std::vector<TokenId> before = tokenizer_->frame().before;
  adds_start_ = before.size() == 1 && vocabulary_.contains(before[0]);
  if (adds_start_) start_ = before[0];
  for (const char* file : {"tokenizer_config.json", "special_tokens_map.json"}) {
    const auto named = start_ ? std::nullopt : read_optional_json(source, file).find("bos_token");
    if (named) start_ = vocabulary_.find(AddedToken::read(*named, true).content);
  }
  for (const TokenId id : ids_under(read_optional_json(source, "config.json"), "bos_token_id")) {
    if (!start_ && vocabulary_.contains(id)) start_ = id;
  }
  if (adds_start_ || !start_ || !vocabulary_.forces_start()) return;
  adds_start_ = true;
  log::info("llama.cpp puts {} before plain text too, and this tokenizer leaves that to the chat template",
            printable(vocabulary_.spelling(*start_)));
}

void GgufTokenizer::find_chat(ModelSource& source) {
  std::string problem = "is more than a fixed text around each message";
  try {
    chat_ = find_turn_affixes(ChatTemplate(source));
  } catch (const InputError& error) {
    problem = fmt::format("cannot be read ({})", error.what());
  }
  if (!chat_) {
    return log::warning("the chat template {}; it is in the GGUF file, but write the Modelfile's TEMPLATE yourself",
                        problem);
  }
  if (!adds_start_) return;
  const std::string& start = vocabulary_.spelling(*start_);
  if (!chat_->opening.starts_with(start)) {
    log::warning("llama.cpp starts a chat with {}, and the chat template does not", printable(start));
  }
  for (std::string* text : {&chat_->opening, &chat_->before_system}) {
    if (text->starts_with(start)) text->erase(0, start.size());
  }
}

void GgufTokenizer::find_stops(ChosenModel& model) {
  const auto add = [&](TokenId id) {
    if (vocabulary_.contains(id) && std::find(stops_.begin(), stops_.end(), id) == stops_.end()) stops_.push_back(id);
  };
  const std::vector<TokenId>& declared = model.spec.end_tokens;
  if (const auto end = tokenizer_->end_token()) add(*end);
  if (stops_.empty() && !declared.empty()) add(declared.front());
  for (const TokenId id : trained_end_tokens(model, *tokenizer_, std::nullopt)) add(id);
  for (const TokenId id : declared) add(id);
  if (stops_.empty())
    log::warning("the model has no end token, so llama.cpp will assume one; run it with --ignore-eos");
  for (size_t index = kStopKeys.size(); index < stops_.size(); ++index) {
    log::warning("a GGUF file holds {} stop tokens, so only the Modelfile names {}", kStopKeys.size(),
                 printable(vocabulary_.spelling(stops_[index])));
  }
}

std::vector<std::string> GgufTokenizer::stop_texts() const {
  std::vector<std::string> texts(stops_.size());
  std::transform(stops_.begin(), stops_.end(), texts.begin(), [&](TokenId id) {
    return tokenizer_->decode({&id, 1}, id);
  });
  return texts;
}

void GgufTokenizer::describe(GgufMetadata& metadata) const {
  vocabulary_.describe(metadata);
  // Left unsaid, the start token would be whichever has llama.cpp's default id.
  if (start_ || !stops_.empty()) metadata.add_count("tokenizer.ggml.bos_token_id", start_ ? *start_ : stops_.front());
  for (size_t index = 0; index < std::min(stops_.size(), kStopKeys.size()); ++index) {
    metadata.add_count(kStopKeys[index], stops_[index]);
  }
  metadata.add_flag("tokenizer.ggml.add_bos_token", adds_start_);
  metadata.add_flag("tokenizer.ggml.add_eos_token", adds_end_);
  for (const auto& [name, text] : templates_) {
    metadata.add_text(name == kMainTemplate ? "tokenizer.chat_template" : "tokenizer.chat_template." + name, text);
  }
}

}  // namespace finetune
