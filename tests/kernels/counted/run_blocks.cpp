// Takes one row forwards and backwards through a model's first blocks on the first card, in mixed precision, so that
// the virtual GPU can count it. The weights are never loaded, because the counts do not depend on them.
//
// usage: run_blocks MODEL BLOCKS TOKENS full|lora
#include <cstdio>

#include "backend/cuda_module.hpp"
#include "core/error.hpp"
#include "model/families/family.hpp"
#include "model/weights/lora_targets.hpp"
#include "train/trainer.hpp"

namespace finetune {
namespace {

void run_blocks(const std::vector<std::string>& words) {
  if (words.size() != 4) throw InputError("it takes four arguments; benchmarks/kernel_counts.py runs this program");
  ModelSource source{fs::path(words[0])};
  ModelSpec spec = read_spec(source);
  spec.layers.resize(std::stoul(words[1]));
  spec.vocab_size = 128;
  const int64_t tokens = std::stoll(words[2]);
  const Architecture model(spec, tokens,
                           words[3] == "lora" ? LoraSpec{kDefaultLoraRank, 2, modules_matching(spec, {})} : LoraSpec{});

  const std::unique_ptr<Backend> device = cuda_module().open(0);
  SoloCommunicator alone;
  const DType precision = device->info().compute_capability >= 80 ? DType::bf16 : DType::f16;
  Trainer trainer(*device, alone, {&model, {}, precision, OptimizerKind::adamw, tokens, 1}, {.slice_tokens = tokens},
                  {4 * kGiB, 0});
  const std::vector<TokenId> ids(static_cast<size_t>(tokens));
  TokenBatch batch;
  batch.add_row(ids, ids, 0);
  trainer.accumulate(batch, {}, /*last=*/true);
  device->synchronize();
}

}  // namespace
}  // namespace finetune

int main(int count, char** arguments) {
  try {
    finetune::run_blocks({arguments + 1, arguments + count});
    return 0;
  } catch (...) {
    const finetune::Error error = finetune::current_error();
    std::fprintf(stderr, "run_blocks: %s\n", error.what());
    return error.exit_status();
  }
}
