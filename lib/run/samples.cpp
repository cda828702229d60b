#include "run/samples.hpp"

#include "core/log.hpp"
#include "data/examples/question.hpp"
#include "generate/conversation.hpp"
#include "generate/generation_config.hpp"

namespace finetune {

namespace {

std::optional<Conversation> chat_of_run(Job& job, const Corpus& corpus) {
  if (!corpus.has_chats()) return std::nullopt;
  return Conversation(ChatTemplate(job.tokenizer_source(), corpus.new_chat_template().value_or("")), std::nullopt);
}

}  // namespace

std::vector<TokenId> end_tokens_of_run(Job& job, const Corpus& corpus, const Tokenizer& tokenizer) {
  const std::optional<Conversation> chat = chat_of_run(job, corpus);
  return end_tokens_for(job.spec, tokenizer, chat ? &*chat : nullptr);
}

SampleWriter::SampleWriter(Job& job, const Corpus& corpus)
    : job_(job), tokens_(job.tokenizer_source(), job.spec.vocab_size, job.spec.end_tokens) {
  const auto& given = job.config.training.sample_prompts;
  if (!given) take_held_out_prompts(corpus);
  if (given) texts_ = *given;
  if (texts_.empty()) return;
  const GenerationFlags greedy{.max_new_tokens = job.config.training.sample_tokens, .temperature = 0};
  options_ = settle_generation(read_generation_config(job.tokenizer_source()), greedy, 0);
  options_.end_tokens = end_tokens_of_run(job, corpus, tokens_.tokenizer());
  if (!given) return;
  const std::optional<Conversation> chat = chat_of_run(job, corpus);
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
  if (corpus.special_tokens().empty() && corpus.rows().counts().windows == 0 && !job_.config.grpo) return;
  const Sequences& held_out = corpus.held_out();
  const int64_t window = job_.sample_window();
  for (int64_t index = 0; index < std::min(held_out.size(), kMostTried); ++index) {
    for (const Row& whole : held_out[index]) {
      const Row row = whole.texts().front();
      const int64_t answer = start_of_last_answer(row);
      int64_t length = answer > 1 && answer < row.size() ? answer : std::min(kOpeningTokens, row.size() / 2);
      if (job_.config.grpo) length = row.size();
      if (length == 0 || length > window * 3 / 4 || std::ssize(prompts_) == kWanted) continue;
      prompts_.emplace_back(row.ids.begin(), row.ids.begin() + length);
      texts_.push_back(whole_characters(tokens_.tokenizer().decode(prompts_.back(), std::nullopt)));
    }
  }
}

std::vector<std::string> SampleWriter::write(Trainer& trainer, Team& team) {
  std::vector<std::string> texts;
  for (const std::vector<TokenId>& prompt : prompts_) {
    log::progress(fmt::format("writing sample {}/{}", texts.size() + 1, prompts_.size()));
    trainer.generate(1, job_.sample_window(), Writing::together, [&](Decoder& decoder) {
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
