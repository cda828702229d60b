// The command line. This is the only file that includes CLI11, which is slow to compile.
#include <CLI/CLI.hpp>
#include <random>

#include "commands.hpp"
#include "core/error.hpp"
#include "core/wording.hpp"
#include "examples.hpp"
#include "version.hpp"

namespace finetune {
namespace {

// CLI11's own ranges let NaN through, and print their limits with hundreds of digits.
CLI::Validator within(double least, double most, const std::string& description) {
  const auto check = [=](const std::string& text) {
    const double value = std::strtod(text.c_str(), nullptr);
    return value >= least && value <= most ? std::string() : fmt::format("must be {}, not {}", description, text);
  };
  return {check, ""};
}

CLI::Validator count_from(int least) { return within(least, INT32_MAX, fmt::format("a whole number from {}", least)); }

CLI::Validator positive() { return within(1e-30, 1e9, "a number above 0"); }

template <class T>
void add_choice(CLI::App& command, const std::string& flag, std::optional<T>& value,
                const std::map<std::string, T>& names, const std::string& help) {
  std::vector<std::string> words{"auto"};
  for (const auto& entry : names) words.push_back(entry.first);
  const auto store = [&value, names](const std::string& word) {
    value = word == "auto" ? std::nullopt : std::optional(names.at(word));
  };
  command.add_option_function<std::string>(flag, store, help)->check(CLI::IsMember(words));
}

CLI::Option* add_config(CLI::App& command, ConfigOptions& options) {
  CLI::Option* path = command.add_option("--config", options.path, "The run's JSON file");
  command.add_option("--set", options.overrides, "Overrides a key, as in optimizer.learning_rate=1e-4")->needs(path);
  return path;
}

void add_model(CLI::App& command, std::string& model) {
  command.add_option("--model", model, "A Hugging Face folder or hub name")->required();
}

void add_model_and_adapter(CLI::App& command, ModelChoice& choice) {
  command.add_option("--model", choice.model, "A Hugging Face folder or hub name; by default the adapter's base");
  command.parse_complete_callback([&choice] {
    if (choice.model.empty() && choice.adapter.empty()) throw CLI::RequiredError("--model");
  });
  command.add_option("--adapter", choice.adapter, "A LoRA adapter for the model, as a PEFT folder or hub name");
  add_choice(command, "--base", choice.nf4, {{"nf4", true}, {"original", false}},
             "The form of the model's weights; by default that which the adapter was trained on");
}

template <class T>
CLI::Option* add_optional(CLI::App& command, const std::string& flag, std::optional<T>& value,
                          const std::string& help) {
  return command.add_option_function<T>(
      flag, [&value](const T& given) { value = given; }, help);
}

void add_device(CLI::App& command, DeviceOptions& options) {
  add_choice(command, "--device", options.request.kind, {{"cpu", DeviceKind::cpu}, {"cuda", DeviceKind::cuda}},
             "Where to run; by default the first GPU, if there is one");
  add_choice(command, "--precision", options.precision,
             {{"fp32", DType::f32}, {"fp16", DType::f16}, {"bf16", DType::bf16}},
             "Of the weights and the matrix products");
  command.add_option("--threads", options.request.threads, "CPU threads; by default one for each core")
      ->check(within(1, kMaxThreads, fmt::format("from 1 to {}", kMaxThreads)));
  add_optional(command, "--limit-gib", options.limit_gib, "The most to take on the device; by default what is free")
      ->check(positive());
  add_optional(command, "--host-gib", options.host_gib, "The most RAM to take beside a GPU; by default what is free")
      ->check(positive());
}

void add_reading(CLI::App& command, ReadOptions& read) {
  command.add_option("--text-field", read.text_field, "As data.text_field")->capture_default_str();
  command.add_option("--encoding", read.encoding, "As data.encoding");
  command.add_option_function<std::string>(
      "--columns", [&](const std::string& typed) { read.columns = parse_typed_columns(typed); },
      "As data.columns, or as prompt=question,completion=answer");
}

void add_batch_size(CLI::App& command, int64_t& size, CLI::Option* needed) {
  command.add_option("--batch-size", size, "The most rows to answer at once")
      ->capture_default_str()
      ->check(within(1, 4096, "from 1 to 4096"))
      ->needs(needed);
}

void add_generate(CLI::App& command, GenerateOptions& options) {
  GenerationFlags& generation = options.generation;
  options.seed = std::random_device()();
  add_model_and_adapter(command, options.choice);
  CLI::Option* prompt = command.add_option("--prompt", options.prompt, "The text to continue");
  CLI::Option* file =
      command.add_option("--prompt-file", options.prompt_file, "A UTF-8 file that holds the prompt")->excludes(prompt);
  CLI::Option* input =
      command.add_option("--input", options.input, "Answers each row of this data, or each line of a .txt file")
          ->excludes(prompt, file);
  add_batch_size(command, options.batch_size, input);
  add_reading(command, options.read);
  CLI::Option* code = command.add_option("--control-code", options.read.control_code, "A token to put first, for CTRL");
  CLI::Option* chat = command.add_flag("--chat", options.chat, "Sends the prompt as a user's message")->excludes(code);
  add_optional(command, "--system", options.system, "The chat's system message")->needs(chat);
  command.add_flag("--interactive", options.interactive, "Answers each line of the input; a chat keeps its history")
      ->excludes(input);
  add_optional(command, "--max-new-tokens", generation.max_new_tokens, "By default the model's, or 100; 512 in a chat")
      ->check(count_from(0));
  add_optional(command, "--temperature", generation.temperature,
               "0 takes the likeliest token; by default the model's, or 0.8")
      ->check(within(0, 1e9, "a number, at least 0"));
  add_optional(command, "--top-k", generation.top_k, "Samples from this many likeliest tokens; 0 is all")
      ->check(count_from(0));
  add_optional(command, "--top-p", generation.top_p, "Samples from the likeliest tokens that add up to this")
      ->check(within(1e-30, 1, "above 0 and at most 1"));
  add_optional(command, "--min-p", generation.min_p, "Samples from tokens with this share of the likeliest one's odds")
      ->check(within(0, 1, "from 0 to 1"));
  add_optional(command, "--repetition-penalty", generation.repetition_penalty,
               "Above 1 discourages tokens already seen")
      ->check(positive());
  command.add_flag("--ignore-generation-config", options.ignore_generation_config,
                   "Takes no default from the model's generation_config.json");
  command.add_option("--stop", generation.stops, "Ends the text before this string; may be repeated")
      ->allow_extra_args(false)
      ->check([](const std::string& stop) { return stop.empty() ? "must not be empty" : ""; });
  command.add_option("--seed", options.seed, "Makes sampling repeatable");
  command.add_flag("--ignore-eos", options.ignore_eos, "Goes on past the model's end token");
  CLI::Option* json =
      command.add_flag("--json", options.json, "Prints text, token_ids and tokens_per_second at the end");
  command.add_flag("--logits", options.logits, "Adds each new token's logits to the JSON")->needs(json);
  add_device(command, options.device);
}

void add_data_entries(CLI::App& command, std::vector<std::string>& entries, const std::string& purpose) {
  command.add_option("--data", entries, "Files, folders, globs or hub data sets " + purpose)->required();
  // Options take effect in the order of these calls, so the entries are there by then.
  for (const char* key : {"subset", "split"}) {
    const auto choose = [&entries, key](const std::string& name) {
      for (std::string& entry : entries) entry = typed_entry_with(entry, key, name);
    };
    command.add_option_function<std::string>(fmt::format("--{}", key), choose, fmt::format("The data set's {}", key));
  }
}

void add_scoring(CLI::App& command, ScoringOptions& options) {
  command.add_option("--sequence-length", options.read.sequence_length, "The most tokens in a row")
      ->check(count_from(2));
  add_reading(command, options.read);
  command.add_option("--control-code", options.read.control_code, "As data.control_code");
  command.add_option("--chat-template", options.read.chat_template, "As data.chat_template");
  command
      .add_option_function<std::string>(
          "--train-on", [&](const std::string& part) { options.read.train_on_all = part == "all"; },
          "What to score, as data.train_on")
      ->check(CLI::IsMember({"assistant", "all"}));
  add_device(command, options.device);
}

void add_eval(CLI::App& command, EvalOptions& options) {
  add_model_and_adapter(command, options.choice);
  add_data_entries(command, options.scoring.data, "to score");
  command.add_option("--baseline", options.baseline, "A second model, or an adapter, to score beside it");
  add_batch_size(command, options.batch_size,
                 command.add_flag("--generate", options.generate,
                                  "Also answers each row, and gives the share that match exactly"));
  command.add_flag("--json", options.json, "Prints loss, perplexity and tokens as JSON");
  add_scoring(command, options.scoring);
}

void add_tokenize(CLI::App& command, TokenizeOptions& options) {
  add_model(command, options.model);
  command.add_option("--file", options.file, "A UTF-8 file, taken exactly as it is")->required();
}

void add_data(CLI::App& command, DataOptions& options) {
  add_config(command, options.config)->required();
  command
      .add_option_function<int64_t>(
          "--show", [&](int64_t rows) { options.show = rows; }, "Prints this many rows")
      ->check(count_from(0));
  command.add_flag("--json", options.json, "Prints input_ids and labels, a line for each row");
}

void add_machine(CLI::App& command, MachineOptions& options) {
  command.add_option("--gpus", options.gpus, "Cards by name, such as 2xP100; by default those present");
  add_optional(command, "--host-gib", options.host_gib, "The host's free RAM; by default this machine's")
      ->check(positive());
}

void add_plan(CLI::App& command, PlanOptions& options) {
  add_config(command, options.config)->required();
  add_machine(command, options.machine);
  command.add_flag("--json", options.json, "Prints the plan as JSON");
}

void add_export(CLI::App& command, ExportOptions& options) {
  add_model_and_adapter(command, options.choice);
  command.add_option("--format", options.format, "A Hugging Face folder, or a file for llama.cpp")
      ->required()
      ->check(CLI::IsMember({"hf", "gguf"}));
  command.add_option("--output", options.output, "The folder or file to create")->required();
  command.add_option("--dtype", options.dtype,
                     "f32, f16, bf16 or, for GGUF, q8_0, q6_k, q5_k_m or q4_k_m; by default the model's own");
  CLI::Option* check =
      command.add_option("--check", options.check.data, "Prints the loss on this data before and after");
  // Without it, --chat-template would seem to change what is exported.
  const size_t own_options = command.get_options().size();
  add_scoring(command, options.check);
  const std::vector<CLI::Option*> all = command.get_options();
  for (size_t index = own_options; index < all.size(); ++index) all[index]->needs(check);
}

void add_init(CLI::App& command, InitOptions& options) {
  add_model(command, options.model);
  add_data_entries(command, options.data, "to learn from");
  add_reading(command, options.read);
  add_machine(command, options.machine);
}

template <class Options>
void add_command(CLI::App& app, std::function<int()>& chosen, const char* name, const char* help,
                 void (*add_options)(CLI::App&, Options&), int (*run)(const Options&)) {
  const auto options = std::make_shared<Options>();
  CLI::App* command = app.add_subcommand(name, help);
  add_options(*command, *options);
  command->callback([&chosen, options, run] { chosen = [options, run] { return run(*options); }; });
}

void refuse_unknown_command(const CLI::App& app, const std::string& word) {
  std::vector<std::string> names;
  for (const CLI::App* command : app.get_subcommands({})) {
    if (command->get_name() == word) return;
    if (!command->get_group().empty()) names.push_back(command->get_name());
  }
  if (word == "help" || word == "version") throw InputError("did you mean finetune --{}?", word);
  if (word.ends_with(".json") || word == "train") throw InputError("to train, run finetune --config run.json");
  throw InputError("unknown command {}; did you mean {}? finetune --help lists them", word, nearest_word(word, names));
}

// The examples are not CLI11's footer, whose lines its newer versions wrap anew.
std::string help_text(const CLI::App& app) {
  std::string text = app.help();
  text.erase(text.find_last_not_of('\n') + 1);
  const auto used = app.get_subcommands();
  return text + "\n\n" + examples_of(used.empty() ? "" : used.front()->get_name());
}

std::function<int()> printing(const std::string& text) {
  return [text] {
    print(text);
    return 0;
  };
}

}  // namespace

std::function<int()> parse_arguments(int argc, char** argv) {
  CLI::App app("Fine-tunes transformer language models and generates text from them.", "finetune");
  app.set_version_flag("--version", std::string(version_text()),
                       "Prints the version, and the CUDA version and architectures of this build");
  app.require_subcommand(0, 1);
  ConfigOptions training;
  CLI::Option* config = add_config(app, training)->description("Trains the run that this JSON file describes");
  app.add_flag("--overwrite", training.overwrite, "Deletes an earlier run in the output folder, and starts afresh")
      ->needs(config);
  bool profile = false;
  app.add_flag("--profile", profile, "Prints the training steps' time by operation at the end")->needs(config);

  std::function<int()> chosen;
  add_command(app, chosen, "generate", "Continues a prompt", add_generate, generate_command);
  add_command(app, chosen, "eval", "Measures a model's loss on some data", add_eval, eval_command);
  add_command(app, chosen, "tokenize", "Prints a file's token ids", add_tokenize, tokenize_command);
  add_command(app, chosen, "data", "Shows a run's rows as the model will see them", add_data, data_command);
  add_command(app, chosen, "plan", "Says whether a run fits, and how", add_plan, plan_command);
  add_command(app, chosen, "export", "Merges an adapter, or converts a model to GGUF", add_export, export_command);
  add_command(app, chosen, "init", "Prints a good starting run.json", add_init, init_command);
  app.add_subcommand("doctor", "Checks this machine")->callback([&] { chosen = doctor_command; });
  app.add_subcommand("worker")->group("")->callback([&] { chosen = worker_command; });

  if (argc > 1 && argv[1][0] != '-') refuse_unknown_command(app, argv[1]);
  try {
    app.parse(argc, argv);
  } catch (const CLI::CallForHelp&) {
    return printing(help_text(app));
  } catch (const CLI::CallForVersion&) {
    return printing(app.version() + "\n");
  } catch (const CLI::ParseError& error) {
    const auto used = app.get_subcommands();
    throw InputError("{}; see finetune {}--help", error.what(), used.empty() ? "" : used.front()->get_name() + " ");
  }
  if (chosen && *config) throw InputError("--config goes after the command's name; see finetune --help");
  if (chosen) return chosen;
  if (!*config) throw InputError("nothing to do; give --config run.json to train, or see finetune --help");
  if (profile) training.overrides.emplace_back("profile=true");
  return [training] { return train_command(training); };
}

}  // namespace finetune
