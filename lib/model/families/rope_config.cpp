#include "model/families/rope_config.hpp"

#include <algorithm>
#include <cmath>
#include <map>
#include <numbers>
#include <set>

namespace finetune {
namespace {

// Each is read here or by a family, or has no effect on text.
const std::set<std::string> kKnownKeys{"attention_factor",
                                       "beta_fast",
                                       "beta_slow",
                                       "factor",
                                       "finetuned",
                                       "high_freq_factor",
                                       "llama_4_scaling_beta",
                                       "long_factor",
                                       "low_freq_factor",
                                       "max_position_embeddings",
                                       "mrope_interleaved",
                                       "mrope_section",
                                       "mscale",
                                       "mscale_all_dim",
                                       "original_max_position_embeddings",
                                       "partial_rotary_factor",
                                       "rope_theta",
                                       "rope_type",
                                       "short_factor",
                                       "truncate",
                                       "type"};

RopeKind read_kind(const ModelConfig& rope) {
  const std::map<std::string, RopeKind> kinds{{"default", RopeKind::plain}, {"mrope", RopeKind::plain},
                                              {"linear", RopeKind::linear}, {"llama3", RopeKind::llama3},
                                              {"yarn", RopeKind::yarn},     {"longrope", RopeKind::longrope},
                                              {"su", RopeKind::longrope},   {"proportional", RopeKind::proportional}};
  const std::string key = rope.has("rope_type") ? "rope_type" : "type";
  const auto found = kinds.find(rope.text(key, "default"));
  if (found == kinds.end())
    rope.refuse(key, "a RoPE scaling that is implemented: linear, llama3, yarn, longrope or proportional");
  return found->second;
}

// `kept` is 1 for a pair that keeps its pace, and 0 for one that is slowed by the whole factor.
double blended_pace(double kept, double factor) {
  kept = std::clamp(kept, 0.0, 1.0);
  return kept + (1 - kept) / factor;
}

// A pair that turns `high` times within the original context keeps its pace, and one under `low` is fully slowed.
void read_llama3(const ModelConfig& rope, RopeSpec& spec) {
  const double low = rope.positive("low_freq_factor", std::nullopt);
  const double high = rope.positive("high_freq_factor", std::nullopt);
  if (high <= low) rope.refuse("high_freq_factor", "above low_freq_factor");
  for (const double frequency : inverse_frequencies(spec.theta, spec.size)) {
    const double turns = static_cast<double>(spec.original_context) * frequency / (2 * std::numbers::pi);
    spec.paces.push_back(blended_pace((turns - low) / (high - low), spec.factor));
  }
}

// The same idea, but the blend is linear in the pair's number, and the scores grow to make up for the longer context.
void read_yarn(const ModelConfig& rope, RopeSpec& spec) {
  if (spec.theta <= 1) rope.refuse("rope_theta", "above 1");
  const auto size = static_cast<double>(spec.size);
  const auto pair_that_turns = [&](double turns) {
    return size / 2 * std::log(static_cast<double>(spec.original_context) / (turns * 2 * std::numbers::pi)) /
           std::log(spec.theta);
  };
  const double fast = rope.positive("beta_fast", 32);
  const double slow = rope.positive("beta_slow", 1);
  const bool whole = rope.flag("truncate", true);
  spec.usual_ramp = fast == 32 && slow == 1 && whole;
  const double first = std::max(whole ? std::floor(pair_that_turns(fast)) : pair_that_turns(fast), 0.0);
  const double last = std::min(whole ? std::ceil(pair_that_turns(slow)) : pair_that_turns(slow), size - 1);
  for (int64_t pair = 0; pair < spec.size / 2; ++pair) {
    const double slowed = (static_cast<double>(pair) - first) / (last == first ? 0.001 : last - first);
    spec.paces.push_back(blended_pace(1 - slowed, spec.factor));
  }
  const auto growth = [&](double weight) { return 1 + 0.1 * weight * std::log(std::max(spec.factor, 1.0)); };
  const bool weighted = rope.has("mscale") && rope.has("mscale_all_dim");
  spec.amplitude = rope.positive(
      "attention_factor",
      weighted ? growth(rope.positive("mscale", 1)) / growth(rope.positive("mscale_all_dim", 1)) : growth(1));
}

void read_longrope(const ModelConfig& rope, RopeSpec& spec) {
  for (const double factor : rope.positives("short_factor", spec.size / 2)) spec.paces.push_back(1 / factor);
  for (const double factor : rope.positives("long_factor", spec.size / 2)) spec.long_paces.push_back(1 / factor);
  const auto context = static_cast<double>(std::max<int64_t>(spec.original_context, 2));
  spec.amplitude =
      rope.positive("attention_factor", std::sqrt(1 + std::log(std::max(spec.factor, 1.0)) / std::log(context)));
}

}  // namespace

ModelConfig rope_section(const ModelConfig& config) {
  return config.section(config.section("rope_scaling").keys().empty() ? "rope_parameters" : "rope_scaling");
}

RopeSpec read_rope(const ModelConfig& model, const ModelConfig& rope, const RopeUse& use) {
  model.only("rope_interleaved", "false");
  RopeSpec spec{rope.positive("rope_theta", model.positive("rope_theta", use.usual_theta)), use.head_size,
                read_kind(rope)};
  for (const std::string& setting : rope.keys()) {
    if (!kKnownKeys.contains(setting)) rope.only(setting, "null");
  }
  constexpr const char* kShare = "partial_rotary_factor";
  const ModelConfig& holder = rope.has(kShare) ? rope : model;
  if (use.usual_share == 0 && spec.kind != RopeKind::proportional) holder.only(kShare, "1");
  const double share = holder.positive(kShare, use.usual_share > 0 ? use.usual_share : 1);
  const auto turning = static_cast<int64_t>(std::min(share, 1.0) * static_cast<double>(use.head_size));
  if (share > 1) holder.refuse(kShare, "at most 1");
  if (spec.kind == RopeKind::proportional) {
    // The pairs span the whole head, but the slow ones stand still.
    spec.factor = rope.positive("factor", 1);
    spec.paces.assign(static_cast<size_t>(turning / 2), 1 / spec.factor);
    spec.paces.resize(static_cast<size_t>(spec.size / 2));
    return spec;
  }
  spec.size = turning;
  if (turning == 0 || turning % 2 != 0) holder.refuse(kShare, "such that an even number of a head's elements rotate");
  if (spec.kind == RopeKind::plain) return spec;
  if (spec.kind == RopeKind::linear) {
    spec.factor = rope.positive("factor", std::nullopt);
    spec.paces.assign(static_cast<size_t>(spec.size / 2), 1 / spec.factor);
    return spec;
  }
  constexpr const char* kContext = "original_max_position_embeddings";
  spec.original_context = model.size(kContext, rope.size(kContext, use.max_positions));
  const double stretch = static_cast<double>(use.max_positions) / static_cast<double>(spec.original_context);
  spec.factor = rope.positive("factor", spec.kind == RopeKind::llama3 ? std::nullopt : std::optional(stretch));
  (spec.kind == RopeKind::llama3 ? read_llama3 : spec.kind == RopeKind::yarn ? read_yarn : read_longrope)(rope, spec);
  return spec;
}

std::vector<int32_t> read_rope_sections(const ModelConfig& config, std::vector<int32_t> usual) {
  usual = rope_section(config).tokens("mrope_section", usual);
  usual.resize(4);
  return usual;
}

}  // namespace finetune
