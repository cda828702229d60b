#include <fmt/ranges.h>

#include <algorithm>
#include <nlohmann/json.hpp>

#include "commands.hpp"
#include "core/log.hpp"
#include "core/wording.hpp"
#include "data/readers/columns.hpp"
#include "plan/remedy.hpp"
#include "run/config/defaults.hpp"
#include "run/inputs/job.hpp"

namespace finetune {
namespace {

constexpr int64_t kShortestToFit = 256;

constexpr const char* kDpoSection =
    R"(  // The rows have a chosen and a rejected answer. A higher beta keeps the model nearer to how it starts.
  "dpo": {"beta": 0.1},
)";

enum class Trained { full, lora, qlora };

// What depends on the machine. The rest are the defaults, written out.
struct Choice {
  Trained method = Trained::full;
  int64_t shorter_length = 0;  // for memory, if not 0
  Columns proposed;            // for fields that make no kind of row as they are
  bool has_pairs = false;
};

// A run may not write where its own model or data lies, as when the result of an earlier one is trained further.
std::string output_beside(const InitOptions& options) {
  const auto holds_input = [&](const fs::path& output) {
    const auto lies_there = [&](const std::string& input) {
      return lies_inside(fs::absolute(input), fs::absolute(output));
    };
    return lies_there(options.model) || std::ranges::any_of(options.data, lies_there);
  };
  std::string name = "finetuned";
  for (int number = 2; holds_input(name); ++number) name = fmt::format("finetuned-{}", number);
  return name;
}

RunConfig config_with(const InitOptions& options, const Choice& choice) {
  Json config{{"model", options.model}, {"output", output_beside(options)}};
  // The paths become absolute, which suits a file that may be saved anywhere.
  config["data"] = {{"text_field", options.read.text_field}};
  for (const std::string& typed : options.data) config["data"]["train"].push_back(typed_data_entry(typed));
  const Columns& columns = choice.proposed.empty() ? options.read.columns : choice.proposed;
  if (!columns.empty()) config["data"]["columns"] = columns_json(columns);
  if (!options.read.encoding.empty()) config["data"]["encoding"] = options.read.encoding;
  if (choice.shorter_length > 0) config["data"]["sequence_length"] = choice.shorter_length;
  if (choice.has_pairs) config["dpo"] = Json::object();
  if (choice.method != Trained::full) config["lora"] = {{"base", choice.method == Trained::qlora ? "nf4" : "auto"}};
  return parse_config(dump_json(config), "run.json", {});
}

std::string data_section(const DataConfig& data, const RowCounts& counts, const Choice& choice) {
  const char* why = "No row is longer than this many tokens.";
  if (counts.windows > 0) why = "Text is cut into windows of this many tokens.";
  if (counts.longest_example == data.read.sequence_length) why = "Rows of more tokens than this are truncated.";
  if (choice.has_pairs && counts.longest_example < data.read.sequence_length)
    why = "No prompt with one of its answers is longer than this many tokens.";
  std::vector<std::string> paths;
  paths.reserve(data.train.size());
  for (const DataEntry& entry : data.train) paths.push_back(dump_json(data_entry_json(entry)));
  const std::string columns = fmt::format(
      "\n    // Our field to the file's.{}\n    \"columns\": {},",
      choice.proposed.empty() ? "" : " This is a guess; `finetune data --config run.json` shows what it gives.",
      dump_json(columns_json(data.read.columns)));
  const auto if_given = [](std::string_view key, const std::string& value, const std::string& usual) {
    return value == usual ? "" : fmt::format("\n    \"{}\": {},", key, dump_json(value));
  };
  return fmt::format(R"(  "data": {{
    "train": [{}],{}{}{}
    // {}{}
    "sequence_length": {},
    // {}
    "packing": {}
  }},
)",
                     fmt::join(paths, ", "), data.read.columns.empty() ? "" : columns,
                     if_given("text_field", data.read.text_field, ReadOptions().text_field),
                     if_given("encoding", data.read.encoding, ""), why,
                     choice.shorter_length > 0 ? " Longer sequences do not fit." : "", data.read.sequence_length,
                     data.packing ? "Short rows share a sequence, without seeing each other."
                                  : "With so little data, packing would leave too few steps.",
                     data.packing);
}

