// What the GEMMs share: oneDNN's fp32 GEMM, and fp32 tiles in a thread's part of the workspace.
#pragma once

#include <functional>

#include "backend/device.hpp"
#include "backend/operands.hpp"

namespace finetune::cpu {

// out = scale * op(a) op(b), or += that, all fp32. Ignores the bias. Uses one thread inside a parallel region.
void gemm(Tensor out, Tensor a, Tensor b, const GemmArgs& args);

// Copies on the calling thread, converting the dtype.
void copy_tile(Tensor out, Tensor in);

// Hands out one thread's scratch memory. A copy hands out the same bytes again, so pass it by value to scope tiles.
class Tiles {
 public:
  static constexpr int64_t kFloats = kCpuWorkspacePerThread / size_of(DType::f32);
  static Tiles of_thread(void* workspace, int64_t thread) {
    return Tiles(static_cast<float*>(workspace) + thread * kFloats);
  }

  Tensor take(int64_t rows, int64_t cols);
  Tensor take_zeroed(int64_t rows, int64_t cols);
  // `in` itself if it is fp32, else a converted copy.
  Tensor widen(Tensor in);

 private:
  explicit Tiles(float* memory) : next_(memory) {}

  float* next_;
  int64_t left_ = kFloats;
};

// Runs task(0) to task(count - 1) in parallel, each with its thread's part of `workspace`. Tasks may take unequal
// time and may throw.
void for_each_task(int64_t count, void* workspace, const std::function<void(int64_t, Tiles)>& task);

}  // namespace finetune::cpu
