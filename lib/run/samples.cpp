#include "run/samples.hpp"

#include "core/log.hpp"
#include "generate/conversation.hpp"
#include "generate/generation_config.hpp"

namespace finetune {

SampleWriter::SampleWriter(Job& job, const Corpus& corpus)
    : job_(job), tokens_(job.tokenizer_source(), job.spec.vocab_size, job.spec.end_tokens) {
  if (job.config.training.sample_prompts.empty()) return;
  const GenerationFlags greedy{.max_new_tokens = job.config.training.sample_tokens, .temperature = 0};
  options_ = settle_generation(read_generation_config(job.tokenizer_source()), greedy, 0);
  constexpr std::string_view kPlace = "training.sample_prompts";
  for (const std::string& prompt : job.config.training.sample_prompts) {
    std::optional<Conversation> chat;
    if (corpus.has_chats()) {
      chat.emplace(ChatTemplate(job.tokenizer_source(), corpus.new_chat_template().value_or("")), std::nullopt)
          .add_turn(prompt);
    }
    prompts_.push_back(chat
                           ? tokens_.encode(chat->prompt(), kPlace)
                           : tokens_.encode_prompt(prompt, kPlace, job.read_options.control_code, "data.control_code"));
    if (prompts_.back().empty()) throw InputError("{}: the chat template renders nothing; correct it", kPlace);
    options_.end_tokens = end_tokens_for(job.spec, tokens_.tokenizer(), chat ? &*chat : nullptr);
  }
}

std::vector<std::string> SampleWriter::write(Trainer& trainer, Team& team) {
  std::vector<std::string> texts;
  for (const std::vector<TokenId>& prompt : prompts_) {
    log::progress(fmt::format("writing sample {}/{}", texts.size() + 1, prompts_.size()));
    trainer.generate(job_.sample_window(), [&](const GreedyContinuation& model) {
      Generator generator(model, job_.spec, job_.sample_window(), tokens_.tokenizer(), options_);
      const auto go_on = [&](std::string_view) {
        team.heartbeat();
        return true;
      };
      texts.push_back(generator.generate(prompt, go_on).text);
    });
  }
  return texts;
}

}  // namespace finetune
