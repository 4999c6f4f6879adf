// Linear assignment on the CPU: the entry points.
#pragma once

#include <cstdint>
#include <limits>

#include "common/batch.h"
#include "common/isa.h"
#include "common/threads.h"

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
  const char* cell(int64_t row, int64_t col) const {
    return data + row * row_stride + col * col_stride;
  }
};

// Where results go, with -1 for no partner. Either may be null.
struct Assignment {
  int64_t* col_of_row;
  int64_t* row_of_col;

  Assignment transposed() const { return {row_of_col, col_of_row}; }
};

struct AssignOptions {
  bool maximize = false;
  // Forbid non-finite cells and clamp counts, instead of failing.
  bool avoid = false;
  // Rows may stay unmatched: set with `avoid`, and with a limit.
  bool partial = false;
  // The highest cost of a pair, after negation for `maximize`.
  double limit = std::numeric_limits<double>::infinity();
  // Compute in double even for narrower input.
  bool widen = false;
};

// `num_rows` and `num_cols` are null or hold a count for each problem. `out` is [count, rows] and
// [count, cols].
OCCRL_DECLARE_KERNEL(void assign_batch(const Batch& costs, const int64_t* num_rows,
                                       const int64_t* num_cols, Assignment out,
                                       const AssignOptions& options, int threads,
                                       Interrupt& interrupt, FirstFailure& failure))

OCCRL_DECLARE_KERNEL(void assign_list(const Matrix* costs, const Assignment* out, int64_t count,
                                      const AssignOptions& options, int threads,
                                      Interrupt& interrupt, FirstFailure& failure))

OCCRL_DECLARE_KERNEL(Status assign_one(const Matrix& cost, Assignment out,
                                       const AssignOptions& options, Interrupt& interrupt))

}  // namespace occrl
