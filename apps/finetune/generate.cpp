#include <unistd.h>

#include <atomic>
#include <csignal>
#include <iostream>
#include <nlohmann/json.hpp>

#include "commands.hpp"
#include "core/error.hpp"
#include "core/json.hpp"
#include "core/log.hpp"
#include "data/examples/model_tokens.hpp"
#include "data/readers/text_file.hpp"
#include "generate/conversation.hpp"

namespace finetune {
namespace {

// Models allow far longer texts than a cache for them would leave room for.
constexpr int64_t kInteractiveWindow = 8192;

// While one exists, Ctrl-C only sets a flag.
class CatchInterrupt {
 public:
  CatchInterrupt() {
    caught = false;
    previous_ = std::signal(SIGINT, [](int) { caught = true; });
  }
  CatchInterrupt(const CatchInterrupt&) = delete;
  CatchInterrupt& operator=(const CatchInterrupt&) = delete;
  ~CatchInterrupt() { std::signal(SIGINT, previous_); }

  // The handler may run on another thread.
  static inline std::atomic<bool> caught = false;

 private:
  void (*previous_)(int);
};

std::string read_prompt(const GenerateOptions& options) {
  if (!options.prompt_file.empty()) return read_text_file(options.prompt_file);
  require_utf8(options.prompt, "--prompt", "set the terminal to UTF-8, or use --prompt-file");
  return options.prompt;
}

GenerationOptions generation_options(const GenerateOptions& options, ModelSource& source, bool chat) {
  const ModelConfig config = options.ignore_generation_config ? ModelConfig() : read_generation_config(source);
  GenerationOptions generation = settle_generation(config, options.generation, chat ? 512 : 100);
  check_honoured(config, generation);
  generation.seed = options.seed;
  generation.keep_logits = options.logits;
  return generation;
}

// Turns prompts into replies on stdout.
class Responder {
 public:
  explicit Responder(const GenerateOptions& options)
      : options_(options),
        chosen_(options.choice),
        tokens_(chosen_.tokenizer_source(), chosen_.spec.vocab_size, chosen_.spec.end_tokens),
        generation_(generation_options(options, chosen_.tokenizer_source(), options.chat)),
        window_(chosen_.spec.trained_length) {
    if (options.interactive) window_ = std::min(window_, kInteractiveWindow);
    if (options.chat) {
      require_utf8(options.system.value_or(""), "--system", "set the terminal to UTF-8");
      conversation_.emplace(ChatTemplate(chosen_.tokenizer_source()), options.system);
    }
    if (options.ignore_eos) return;
    generation_.end_tokens =
        end_tokens_for(chosen_.spec, tokens_.tokenizer(), conversation_ ? &*conversation_ : nullptr);
  }

  // `longest_text` spares a single short reply the cache for a whole window.
  void load(int64_t longest_text = INT64_MAX) {
    device_ = open_device(choose_devices(options_.device.request).front());
    const InferenceShape shape{.precision = choose_precision(options_.device.precision, device_->info()),
                               .cached_tokens = std::min(window_, longest_text)};
    model_ = InferenceModel::load(*device_, options_.device.room_on(*device_), chosen_, shape, shape.cached_tokens);
    generator_.emplace(model_->decoder(), chosen_.spec, tokens_.tokenizer(), generation_);
  }

  void answer(const std::string& prompt) {
    const std::vector<TokenId> ids =
        conversation_ ? encode_message(prompt)
                      : tokens_.encode_prompt(prompt, "--prompt", options_.read.control_code, "--control-code");
    if (std::ssize(ids) >= generation_.max_length) {
      throw InputError(
          "the prompt has {} tokens, and the model's max_length of {} leaves no room; give --max-new-tokens",
          ids.size(), generation_.max_length);
    }
    if (std::ssize(ids) > window_)
      log::warning("the prompt has {} tokens, and the model sees only the last {}", ids.size(), window_);
    if (!generator_) load(std::min(std::ssize(ids) + generation_.max_new_tokens, generation_.max_length));

    // A person wants to read the whole text; a script already has the prompt.
    if (!options_.json && !conversation_ && isatty(STDOUT_FILENO) != 0) print(prompt);
    const Generation result = generator_->generate(ids, [&](std::string_view text) {
      if (!options_.json) print(text);
      return !CatchInterrupt::caught;
    });
    if (conversation_) conversation_->add_turn(result.text);
    print((options_.json ? as_json(conversation_ ? &ids : nullptr, result) : "") + "\n");
  }

