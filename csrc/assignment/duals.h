// The optimal duals of a problem, and the k best matchings, which start from them.
#pragma once

#include <numeric>

#include "assignment/dense_solver.h"
#include "assignment/ranking.h"

namespace occrl::OCCRL_ISA {

// Makes the highest price zero. The unmatched columns have it, but for rounding.
inline void normalise_prices(const PartialAssignment<double>& solved, double* price) {
  const int cols = solved.cost.cols;
  const double highest = *std::max_element(solved.price, solved.price + cols);
  std::fill_n(price, cols, 0);
  for (int row = 0; row < solved.cost.rows; ++row) {
    price[solved.col_of_row[row]] = solved.price[solved.col_of_row[row]] - highest;
  }
}

// `out` holds -1 beforehand, and the duals zero.
inline Status solve_with_duals(const Matrix& source, double sign, Assignment out, double* row_duals,
                               double* col_duals, InterruptCheck& check) {
  if (source.rows > source.cols) {
    return solve_with_duals(source.transposed(), sign, out.transposed(), col_duals, row_duals,
                            check);
  }
  if (source.rows == 0) return Status::kOk;
  Arena memory;
  DenseSolver<double> solver(check);
  OwnedDense<double> cost = copy_dense<double>(source, {sign}, memory, check);
  Status status = solver.solve(cost, ScalingMode::kNone, Goal::kPrices);
  const bool lost_precision = status == Status::kPrecisionLoss;
  if (lost_precision) {
    rescale_big_m(cost, check);
    status = solver.solve(cost, ScalingMode::kRescaled, Goal::kPrices);
  }
  if (status != Status::kOk) return status;
  const std::vector<int32_t> partners(solver.result().col_of_row,
                                      solver.result().col_of_row + cost.rows);
  double shrink = 1;
  if (lost_precision) {
    // Rescaled costs have the same matching, but other duals. From zero, a price grows huge only
    // where it must.
    cost = copy_dense<double>(source, {sign}, memory, check);
    if (largest_below(cost, kInf<double>) > kSafeMagnitude<double> * 0x1p-32) shrink = 0x1p-64;
    cost.rewrite([&](Vec<double> v) { return v * shrink; });
    status = solver.solve(cost, ScalingMode::kRescaledFromZero, Goal::kPrices);
    if (status != Status::kOk) return status;
  }
  std::vector<double> price(cost.cols);
  normalise_prices(solver.result(), price.data());
  for (int row = 0; row < cost.rows; ++row) {
    const int col = partners[row];
    out.pair(row, col);
    col_duals[col] = sign * price[col] / shrink + 0.0;
    row_duals[row] = source.value(row, col) - col_duals[col];
  }
  return Status::kOk;
}

// With Neumaier's compensation, so that totals are ordered as the exact ones are.
inline double total_of(const Matrix& source, const int32_t* col_of_row) {
  double sum = 0, lost = 0;
  for (int64_t row = 0; row < source.rows; ++row) {
    const double value = source.value(row, col_of_row[row]), next = sum + value;
    lost += std::abs(sum) >= std::abs(value) ? (sum - next) + value : (value - next) + sum;
    sum = next;
  }
  return std::isfinite(sum) ? sum + lost : sum;
}

// `col_of_row` is [k, rows], and `totals` is [k].
inline Status rank(const Matrix& given, double sign, int64_t k, int64_t* col_of_row, double* totals,
                   InterruptCheck& check) {
  for (int64_t place = 0; place < k; ++place) {
    std::fill_n(col_of_row + place * given.rows, given.rows, -1);
    totals[place] = sign * kInf<double>;
    if (check.interrupted_after(given.rows + 1)) return Status::kInterrupted;
  }
  const bool tall = given.rows > given.cols;
  const Matrix source = tall ? given.transposed() : given;
  if (source.rows == 0) return std::fill_n(totals, std::min<int64_t>(k, 1), 0), Status::kOk;
  Arena memory;
  DenseSolver<double> solver(check);
  OwnedDense<double> cost = copy_dense<double>(source, {sign}, memory, check);
  rescale_big_m(cost, check);
  const Status status = solver.solve(cost, ScalingMode::kRescaled, Goal::kPrices);
  if (status != Status::kOk) return status;
  std::vector<double> price(cost.cols);
  normalise_prices(solver.result(), price.data());
  Ranking ranking(cost, solver.result().col_of_row, price.data(), check);
  while (ranking.size() < k && ranking.advance()) {
  }
  // The searches may have ordered matchings that are within rounding of each other either way.
  std::vector<std::pair<double, int64_t>> order;
  for (int64_t found = 0; found < std::min(k, ranking.size()); ++found) {
    if (check.interrupted_after(8 * source.rows)) return Status::kInterrupted;
    order.emplace_back(sign * total_of(source, ranking.cols(found)), found);
  }
  std::sort(order.begin(), order.end());
  for (size_t place = 0; place < order.size(); ++place) {
    if (check.interrupted_after(source.rows)) return Status::kInterrupted;
    const Assignment out{col_of_row + place * given.rows, nullptr};
    const int32_t* const partners = ranking.cols(order[place].second);
    for (int row = 0; row < cost.rows; ++row)
      (tall ? out.transposed() : out).pair(row, partners[row]);
    totals[place] = sign * order[place].first;
  }
  return Status::kOk;
}

}  // namespace occrl::OCCRL_ISA
