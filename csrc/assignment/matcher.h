// Solves one problem of any size: checks its costs, picks a precision and runs the search.
#pragma once

#include <vector>

#include "assignment/magnitudes.h"
#include "assignment/shortest_paths.h"

namespace occrl::OCCRL_ISA {

// Types whose values, and sums of many of them, float holds as well as they do themselves.
inline bool computes_in_float(DType dtype, const AssignOptions& options) {
  return !options.widen && (dtype == DType::kFloat32 || dtype == DType::kFloat16 ||
                            dtype == DType::kBFloat16 || dtype == DType::kBool);
}

// The limit in the working precision. One beyond its range is caught as an unsafe magnitude.
template <class Real>
Real limit_as(const AssignOptions& options) {
  constexpr double kLargest = std::numeric_limits<Real>::max();
  if (options.limit == kInf<double>) return kInf<Real>;
  return static_cast<Real>(std::clamp(options.limit, -kLargest, kLargest));
}

// Writes the pairs (row, col_of_row[row]) that the limit admits. `out` holds -1 beforehand.
OCCRL_INLINE void write_pairs(const Matrix& source, const int32_t* col_of_row, Assignment out,
                              const AssignOptions& options) {
  const auto admitted = [&](int64_t row, int64_t col) {
    const double value = visit_dtype(source.dtype, [&](auto element) {
      return read<double, decltype(element)>(source.cell(row, col));
    });
    return std::isfinite(value) && (options.maximize ? -value : value) <= options.limit;
  };
  const bool limited = options.limit < kInf<double>;
  for (int64_t row = 0, rows = source.rows; row < rows; ++row) {
    const int64_t col = col_of_row[row];
    if (col < 0 || (limited && !admitted(row, col))) continue;
    if (out.col_of_row) out.col_of_row[row] = col;
    if (out.row_of_col) out.row_of_col[col] = row;
  }
}

class Matcher {
 public:
  Matcher(const AssignOptions& options, Interrupt& interrupt)
      : options_(options), interrupt_(interrupt) {}

  // `out` holds -1 beforehand.
  Status solve(const Matrix& source, Assignment out) {
    if (source.rows > source.cols) return solve(source.transposed(), out.transposed());
    if (source.rows == 0) return Status::kOk;
    const Status status = computes_in_float(source.dtype, options_) ? solve_in<float>(source)
                                                                    : solve_in<double>(source);
    if (status == Status::kOk) write_pairs(source, col_of_row_, out, options_);
    return status;
  }

 private:
  template <class Real>
  Status solve_in(const Matrix& source) {
    const Real limit = limit_as<Real>(options_);
    if (can_borrow<Real>(source) && !options_.maximize && limit == kInf<Real>) {
      const Dense<Real> cost = borrow_dense<Real>(source, costs_);
      const auto [largest, finite] = survey(cost);
      if (finite) return is_ordinary(cost, largest) ? search(cost, true) : solve_extreme(source);
    }
    OwnedDense<Real> cost = copy_dense<Real>(source, options_.maximize, costs_);
    if (limit < kInf<Real>) clip(cost, limit);
    auto [largest, finite] = survey(cost);
    if (!finite) {
      if (forbid_invalid(cost) && !options_.avoid) return Status::kInvalid;
      if (limit < kInf<Real>) clip(cost, limit);
      largest = largest_below(cost, kInf<Real>);
    }
    return is_ordinary(cost, largest) ? search(cost, finite) : solve_extreme(source);
  }

  // Any invalid entry has been reported, or is to be avoided.
  Status solve_extreme(const Matrix& source) {
    OwnedDense<double> cost = copy_dense<double>(source, options_.maximize, costs_);
    forbid_invalid(cost);
    tame(cost, limit_as<double>(options_));
    return search(cost, false);
  }

  template <class Real>
  Status search(const Dense<Real>& cost, bool finite) {
    ShortestPaths<Real> paths(cost, state_);
    if (finite && cost.rows == cost.cols) paths.reduce_columns();
    const Status status = paths.match_rows(options_.partial, interrupt_);
    col_of_row_ = paths.col_of_row();
    if (finite || status != Status::kOk || !options_.partial) return status;
    return settle_contested(cost, paths);
  }

  // The search matched as many rows as can be, but left out those that came last. Every largest
  // matching gives the contested columns to the rows that want only them (Dulmage and Mendelsohn),
  // so the cheapest is found by letting those columns choose their rows. This needs no large
  // penalty, which would cost precision.
  template <class Real>
  Status settle_contested(const Dense<Real>& cost, const ShortestPaths<Real>& paths) {
    std::vector<int> rows, cols;
    for (int row = 0; row < cost.rows; ++row) {
      const int col = col_of_row_[row];
      if (col >= 0 && !paths.is_contested(col)) continue;
      rows.push_back(row);
      if (col >= 0) cols.push_back(col);
      col_of_row_[row] = -1;
    }
    if (cols.empty()) return Status::kOk;
    Arena costs, state;
    OwnedDense<Real> block(static_cast<int>(cols.size()), static_cast<int>(rows.size()), costs);
    for (int j = 0; j < block.cols; ++j) {
      for (int i = 0; i < block.rows; ++i) *block.at(i, j) = cost.row(rows[j])[cols[i]];
    }
    ShortestPaths<Real> choices(block, state);
    const Status status = choices.match_rows(false, interrupt_);
    if (status != Status::kOk) return status;
    for (int i = 0; i < block.rows; ++i) col_of_row_[rows[choices.col_of_row()[i]]] = cols[i];
    return status;
  }

  const AssignOptions options_;
  Interrupt& interrupt_;
  Arena costs_, state_;
  int32_t* col_of_row_ = nullptr;  // the last search's result, in `state_`
};

}  // namespace occrl::OCCRL_ISA
