#include "checkpoint/checkpoint_record.hpp"

#include <algorithm>
#include <nlohmann/json.hpp>

#include "checkpoint/metrics_file.hpp"
#include "formats/checksums.hpp"
#include "plan/plan_report.hpp"

namespace finetune {
namespace {

int64_t count_from(int64_t least, const JsonNode& value) {
  if (value.count() < least || value.count() > INT32_MAX) value.fail("is out of range");
  return value.count();
}

template <class Choice>
Choice one_of(std::initializer_list<Choice> choices, const JsonNode& value) {
  const auto found =
      std::find_if(choices.begin(), choices.end(), [&](Choice choice) { return value.text() == name_of(choice); });
  if (found == choices.end()) value.fail("is not known");
  return *found;
}

LoopState read_loop(const JsonNode& record) {
  const LoopState loop{count_from(1, record.at("step")), count_from(0, record.at("updates")),
                       record.at("loss_scale").number(), count_from(0, record.at("steps_at_loss_scale"))};
  if (loop.loss_scale < 1) record.at("loss_scale").fail("is out of range");
  return loop;
}

// Only what decides the order of sums. The rest is planned afresh for the machine that goes on.
Layout read_layout(const JsonNode& layout) {
  const auto count_if_any = [&](const char* key) { return layout.find(key) ? count_from(0, layout.at(key)) : 0; };
  return {one_of({Shard::none, Shard::optimizer, Shard::gradients, Shard::weights}, layout.at("shard")),
          count_from(1, layout.at("micro_batch_size")), count_from(1, layout.at("head_slice_tokens")),
          count_if_any("feed_forward_tokens"), count_if_any("answers_at_once")};
}

Json answer_json(const ShownAnswers::Answer& answer) { return {{"text", answer.text}, {"reward", answer.reward}}; }

ShownAnswers::Answer read_answer(const JsonNode& answer) {
  return {answer.at("text").text(), answer.at("reward").number()};
}

}  // namespace

std::string record_text(const CheckpointRecord& record) {
  Json layout = layout_json(record.layout);
  layout["micro_batch_size"] = record.layout.micro_batch_size;
  layout["head_slice_tokens"] = record.layout.slice_tokens;
  Json samples = Json::array();
  for (const Sample& sample : record.samples) samples.push_back({{"prompt", sample.prompt}, {"before", sample.before}});
  Json json{{"format", kCheckpointFormat},
            {"step", record.loop.step},
            {"total_steps", record.total_steps},
            {"started", record.started},
            {"updates", record.loop.updates},
            {"loss_scale", record.loop.loss_scale},
            {"steps_at_loss_scale", record.loop.steps_at_scale},
            {"device", record.placement.device == DeviceKind::cpu ? "cpu" : "cuda"},
            {"world_size", record.placement.ranks},
            {"precision", name_of(record.placement.precision)},
            {"layout", layout},
            {"save_seconds", record.save_seconds},
            {"initial_eval_loss", record.initial.loss ? Json(*record.initial.loss) : Json()},
            {"samples", samples}};
  if (!record.initial.measures.empty()) json["initial"] = record.initial.measures;
  for (const auto& [step, prompt, best, worst] : record.recent_answers) {
    json["recent_answers"].push_back(
        {{"step", step}, {"prompt", prompt}, {"best", answer_json(best)}, {"worst", answer_json(worst)}});
  }
  add_inputs(json, record.identity.inputs);
  json["config"] = parse_json(record.identity.config, "config");
  return dump_json(json, 2) + "\n";
}

CheckpointRecord read_record(const fs::path& checkpoint) {
  const std::string source = checkpoint / kRecordFile;
  const std::string text = fs::exists(fs::symlink_status(source)) ? read_file(source) : "";
  // The format comes first, because a newer one may keep its checksums in another way.
  const auto unverified = nlohmann::json::parse(text, nullptr, /*allow_exceptions=*/false);
  if (unverified.contains("format") && unverified["format"].is_number() && unverified["format"] > kCheckpointFormat) {
    throw InputError("{}: has format {}, and this version reads up to {}; resume it with a newer finetune", source,
                     unverified["format"].dump(), kCheckpointFormat);
  }
  verify_file(source, listed_checksum(read_checksums(checkpoint), checkpoint, kRecordFile));
  const JsonNode json = JsonNode::parse(text, source);
  if (!json.at("config").is_object()) json.at("config").fail("is not an object");
  CheckpointRecord record{.loop = read_loop(json),
                          .total_steps = count_from(json.at("step").count(), json.at("total_steps")),
                          .started = std::min(json.at("started").count(), kLatestStart),
                          .placement = {json.at("device").text() == "cpu" ? DeviceKind::cpu : DeviceKind::cuda,
                                        count_from(1, json.at("world_size")),
                                        one_of({DType::f32, DType::f16, DType::bf16}, json.at("precision"))},
                          .layout = read_layout(json.at("layout")),
                          .save_seconds = json.at("save_seconds").number(),
                          .identity = {dump_json(parse_json(text, source)["config"]), read_inputs(json)}};
  if (const auto loss = json.find("initial_eval_loss")) record.initial.loss = loss->number();
  if (const auto initial = json.find("initial")) record.initial.measures = read_measures(*initial);
  if (const auto recent = json.find("recent_answers")) {
    for (const JsonNode& shown : recent->items()) {
      record.recent_answers.push_back({shown.at("step").count(), shown.at("prompt").text(),
                                       read_answer(shown.at("best")), read_answer(shown.at("worst"))});
    }
  }
  for (const JsonNode& sample : json.at("samples").items()) {
    record.samples.push_back({sample.at("prompt").text(), sample.at("before").text()});
  }
  return record;
}

}  // namespace finetune
