#include "run/objectives/rollouts.hpp"

#include <algorithm>
#include <chrono>

#include "core/stop_signal.hpp"
#include "run/samples.hpp"

namespace finetune {

namespace {

// Ranks may be at work for very different times. The busy ones report now and then, so that the others' watchdogs see
// progress, and the greatest report counts.
enum Report : int64_t { kIdle, kBusy, kStopping };

constexpr int64_t kTokensBetweenReports = 4;
constexpr std::chrono::milliseconds kTimeBetweenReports{500};

void wait_for_busy_ranks(Team& team) {
  while (team.all_max(kIdle) == kBusy) continue;
}

}  // namespace

Rollouts::Rollouts(const ObjectiveContext& context)
    : context_(context),
      tokens_(context.job.tokenizer_source(), context.job.spec.vocab_size, context.job.spec.end_tokens) {
  const GrpoConfig& grpo = context.job.config.grpo.value();
  // The model's own filters and penalties would make these samples of another policy than the one that is trained.
  options_ = {.max_new_tokens = grpo.max_new_tokens,
              .max_length = context.workload.sequence_length,
              .sampling = {.temperature = static_cast<float>(grpo.temperature)},
              .end_tokens = end_tokens_of_run(context.job, context.corpus, tokens_.tokenizer())};
  if (context.team.leads()) rewards_.emplace(grpo);
}

std::string Rollouts::text_of(const Row& prompt) {
  return whole_characters(tokens_.tokenizer().decode(prompt.ids, std::nullopt));
}

std::string Rollouts::text_of(const Row& prompt, const Rollout& answer) {
  const auto ids = std::span(answer.ids).first(answer.ids.size() - (answer.is_cut_off ? 0 : 1));
  return whole_characters(tokens_.tokenizer().decode(ids, prompt.ids.back()));
}

// A rank takes neighbouring answers, so that a group's prompt is computed once.
std::optional<std::vector<Rollout>> Rollouts::write(std::span<const Row> prompts, int64_t each, uint64_t seed) {
  Team& team = context_.team;
  const bool apart = context_.layout.ranks_work_apart();
  const int64_t writers = apart ? team.communicator().size() : 1;
  const int64_t writer = apart ? team.communicator().rank() : 0;
  const int64_t count = std::ssize(prompts) * each;
  GenerationOptions options = options_;
  options.seed = seed;
  const int64_t first = options.first_number = count * writer / writers;

  // Each answer's length, and then its tokens.
  std::vector<TokenId> own;
  const auto prompt_at = [&](int64_t index) {
    const auto ids = prompts[(first + index) / each].ids;
    return std::vector<TokenId>(ids.begin(), ids.end());
  };
  const auto take = [&](int64_t, const Generation& answer) {
    own.push_back(narrow<TokenId>(answer.ids.size()));
    own.insert(own.end(), answer.ids.begin(), answer.ids.end());
  };
  int64_t steps = 0;
  bool stopped = false;
  const auto go_on = [&] {
    if (steps++ % kTokensBetweenReports != 0) return true;
    team.device().synchronize();
    stopped = team.all_max(stop_signal() == 0 ? kBusy : kStopping) == kStopping;
    return !stopped;
  };
  context_.trainer.generate(context_.layout.answer_slots, options.max_length,
                            apart ? Writing::apart : Writing::together, [&](Decoder& decoder) {
                              Generator(decoder, context_.job.spec, tokens_.tokenizer(), options)
                                  .generate_all(count * (writer + 1) / writers - first, prompt_at, take, go_on);
                            });
  team.device().synchronize();
  if (!stopped) wait_for_busy_ranks(team);
  if (context_.stopping.confer()) return std::nullopt;

  const std::vector<TokenId> all = apart ? team.all_gather_values(own) : own;
  std::vector<Rollout> answers;
  for (auto length = all.begin(); length != all.end(); length += 1 + *length) {
    answers.push_back(
        {{length + 1, length + 1 + *length}, std::ranges::count(options.end_tokens, length[*length]) == 0});
  }
  return answers;
}

bool Rollouts::reward(std::span<const Row> prompts, std::span<Rollout> answers) {
  Team& team = context_.team;
  std::vector<double> values;
  std::string failure;
  auto next_report = std::chrono::steady_clock::now() + kTimeBetweenReports;
  const auto report_if_due = [&] {
    if (std::chrono::steady_clock::now() < next_report) return;
    team.all_max(kBusy);
    next_report = std::chrono::steady_clock::now() + kTimeBetweenReports;
  };
  try {
    for (size_t index = 0; rewards_ && index < answers.size(); ++index) {
      const Row& prompt = prompts[index / (answers.size() / prompts.size())];
      const auto value =
          rewards_->of(PromptSource::unpack(prompt.source), text_of(prompt, answers[index]), report_if_due);
      if (!value) break;
      values.push_back(*value);
    }
  } catch (const RunError& error) {
    failure = error.what();
  }
  wait_for_busy_ranks(team);
  failure = team.all_gather_bytes(failure).front();
  if (!failure.empty()) throw RewardFailed("{}", failure);
  if (context_.stopping.confer()) return false;
  values = team.all_gather_values(values);
  for (size_t index = 0; index < answers.size(); ++index) answers[index].reward = values.at(index);
  return true;
}

std::optional<std::vector<Rollout>> Rollouts::sample(std::span<const Row> prompts, int64_t each, uint64_t seed) {
  std::optional<std::vector<Rollout>> answers = write(prompts, each, seed);
  return answers && reward(prompts, *answers) ? std::move(answers) : std::nullopt;
}

}  // namespace finetune
