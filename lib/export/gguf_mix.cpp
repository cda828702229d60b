#include "export/gguf_mix.hpp"

#include <fmt/ranges.h>

#include <algorithm>
#include <array>
#include <cctype>

#include "core/log.hpp"
#include "core/wording.hpp"
#include "export/dtype_flag.hpp"

namespace finetune {
namespace {

constexpr auto kMixes = std::to_array<GgufMix>({{"f32", 0, GgufType::f32},
                                                {"f16", 1, GgufType::f16},
                                                {"bf16", 32, GgufType::bf16},
                                                {"q8_0", 7, GgufType::q8_0},
                                                {"q4_k_m", 15, GgufType::q4_k},
                                                {"q5_k_m", 17, GgufType::q5_k},
                                                {"q6_k", 18, GgufType::q6_k}});

bool makes_values(std::string_view name) {
  return name.ends_with(".attn_v.weight") || name.ends_with(".attn_qkv.weight");
}
bool is_down_projection(std::string_view name) { return name.ends_with(".ffn_down.weight"); }

// The k-quants give six bits to the head, and to the values and the down projections of some blocks.
void favour_sensitive(std::vector<GgufSource>& sources, const ModelSpec& spec) {
  const AttentionSpec& attention = spec.layers.back().attention;
  // The values of a 70B model are a small part of it, so they all get at least five bits.
  const bool is_70b = spec.num_layers() == 80 && attention.kv_heads < attention.heads;
  for (GgufSource& source : sources) {
    auto& [name, shape, type] = source.tensor;
    if (type == GgufType::f32) continue;
    if (name == "output.weight" || (spec.tied_head && name.ends_with("token_embd.weight"))) type = GgufType::q6_k;
    if (is_70b && makes_values(name) && type == GgufType::q4_k) type = GgufType::q5_k;
    if (name == "per_layer_model_proj.weight") type = GgufType::f16;
  }
  for (const auto is_of_kind : {makes_values, is_down_projection}) {
    std::vector<GgufTensor*> kind;
    for (GgufSource& source : sources) {
      if (is_of_kind(source.tensor.name)) kind.push_back(&source.tensor);
    }
    // The first and the last eighth, and every third between them.
    const size_t count = kind.size();
    for (size_t i = 0; i < count; ++i) {
      if (i < count / 8 || i >= 7 * count / 8 || (i - count / 8) % 3 == 2) kind[i]->type = GgufType::q6_k;
    }
  }
}

GgufType with_smaller_blocks(GgufType type) {
  if (type == GgufType::q4_k) return GgufType::q5_0;
  if (type == GgufType::q5_k) return GgufType::q5_1;
  return type == GgufType::q6_k ? GgufType::q8_0 : GgufType::f16;
}

void fit_rows(std::vector<GgufSource>& sources, const GgufMix& mix) {
  std::map<GgufType, int64_t> counts;
  for (GgufSource& source : sources) {
    auto& [name, shape, type] = source.tensor;
    if (shape.back() % block_size(type) == 0) continue;
    while (shape.back() % block_size(type) != 0) type = with_smaller_blocks(type);
    ++counts[type];
  }
  if (counts.empty()) return;
  std::vector<std::string> uses;
  uses.reserve(counts.size());
  for (const auto& [type, count] : counts) {
    uses.push_back(
        fmt::format("{}{} for {}", name_of(type), uses.empty() ? " is used" : "", format_count(count, "tensor")));
  }
  log::warning("{} needs rows of a multiple of {} weights, so {}", mix.name, block_size(mix.usual),
               fmt::join(uses, " and "));
}

}  // namespace

std::optional<GgufMix> GgufMix::named(std::string word) {
  std::ranges::transform(word, word.begin(),
                         [](unsigned char letter) { return static_cast<char>(std::tolower(letter)); });
  if (const std::optional<DType> dtype = float_dtype_named(word)) return of(*dtype);
  const auto* found = std::ranges::find(kMixes, word, &GgufMix::name);
  return found == kMixes.end() ? std::nullopt : std::optional(*found);
}

GgufMix GgufMix::of(DType dtype) { return kMixes[dtype == DType::f32 ? 0 : dtype == DType::f16 ? 1 : 2]; }

std::vector<GgufSource> GgufMix::tensors_of(const Architecture& model) const {
  std::vector<GgufSource> sources = gguf_tensors(model, usual);
  if (block_size(usual) == block_size(GgufType::q6_k)) favour_sensitive(sources, model.spec);
  fit_rows(sources, *this);
  return sources;
}

}  // namespace finetune
