// Linear assignment of dense costs on the CPU: the entry points.
#pragma once

#include "assignment/problem.h"
#include "common/isa.h"
#include "common/threads.h"

namespace occrl {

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

// `col_of_row` and `row_duals` are [count, rows], and `col_duals` is [count, cols].
OCCRL_DECLARE_KERNEL(void assign_with_duals(const Batch& costs, bool maximize, int64_t* col_of_row,
                                            double* row_duals, double* col_duals, int threads,
                                            Interrupt& interrupt, FirstFailure& failure))

// The `k` best matchings, best first: `col_of_row` is [count, k, rows], and `totals` is [count, k].
OCCRL_DECLARE_KERNEL(void rank_matchings(const Batch& costs, bool maximize, int64_t k,
                                         int64_t* col_of_row, double* totals, int threads,
                                         Interrupt& interrupt, FirstFailure& failure))

}  // namespace occrl
