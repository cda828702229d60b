#include "examples.hpp"

#include <array>

namespace finetune {
namespace {

struct Examples {
  std::string_view command;
  std::string_view text;
};

constexpr std::array kExamples{Examples{"", R"(
  # Write a config, see whether it fits, and train. The same command resumes a stopped run.
  finetune init --model distilbert/distilgpt2 --data notes.txt > run.json
  finetune plan --config run.json
  finetune --config run.json

  # Change keys without editing the file
  finetune --config run.json --set optimizer.learning_rate=1e-4 --set output=out2

  # Try the result
  finetune generate --model out2/model --prompt "Once upon a time"

Each command has its own --help, with examples.
Exit status: 0 done, 1 failed while running, 2 bad input, 3 does not fit, 128 + N stopped by signal N.
)"},
                               Examples{"generate", R"(
  # Continue a text, the same way each time
  finetune generate --model out/model --prompt "Once upon a time" --seed 1

  # Chat with a LoRA adapter on its base model
  finetune generate --model HuggingFaceTB/SmolLM2-135M-Instruct --adapter out/adapter --chat --interactive

  # For a script: the likeliest text up to a full stop, as JSON
  finetune generate --model out/model --prompt-file prompt.txt --temperature 0 --stop . --json

  # Answer every row of a file, with a line of JSON for each
  finetune generate --adapter out/adapter --input questions.jsonl --temperature 0 > answers.jsonl
)"},
                               Examples{"eval", R"(
  # See what fine-tuning gained on text that it never saw
  finetune eval --model out/model --baseline distilbert/distilgpt2 --data test.txt

  # Score an adapter on the assistant's turns, as JSON
  finetune eval --model HuggingFaceTB/SmolLM2-135M-Instruct --adapter out/adapter --data chats.jsonl --json

  # Also count the answers that are exactly right, beside those of another adapter
  finetune eval --adapter out/adapter --baseline old/adapter --data sums.jsonl --generate
)"},
                               Examples{"tokenize", R"(
  # Print the ids as one JSON array
  finetune tokenize --model distilbert/distilgpt2 --file notes.txt
)"},
                               Examples{"data", R"(
  # Count the rows, and show five with their trained tokens marked
  finetune data --config run.json --show 5

  # Save the ids and labels of every row
  finetune data --config run.json --json > rows.jsonl
)"},
                               Examples{"plan", R"(
  # On this machine
  finetune plan --config run.json

  # On a machine that you might rent, with longer rows
  finetune plan --config run.json --gpus 2xT4 --host-gib 30 --set data.sequence_length=1024
)"},
                               Examples{"export", R"(
  # Merge an adapter into its base model
  finetune export --model HuggingFaceTB/SmolLM2-135M-Instruct --adapter out/adapter --format hf --output merged

  # Make an 8-bit file for llama.cpp
  finetune export --model out/model --format gguf --dtype q4_k_m --output model.gguf --check held-out.jsonl
)"},
                               Examples{"init", R"(
  # For this machine
  finetune init --model distilbert/distilgpt2 --data notes.txt > run.json

  # For cards that are elsewhere
  finetune init --model Qwen/Qwen2.5-1.5B --data chats.jsonl --gpus 2xT4 > run.json
)"},
                               Examples{"doctor", R"(
  # Check the cards, the driver, RAM and the disk; the exit status is 1 on a problem
  finetune doctor
)"}};

}  // namespace

std::string examples_of(std::string_view command) {
  for (const Examples& examples : kExamples) {
    if (examples.command == command) return "Examples:" + std::string(examples.text);
  }
  return "";
}

}  // namespace finetune
