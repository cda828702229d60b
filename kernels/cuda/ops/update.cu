// The optimizers. Unscaling, clipping, the update and the 16-bit copy share one pass, so each byte of the weights and
// the state moves once. With 8-bit moments a warp takes a quantisation block and finds its new scales by shuffles.
#include "backend/optimizer_math.hpp"
#include "backend/stochastic_rounding.hpp"
#include "core/contract.hpp"
#include "cuda/runtime/cuda_backend.hpp"
#include "cuda/runtime/pack.cuh"
#include "cuda/runtime/reduce.cuh"

namespace finetune::cuda {
namespace {

constexpr int kPacksPerLane = kQuantisationBlock / (4 * kWarp);
constexpr int kWarpsPerBlock = 8;

template <DType kType>
__device__ void store_rounded(const Tensor& out, int64_t col, Floats<4> values, const Rounding& rounding) {
#pragma unroll
  for (int i = 0; i < 4; ++i) values[i] = round_by_chance<kType>(values[i], rounding.bits_for(col + i));
  store<kType>(out, 0, col, values);
}

template <DType kType>
__global__ void copy_rounded_kernel(Tensor out, Tensor in, Write write, Rounding rounding) {
  for_each_pack<4>(out, [&](int64_t, int64_t col) {
    Floats<4> values = load_fp32(in, 0, col);
    if (write == Write::add) values = values + load<kType, 4>(out, 0, col);
    store_rounded<kType>(out, col, values, rounding);
  });
}

// `kType` is that of whichever of the master and the working copy has 16 bits, and fp32 if neither has.
template <DType kType>
struct Parameters {
  Tensor master, working, gradient;
  Rounding rounding;

  // Replaces the pack at `col` by step(i, weight, gradient).
  template <class Step>
  __device__ void update(int64_t col, Step step) const {
    const bool narrow = kType != DType::f32 && master.dtype == kType;
    Floats<4> weights = narrow ? load<kType, 4>(master, 0, col) : load_fp32(master, 0, col);
    const Floats<4> gradients = narrow ? load<kType, 4>(gradient, 0, col) : load_fp32(gradient, 0, col);
#pragma unroll
    for (int i = 0; i < 4; ++i) weights[i] = step(i, weights[i], gradients[i]);
    if constexpr (kType != DType::f32) {
      if (narrow) return store_rounded<kType>(master, col, weights, rounding);
      store<kType>(working, 0, col, weights);
    }
    store_as(master, 0, col, weights);
  }
};

template <DType kType>
__global__ void adamw_kernel(Parameters<kType> parameters, OptimizerState state, UpdateRule rule) {
  for_each_pack<4>(parameters.master, [&](int64_t, int64_t col) {
    Floats<4> first = load_fp32(state.first, 0, col);
    Floats<4> second = load_fp32(state.second, 0, col);
    parameters.update(
        col, [&](int i, float weight, float gradient) { return rule.adamw(weight, gradient, first[i], second[i]); });
    store_as(state.first, 0, col, first);
    store_as(state.second, 0, col, second);
  });
}

template <DType kType>
__global__ void adagrad_kernel(Parameters<kType> parameters, OptimizerState state, UpdateRule rule) {
  for_each_pack<4>(parameters.master, [&](int64_t, int64_t col) {
    Floats<4> sums = load_fp32(state.second, 0, col);
    parameters.update(col,
                      [&](int i, float weight, float gradient) { return rule.adagrad(weight, gradient, sums[i]); });
    store_as(state.second, 0, col, sums);
  });
}

template <DType kType>
__global__ void adamw8bit_kernel(Parameters<kType> parameters, OptimizerState state, UpdateRule rule) {
  const int64_t block = int64_t{blockIdx.x} * kWarpsPerBlock + threadIdx.y;
  if (block * kQuantisationBlock >= parameters.master.cols) return;
  const auto col_of = [&](int pack) { return block * kQuantisationBlock + (pack * kWarp + threadIdx.x) * 4; };
  float* scales = &element<float>(state.scales, 2 * block);
  const float old_first_scale = scales[0];
  const float old_second_scale = scales[1];

  Floats<4> first[kPacksPerLane];
  Floats<4> second[kPacksPerLane];
  float first_scale = 0;
  float second_scale = 0;
#pragma unroll
  for (int pack = 0; pack < kPacksPerLane; ++pack) {
    const auto first_codes = load_as<uint8_t, 4>(state.first, 0, col_of(pack));
    const auto second_codes = load_as<uint8_t, 4>(state.second, 0, col_of(pack));
    parameters.update(col_of(pack), [&](int i, float weight, float gradient) {
      first[pack][i] = decode_first_moment(first_codes[i], old_first_scale);
      second[pack][i] = decode_second_moment(second_codes[i], old_second_scale);
      weight = rule.adamw(weight, gradient, first[pack][i], second[pack][i]);
      first_scale = fmaxf(first_scale, fabsf(first[pack][i]));
      second_scale = fmaxf(second_scale, second[pack][i]);
      return weight;
    });
  }
  first_scale = reduce_lanes<Max>(first_scale);
  second_scale = reduce_lanes<Max>(second_scale);

#pragma unroll
  for (int pack = 0; pack < kPacksPerLane; ++pack) {
    Pack<uint8_t, 4> first_codes;
    Pack<uint8_t, 4> second_codes;
#pragma unroll
    for (int i = 0; i < 4; ++i) {
      first_codes[i] = encode_first_moment(first[pack][i], first_scale);
      second_codes[i] = encode_second_moment(second[pack][i], second_scale);
    }
    store_as(state.first, 0, col_of(pack), first_codes);
    store_as(state.second, 0, col_of(pack), second_codes);
  }
  __syncwarp();  // every lane has read the old scales
  if (threadIdx.x == 0) {
    scales[0] = first_scale;
    scales[1] = second_scale;
  }
}

}  // namespace

void CudaBackend::copy_rounded(Tensor out, Tensor in, Write write, const Rounding& rounding) {
  expect(out.dtype != DType::f32, "rounding is to 16 bits");
  if (out.dtype == DType::f16)
    return launch<copy_rounded_kernel<DType::f16>>(stream(), pack_grid(out, 4), out, in, write, rounding);
  launch<copy_rounded_kernel<DType::bf16>>(stream(), pack_grid(out, 4), out, in, write, rounding);
}

void CudaBackend::update(Tensor master, Tensor working, Tensor gradient, const OptimizerState& state,
                         const OptimizerStep& step) {
  expect(!working || (working.dtype != DType::f32 && master.dtype == DType::f32), "a working copy is the narrow one");
  const OptimizerState flat_state{state.first.flat(), state.second.flat(), state.scales};
  const UpdateRule rule(step);
  with_dtype(working ? working.dtype : master.dtype, [&]<DType kType>() {
    const Parameters<kType> parameters{master.flat(), working.flat(), gradient.flat(), step.rounding};
    switch (step.kind) {
      case OptimizerKind::adamw:
        return launch<adamw_kernel<kType>>(stream(), pack_grid(parameters.master, 4), parameters, flat_state, rule);
      case OptimizerKind::adagrad:
        return launch<adagrad_kernel<kType>>(stream(), pack_grid(parameters.master, 4), parameters, flat_state, rule);
      case OptimizerKind::adamw8bit:
        const dim3 blocks(ceil_div(master.elements(), kWarpsPerBlock * kQuantisationBlock));
        return launch<adamw8bit_kernel<kType>>(stream(), {blocks, dim3(kWarp, kWarpsPerBlock)}, parameters, flat_state,
                                               rule);
    }
  });
}

}  // namespace finetune::cuda
