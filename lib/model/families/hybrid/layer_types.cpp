#include "model/families/hybrid/layer_types.hpp"

#include <algorithm>

#include "backend/recurrence.hpp"
#include "core/error.hpp"

namespace finetune {

void read_layer_types(const ModelConfig& config, ModelSpec& spec, const std::string& type, const RecurrentSpec& mixer,
                      const std::function<bool(int64_t)>& has_attention) {
  const std::vector<std::string> types = config.texts("layer_types");
  const auto is_known = [&](const std::string& listed) { return listed == type || listed == "full_attention"; };
  if (config.has("layer_types") && (types.size() != spec.layers.size() || !std::ranges::all_of(types, is_known)))
    config.refuse("layer_types", fmt::format(R"("{}" or "full_attention" for each layer)", type));
  for (int64_t index = 0; index < spec.num_layers(); ++index) {
    if (types.empty() ? has_attention(index) : types[index] != type) continue;
    spec.layers[index].recurrent = mixer;
    spec.layers[index].attention.rope.reset();
  }
}

int64_t read_taps(const ModelConfig& config, const std::string& key, int64_t fallback) {
  const int64_t taps = config.size(key, fallback);
  if (taps < 2 || taps > kMaxTaps)
    config.refuse(key, fmt::format("from 2 to {}, as nothing else is implemented", kMaxTaps));
  return taps;
}

}  // namespace finetune