  void answer_input() {
    ReadOptions read = options_.read;
    read.model_length = window_;
    const Questions questions({options_.input}, read, tokens_, std::move(conversation_));
    const std::optional<Conversation>& chat = questions.chat();
    generation_ = generation_options(options_, chosen_.tokenizer_source(), chat.has_value());
    if (!options_.ignore_eos)
      generation_.end_tokens = end_tokens_for(chosen_.spec, tokens_.tokenizer(), chat ? &*chat : nullptr);
    device_ = open_device(choose_devices(options_.device.request).front());
    answer_all(questions, chosen_, tokens_.tokenizer(), generation_,
               options_.device.answering(*device_, options_.batch_size), [&](int64_t index, const Generation& answer) {
                 const std::vector<TokenId> prompt = questions.prompt(index);
                 print(as_json(chat ? &prompt : nullptr, answer) + "\n");
               });
  }

 private:
  // The template supplies every special token, so none is added.
  std::vector<TokenId> encode_message(const std::string& message) {
    conversation_->add_turn(message);
    const int64_t most = std::min(window_, generation_.max_length);
    const int64_t room = most - std::min(generation_.max_new_tokens, most / 2);
    for (;;) {
      std::vector<TokenId> ids = tokens_.encode(conversation_->prompt(), "the chat");
      if (ids.empty()) throw InputError("the chat template renders nothing; correct it");
      if (std::ssize(ids) <= room || !conversation_->forget_oldest_exchange()) return ids;
      log::info("The chat has outgrown the model's {} tokens, so its oldest exchange is forgotten.", most);
    }
  }

  std::string as_json(const std::vector<TokenId>* prompt_ids, const Generation& result) const {
    Json out{{"text", result.text},
             {"token_ids", result.ids},
             {"tokens_per_second", static_cast<double>(result.ids.size()) / result.seconds}};
    if (prompt_ids != nullptr) out["prompt_token_ids"] = *prompt_ids;
    if (generation_.keep_logits) out["logits"] = result.logits;
    return dump_json(out);
  }

  const GenerateOptions& options_;
  ChosenModel chosen_;
  ModelTokens tokens_;
  GenerationOptions generation_;
  int64_t window_;
  std::optional<Conversation> conversation_;
  std::unique_ptr<Backend> device_;
  std::unique_ptr<InferenceModel> model_;
  std::optional<Generator> generator_;
};

// Nothing at the end of the input.
std::optional<std::string> read_turn() {
  if (isatty(STDIN_FILENO) != 0) std::cerr << "> ";
  std::string line;
  if (!std::getline(std::cin, line)) return std::nullopt;
  if (line.ends_with('\r')) line.pop_back();
  require_utf8(line, "the input", "set the terminal to UTF-8");
  return line;
}

}  // namespace

int generate_command(const GenerateOptions& options) {
  Responder responder(options);
  if (!options.input.empty()) {
    responder.answer_input();
    return 0;
  }
  std::optional<std::string> prompt = read_prompt(options);
  if (!options.interactive) {
    if (options.chat && prompt->empty()) throw InputError("--chat needs a message; give --prompt or --interactive");
    responder.answer(*prompt);
    return 0;
  }
  responder.load();
  if (isatty(STDIN_FILENO) != 0) log::info("Ctrl-C ends a reply, and Ctrl-D leaves.");
  for (; prompt; prompt = read_turn()) {
    if (prompt->empty()) continue;
    const CatchInterrupt interrupt;
    responder.answer(*prompt);
  }
  return 0;
}

}  // namespace finetune
