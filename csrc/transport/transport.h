// Assignment in which a column may take several rows, and between whole clouds of points.
#pragma once

#include "assignment/problem.h"
#include "common/isa.h"
#include "common/threads.h"

namespace occrl {

// Each problem's `capacities` has a number for each of its columns, from 0 to its number of rows.
OCCRL_DECLARE_KERNEL(void assign_with_capacities(
    const Matrix* costs, const int64_t* const* capacities, const Assignment* out, int64_t count,
    const AssignOptions& options, int threads, Interrupt& interrupt, FirstFailure& failure))

// Each row of `first` and `second` is a point. It matches the fewer, by squared distance.
// kInvalid stands for a coordinate that is not finite.
OCCRL_DECLARE_KERNEL(Status assign_clouds(const Matrix& first, const Matrix& second, Assignment out,
                                          Interrupt& interrupt))

}  // namespace occrl
