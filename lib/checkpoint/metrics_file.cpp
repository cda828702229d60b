#include "checkpoint/metrics_file.hpp"

#include <algorithm>
#include <nlohmann/json.hpp>

#include "core/json.hpp"
#include "formats/json_node.hpp"

namespace finetune {
namespace {

Json to_json(const StepMetrics& metrics) {
  const auto if_trained = [&](double value) { return metrics.tokens > 0 ? Json(value) : Json(); };
  Json line{{"step", metrics.step},
            {"loss", if_trained(metrics.loss)},
            {"grad_norm", if_trained(metrics.gradient_norm)},
            {"learning_rate", metrics.learning_rate},
            {"tokens", metrics.tokens},
            {"seconds", metrics.seconds},
            {"all_tokens", metrics.all_tokens}};
  if (metrics.loss_scale) {
    line["loss_scale"] = *metrics.loss_scale;
    line["retries"] = metrics.retries;
  }
  if (metrics.eval_loss) line["eval_loss"] = *metrics.eval_loss;
  for (const auto& [name, value] : metrics.measures) line[name] = value;
  return line;
}

StepMetrics from_json(const JsonNode& line) {
  const auto number = [&](const std::string& key) {
    const std::optional<JsonNode> value = line.find(key);
    return value ? std::optional(value->number()) : std::nullopt;
  };
  const std::optional<JsonNode> retries = line.find("retries");
  // Earlier releases counted only the targets.
  const int64_t all_tokens = line.find("all_tokens").value_or(line.at("tokens")).count();
  if (std::max(all_tokens, line.at("tokens").count()) > INT32_MAX) line.fail("has more tokens than a step can");
  return {.step = line.at("step").count(),
          .tokens = line.at("tokens").count(),
          .loss = number("loss").value_or(0),
          .gradient_norm = number("grad_norm").value_or(0),
          .learning_rate = line.at("learning_rate").number(),
          .seconds = line.at("seconds").number(),
          .loss_scale = number("loss_scale"),
          .retries = retries ? static_cast<int>(std::min<int64_t>(retries->count(), INT32_MAX)) : 0,
          .eval_loss = number("eval_loss"),
          .all_tokens = all_tokens,
          .measures = read_measures(line)};
}

}  // namespace

Measures read_measures(const JsonNode& object) {
  Measures measures;
  for (const char* own : {"reward", "margin", "accuracy", "reward_std", "length", "cut_off", "kl"}) {
    for (const std::string& name : {std::string(own), kHeldOutPrefix + std::string(own)}) {
      if (const std::optional<JsonNode> value = object.find(name)) measures[name] = value->number();
    }
  }
  return measures;
}

std::string metrics_lines(std::span<const StepMetrics> steps) {
  std::string text;
  for (const StepMetrics& metrics : steps) text += dump_json(to_json(metrics)) + "\n";
  return text;
}

std::vector<StepMetrics> parse_metrics(std::string_view text, const std::string& source) {
  std::vector<StepMetrics> steps;
  while (!text.empty()) {
    const size_t end = std::min(text.find('\n'), text.size() - 1) + 1;
    const JsonNode line = JsonNode::parse(text.substr(0, end), source);
    steps.push_back(from_json(line));
    if (steps.back().step != std::ssize(steps)) line.fail("has a step out of order");
    text.remove_prefix(end);
  }
  return steps;
}

}  // namespace finetune
