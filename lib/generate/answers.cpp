#include "generate/answers.hpp"

#include "core/log.hpp"
#include "core/wording.hpp"
#include "data/readers/text_stream.hpp"
#include "generate/generation_config.hpp"

namespace finetune {

void answer_all(const Questions& questions, ChosenModel& chosen, const Tokenizer& tokenizer,
                const GenerationOptions& options, const Answering& how,
                const std::function<void(int64_t, Generation)>& take) {
  const int64_t longest = questions.longest_prompt();
  const int64_t window = chosen.spec.trained_length;
  if (longest >= options.max_length) {
    throw InputError("a prompt has {} tokens, and the model's max_length of {} leaves no room; give --max-new-tokens",
                     longest, options.max_length);
  }
  if (longest > window) log::warning("a prompt has {} tokens, and the model sees only the last {}", longest, window);
  const InferenceShape shape{.precision = how.precision,
                             .cached_tokens = std::min({window, longest + options.max_new_tokens, options.max_length}),
                             .slots = std::min(how.batch_size, questions.size())};
  const auto model = InferenceModel::load(how.device, how.room, chosen, shape, shape.cached_tokens);
  if (const int64_t slots = model->decoder().slots(); slots < shape.slots)
    log::info("There is room to answer {} at once", format_count(slots, "row"));
  Generator(model->decoder(), chosen.spec, tokenizer, options)
      .generate_all(
          questions.size(), [&](int64_t index) { return questions.prompt(index); },
          [&](int64_t index, Generation answer) {
            take(index, std::move(answer));
            log::progress(fmt::format("answering {}/{}", index + 1, questions.size()));
          });
}

double exact_match(const Questions& questions, ChosenModel& chosen, const Tokenizer& tokenizer, const Answering& how) {
  // An answer that is much longer than any that is right need not be finished.
  const GenerationFlags greedy{.max_new_tokens = 2 * questions.longest_answer() + 8, .temperature = 0};
  GenerationOptions options = settle_generation(read_generation_config(chosen.tokenizer_source()), greedy, 0);
  options.end_tokens = end_tokens_for(chosen.spec, tokenizer, questions.chat() ? &*questions.chat() : nullptr);
  int64_t right = 0;
  answer_all(questions, chosen, tokenizer, options, how, [&](int64_t index, const Generation& answer) {
    right += without_blanks(answer.text) == questions.answer(index, options.end_tokens) ? 1 : 0;
  });
  return static_cast<double>(right) / static_cast<double>(questions.size());
}

}  // namespace finetune
