#include "generate/stop_tokens.hpp"

#include "chat/chat_template_files.hpp"
#include "core/error.hpp"
#include "generate/conversation.hpp"

namespace finetune {

std::vector<TokenId> trained_end_tokens(ChosenModel& model, const Tokenizer& tokenizer,
                                        const std::optional<std::string>& new_chat_template) {
  ModelSource& source = model.tokenizer_source();
  std::vector<TokenId> ends = end_tokens_for({}, tokenizer, nullptr);
  if (new_chat_template || !read_chat_templates(source).empty()) {
    try {
      const Conversation chat(ChatTemplate(source, new_chat_template.value_or("")), std::nullopt);
      ends = end_tokens_for({}, tokenizer, &chat);
    } catch (const InputError&) {
      // Other programs may well render a template that this one cannot.
    }
  }
  std::erase_if(ends, [&](TokenId id) { return id >= model.spec.vocab_size; });
  return ends;
}

TextFormat text_format_of(ChosenModel& model, const std::optional<std::string>& new_chat_template) {
  std::unique_ptr<Tokenizer> tokenizer;
  try {
    tokenizer = load_tokenizer(model.tokenizer_source());
  } catch (const InputError&) {
    // Rows of ids need no tokenizer, and one that cannot be read here is still copied.
    return {new_chat_template};
  }
  return {new_chat_template, trained_end_tokens(model, *tokenizer, new_chat_template)};
}

}  // namespace finetune
