// Products of small matrices, which hand each vector of the result on while it is in a register.
#pragma once

#include "common/simd.h"

namespace occrl::OCCRL_ISA {

template <int kRows, int kVectors, class T, class Left, class Finish>
OCCRL_INLINE void product_block(int64_t row, int64_t column, int64_t depth, Left left,
                                const T* right, int64_t stride, Finish finish) {
  Vec<T> sums[kRows][kVectors] = {};
  right += column;
  for (int64_t k = 0; k < depth; ++k, right += stride) {
#pragma GCC unroll 8
    for (int r = 0; r < kRows; ++r) {
      const Vec<T> factor = splat(left(row + r, k));
#pragma GCC unroll 2
      for (int c = 0; c < kVectors; ++c) sums[r][c] += factor * load(right + c * kLanes<T>);
    }
  }
#pragma GCC unroll 8
  for (int r = 0; r < kRows; ++r) {
#pragma GCC unroll 2
    for (int c = 0; c < kVectors; ++c) finish(row + r, column + c * kLanes<T>, sums[r][c]);
  }
}

// Multiplies `left(row, k)` by `right`, whose rows are `width` long, in whole vectors. It calls
// `finish(row, column, vector)` with each part of the result.
template <class T, class Left, class Finish>
[[gnu::noinline]] void product(int64_t rows, int64_t depth, int64_t width, Left left,
                               const T* right, Finish finish) {
  // The sums and their operands must fit in the registers, of which AVX-512 has twice as many.
  constexpr int W = kLanes<T>, kMost = kVectorBytes == 64 ? 8 : 6;
  int64_t row = 0;
  const auto strip = [&](auto count) {
    constexpr int kRows = decltype(count)::value;
    int64_t column = 0;
    for (; column + 2 * W <= width; column += 2 * W) {
      product_block<kRows, 2>(row, column, depth, left, right, width, finish);
    }
    if (column < width) product_block<kRows, 1>(row, column, depth, left, right, width, finish);
    row += kRows;
  };
  while (rows - row == kMost || rows - row >= kMost + 4)
    strip(std::integral_constant<int, kMost>{});
  while (rows - row >= 4) strip(std::integral_constant<int, 4>{});
  while (row < rows) strip(std::integral_constant<int, 1>{});
}

// The dot products of one row with each of `count` others. Both numbers fill whole vectors.
template <class T>
void dot_each(const T* row, const T* others, int64_t count, int64_t width, T start, T* out) {
  constexpr int W = kLanes<T>;
  for (int64_t first = 0; first < count; first += W, others += W * width) {
    Vec<T> sums[W] = {};
    for (int64_t column = 0; column < width; column += W) {
      const Vec<T> factor = load(row + column);
#pragma GCC unroll 16
      for (int i = 0; i < W; ++i) sums[i] += factor * load(others + i * width + column);
    }
    store(out + first, sum_each(sums) + start);
  }
}

}  // namespace occrl::OCCRL_ISA
