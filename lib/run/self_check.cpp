#include "run/self_check.hpp"

#include <algorithm>
#include <cmath>
#include <cstdlib>
#include <future>

#include "backend/cross_check.hpp"
#include "backend/cuda_module.hpp"
#include "backend/dry_run.hpp"
#include "core/log.hpp"
#include "devices/choice.hpp"
#include "train/trainer.hpp"

namespace finetune {
namespace {

// The miniature keeps whatever chooses between kernels, such as the size of a head. These sizes are just past those at
// which a kernel changes its ways: attention's tiles, the splits of a KV cache, and the part of a row that a norm
// keeps.
constexpr int64_t kMaxTokens = 272;
constexpr int64_t kMaxHiddenSize = 4352;
constexpr int64_t kMaxIntermediateSize = 64;
constexpr int64_t kMaxVocabulary = 125;
constexpr int64_t kWindow = 40;
// Only a toy model leaves so little room.
constexpr int64_t kMinTokens = 8;

bool use_same_kernels(const LayerSpec& a, const LayerSpec& b) {
  const auto choices = [](const LayerSpec& layer) {
    const AttentionSpec& attention = layer.attention;
    return std::tuple(attention.head_size, attention.window > 0, attention.rope.has_value(),
                      attention.qk_norm.has_value(), attention.shares_kv, attention.kv_source.has_value(),
                      layer.feed_forward.gated, layer.recurrent.has_value());
  };
  return choices(a) == choices(b);
}

ModelSpec shrink(const ModelSpec& real, int64_t tokens) {
  ModelSpec spec = real;
  spec.vocab_size = std::min(real.vocab_size, kMaxVocabulary);
  spec.hidden_size = std::min(real.hidden_size, kMaxHiddenSize);
  spec.max_positions = tokens;
  spec.padding_token.reset();
  // Activations near 1, so that no result is too small to judge.
  spec.init_std = spec.residual_init_std = 1 / std::sqrt(static_cast<float>(spec.hidden_size));
  spec.layers.clear();
  for (LayerSpec layer : real.layers) {
    if (std::ranges::any_of(spec.layers, [&](const LayerSpec& kept) { return use_same_kernels(kept, layer); }))
      continue;
    if (layer.attention.kv_source) {
      const auto is_source = [&](const LayerSpec& kept) {
        return use_same_kernels(kept, real.layers[*layer.attention.kv_source]);
      };
      layer.attention.kv_source = std::ranges::find_if(spec.layers, is_source) - spec.layers.begin();
    }
    layer.attention.heads = layer.attention.heads > layer.attention.kv_heads ? 2 : 1;
    layer.attention.kv_heads = 1;
    if (layer.attention.window > 0) layer.attention.window = kWindow;
    if (auto* delta_net = layer.recurrent ? std::get_if<DeltaNetSpec>(&*layer.recurrent) : nullptr) {
      // With one head, a rate's gradient would be a lone sum, which may cancel until no tolerance suits it.
      delta_net->key_heads = delta_net->heads > delta_net->key_heads ? 1 : 2;
      delta_net->heads = 2;
    }
    layer.feed_forward.intermediate_size = std::min(layer.feed_forward.intermediate_size, kMaxIntermediateSize);
    spec.layers.push_back(layer);
  }
  return spec;
}

Architecture miniature_of(const Architecture& real, int64_t tokens) {
  const ModelSpec spec = shrink(real.spec, tokens);
  LoraSpec lora = real.lora;
  if (!lora.tokens.empty()) lora.tokens.assign(size_t{1}, TokenId{1});
  // The adapters may all be in blocks that were left out.
  if (real.has_adapters()) {
    for (const LinearShape& linear : Architecture(spec, tokens).linears) {
      if (linear.module != spec.names.head.hf) lora.modules.insert(linear.module);
    }
  }
  Architecture model(spec, tokens, lora);
  // Zeros and ones would hide a bias, a weight or an adapter that was dropped.
  for (ParameterGroup& group : model.groups) {
    for (TensorPart& part : group.parts) {
      if (part.fill != Fill::zeros && part.fill != Fill::ones) continue;
      part.spread = part.fill == Fill::ones ? 1.5F : 0.1F;
      part.fill = Fill::uniform;
    }
  }
  return model;
}

class Miniature {
 public:
  Miniature(const Workload& real, int64_t tokens, float dropout, const DeviceInfo& device)
      : tokens_(tokens), model_(miniature_of(*real.model, tokens_)), workload_(real), dropout_(dropout) {
    workload_.model = &model_;
    workload_.objective = {};
    for (int64_t i = 0; i < tokens_; ++i) ids_.push_back(narrow<TokenId>(i * i % model_.spec.vocab_size));
    DryRunBackend dry_run(device);
    arena_bytes_ = run(dry_run, DryRunBackend::kUnlimited);
  }

