// Each command's options and its entry point, which returns the exit status. A command is defined in the file of its
// name, and arguments.cpp fills in the options.
#pragma once

#include <functional>
#include <optional>
#include <string>
#include <vector>

#include "data/store/reader.hpp"
#include "devices/hardware.hpp"
#include "generate/answers.hpp"
#include "generate/generation_config.hpp"
#include "model/store/rank.hpp"
#include "model/weights/chosen_model.hpp"

namespace finetune {

struct ConfigOptions {
  std::string path;
  std::vector<std::string> overrides;
  bool overwrite = false;
};

struct DeviceOptions {
  DeviceRequest request{.gpu_count = 1};
  std::optional<DType> precision;
  std::optional<double> limit_gib;
  std::optional<double> host_gib;

  // What a model may take on `device`, and in host RAM for it.
  ArenaSizes room_on(Backend& device) const;
  Answering answering(Backend& device, int64_t batch_size) const {
    return {device, room_on(device), choose_precision(precision, device.info()), batch_size};
  }
};

// How many prompts are answered at once, if there is room.
constexpr int64_t kUsualBatchSize = 64;

struct GenerateOptions {
  ModelChoice choice;
  std::string prompt;
  std::string prompt_file;
  std::string input;
  int64_t batch_size = kUsualBatchSize;
  ReadOptions read;
  GenerationFlags generation;
  bool ignore_generation_config = false;
  uint64_t seed = 0;
  DeviceOptions device;
  bool chat = false;
  std::optional<std::string> system;
  bool interactive = false;
  bool ignore_eos = false;
  bool json = false;
  bool logits = false;
};

struct ScoringOptions {
  std::vector<std::string> data;
  ReadOptions read;
  DeviceOptions device;
};

struct EvalOptions {
  ModelChoice choice;
  std::string baseline;
  bool generate = false;
  int64_t batch_size = kUsualBatchSize;
  ScoringOptions scoring;
  bool json = false;
};

struct TokenizeOptions {
  std::string model;
  std::string file;
};

struct DataOptions {
  ConfigOptions config;
  std::optional<int64_t> show;
  bool json = false;
};

// The machine to plan for. What is not given is as on this one.
struct MachineOptions {
  std::string gpus;
  std::optional<double> host_gib;

  Hardware hardware(const DeviceRequest& request) const;
};

struct PlanOptions {
  ConfigOptions config;
  MachineOptions machine;
  bool json = false;
};

struct ExportOptions {
  ModelChoice choice;
  std::string format;  // "hf" or "gguf"
  std::string output;
  std::string dtype;     // as typed; empty for the default
  ScoringOptions check;  // has no data unless it is asked for
};

struct InitOptions {
  std::string model;
  std::vector<std::string> data;
  ReadOptions read;
  MachineOptions machine;
};

int train_command(const ConfigOptions& options);
// One GPU's process of a run. An empty job only checks the connection.
int worker_command();
int generate_command(const GenerateOptions& options);
int eval_command(const EvalOptions& options);
int tokenize_command(const TokenizeOptions& options);
int data_command(const DataOptions& options);
int plan_command(const PlanOptions& options);
int export_command(const ExportOptions& options);
int init_command(const InitOptions& options);
int doctor_command();

// The command that the arguments ask for, ready to run.
std::function<int()> parse_arguments(int argc, char** argv);

// Writes to stdout at once. A failure is a RunError.
void print(std::string_view text);

}  // namespace finetune
