// Sets aside the rows and columns that hold nothing but the highest cost: padding, and objects
// whose every pair is gated or over the limit. They can take whatever the others leave. Left in,
// they make every search long, and carry a huge cost into the prices.
#pragma once

#include <numeric>
#include <optional>
#include <vector>

#include "assignment/partial_assignment.h"

namespace occrl::OCCRL_ISA {

struct Core {
  std::vector<int> rows, cols;
};

// The other rows and columns, if some rows would have to take such columns. Some row is free.
template <class Real>
std::optional<Core> find_core(const PartialAssignment<Real>& assignment, InterruptCheck& check) {
  constexpr int W = kLanes<Real>;
  const Dense<Real>& cost = assignment.cost;
  const auto highest_in = [&](int row) {
    Vec<Real> highest = load(cost.row(row) + cost.cols - W);
    for (int col = 0; col + W < cost.cols; col += W)
      highest = vmax(highest, load(cost.row(row) + col));
    return fold_max(highest)[0];
  };
  const Real ceiling = highest_in(assignment.free_rows[0]), *const first =
                                                                cost.row(assignment.free_rows[0]);
  const size_t enough = cost.cols - cost.rows + 1 + cost.rows / 32;
  if (ceiling == kInf<Real> || size_t(std::count(first, first + cost.cols, ceiling)) < enough)
    return {};
  std::vector<int> idle(cost.cols);
  std::iota(idle.begin(), idle.end(), 0);
  Core core;
  for (int row = 0; row < cost.rows; ++row) {
    if (highest_in(row) > ceiling || check.interrupted_after(cost.cols)) return {};
    if (assignment.row_least[row] == ceiling) continue;
    core.rows.push_back(row);
    size_t kept = 0;
    for (const int col : idle) idle[kept] = col, kept += cost.row(row)[col] == ceiling;
    if (kept < enough) return {};
    idle.resize(kept);
  }
  idle.push_back(cost.cols);
  for (int col = 0, next = 0; col < cost.cols; ++col) {
    if (col == idle[next]) {
      ++next;
    } else {
      core.cols.push_back(col);
    }
  }
  return core;
}

}  // namespace occrl::OCCRL_ISA
