#include "run/output/model_card.hpp"

#include <fmt/ranges.h>

#include <nlohmann/json.hpp>
#include <set>

#include "checkpoint/own_files.hpp"
#include "core/wording.hpp"
#include "hub/hub_name.hpp"
#include "report/best_step.hpp"

namespace finetune {
namespace {

// The last line of a card, by which an edit is noticed.
std::string seal_of(std::string_view card) {
  return fmt::format("<!-- Written by finetune, {:08x}. An edited card is never replaced. -->\n",
                     checksum_of(card).crc32);
}

std::string without_folders(const std::string& path) { return fs::path(path).filename(); }

// JSON's strings are YAML's and Python's too.
std::string quoted_text(const std::string& text) { return dump_json(Json(text)); }

std::string base_name(const ModelSource& base) {
  return base.is_folder() ? without_folders(base.name()) : base.repository();
}

std::string front_matter(const Job& job) {
  const bool is_adapter = job.config.lora.has_value();
  std::string text =
      fmt::format("---\nlibrary_name: {}\npipeline_tag: text-generation\n", is_adapter ? "peft" : "transformers");
  // The hub refuses a base that is not one of its own.
  if (!job.source.is_folder() && !job.config.random_init) {
    text += fmt::format("base_model: {}\nbase_model_relation: {}\n", quoted_text(job.source.repository()),
                        is_adapter ? "adapter" : "finetune");
  }
  std::set<std::string> datasets;
  for (const DataEntry& entry : job.config.data.train) {
    if (const auto name = DatasetName::parse(entry.path)) datasets.insert(quoted_text(name->repository.repository));
  }
  if (!datasets.empty()) text += fmt::format("datasets:\n- {}\n", fmt::join(datasets, "\n- "));
  return text + fmt::format("tags:\n- finetune\n{}{}---\n", is_adapter ? "- lora\n" : "",
                            job.config.dpo    ? "- dpo\n"
                            : job.config.grpo ? "- grpo\n"
                                              : "");
}

std::string origin_section(const Job& job) {
  const std::string base = base_name(job.source);
  const std::string commit = job.source.is_folder() ? "" : fmt::format(", at commit `{}`", job.source.commit());
  const char* how = job.config.lora          ? "is a LoRA adapter for"
                    : job.config.random_init ? "was trained from random weights, in the shape of"
                                             : "was made by training every weight of";
  return fmt::format("\n# {}, trained with finetune\n\nThis {} `{}`{}.\n", base, how, base, commit);
}

std::string names_of(const std::vector<DataSource>& sources) {
  std::vector<std::string> names;
  for (const auto& [entry, paths, commit] : sources) {
    std::vector<std::string> details;
    if (!entry.subset.empty()) details.push_back(fmt::format("subset `{}`", entry.subset));
    if (!entry.split.empty()) details.push_back(fmt::format("split `{}`", entry.split));
    if (!commit.empty()) details.push_back(fmt::format("commit `{}`", commit));
    if (entry.limit > 0) details.push_back("up to " + format_count(entry.limit, "row"));
    if (entry.weight) details.push_back(fmt::format("weight {}", *entry.weight));
    names.push_back(fmt::format("`{}`{}", entry.is_on_hub() ? entry.path : without_folders(entry.path),
                                details.empty() ? "" : fmt::format(" ({})", fmt::join(details, ", "))));
  }
  return fmt::format("{}", fmt::join(names, ", "));
}

std::string data_section(const RunFacts& facts) {
  const Rows& rows = facts.corpus.rows();
  const std::vector<DataSource>& eval = facts.corpus.eval_sources();
  return fmt::format("\n## Data\n\nThe data was {}, with {} in {}.{}\n", names_of(facts.corpus.train_sources()),
                     format_count(rows.tokens(), "token"), format_count(rows.size(), "row"),
                     eval.empty() ? "" : fmt::format(" The held-out data was {}.", names_of(eval)));
}

// Only the listed keys, since others hold paths or the user's own texts.
std::string settings_section(const RunFacts& facts, const RunRecord& record) {
  const Json config = parse_json(facts.job.config.resolved, "config");
  std::string text = fmt::format(
      "\n## Settings\n\n| Setting | Value |\n| --- | --- |\n| `precision` | `{}` |\n| `training.steps` | `{}` |\n",
      name_of(facts.placement.precision), record.steps.size());
  for (const char* key : {"training.batch_size",
                          "training.dropout",
                          "data.sequence_length",
                          "data.packing",
                          "data.train_on",
                          "data.eval_fraction",
                          "optimizer.name",
                          "optimizer.learning_rate",
                          "optimizer.schedule",
                          "optimizer.warmup_steps",
                          "optimizer.betas",
                          "optimizer.weight_decay",
                          "optimizer.clip_norm",
                          "lora.rank",
                          "lora.alpha",
                          "lora.dropout",
                          "lora.targets",
                          "lora.base",
                          "dpo.beta",
                          "grpo.generations",
                          "grpo.max_new_tokens",
                          "grpo.temperature",
                          "grpo.beta",
                          "seed"}) {
    std::string pointer = fmt::format("/{}", key);
    std::ranges::replace(pointer, '.', '/');
    if (!config.contains(Json::json_pointer(pointer))) continue;
    const Json& value = config.at(Json::json_pointer(pointer));
    text += fmt::format("| `{}` | `{}` |\n", key, value.is_string() ? value.get<std::string>() : dump_json(value));
  }
  return text;
}

std::string results_section(const RunRecord& record) {
  const StepMetrics& last = record.steps.back();
  std::string text = "\n## Results\n\n";
  if (last.measures.contains("length")) {
    text += fmt::format("The reward of the last step was {:.4f}. ", last.measures.at("reward"));
  } else if (last.tokens > 0) {
    text += fmt::format("The loss of the last step was {:.4f}. ", last.loss);
  }
  const std::optional<BestStep> best = best_step(record.steps);
  const StepMetrics& kept = record.keeps_best && best ? record.steps[best->step - 1] : last;
  const std::optional<HeldOutScore> before = held_out_score(record.initial);
  const std::optional<HeldOutScore> after = held_out_score(kept);
  if (!before || !after) return text + "No data was held out.\n";
  const std::optional<double> accuracy = find_measure(kept.measures, "eval_accuracy");
  return text +
         fmt::format(
             "The held-out {} went from {:.4f} to {:.4f}{}.{}\n", after->name(), before->value, after->value,
             record.keeps_best ? fmt::format(" at step {}, whose weights these are", kept.step) : "",
             accuracy ? fmt::format(" The chosen answer gained more in {:.1f}% of those pairs.", 100 * *accuracy) : "");
}

std::string usage_section(const RunFacts& facts) {
  const Job& job = facts.job;
  const std::string base = quoted_text(base_name(job.source));
  const std::string choice = job.config.lora ? fmt::format("--model {} --adapter .", base) : "--model .";
  std::string python = fmt::format("from transformers import AutoTokenizer, {}\n", job.spec.torch_class);
  if (job.config.lora) {
    const std::string revision = job.source.is_folder() ? "" : ", revision=" + quoted_text(job.source.commit());
    const std::string growth =
        job.spec.new_rows > 0 ? fmt::format("base.resize_token_embeddings({})\n", job.spec.vocab_size) : "";
    python = fmt::format(
        "from peft import PeftModel\n{}\nbase = {}.from_pretrained({}{})\n{}model = PeftModel.from_pretrained(base, "
        "\".\")\n",
        python, job.spec.torch_class, base, revision, growth);
  } else {
    python += fmt::format("\nmodel = {}.from_pretrained(\".\")\n", job.spec.torch_class);
  }
  std::string commands =
      fmt::format("finetune generate {}{} --prompt \"Hello\"\n", choice, facts.corpus.has_chats() ? " --chat" : "");
  if (!job.spec.gguf.architecture.empty()) {
    commands += fmt::format("finetune export {} --format gguf --dtype q4_k_m --output ../model.gguf\n", choice);
  }
  return fmt::format(
      "\n## How to run it\n\nRun these in this folder{}.\n\n```sh\n{}```\n\n```python\n{}"
      "tokenizer = AutoTokenizer.from_pretrained(\".\")\n```\n{}\n",
      job.config.lora && job.source.is_folder() ? ", with the base model's path in place of its name" : "", commands,
      python,
      job.lora.nf4
          ? "\nThe adapter was trained on a 4-bit copy of the base, which `finetune` makes again. `finetune export "
            "--format hf` writes a folder that gives the same results in transformers.\n"
          : "");
}

}  // namespace

bool is_unedited_card(const fs::path& path) {
  constexpr uintmax_t kLongestCard = 1 << 20;
  if (!fs::is_regular_file(fs::symlink_status(path)) || fs::file_size(path) > kLongestCard) return false;
  const std::string text = read_file(path);
  const size_t seal = seal_of("").size();
  return text.size() > seal && text.ends_with(seal_of(std::string_view(text).substr(0, text.size() - seal)));
}

void write_model_card(const RunFacts& facts, const RunRecord& record) {
  const fs::path path = facts.job.config.result_folder() / kCardFile;
  if (is_taken(path) && !is_unedited_card(path)) return;
  const std::string card = front_matter(facts.job) + origin_section(facts.job) + data_section(facts) +
                           settings_section(facts, record) + results_section(record) + usage_section(facts);
  write_file_atomically(path, card + seal_of(card));
}

}  // namespace finetune
