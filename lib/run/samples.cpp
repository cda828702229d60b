#include "run/samples.hpp"

#include "core/log.hpp"
#include "data/examples/question.hpp"
#include "generate/conversation.hpp"
#include "generate/generation_config.hpp"

namespace finetune {

SampleWriter::SampleWriter(Job& job, const Corpus& corpus)
    : job_(job), tokens_(job.tokenizer_source(), job.spec.vocab_size, job.spec.end_tokens) {
  const auto& given = job.config.training.sample_prompts;
  if (!given) take_held_out_prompts(corpus);
  if (given) texts_ = *given;
  if (texts_.empty()) return;
  const GenerationFlags greedy{.max_new_tokens = job.config.training.sample_tokens, .temperature = 0};
  options_ = settle_generation(read_generation_config(job.tokenizer_source()), greedy, 0);
  std::optional<Conversation> chat;
  if (corpus.has_chats())
    chat.emplace(ChatTemplate(job.tokenizer_source(), corpus.new_chat_template().value_or("")), std::nullopt);
  options_.end_tokens = end_tokens_for(job.spec, tokens_.tokenizer(), chat ? &*chat : nullptr);
  if (!given) return;
  constexpr std::string_view kPlace = "training.sample_prompts";
  for (const std::string& prompt : *given) {
    prompts_.push_back(chat
                           ? tokens_.encode(chat->prompt_for(prompt), kPlace)
                           : tokens_.encode_prompt(prompt, kPlace, job.read_options.control_code, "data.control_code"));
    if (prompts_.back().empty()) throw InputError("{}: the chat template renders nothing; correct it", kPlace);
  }
}

// A row's prompt is what comes before its last answer, and a document's is its opening.
void SampleWriter::take_held_out_prompts(const Corpus& corpus) {
  constexpr int64_t kWanted = 3;
  constexpr int64_t kMostTried = 50;
  constexpr int64_t kOpeningTokens = 16;
  // Rows of ids may have no tokenizer to show them with.
  if (corpus.special_tokens().empty() && corpus.rows().counts().windows == 0) return;
  const Sequences& held_out = corpus.held_out();
  const int64_t window = job_.sample_window();
  for (int64_t index = 0; index < std::min(held_out.size(), kMostTried); ++index) {
    for (const Row& row : held_out[index]) {
      const int64_t answer = start_of_last_answer(row);
      const int64_t length = answer > 1 && answer < row.size() ? answer : std::min(kOpeningTokens, row.size() / 2);
      if (length == 0 || length > window * 3 / 4 || std::ssize(prompts_) == kWanted) continue;
      prompts_.emplace_back(row.ids.begin(), row.ids.begin() + length);
      Utf8Stream characters;
      const std::string whole = characters.push(tokens_.tokenizer().decode(prompts_.back(), std::nullopt));
      texts_.push_back(whole + characters.finish());
    }
  }
}

std::vector<std::string> SampleWriter::write(Trainer& trainer, Team& team) {
  std::vector<std::string> texts;
  for (const std::vector<TokenId>& prompt : prompts_) {
    log::progress(fmt::format("writing sample {}/{}", texts.size() + 1, prompts_.size()));
    trainer.generate(1, job_.sample_window(), [&](Decoder& decoder) {
      Generator generator(decoder, job_.spec, tokens_.tokenizer(), options_);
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
