// A copy of one problem's costs in a block's shared memory. Its rows run along the longer side,
// however the caller's array lies, and any thread can read any of them quickly.
#pragma once

#include "cuda/problems.h"

namespace occrl::cuda {

struct StagedMatrix {
  Span<float> values;
  int row_stride, col_stride;
  int rows, cols;

  // With an odd stride, the neighbours in a column fall in different banks, as those in a row do.
  static OCCRL_HOST_DEVICE StagedMatrix take(Arena& memory, int rows, int cols) {
    return {memory.take<float>(rows * (cols | 1)), cols | 1, 1, rows, cols};
  }

  constexpr StagedMatrix transposed() const { return {values, col_stride, row_stride, cols, rows}; }
  constexpr int cell(int row, int col) const { return row * row_stride + col * col_stride; }
};

template <int N>
OCCRL_DEVICE void load(const StagedMatrix& cost, const int (&cells)[N], float (&values)[N]) {
  OCCRL_UNROLL
  for (int k = 0; k < N; ++k) values[k] = cost.values[cells[k]];
}

// The costs were adjusted as they were copied.
struct StagedReading {
  static constexpr bool kHasHuge = false;

  OCCRL_DEVICE float operator()(float staged) const { return staged; }
};

// In place of the column of a row that has several cheapest ones, or only forbidden ones.
constexpr int kTied = -1;

// Finds every row's least cost and its column, with a warp for each row. Returns how many of this
// lane's cells are at `ceiling`.
OCCRL_DEVICE int find_cheapest(const Block& block, const StagedMatrix& cost, float ceiling,
                               Span<float> least, Span<int> cheapest_col) {
  const Warp<32> warp;
  int at_ceiling = 0;
  for (int row = warp.index_in_block(); row < cost.rows; row += block.size() / warp.size()) {
    count_step();
    Tagged<float> own;
    float second = kInf<float>;
    for_each(warp, cost.cols, [&](int col) {
      const float value = cost.values[cost.cell(row, col)];
      at_ceiling += value == ceiling;
      second = lesser(second, greater(own.value, value));
      own.offer(value, col);
    });
    const Tagged<float> cheapest = warp.least(own);
    const bool tied = warp.any((own.tag == cheapest.tag ? second : own.value) == cheapest.value);
    if (warp.lane() == 0) {
      least.set(row, cheapest.value);
      cheapest_col.set(row, tied ? kTied : static_cast<int>(cheapest.tag));
    }
  }
  return at_ceiling;
}

}  // namespace occrl::cuda