  int64_t bytes() const { return arena_bytes_; }
  void run_on(Backend& device) const { run(device, arena_bytes_); }

 private:
  // Returns the bytes that it took.
  int64_t run(Backend& device, int64_t arena_bytes) const {
    SoloCommunicator alone;
    Trainer trainer(device, alone, workload_, {.slice_tokens = tokens_}, {arena_bytes, 0});
    if (arena_bytes != DryRunBackend::kUnlimited) {
      InitialWeights initial(model_, nullptr, nullptr);
      for (GroupId group = 0; group < std::ssize(model_.groups); ++group) trainer.load(group, initial, {});
    }
    // Two packed rows.
    const std::span<const TokenId> ids(ids_);
    const size_t short_row = ids.size() / 4;
    TokenBatch batch;
    batch.add_row(ids.first(short_row), ids.first(short_row), 0);
    batch.add_row(ids.subspan(short_row), ids.subspan(short_row), std::ssize(batch.ids));

    trainer.evaluate(batch);
    if (workload_.sample_window > 0) {
      trainer.generate(1, tokens_, Writing::together, [&](Decoder& decoder) {
        decoder.zero_cache();
        for (const size_t length : {ids.size() - 1, ids.size()}) {
          const Continuation one{0, ids.first(length)};
          decoder.step({&one, 1}, {});
        }
      });
    }
    trainer.begin_step(1);
    trainer.accumulate(batch, {.dropout = dropout_}, /*last=*/true);
    trainer.finish_gradient();
    trainer.update({.learning_rate = 0.1, .beta1 = 0.9, .beta2 = 0.99, .epsilon = 1e-3, .weight_decay = 0.1});
    device.synchronize();
    return trainer.device_peak().total();
  }

  int64_t tokens_;
  Architecture model_;
  Workload workload_;
  float dropout_;
  std::vector<TokenId> ids_;
  int64_t arena_bytes_ = 0;
};

// On a thread of its own, because the CPU back end changes its thread's signal mask and floating-point mode.
Recording record_on_cpu(const Miniature& miniature) {
  const auto record = [&] {
    const std::unique_ptr<Backend> cpu = open_device(choose_devices({.kind = DeviceKind::cpu, .threads = 1}).front());
    cpu->disable_fast_path(OperationClass::gemm);
    CrossCheck recorder(*cpu, nullptr);
    miniature.run_on(recorder);
    return recorder.take_recording();
  };
  return std::async(std::launch::async, record).get();
}

std::string describe_setting(const DeviceInfo& device, DType precision) {
  if (device.kind == DeviceKind::cpu) return fmt::format("in {}", name_of(precision));
  const CudaVersions versions = cuda_module().versions();
  return fmt::format("in {} on sm_{}, with CUDA {}, a driver for {} and code for {}", name_of(precision),
                     device.compute_capability, versions.toolkit, versions.driver, versions.architectures);
}

}  // namespace

void check_device(Backend& device, Tensor spare, const Workload& workload, float dropout) {
  const DeviceInfo& info = device.info();
  const bool is_reference =
      info.kind == DeviceKind::cpu && !(info.bf16_instructions && workload.precision == DType::bf16);
  const char* setting = std::getenv("FINETUNE_SELF_CHECK");
  if (is_reference || (setting != nullptr && std::string_view(setting) == "0")) return;

  int64_t tokens = std::min(workload.sequence_length, kMaxTokens);
  while (spare && tokens > kMinTokens && Miniature(workload, tokens, dropout, info).bytes() > spare.bytes())
    tokens /= 2;
  const Miniature miniature(workload, tokens, dropout, info);
  const Recording expected = record_on_cpu(miniature);
  std::vector<std::string> replaced;
  for (bool passed = false; !passed;) {
    try {
      CrossCheck checker(device, &expected, spare);
      miniature.run_on(checker);
      passed = true;
    } catch (const Mismatch& mismatch) {
      const std::string finding = fmt::format("{} ({})", mismatch.what(), describe_setting(info, workload.precision));
      if (!device.disable_fast_path(mismatch.kind)) {
        throw RunError(
            "the {} computes wrong results, so nothing was trained: {}. Try another GPU or driver, and please "
            "report this message with the output of `finetune --version` and `finetune doctor`",
            info.name, finding);
      }
      replaced.push_back(finding);
    }
  }
  for (const std::string& finding : replaced) {
    log::warning(
        "a fast path is wrong on the {}, so the run takes the plain one, which is right but slower. Please report "
        "this: {}",
        info.name, finding);
  }
}

}  // namespace finetune
