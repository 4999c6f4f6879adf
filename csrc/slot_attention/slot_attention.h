// Slot attention (Locatello et al. 2020) in one pass over the inputs, forward and backward.
//
// Shapes use B items, N inputs, S slots, and the widths D of keys and E of values. Numbers are all
// float or all double. Arrays are contiguous unless they are `Rows`.
#pragma once

#include <cstdint>
#include <optional>
#include <vector>

#include "common/isa.h"
#include "common/threads.h"

namespace occrl {

// [B, rows, width], with contiguous rows. Strides count elements.
struct Rows {
  const void* data;
  int64_t item_stride, row_stride, rows, width;

  template <class T>
  const T* row(int64_t item, int64_t index) const {
    return static_cast<const T*>(data) + item * item_stride + index * row_stride;
  }
};

// Applied to each row as it is read. `width` is that of the rows, or zero for no norm.
struct LayerNorm {
  const void *weight, *bias;
  int64_t width;
  double eps;
  void* statistics;  // [B, 3, N], as `measure_inputs` leaves them
};

struct AttentionInputs {
  bool wide;  // double, not float
  int64_t items;
  Rows keys;
  std::optional<Rows> values;  // the keys, if absent
  LayerNorm norm;              // of the keys
  const uint8_t* mask;         // [B, N], or null
  int threads;
};

struct AttentionQueries {
  Rows queries;
  double scale, eps;
  const void* logit_bias;  // [B, S], added to each slot's scaled logits; or null
};

struct AttentionResults {
  void* updates;    // [B, S, E]
  void* totals;     // [B, S]: each slot's weights, summed over the inputs
  void* attention;  // [B, S, N], or null
};

// The gradient of the keys is `coefficients[:, :S].mT @ directions[:, :S]`, and that of the values
// is the same product of the other halves. Both factors are null if neither gradient is wanted.
struct AttentionGradients {
  const void* updates;    // [B, S, E]
  const void* attention;  // [B, S, N], or null
  void* queries;          // [B, S, D]
  void* logit_bias;       // [B, S], null if the queries have none
  void* coefficients;     // [B, 2S, N]
  void* directions;       // [B, 2S, max(D, E)]
};

struct GradientFactors {
  Rows coefficients, directions;
};

// Fills the statistics of the norm.
OCCRL_DECLARE_KERNEL(void measure_inputs(const AttentionInputs& inputs, Interrupt& interrupt))

OCCRL_DECLARE_KERNEL(void attend(const AttentionInputs& inputs, const AttentionQueries& queries,
                                 const AttentionResults& results, Interrupt& interrupt))

OCCRL_DECLARE_KERNEL(void attend_backward(
    const AttentionInputs& inputs, const AttentionQueries& queries, const AttentionResults& results,
    const AttentionGradients& gradients, Interrupt& interrupt))

// A round of Sinkhorn attention, which has no values of its own. `weigh`, [D], gives the logits of
// the inputs' weights. A slot's attention sums to 1, and so does its total, unless no input is
// present. The factors have 2S + 1 rows, and `grad_weigh`, [B, D], has each item's part.
OCCRL_DECLARE_KERNEL(void transport(const AttentionInputs& inputs, const AttentionQueries& queries,
                                    const void* weigh, const AttentionResults& results,
                                    Interrupt& interrupt))

OCCRL_DECLARE_KERNEL(void transport_backward(const AttentionInputs& inputs,
                                             const AttentionQueries& queries, const void* weigh,
                                             const AttentionGradients& gradients, void* grad_weigh,
                                             Interrupt& interrupt))

// Sums the products of all the factors, and takes that back through the layer norm. Writes the
// gradient of the keys, [B, N, D] or null, and those of the weight and bias, [2, norm.width].
OCCRL_DECLARE_KERNEL(void input_gradient(const AttentionInputs& inputs,
                                         const std::vector<GradientFactors>& factors,
                                         void* grad_keys, void* grad_norm, Interrupt& interrupt))

}  // namespace occrl
