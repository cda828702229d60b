#include <nlohmann/json.hpp>

#include "scoring.hpp"

namespace finetune {

int eval_command(const EvalOptions& options) {
  const std::unique_ptr<Backend> device = open_device(choose_devices(options.scoring.device.request).front());
  const auto score = [&](const ModelChoice& choice) {
    ChosenModel chosen(choice);
    return ScoredRows(chosen, options.scoring).score(chosen, *device);
  };
  const Score own = score(options.choice);
  Json json = own.json();
  std::string text = own.line(options.choice.adapter.empty() ? options.choice.model : options.choice.adapter);
  if (!options.baseline.empty()) {
    const Score baseline = score({options.baseline});
    json["baseline"] = baseline.json();
    text += baseline.line(options.baseline);
  }
  print(options.json ? dump_json(json) + "\n" : text);
  return 0;
}

}  // namespace finetune