std::string method_section(const std::string& devices, Trained method) {
  if (method == Trained::full) return fmt::format("  // Every weight is trained, which fits on {}.\n", devices);
  const bool quantised = method == Trained::qlora;
  return fmt::format("  // {} does not fit on {}, so {}.\n  \"lora\": {{\"rank\": 16, \"alpha\": 32{}}},\n",
                     quantised ? "Even LoRA" : "Training every weight", devices,
                     quantised ? "the frozen weights are held in 4 bits" : "small adapters are trained instead",
                     quantised ? R"(, "base": "nf4")" : "");
}

std::string config_text(Job& job, const Choice& choice, const std::string& devices) {
  const RunConfig& config = job.config;
  const RowCounts& counts = job.data().train().epoch_counts();
  return fmt::format(R"(// Save this as run.json and train with: finetune --config run.json
{{
  "model": {},
  // The folder for the results, beside this file.
  "output": {},
{}{}{}  "training": {{
    // {} make about {} in all. If the held-out loss rises, use fewer epochs.
    "epochs": {},
    // {} in a step, over all devices. It does not change the memory needed.
    "batch_size": {},
    "eval_every": {}
  }},
  "optimizer": {{
    // If the loss jumps about, halve it.
    "learning_rate": {:.0e},
    "warmup_steps": {}
  }}
}}
)",
                     dump_json(config.model), dump_json(config.output.filename().string()),
                     data_section(config.data, counts, choice), method_section(devices, choice.method),
                     config.dpo ? kDpoSection : "", format_count(counts.tokens, "token"),
                     format_count(estimate_steps(config, counts), "step"), config.training.epochs,
                     config.dpo ? "Pairs" : "Sequences", config.training.batch_size, config.training.eval_every,
                     config.optimizer.rule.learning_rate, config.optimizer.warmup_steps);
}

// Null if there is none.
Json first_row(const InitOptions& options, const Choice& choice, std::string& place) {
  const RunConfig config = config_with(options, choice);
  const DataFiles files = train_files(config, eval_files(config));
  const std::shared_ptr<OpenFile> file = EntryReader(files.sources.front(), config.data.read).next_file();
  const std::optional<Record> record = file && file->records ? file->records->next() : std::nullopt;
  if (!record) return {};
  place = file->text.place(record->line);
  return file->records->parse(*record);
}

bool has_pairs(const InitOptions& options) {
  try {
    std::string place;
    return is_pair(first_row(options, {.has_pairs = true}, place));
  } catch (const InputError&) {
    // Reading it as other rows will say what is wrong, if anything is.
    return false;
  }
}

// Only the first row is looked at, so reading the rest is what proves the proposal.
Columns proposed_columns(const InitOptions& options) {
  if (!options.read.columns.empty() || config_with(options, {}).data.train.front().columns) return {};
  try {
    std::string place;
    const Json row = first_row(options, {}, place);
    if (!row.is_null()) Fields(row, place).kind(options.read.text_field);
    return {};
  } catch (const UnknownFields& fields) {
    if (fields.proposal.empty()) throw InputError("{} (here, --columns or --text-field)", fields.what());
    log::info("Guessing that data.columns is {}; if not, give --columns", dump_json(columns_json(fields.proposal)));
    return fields.proposal;
  }
}

}  // namespace

int init_command(const InitOptions& options) {
  const Hardware hardware = options.machine.hardware({});
  const std::string& gpus = options.machine.gpus;
  const bool pairs = has_pairs(options);
  for (Choice choice{.proposed = pairs ? Columns() : proposed_columns(options), .has_pairs = pairs};;) {
    Job job(config_with(options, choice));
    require_targets(job.data().train().files, job.data().train().rows);
    Workload workload = job.workload_on(hardware.device);
    workload.unread_data_bytes = estimate_data_cost(job.config.data.train).ram_bytes;
    const MemoryConfig& memory = job.config.memory;
    if (can_fit(workload, memory, hardware)) {
      print(config_text(job, choice, gpus.empty() ? "this machine" : gpus));
      return 0;
    }
    if (choice.method != Trained::qlora) {
      choice.method = choice.method == Trained::full ? Trained::lora : Trained::qlora;
    } else if (const auto length = longest_that_fits(workload, memory, hardware, kShortestToFit)) {
      choice.shorter_length = *length;
    } else {
      throw DoesNotFit("even with LoRA on a 4-bit base at {} tokens, {}", workload.sequence_length,
                       explain_misfit(make_plan(workload, memory, hardware), workload, memory, hardware));
    }
  }
}

}  // namespace finetune
