// Linear assignment of stored cells, and of nearby points and boxes: the entry points.
#pragma once

#include "assignment/problem.h"
#include "common/threads.h"

namespace occrl {

// Entries in any order. Those of one cell add up.
struct SparseMatrix {
  int64_t rows, cols;
  int64_t used_rows, used_cols;  // The rest is padding.
  int64_t size;                  // of `cols_of` and `values`
  // Each entry's row or, if `compressed`, rows + 1 places where the rows' entries start.
  const void* rows_of;
  const void* cols_of;
  const void* values;
  bool compressed, wide_indices, wide_values;  // Wide is 64 bits, and narrow is 32.
};

void assign_sparse(const SparseMatrix* costs, const Assignment* out, int64_t count,
                   const AssignOptions& options, int threads, Interrupt& interrupt,
                   FirstFailure& failure);

// Each row of a matrix is a point, or a box x1, y1, x2, y2. Both have as many columns.
struct Frames {
  Matrix first, second;
};

// The limits are squared distances, or 1 - IoU. kInvalid stands for a coordinate that is not
// finite, and for an inverted box.
void assign_nearby(const Frames* frames, bool boxes, const Assignment* out, int64_t count,
                   const AssignOptions& options, int threads, Interrupt& interrupt,
                   FirstFailure& failure);

}  // namespace occrl
