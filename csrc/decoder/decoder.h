// A spatial broadcast decoder (Watters et al. 2019) whose hidden layers never leave the cache.
//
// Shapes use B items, S slots, N pixels, C channels and H hidden units. With a background there are
// M = S + 1 masks, and otherwise M = S. Numbers are all float or all double, and contiguous.
#pragma once

#include <cstdint>

#include "common/isa.h"
#include "common/threads.h"

namespace occrl {

struct Decoding {
  bool wide;  // double, not float
  int64_t items, slots, pixels, channels, hidden, layers;
  const void* origins;  // [B, S, H]: the first layer at position zero, before its ReLU
  // The first layer's slopes, [H, 2], and then each further layer's matrix and bias. The last gives
  // the channels and then the mask's logit.
  const void* weights;
  const void* positions;   // [N, 2]
  const void* background;  // [B, C], which has a logit of zero; or null
  double bound;            // values become bound · tanh(value / bound), unless it is zero
  int threads;
};

// What one pass reads and writes. It skips whatever is null.
struct DecoderArrays {
  void* image;         // [B, C, N]
  void* masks;         // [B, M, N]
  const void* target;  // [B, C, N]
  void* error;         // the mean squared difference from the target

  // The last three are the gradients of the error if there is a target. Otherwise they follow from
  // the first two.
  const void *grad_image, *grad_masks;
  void *grad_origins, *grad_weights, *grad_background;
};

OCCRL_DECLARE_KERNEL(void decode(const Decoding& decoding, const DecoderArrays& arrays,
                                 Interrupt& interrupt))

}  // namespace occrl
