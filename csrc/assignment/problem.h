// What every assignment solver is given, and where its results go.
#pragma once

#include <algorithm>
#include <cstdint>
#include <limits>

#include "common/batch.h"

namespace occrl {

// A read-only view of one problem's costs. Strides are in bytes.
struct Matrix {
  static constexpr int64_t kMaxSide = int64_t{1} << 28;

  const char* data;
  DType dtype;
  int64_t rows, cols;
  int64_t row_stride, col_stride;

  static Matrix of(const Batch& batch, int64_t index) {
    return {batch.problem(index), batch.dtype,      batch.shape[0],
            batch.shape[1],       batch.strides[0], batch.strides[1]};
  }
  Matrix transposed() const { return {data, dtype, cols, rows, col_stride, row_stride}; }
  Matrix band(int64_t first_row, int64_t count) const {
    return {cell(first_row, 0), dtype, count, cols, row_stride, col_stride};
  }
  const char* cell(int64_t row, int64_t col) const {
    return data + row * row_stride + col * col_stride;
  }
  double value(int64_t row, int64_t col) const {
    return visit_dtype(
        dtype, [&](auto element) { return read<double, decltype(element)>(cell(row, col)); });
  }
};

// Where results go, with -1 for no partner. Either may be null.
struct Assignment {
  int64_t* col_of_row;
  int64_t* row_of_col;

  Assignment transposed() const { return {row_of_col, col_of_row}; }
  void clear(int64_t rows, int64_t cols) const {
    if (col_of_row) std::fill_n(col_of_row, rows, -1);
    if (row_of_col) std::fill_n(row_of_col, cols, -1);
  }
  void pair(int64_t row, int64_t col) const {
    if (col_of_row) col_of_row[row] = col;
    if (row_of_col) row_of_col[col] = row;
  }
};

struct AssignOptions {
  bool maximize = false;
  // Forbid non-finite cells and clamp counts, instead of failing.
  bool avoid = false;
  // Rows may stay unmatched: set with `avoid`, and with a limit.
  bool partial = false;
  // The highest cost of a pair, after negation for `maximize`.
  double limit = std::numeric_limits<double>::infinity();
  // Null, or a limit for each problem, before that negation.
  const double* limits = nullptr;
  // Compute in double even for narrower input.
  bool widen = false;

  double sign() const { return maximize ? -1 : 1; }
  double limit_of(int64_t index) const { return limits ? sign() * limits[index] : limit; }
};

}  // namespace occrl
