// Small scratch matrices with rows of whole vectors, and their product.
#pragma once

#include <vector>

#include "common/simd.h"

namespace occrl::OCCRL_ISA {

// Starts as zeros.
template <class T>
class Grid {
 public:
  Grid(int64_t rows, int64_t width)
      : stride((width + kLanes<T> - 1) / kLanes<T> * kLanes<T>),
        cells_(rows * stride / kLanes<T>) {}

  T* operator[](int64_t row) { return reinterpret_cast<T*>(cells_.data()) + row * stride; }
  const T* operator[](int64_t row) const {
    return reinterpret_cast<const T*>(cells_.data()) + row * stride;
  }
  void clear() { std::fill(cells_.begin(), cells_.end(), Vec<T>{}); }

  const int64_t stride;

 private:
  std::vector<Vec<T>> cells_;
};

// Copies `count` elements, and fills the rest of the last vector with zeros.
template <class T>
OCCRL_INLINE void copy_padded(const T* source, int64_t count, T* target) {
  int64_t i = 0;
  for (; i + kLanes<T> <= count; i += kLanes<T>) store(target + i, load(source + i));
  if (i < count) store(target + i, load_first(source + i, static_cast<int>(count - i)));
}

// Copies exactly `count` elements, without the cost of a call.
template <class T>
OCCRL_INLINE void copy_exactly(const T* source, int64_t count, T* target) {
  if (count < kLanes<T>) return void(std::copy_n(source, count, target));
  const int64_t last = count - kLanes<T>;
  for (int64_t i = 0; i < last; i += kLanes<T>) store(target + i, load(source + i));
  store(target + last, load(source + last));
}

template <class T>
void copy_rows(const Grid<T>& grid, int64_t rows, int64_t width, T* target, int64_t stride) {
  for (int64_t row = 0; row < rows; ++row) copy_exactly(grid[row], width, target + row * stride);
}

// The left side of a product. Its elements are broadcast one by one, so any strides will do.
template <class T>
struct Scalars {
  const T* data;
  int64_t rows, depth, row_stride, depth_stride;
};

enum class Into { kReplace, kAdd };

// Keeps a block of kRows by kVectors of the product in registers, and moves it along the rows.
template <int kRows, int kVectors, class T>
void multiply_rows(const Scalars<T>& left, const T* right, T* out, int64_t width, int64_t stride,
                   Into into) {
  constexpr int kStep = kVectors * kLanes<T>;
  const auto [data, rows, depth, row_stride, depth_stride] = left;
  for (; width >= kStep; width -= kStep, right += kStep, out += kStep) {
    Vec<T> sums[kRows][kVectors] = {};
    for (int64_t k = 0; k < depth; ++k) {
#pragma GCC unroll 8
      for (int r = 0; r < kRows; ++r) {
        const Vec<T> factor = splat(data[r * row_stride + k * depth_stride]);
#pragma GCC unroll 4
        for (int c = 0; c < kVectors; ++c) {
          sums[r][c] += factor * load(right + k * stride + c * kLanes<T>);
        }
      }
    }
#pragma GCC unroll 8
    for (int r = 0; r < kRows; ++r) {
#pragma GCC unroll 4
      for (int c = 0; c < kVectors; ++c) {
        T* cell = out + r * stride + c * kLanes<T>;
        store(cell, into == Into::kAdd ? load(cell) + sums[r][c] : sums[r][c]);
      }
    }
  }
  if constexpr (kVectors > 1) {
    if (width > 0) multiply_rows<kRows, kVectors / 2>(left, right, out, width, stride, into);
  }
}

// `left @ right`, where the rows of `right` and `out` are `stride` long, in whole vectors.
template <class T>
void multiply(Scalars<T> left, const T* right, Into into, T* out, int64_t stride) {
  // Twelve sums and their operands fill the sixteen registers of x86.
  constexpr decltype(&multiply_rows<1, 4, T>) kByRows[] = {
      multiply_rows<1, 4, T>, multiply_rows<2, 4, T>, multiply_rows<3, 4, T>,
      multiply_rows<4, 2, T>, multiply_rows<5, 2, T>, multiply_rows<6, 2, T>};
  int64_t row = 0;
  if constexpr (kVectorBytes == 64) {
    // With rows of one vector, it takes more of them to keep the multipliers busy.
    for (; stride == kLanes<T> && row + 8 <= left.rows;
         row += 8, left.data += 8 * left.row_stride) {
      multiply_rows<8, 1>(left, right, out + row * stride, stride, stride, into);
    }
  }
  while (row < left.rows) {
    const int64_t remaining = left.rows - row;
    const int64_t count = remaining <= 6 ? remaining : remaining <= 9 ? 4 : 6;
    kByRows[count - 1](left, right, out + row * stride, stride, stride, into);
    left.data += count * left.row_stride;
    row += count;
  }
}

template <class T>
void multiply(const Scalars<T>& left, const T* right, Into into, Grid<T>& out) {
  multiply(left, right, into, out[0], out.stride);
}

template <class T>
void multiply(const Scalars<T>& left, const Grid<T>& right, Into into, Grid<T>& out) {
  multiply(left, right[0], into, out);
}

}  // namespace occrl::OCCRL_ISA
