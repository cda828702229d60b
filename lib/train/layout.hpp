// What a run computes, and the choices of how that change its memory and speed but not its mathematics.
#pragma once

#include <array>

#include "model/architecture.hpp"

namespace finetune {

class Objective;

struct Workload {
  const Architecture* model = nullptr;
  const Objective* objective = nullptr;
  DType precision = DType::f32;
  OptimizerKind optimizer = OptimizerKind::adamw;
  int64_t sequence_length = 0;
  int64_t batch_size = 0;
  bool nf4 = false;  // the blocks' frozen matrices are held in 4 bits
  int64_t sample_window = 0;
  int64_t unread_data_bytes = 0;  // RAM that each rank will need for data that it has not read yet
};

// What is divided between the ranks. Each includes those before it; the last three are ZeRO's stages.
enum class Shard { none, optimizer, gradients, weights };
constexpr std::array<const char*, 4> kShardNames{"none", "optimizer", "gradients", "weights"};

inline const char* name_of(Shard shard) { return kShardNames.at(static_cast<size_t>(shard)); }

struct Layout {
  Shard shard = Shard::none;
  bool offload = false;  // the optimizer's state lives in host RAM
  int64_t recomputed_blocks = 0;
  int64_t micro_batch_size = 1;
  int64_t slice_tokens = 1;  // how many tokens' logits exist at once
  // The head is used again for each of those slices. With this, ZeRO-3 leaves its weights whole instead of gathering
  // them every time, which changes no bit.
  bool resident_head = false;
};

}  // namespace finetune
