// Reductions and transcendental functions, written with Highway's vectors.
#include <algorithm>
#include <array>
#include <limits>

#include "cpu/simd/simd.hpp"

// Highway includes this file again for each instruction set.
#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "cpu/simd/simd_math.cpp"
#include <hwy/foreach_target.h>

#include <hwy/contrib/math/math-inl.h>
#include <hwy/highway.h>

HWY_BEFORE_NAMESPACE();
namespace finetune::cpu::simd {
namespace HWY_NAMESPACE {

namespace hn = hwy::HWY_NAMESPACE;
using Floats = hn::CappedTag<float, 16>;
using Vector = hn::Vec<Floats>;
constexpr float kInfinity = std::numeric_limits<float>::infinity();

HWY_INLINE int64_t lanes() { return static_cast<int64_t>(hn::Lanes(Floats())); }
HWY_INLINE Vector splat(float value) { return hn::Set(Floats(), value); }
HWY_INLINE float sum_lanes(Vector v) { return hn::GetLane(hn::SumOfLanes(Floats(), v)); }

// Reads a vector, or the `left` floats that remain with `padding` after them.
HWY_INLINE Vector load(const float* from, int64_t left, float padding = 0) {
  if (HWY_LIKELY(left >= lanes())) return hn::LoadU(Floats(), from);
  std::array<float, 16> tail{};
  tail.fill(padding);
  std::copy_n(from, left, tail.data());
  return hn::LoadU(Floats(), tail.data());
}

HWY_INLINE void store(float* to, int64_t left, Vector v) {
  if (HWY_LIKELY(left >= lanes())) return hn::StoreU(v, Floats(), to);
  std::array<float, 16> tail{};
  hn::StoreU(v, Floats(), tail.data());
  std::copy_n(tail.data(), left, to);
}

// For x <= 0. Highway's own turns NaN into 0, which would hide an overflow from loss scaling.
HWY_INLINE Vector exp_negative(Vector x) { return hn::IfThenElse(hn::Eq(x, x), hn::Exp(Floats(), x), x); }

// The logistic function and its slope, neither of which overflows or cancels.
HWY_INLINE Vector sigmoid(Vector x, Vector& slope) {
  const Vector decay = exp_negative(hn::Neg(hn::Abs(x)));
  const Vector upper = hn::Div(splat(1), hn::Add(splat(1), decay));
  const Vector lower = hn::Mul(decay, upper);
  slope = hn::Mul(upper, lower);
  return hn::IfThenElse(hn::Lt(x, splat(0)), lower, upper);
}

// GELU is x * gate(x), for either of these gates. Each gives its value and its slope.
struct TanhGate {
  // (1 + tanh(u)) / 2 is the sigmoid of 2u.
  static HWY_INLINE Vector at(Vector x, Vector& slope) {
    constexpr float kLinear = 1.5957691216F;  // 2 sqrt(2 / pi)
    constexpr float kCubic = kLinear * 0.044715F;
    const Vector square = hn::Mul(x, x);
    const Vector gate = sigmoid(hn::Mul(x, hn::MulAdd(square, splat(kCubic), splat(kLinear))), slope);
    slope = hn::Mul(slope, hn::MulAdd(square, splat(3 * kCubic), splat(kLinear)));
    return gate;
  }
};

struct NormalGate {
  // The normal distribution's tail by Abramowitz and Stegun's formula 26.2.17, within 7.5e-8.
  static HWY_INLINE Vector at(Vector x, Vector& slope) {
    slope = hn::Mul(splat(0.3989422804F), exp_negative(hn::Mul(hn::Mul(x, x), splat(-0.5F))));
    const Vector t = hn::Div(splat(1), hn::MulAdd(hn::Abs(x), splat(0.2316419F), splat(1)));
    Vector series = splat(1.330274429F);
    for (const float coefficient : {-1.821255978F, 1.781477937F, -0.356563782F, 0.319381530F, 0.0F}) {
      series = hn::MulAdd(series, t, splat(coefficient));
    }
    const Vector tail = hn::Mul(slope, series);
    return hn::IfThenElse(hn::Lt(x, splat(0)), tail, hn::Sub(splat(1), tail));
  }
};

struct LogisticGate {
  static HWY_INLINE Vector at(Vector x, Vector& slope) { return sigmoid(x, slope); }
};

template <class Gate>
struct SelfGated {
  static HWY_INLINE Vector at(Vector x, Vector& slope) {
    const Vector gate = Gate::at(x, slope);
    slope = hn::MulAdd(x, slope, gate);
    return hn::Mul(x, gate);
  }
};

struct Relu {
  static HWY_INLINE Vector at(Vector x, Vector& slope) {
    slope = hn::IfThenZeroElse(hn::Le(x, splat(0)), splat(1));
    return hn::IfThenZeroElse(hn::Lt(x, splat(0)), x);
  }
};

// Calls visit(i, the elements left, the activation of x + i, its slope) for each vector.
template <class Function, class Visit>
HWY_INLINE void visit_each(const float* x, int64_t count, const Visit& visit) {
  for (int64_t i = 0; i < count; i += lanes()) {
    Vector slope = splat(0);
    const Vector value = Function::at(load(x + i, count - i), slope);
    visit(i, count - i, value, slope);
  }
}

template <class Visit>
void visit_activated(const float* x, Activation activation, int64_t count, const Visit& visit) {
  if (activation == Activation::silu) return visit_each<SelfGated<LogisticGate>>(x, count, visit);
  if (activation == Activation::gelu_tanh) return visit_each<SelfGated<TanhGate>>(x, count, visit);
  if (activation == Activation::gelu_erf) return visit_each<SelfGated<NormalGate>>(x, count, visit);
  if (activation == Activation::sigmoid) return visit_each<LogisticGate>(x, count, visit);
  visit_each<Relu>(x, count, visit);
}

void Activate(float* out, const float* x, Activation activation, int64_t count) {
  visit_activated(x, activation, count,
                  [=](int64_t i, int64_t left, Vector value, Vector) HWY_ATTR { store(out + i, left, value); });
}

void ActivateBackward(float* out, const float* gradient, const float* x, Activation activation, int64_t count) {
  visit_activated(x, activation, count, [=](int64_t i, int64_t left, Vector, Vector slope) HWY_ATTR {
    store(out + i, left, hn::Mul(load(gradient + i, left), slope));
  });
}

void Glu(float* out, const float* gate, const float* up, Activation activation, int64_t count) {
  visit_activated(gate, activation, count, [=](int64_t i, int64_t left, Vector value, Vector) HWY_ATTR {
    store(out + i, left, hn::Mul(value, load(up + i, left)));
  });
}

void GluBackward(float* gate, float* up, const float* gradient, Activation activation, int64_t count) {
  visit_activated(gate, activation, count, [=](int64_t i, int64_t left, Vector value, Vector slope) HWY_ATTR {
    const Vector incoming = load(gradient + i, left);
    store(gate + i, left, hn::Mul(hn::Mul(incoming, load(up + i, left)), slope));
    store(up + i, left, hn::Mul(incoming, value));
  });
}

float Sum(const float* x, int64_t count) {
  Vector total = splat(0);
  for (int64_t i = 0; i < count; i += lanes()) total = hn::Add(total, load(x + i, count - i));
  return sum_lanes(total);
}

float Dot(const float* a, const float* b, int64_t count) {
  Vector total = splat(0);
  for (int64_t i = 0; i < count; i += lanes())
    total = hn::MulAdd(load(a + i, count - i), load(b + i, count - i), total);
  return sum_lanes(total);
}

float SumSquaredDeviations(const float* x, float mean, int64_t count) {
  Vector total = splat(0);
  for (int64_t i = 0; i < count; i += lanes()) {
    const Vector deviation = hn::Sub(load(x + i, count - i, mean), splat(mean));
    total = hn::MulAdd(deviation, deviation, total);
  }
  return sum_lanes(total);
}

float Largest(const float* x, int64_t count) {
  Vector largest = splat(-kInfinity);
  for (int64_t i = 0; i < count; i += lanes()) largest = hn::Max(largest, load(x + i, count - i, -kInfinity));
  return hn::GetLane(hn::MaxOfLanes(Floats(), largest));
}

float ExpShifted(float* out, const float* x, float shift, int64_t count) {
  Vector total = splat(0);
  for (int64_t i = 0; i < count; i += lanes()) {
    const Vector power = exp_negative(hn::Sub(load(x + i, count - i, -kInfinity), splat(shift)));
    store(out + i, count - i, power);
    total = hn::Add(total, power);
  }
  return sum_lanes(total);
}

void SoftCap(float* out, float* slopes, const float* x, float cap, int64_t count) {
  for (int64_t i = 0; i < count; i += lanes()) {
    const Vector in = load(x + i, count - i);
    const Vector share = hn::MulAdd(in, splat(0), hn::Tanh(Floats(), hn::Mul(in, splat(1 / cap))));
    store(out + i, count - i, hn::Mul(splat(cap), share));
    if (slopes != nullptr) store(slopes + i, count - i, hn::NegMulAdd(share, share, splat(1)));
  }
}

}  // namespace HWY_NAMESPACE
}  // namespace finetune::cpu::simd
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace finetune::cpu::simd {

HWY_EXPORT(Activate);
HWY_EXPORT(ActivateBackward);
HWY_EXPORT(Glu);
HWY_EXPORT(GluBackward);
HWY_EXPORT(Sum);
HWY_EXPORT(Dot);
HWY_EXPORT(SumSquaredDeviations);
HWY_EXPORT(Largest);
HWY_EXPORT(ExpShifted);
HWY_EXPORT(SoftCap);

float sum(const float* x, int64_t count) { return HWY_DYNAMIC_DISPATCH(Sum)(x, count); }

float dot(const float* a, const float* b, int64_t count) { return HWY_DYNAMIC_DISPATCH(Dot)(a, b, count); }

float sum_squared_deviations(const float* x, float mean, int64_t count) {
  return HWY_DYNAMIC_DISPATCH(SumSquaredDeviations)(x, mean, count);
}

float max(const float* x, int64_t count) { return HWY_DYNAMIC_DISPATCH(Largest)(x, count); }

float exp_shifted(float* out, const float* x, float shift, int64_t count) {
  return HWY_DYNAMIC_DISPATCH(ExpShifted)(out, x, shift, count);
}

void soft_cap(float* out, float* slopes, const float* x, float cap, int64_t count) {
  HWY_DYNAMIC_DISPATCH(SoftCap)(out, slopes, x, cap, count);
}

void activate(float* out, const float* x, Activation activation, int64_t count) {
  HWY_DYNAMIC_DISPATCH(Activate)(out, x, activation, count);
}

void activate_backward(float* out, const float* gradient, const float* x, Activation activation, int64_t count) {
  HWY_DYNAMIC_DISPATCH(ActivateBackward)(out, gradient, x, activation, count);
}

void glu(float* out, const float* gate, const float* up, Activation activation, int64_t count) {
  HWY_DYNAMIC_DISPATCH(Glu)(out, gate, up, activation, count);
}

void glu_backward(float* gate, float* up, const float* gradient, Activation activation, int64_t count) {
  HWY_DYNAMIC_DISPATCH(GluBackward)(gate, up, gradient, activation, count);
}

}  // namespace finetune::cpu::simd
#endif
