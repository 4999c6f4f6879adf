// The softmax over slots. Each lane holds one input, so nothing is reduced across lanes.
#pragma once

#include "common/elementary.h"
#include "slot_attention/tile.h"

namespace occrl::OCCRL_ISA {

// Turns logits, [slots, kTile], into attention in place, and adds `floor`.
template <class T>
void softmax_over_slots(T* logits, int64_t slots, const IntOf<T>* present, T floor = 0) {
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
      store(cells + s * kTile, (is_present ? load(cells + s * kTile) * inverse : Vec<T>{}) + floor);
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
