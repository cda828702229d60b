#include "run/inputs/corpus.hpp"

#include <algorithm>
#include <cmath>

#include "core/log.hpp"
#include "core/wording.hpp"
#include "data/held_out.hpp"
#include "data/prompt_source.hpp"

namespace finetune {
namespace {

// The places to hold out are chosen first, so no copy that a mixture makes of a row is on the other side.
Order training_order(const RunData::Part& train, const Order& order, const std::vector<int64_t>& held,
                     std::optional<uint64_t> shuffle_key) {
  const std::vector<MixturePart> parts = train.mixture();
  if (parts.empty()) return order.without(held);
  std::vector<int64_t> withheld;
  withheld.reserve(held.size());
  for (const int64_t place : held) withheld.push_back(order[place]);
  std::ranges::sort(withheld);
  const Mixture mixture = mix_rows(parts, withheld, shuffle_key);
  for (const std::string& share : mixture.shares) log::info("{}", share);
  return mixture.order;
}

void check_prompts(const GrpoConfig& grpo, int64_t length, std::initializer_list<const Rows*> parts) {
  const bool needs_answers = std::ranges::count(grpo.rewards, RewardKind::exact, &RewardConfig::kind) > 0;
  int64_t longest = 0;
  for (const Rows* rows : parts) {
    longest = std::max(longest, rows->counts().longest_example);
    for (int64_t index = 0; needs_answers && index < rows->size(); ++index) {
      const PromptSource source = PromptSource::unpack((*rows)[index].source);
      if (!without_blanks(source.answer).empty()) continue;
      throw InputError(
          R"({}: has no answer for the reward "exact" to compare with; give the row an "answer", name its column as )"
          R"("completion" in data.columns, or set another grpo.reward)",
          source.place);
    }
  }
  if (longest + grpo.max_new_tokens <= length) return;
  log::warning(
      "the longest prompt leaves room for an answer of {} in data.sequence_length ({}), less than "
      "grpo.max_new_tokens ({})",
      format_count(length - longest, "token"), length, grpo.max_new_tokens);
}

}  // namespace

Corpus::Corpus(Job& job)
    : rows_(job.data().train().rows),
      train_sources_(job.data().train().files.sources),
      eval_sources_(job.data().eval().files.sources) {
  const DataConfig& data = job.config.data;
  const RunData::Part& eval = job.data().eval();
  report_reading(job.data().train().files, rows_);
  if (!data.eval.empty()) report_reading(eval.files, eval.rows);

  const auto key = [&](RandomUse use) {
    return data.shuffle ? std::optional(key_for(job.config.seed, use)) : std::nullopt;
  };
  const Order order = order_of(rows_.size(), key(RandomUse::row_order));
  std::vector<int64_t> held =
      data.eval.empty() ? choose_held_out(rows_, order, data.eval_fraction) : find_copies(rows_, order, eval.rows);
  // Naming the same files twice asks for the loss on the training rows. Release 0.1 also let a run start on a copy.
  if (!data.eval.empty() && std::ssize(held) == rows_.size() &&
      (job.config.continues || eval.files.paths == job.data().train().files.paths)) {
    log::warning(
        "data.eval is the training data, so nothing is held out and its loss shows only how well that is fitted");
    held.clear();
  }
  // Pairs and answers are packed within a step, so that the batch size can count them.
  const int64_t length = job.config.method() == Method::sft ? job.read_options.sequence_length : 0;
  Sequences trained(rows_, training_order(job.data().train(), order, held, key(RandomUse::row_order)),
                    data.packing ? length : 0);
  if (trained.targets() == 0 && data.eval.empty()) {
    throw InputError("every row with a target was held out; lower data.eval_fraction or add rows");
  }
  if (trained.targets() == 0) {
    throw InputError(
        "data.eval holds every row of data.train, which leaves nothing to train on; remove data.eval, and score the "
        "training rows afterwards with finetune eval");
  }
  batches_.emplace(std::move(trained), job.config.training.batch_size, key(RandomUse::epoch_order));
  if (!data.eval.empty() && !held.empty()) {
    copies_of_eval_ = std::ssize(held);
    log::info("Not training on {} that data.eval holds too", format_count(copies_of_eval_, "row"));
  }

  // Packing does not change a row's loss, so held-out rows are always packed.
  const Order eval_order = data.eval.empty() ? order.only(held) : order_of(eval.rows.size(), std::nullopt);
  held_out_.emplace(data.eval.empty() ? rows_ : eval.rows, eval_order, length);
  if (const std::string& text = rows_.notes().new_chat_template; !text.empty()) new_chat_template_ = text;

  const double epoch_steps = job.config.training.epochs * static_cast<double>(batches_->steps_per_epoch());
  total_steps_ =
      job.config.training.steps.value_or(std::max<int64_t>(1, static_cast<int64_t>(std::ceil(epoch_steps - 1e-9))));
  const char* noun = job.config.dpo ? "pair" : job.config.grpo ? "prompt" : "row";
  summary_ = fmt::format("Data: {} with {}{}; {} held out; {} to train on, in {} an epoch",
                         format_count(rows_.size(), noun), format_count(rows_.tokens(), "token"),
                         job.config.grpo ? "" : fmt::format(" ({})", format_count(rows_.targets(), "target")),
                         format_count(eval_order.size(), noun),
                         format_count(batches_->sequences(), length > 0 ? "sequence" : noun),
                         format_count(batches_->steps_per_epoch(), "step"));
  if (job.config.grpo) check_prompts(*job.config.grpo, job.read_options.sequence_length, {&rows_, &eval.rows});
}

}  // namespace finetune
