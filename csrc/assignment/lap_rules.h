// Where lap.lapjv's contract differs from the solvers': it refuses no costs, and it gives a total.
#pragma once

#include <cmath>
#include <vector>

#include "assignment/problem.h"

namespace occrl::lap {

// A copy of `cost` in `cells`, in which -inf has become the least finite number.
inline Matrix bounded_below(const Matrix& cost, std::vector<double>& cells) {
  cells.resize(cost.rows * cost.cols);
  for (int64_t row = 0; row < cost.rows; ++row) {
    for (int64_t col = 0; col < cost.cols; ++col) {
      const double value = cost.value(row, col);
      cells[row * cost.cols + col] = std::max(value, std::numeric_limits<double>::lowest());
    }
  }
  const auto* data = reinterpret_cast<const char*>(cells.data());
  constexpr int64_t kStep = sizeof(double);
  return {data, DType::kFloat64, cost.rows, cost.cols, cost.cols * kStep, kStep};
}

// Gives each unmatched row the first unmatched column whose cost `accepts` takes.
template <class Accepts>
void pair_the_rest(const Matrix& cost, Assignment out, Accepts accepts) {
  const auto rows_left = std::count(out.col_of_row, out.col_of_row + cost.rows, -1);
  if (cost.rows - rows_left == std::min(cost.rows, cost.cols)) return;
  std::vector<int64_t> spare;
  spare.reserve(cost.cols);
  for (int64_t col = 0; col < cost.cols; ++col) {
    if (out.row_of_col[col] < 0) spare.push_back(col);
  }
  visit_dtype(cost.dtype, [&](auto element) {
    for (int64_t row = 0; row < cost.rows; ++row) {
      if (out.col_of_row[row] >= 0) continue;
      const auto found = std::find_if(spare.begin(), spare.end(), [&](int64_t col) {
        return accepts(read<double, decltype(element)>(cost.cell(row, col)));
      });
      if (found != spare.end()) out.pair(row, *found), spare.erase(found);
    }
  });
}

// Adds the next `count` values in the order of numpy's pairwise sum, so that a total equals lap's
// to the last bit.
template <class Next>
double pairwise_sum(int64_t count, Next& next) {
  constexpr int kWays = 8, kBlock = 128;
  if (count > kBlock) {
    const int64_t half = count / (2 * kWays) * kWays;
    const double first = pairwise_sum(half, next);
    return first + pairwise_sum(count - half, next);
  }
  double way[kWays] = {};
  for (; count >= kWays; count -= kWays) {
    for (double& sum : way) sum += next();
  }
  double sum = ((way[0] + way[1]) + (way[2] + way[3])) + ((way[4] + way[5]) + (way[6] + way[7]));
  for (; count > 0; --count) sum += next();
  return sum;
}

inline double total(const Matrix& cost, const int64_t* col_of_row) {
  const auto matched = [](int64_t col) { return col >= 0; };
  int64_t row = -1;
  auto next = [&] {
    while (!matched(col_of_row[++row])) {
    }
    return cost.value(row, col_of_row[row]);
  };
  return pairwise_sum(std::count_if(col_of_row, col_of_row + cost.rows, matched), next);
}

}  // namespace occrl::lap
