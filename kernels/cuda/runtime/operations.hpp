// The launchers of the kernels. backend/backend.hpp says what each computes.
#pragma once

#include <cuda_runtime_api.h>

#include <initializer_list>

#include "backend/device.hpp"
#include "backend/operands.hpp"

namespace finetune::cuda {

// Compute capabilities.
constexpr int kTuring = 75;
constexpr int kAmpere = 80;

// A stream, and the scratch space that only work on that stream uses.
struct Workspace {
  static constexpr int64_t kFloats = kCudaKernelWorkspace / sizeof(float);

  cudaStream_t stream;
  float* floats;
};

// elementwise.cu
void zero(cudaStream_t stream, Tensor out);
void copy(cudaStream_t stream, Tensor out, Tensor in, Write write);
void dropout(cudaStream_t stream, Tensor out, Biased in, Tensor residual, const Dropout& dropout);

// Every row of `out` becomes the fp32 `row`, or has it added.
void spread_row(cudaStream_t stream, Tensor out, Tensor row, Write write);

// activation.cu
void activate(cudaStream_t stream, Tensor out, Biased x, Activation activation);
void activate_backward(cudaStream_t stream, Tensor gradient, Biased x, Activation activation);
void swiglu(cudaStream_t stream, Tensor out, Tensor gate, Tensor up);
void swiglu_backward(cudaStream_t stream, Tensor gate, Tensor up, Tensor out_gradient);

// rotate.cu
void rope(cudaStream_t stream, Tensor x, const Rope& rope);

// dequantise.cu
void dequantise(cudaStream_t stream, Tensor out, Tensor codes, Tensor scales);

// rows.cu
void gather_rows(cudaStream_t stream, Tensor out, Tensor table, const RowIndex& choice, Write write);
void scatter_add_rows(cudaStream_t stream, Tensor table, Tensor rows, const RowIndex& choice);

// norm.cu
constexpr int64_t kMaxNormCols = Workspace::kFloats / 2;
void norm(cudaStream_t stream, Tensor out, Tensor statistics, Tensor x, const Norm& norm);
void norm_backward(Workspace workspace, Tensor x_gradient, const NormGradients& gradients, Tensor out_gradient,
                   Tensor statistics, Tensor x, const Norm& norm);

// attention*.cu. There is at least one query.
struct AttentionBackward {
  AttentionGradients gradients;
  Tensor deltas;  // scratch, for each query's out . out_gradient
  Tensor out_gradient, out, lse;
};

void flash_attention(cudaStream_t stream, Tensor out, Tensor lse, const Attention& attention);
void flash_attention_backward(cudaStream_t stream, const AttentionBackward& backward, const Attention& attention);

// Whether the next two can run, with code for `architecture` and with `others` as their further 16-bit tensors.
bool suits_tensor_cores(int architecture, const Attention& attention, std::initializer_list<Tensor> others);
void mma_attention(cudaStream_t stream, Tensor out, Tensor lse, const Attention& attention);
void mma_attention_backward(cudaStream_t stream, const AttentionBackward& backward, const Attention& attention);

// Without dropout.
constexpr int64_t kMaxDecodedQueries = 4;
void flash_decode(Workspace workspace, Tensor out, Tensor lse, const Attention& attention);

// reductions.cu
void add_column_sums(Workspace workspace, Tensor sums, Tensor x);
// The same in one launch with no scratch space, for an `x` of few rows.
void add_column_sums_directly(cudaStream_t stream, Tensor sums, Tensor x);
void add_sum(Workspace workspace, Tensor total, Tensor x, Summand summand);

// cross_entropy.cu
void cross_entropy(cudaStream_t stream, Tensor losses, Tensor gradient, Tensor logits, Tensor targets,
                   int64_t vocab_size, float scale);

// update.cu
void update(cudaStream_t stream, Tensor master, Tensor working, Tensor gradient, const OptimizerState& state,
            const OptimizerStep& step);

}  // namespace finetune::cuda
