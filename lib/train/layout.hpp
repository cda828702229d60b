// What a run computes, and the choices of how that change its memory and speed but not its mathematics.
#pragma once

#include <array>

#include "model/architecture.hpp"

namespace finetune {

enum class Method { sft, dpo, grpo };

// What an objective asks of the trainer.
struct ObjectiveShape {
  Method method = Method::sft;
  // These are GRPO's.
  int64_t generations = 1;
  int64_t answer_tokens = 0;
  float temperature = 1;
  bool has_reference = false;  // which scores each micro-batch

  int64_t texts_in_sequence() const { return method == Method::dpo ? 2 : 1; }
  bool needs_scores() const { return method == Method::dpo || has_reference; }
};

struct Workload {
  const Architecture* model = nullptr;
  ObjectiveShape objective = {};
  DType precision = DType::f32;
  OptimizerKind optimizer = OptimizerKind::adamw;
  int64_t sequence_length = 0;  // of each text
  int64_t batch_size = 0;       // sequences, which for DPO are pairs and for GRPO answers
  bool narrow_master = false;   // the matrices and their summed gradients exist only at the run's 16-bit precision
  int64_t sample_window = 0;
  int64_t unread_data_bytes = 0;  // RAM that each rank will need for data that it has not read yet

  int64_t tokens_in_sequence() const { return objective.texts_in_sequence() * sequence_length; }
};

// What is divided between the ranks. Each includes those before it; the last three are ZeRO's stages.
enum class Shard { none, optimizer, gradients, weights };
constexpr std::array<const char*, 4> kShardNames{"none", "optimizer", "gradients", "weights"};

inline const char* name_of(Shard shard) { return kShardNames.at(static_cast<size_t>(shard)); }

// What can be in host RAM, from the cheapest to move to the dearest.
enum class Offload { optimizer, activations, gradients, weights };
constexpr std::array<Offload, 4> kOffloads{Offload::optimizer, Offload::activations, Offload::gradients,
                                           Offload::weights};
constexpr std::array<const char*, 4> kOffloadNames{"optimizer", "activations", "gradients", "weights"};

inline const char* name_of(Offload offload) { return kOffloadNames.at(static_cast<size_t>(offload)); }

// How much of each is there: for activations a number of blocks' inputs, and otherwise a number of groups from the head
// of the `offload_queue`.
struct Offloaded {
  std::array<int64_t, kOffloads.size()> counts{};

  int64_t& operator[](Offload offload) { return counts.at(static_cast<size_t>(offload)); }
  int64_t operator[](Offload offload) const { return counts.at(static_cast<size_t>(offload)); }
  bool operator==(const Offloaded&) const = default;
};

struct Layout {
  // These five decide the order of sums, and so the last bits.
  Shard shard = Shard::none;
  int64_t micro_batch_size = 1;
  int64_t slice_tokens = 1;         // how many tokens' logits exist at once
  int64_t feed_forward_tokens = 0;  // how many go through a recomputed block's feed-forward at once; 0 means all
  int64_t answer_slots = 0;         // how many of GRPO's answers a rank writes at once

  int64_t recomputed_blocks = 0;
  Offloaded offloaded = {};
  // The head is used again for each slice of tokens. With this, ZeRO-3 leaves its weights whole instead of gathering
  // them every time.
  bool resident_head = false;

  // Whether a forward pass has no collective, so that each rank can write other answers.
  bool ranks_work_apart() const { return shard != Shard::weights; }
  bool operator==(const Layout&) const = default;
};

}  // namespace finetune
