// A model's layers, built from its spec, and the layout of the parameters that they declare.
#pragma once

#include "model/layers/block.hpp"
#include "model/weights/adapter.hpp"

namespace finetune {

// The rows of the embedding or the head for the tokens from `first_token` on.
struct VocabularySlice {
  int64_t first_token = 0;
  Linear table;

  const Parameter& weight() const { return table.weights.front().matrix; }
  GroupId group() const { return weight().group; }
};

using EmbeddingTable = std::vector<VocabularySlice>;

// A token's values for each block: its row of `table`, plus the normed projection of its embedding.
struct PerLayerEmbedding {
  EmbeddingTable table;
  GroupId group = kNoGroup;  // of the projection
  Linear projection;
  NormLayer norm;
};

struct Architecture : ParameterLayout {
  // `length` is the most tokens a row will have. With adapters, everything else is frozen.
  Architecture(ModelSpec model_spec, int64_t length, LoraSpec lora_spec = {});

  bool is_nf4(const ParameterGroup& group) const { return lora.nf4 && group.kind == GroupKind::matrices; }

  ModelSpec spec;
  LoraSpec lora;
  int64_t padded_vocab_size = 0;

  EmbeddingTable embedding;
  Parameter position_embedding;  // optional
  std::optional<PerLayerEmbedding> per_layer;
  std::vector<Block> blocks;
  NormLayer final_norm;
  std::vector<VocabularySlice> head;  // shares the embedding's groups when tied
  // An adapter's own rows for some tokens, which replace those of the two above. A slice is a run of neighbouring ids.
  EmbeddingTable trained_embedding;
  EmbeddingTable trained_head;
  std::map<std::string, std::string> token_tables;  // the model's tensor that each of the adapter's has rows of
};

}  // namespace finetune
