// The slots' side of the module: all that lies between two passes over the inputs.
//
// There are R rounds of B * S slots of width D. Numbers are all float or all double, and arrays are
// contiguous. occrl/attention/_layout.py describes the weights and the tapes.
#pragma once

#include <cstdint>
#include <vector>

#include "common/isa.h"
#include "common/threads.h"

namespace occrl {

constexpr int kSlotBlock = 16;

struct Layout {
  int64_t dim, hidden_dim;
  int64_t query_gain, query_shift, query_bias, key_bias, value_bias, update_bias, state_bias,
      mlp_gain, mlp_shift, hidden_bias, output_bias, input_norm;
  int64_t to_query, to_key, to_value, from_update, from_state, to_hidden, to_output, weight_count;
  int64_t state, normed_state, query, mean, update, gates, mixed, normed_mixed, hidden, tape_rows;
};

struct Slots {
  bool wide;  // double, not float
  int64_t rounds, count, tape_stride;
  Layout layout;
  const void* weights;
  void* tape;
  const void* totals;  // [R, B * S]
  double scale, query_eps, mlp_eps;
  int threads;

  int64_t blocks() const { return (count + kSlotBlock - 1) / kSlotBlock; }
  int64_t bytes(int64_t tape_rows) const { return tape_rows * tape_stride * (wide ? 8 : 4); }
};

struct SlotValues {
  void* slots;        // [B * S, D], changed in place
  const void* means;  // [R, B * S, D]
  void* queries;      // [R, B * S, D], with the keys' projection folded in
  void* logit_bias;   // [R, B * S]
};

// These are one round's.
struct SlotGradients {
  void* slots;  // changed in place
  void* means;
  const void* queries;
  const void* logit_bias;  // or null
  void* tape;
};

// out = left @ right.T, for rows of the tapes; or, if `right` is null, the sums of the left rows.
struct TapeProduct {
  void* out;
  const void *left, *right;
  int64_t rows, columns;
};

struct TapeProducts {
  bool wide;
  std::vector<TapeProduct> products;
  int64_t depth, stride;  // The depth is a multiple of kSlotBlock.
  int threads;
};

// Ends the round before `round`, if there is one, and makes the queries of `round`, if it exists.
OCCRL_DECLARE_KERNEL(void update_slots(const Slots& slots, int64_t round, const SlotValues& values,
                                       Interrupt& interrupt))

// Goes back through what `update_slots` did, but not into a round before `first`.
OCCRL_DECLARE_KERNEL(void update_slots_backward(const Slots& slots, int64_t round, int64_t first,
                                                const SlotGradients& gradients,
                                                Interrupt& interrupt))

OCCRL_DECLARE_KERNEL(void multiply_tapes(const TapeProducts& call, Interrupt& interrupt))

}  // namespace occrl
