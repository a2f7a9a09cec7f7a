// Exponentials and activations. All of them pass a NaN on.
#pragma once

#include <numbers>

#include "engine/backend/cpu/simd/vector.h"
#include "engine/graph/ops.h"

HWY_BEFORE_NAMESPACE();
namespace tessera::cpu::TESSERA_ISA {

// Adding it leaves a float's nearest integer in the low bits of the sum.
inline constexpr float kRoundingMagic = 12582912.0F;

template <typename... Rest>
HWY_INLINE Floats Polynomial(Floats x, float highest, Rest... rest) {
  Floats sum = Splat(highest);
  ((sum = hn::MulAdd(sum, x, Splat(rest))), ...);
  return sum;
}

// 2^x for x <= 126, to a relative 2e-7, or 1e-4 if rough. Exactly 0 below -100, which keeps
// denormals out of later products.
template <bool kRough = false>
HWY_INLINE Floats Exp2(Floats x) {
  const Floats magic = Splat(kRoundingMagic + 127);
  const Floats shifted = hn::Add(x, magic);
  const Floats fraction = hn::Sub(x, hn::Sub(shifted, magic));
  const Floats power = hn::BitCast(kFloats, hn::ShiftLeft<23>(hn::BitCast(kInts, shifted)));
  // NOLINTBEGIN(modernize-use-std-numbers): these are minimax fits, not ln 2.
  const Floats mantissa = kRough ? Polynomial(fraction, 0.0550089F, 0.242211F, 0.693283F, 1.0F)
                                 : Polynomial(fraction, 0.00132646515F, 0.009671519F, 0.0555073399F,
                                              0.24022242F, 0.693146977F, 1.0F);
  // NOLINTEND(modernize-use-std-numbers)
  return hn::IfThenZeroElse(hn::Lt(x, Splat(-100)), hn::Mul(mantissa, power));
}

// For x <= 0.
HWY_INLINE Floats Exp(Floats x) { return Exp2(hn::Mul(x, Splat(std::numbers::log2e_v<float>))); }

// numerator / (1 + e^-x). On x86, Min and Max return their second operand if one is NaN.
HWY_INLINE Floats Logistic(Floats numerator, Floats x) {
  const Floats exponent = hn::Min(Splat(80), hn::Mul(x, Splat(-std::numbers::log2e_v<float>)));
  return hn::Div(numerator, hn::Add(Splat(1), Exp2(exponent)));
}

HWY_INLINE Floats Tanh(Floats x) { return hn::Sub(Logistic(Splat(2), hn::Add(x, x)), Splat(1)); }

template <Activation kActivation>
HWY_INLINE Floats Activate(Floats x) {
  if constexpr (kActivation == Activation::kRelu) {
    return hn::Max(Zeros(), x);
  } else if constexpr (kActivation == Activation::kGelu) {
    // max(x, 0) - |x| Phi(-|x|), with a minimax fit of log2 Phi that is off by 6e-7 at most.
    const Floats a = hn::Abs(x);
    const Floats tail = Exp2(Polynomial(a, -0.000492443976F, 0.00722928422F, -0.0522202599F,
                                        -0.459526698F, -1.15101804F, -1.00000327F));
    return hn::NegMulAdd(a, tail, hn::Max(Zeros(), x));
  } else if constexpr (kActivation == Activation::kGeluTanh) {
    constexpr float kSlope = 1.59576912F;  // 2 sqrt(2 / pi)
    return Logistic(x, hn::Mul(x, Polynomial(hn::Mul(x, x), kSlope * 0.044715F, kSlope)));
  } else if constexpr (kActivation == Activation::kSilu) {
    return Logistic(x, x);
  } else if constexpr (kActivation == Activation::kSigmoid) {
    return Logistic(Splat(1), x);
  } else if constexpr (kActivation == Activation::kTanh) {
    return Tanh(x);
  } else {
    return x;
  }
}

// Calls `body.template operator()<activation>()`.
template <typename Body>
HWY_INLINE void WithActivation(Activation activation, const Body& body) {
  constexpr int kCount = static_cast<int>(Activation::kTanh) + 1;
  WithCount<kCount>(static_cast<int>(activation) + 1, [&]<int kNumber>() {
    body.template operator()<static_cast<Activation>(kNumber - 1)>();
  });
}

// `from` may be `to`.
void ActivateRow(Activation activation, const float* from, float* to, int count);

}  // namespace tessera::cpu::TESSERA_ISA
HWY_AFTER_NAMESPACE();
