#include "generate/generator.hpp"

#include <chrono>
#include <map>

namespace finetune {
namespace {

using Clock = std::chrono::steady_clock;

Generation result_of(Draft& draft, Clock::time_point start) {
  Generation result = draft.take_result();
  result.seconds = std::chrono::duration<double>(Clock::now() - start).count();
  return result;
}

}  // namespace

Generator::Generator(Decoder& decoder, const ModelSpec& spec, const Tokenizer& tokenizer, GenerationOptions options)
    : decoder_(decoder), spec_(spec), tokenizer_(tokenizer), options_(std::move(options)) {
  if (!spec.control_codes) return;
  // As in CTRL's own script: new lines may repeat, and the unknown token is never written.
  if (const auto newline = tokenizer.encode("\n"); newline.size() == 1) options_.unpenalised = newline.front();
  if (const auto unknown = tokenizer.unknown_token()) options_.bans.always.push_back(*unknown);
}

Generation Generator::generate(std::vector<TokenId> prompt, const std::function<bool(std::string_view)>& stream) {
  const Clock::time_point start = Clock::now();
  Draft draft(std::move(prompt), prompts_++, spec_, decoder_.capacity(), tokenizer_, options_);
  for (bool wanted = true; wanted && !draft.is_done();) {
    const Continuation request = draft.request(0);
    wanted =
        stream(draft.add(std::move(decoder_.step({&request, 1}, options_.sampling, options_.keep_logits).front())));
  }
  stream(draft.finish());
  return result_of(draft, start);
}

void Generator::generate_all(int64_t count, const std::function<std::vector<TokenId>(int64_t)>& prompt_at,
                             const std::function<void(int64_t, Generation)>& take, const std::function<bool()>& go_on) {
  struct Occupant {
    Draft draft;
    int64_t index;
    Clock::time_point start;
  };
  std::vector<std::optional<Occupant>> slots(static_cast<size_t>(decoder_.slots()));
  std::map<int64_t, Generation> waiting;
  for (int64_t started = 0, taken = 0; taken < count;) {
    std::vector<Continuation> requests;
    for (int64_t slot = 0; slot < decoder_.slots(); ++slot) {
      std::optional<Occupant>& occupant = slots[slot];
      while (occupant ? occupant->draft.is_done() : started < count) {
        if (occupant) {
          occupant->draft.finish();
          waiting[occupant->index] = result_of(occupant->draft, occupant->start);
          occupant.reset();
          continue;
        }
        occupant.emplace(Occupant{
            {prompt_at(started), prompts_++, spec_, decoder_.capacity(), tokenizer_, options_}, started, Clock::now()});
        ++started;
      }
      if (occupant) requests.push_back(occupant->draft.request(slot));
    }
    for (; waiting.contains(taken); ++taken) take(taken, std::move(waiting.extract(taken).mapped()));
    if (requests.empty()) continue;
    if (go_on && !go_on()) return;
    std::vector<Decoded> results = decoder_.step(requests, options_.sampling, options_.keep_logits);
    for (size_t i = 0; i < results.size(); ++i) slots[requests[i].slot]->draft.add(std::move(results[i]));
  }
}

}  // namespace finetune
