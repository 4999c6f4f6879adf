// The softmax over slots. Each lane holds one input, so nothing is reduced across lanes.
#pragma once

#include "slot_attention/tile.h"

namespace occrl::OCCRL_ISA {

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

// Turns logits, [slots, kTile], into attention in place.
template <class T>
void softmax_over_slots(T* logits, int64_t slots, const IntOf<T>* present) {
  for (int n = 0; n < kTile; n += kLanes<T>) {
    T* cells = logits + n;
    Vec<T> largest = splat(-kInf<T>), sum{};
    for (int64_t s = 0; s < slots; ++s) largest = vmax(largest, load(cells + s * kTile));
    for (int64_t s = 0; s < slots; ++s) {
      const Vec<T> share = exp_nonpositive(load(cells + s * kTile) - largest);
      store(cells + s * kTile, share);
      sum += share;
    }
    const Vec<T> inverse = 1 / sum;
    const Mask<T> is_present = load(present + n) != 0;
    for (int64_t s = 0; s < slots; ++s) {
      store(cells + s * kTile, is_present ? load(cells + s * kTile) * inverse : Vec<T>{});
    }
  }
}

// Turns the gradient of the attention, [slots, kTile], into that of the logits in place.
template <class T>
void softmax_backward(const T* attention, T* grad, int64_t slots, const IntOf<T>* present) {
  for (int n = 0; n < kTile; n += kLanes<T>) {
    const int64_t end = n + slots * kTile;
    Vec<T> expected{};
    for (int64_t i = n; i < end; i += kTile) expected += load(attention + i) * load(grad + i);
    const Mask<T> is_present = load(present + n) != 0;
    for (int64_t i = n; i < end; i += kTile) {
      store(grad + i, is_present ? load(attention + i) * (load(grad + i) - expected) : Vec<T>{});
    }
  }
}

}  // namespace occrl::OCCRL_ISA
