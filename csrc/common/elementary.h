// The square root, the exponential and the logarithm of vectors.
#pragma once

#include <cmath>

#include "common/simd.h"

namespace occrl::OCCRL_ISA {

template <class V>
OCCRL_INLINE V vsqrt(V v) {
#ifdef OCCRL_32_BYTES
  if constexpr (std::is_same_v<V, Vec<float>>) return _mm256_sqrt_ps(v);
#endif
  for (int lane = 0; lane < kLanes<LaneOf<V>>; ++lane) v[lane] = std::sqrt(v[lane]);
  return v;
}

// exp(x) for x <= 0. NaN stays NaN, and results too small for a normal float are zero.
OCCRL_INLINE Vec<float> exp_nonpositive(Vec<float> x) {
  // Adding 1.5 * 2^23 rounds to an integer, and leaves it in the low bits, here with the bias of an
  // exponent. ln 2 is split so that its product with that integer is exact.
  constexpr float kRound = 12582912.0f + 127, kLn2High = 0.693359375f, kLn2Low = -2.12194440e-4f;
  const Vec<float> rounded = x * 1.44269504f + kRound, power = rounded - kRound;
  const Vec<float> r = x - power * kLn2High - power * kLn2Low;
  Vec<float> series = splat(1.0f / 5040);
  for (const float term : {1.0f / 720, 1.0f / 120, 1.0f / 24, 1.0f / 6, 0.5f, 1.0f, 1.0f}) {
    series = series * r + term;
  }
  return x < -87.0f ? Vec<float>{} : series * (Vec<float>)((Vec<uint32_t>)rounded << 23);
}

OCCRL_INLINE Vec<double> exp_nonpositive(Vec<double> x) {
  for (int lane = 0; lane < kLanes<double>; ++lane) x[lane] = std::exp(x[lane]);
  return x;
}

// exp(x) for x <= 0, as a term of a sum that holds exp(0). Its error is small beside 1, though not
// beside a tiny result, and it takes two thirds of the instructions. NaN stays NaN.
OCCRL_INLINE Vec<float> exp_term(Vec<float> x) {
  constexpr float kRound = 12582912.0f + 127, kLog2E = 1.44269504f;
  x = -80.0f > x ? splat(-80.0f) : x;
  const Vec<float> rounded = x * kLog2E + kRound, r = x * kLog2E - (rounded - kRound);
  // The minimax polynomial of 2^r from -1/2 to 1/2, with a relative error of 1e-7.
  Vec<float> series = splat(1.32647296e-3f);
  for (const float term : {9.67151299e-3f, 5.55073358e-2f, 0.240222424f, 0.693147004f, 1.0f}) {
    series = series * r + term;
  }
  return series * (Vec<float>)((Vec<uint32_t>)rounded << 23);
}

OCCRL_INLINE Vec<double> exp_term(Vec<double> x) { return exp_nonpositive(x); }

// log(x) for a positive, finite and normal x. Anything else gives some finite number.
OCCRL_INLINE Vec<float> log_normal(Vec<float> x) {
  // x = m * 2^power with m between the roots of 1/2 and of 2, and log m = 2 atanh(s).
  constexpr uint32_t kRootOfHalf = 0x3f3504f3, kMantissa = (1 << 23) - 1;
  const Vec<uint32_t> moved = (Vec<uint32_t>)x - kRootOfHalf;
  const Vec<float> power = __builtin_convertvector((Vec<int32_t>)moved >> 23, Vec<float>);
  const auto m = (Vec<float>)((moved & kMantissa) + kRootOfHalf);
  const Vec<float> s = (m - 1) / (m + 1), square = s * s;
  Vec<float> series = splat(2.0f / 9);
  for (const float term : {2.0f / 7, 2.0f / 5, 2.0f / 3, 2.0f}) series = series * square + term;
  return power * 0.693147181f + series * s;
}

OCCRL_INLINE Vec<double> log_normal(Vec<double> x) {
  for (int lane = 0; lane < kLanes<double>; ++lane) x[lane] = std::log(x[lane]);
  return x;
}

}  // namespace occrl::OCCRL_ISA
