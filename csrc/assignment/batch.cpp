// Shares problems between threads, and sends each to the lanes or to the general matcher.
#include "assignment/assignment.h"
#include "assignment/duals.h"
#include "assignment/matcher.h"
#include "assignment/subset_lanes.h"

namespace occrl::OCCRL_ISA {
namespace {

// Problems that take some tens of microseconds together.
int64_t chunk_size(int64_t cells) { return 32768 / (cells + 64); }

Assignment slice(Assignment out, const Batch& costs, int64_t index) {
  return {out.col_of_row ? out.col_of_row + index * costs.shape[0] : nullptr,
          out.row_of_col ? out.row_of_col + index * costs.shape[1] : nullptr};
}

// The lanes win while their moves for each problem are few beside a search's time for each row.
template <class Real>
bool suits_lanes(const Batch& costs) {
  constexpr int kMovesPerRow = 40;
  const auto [rows, cols] = std::minmax(costs.shape[0], costs.shape[1]);
  if (rows == 0 || cols > SubsetPlan::kMaxCols || costs.count < 4 * kLanes<Real>) return false;
  const int moves = SubsetPlan::count_moves(static_cast<int>(rows), static_cast<int>(cols));
  return moves <= kMovesPerRow * rows * kLanes<Real>;
}

template <class Real>
void assign_in_lanes(const Batch& costs, Assignment out, const AssignOptions& options, int threads,
                     Interrupt& interrupt, FirstFailure& failure) {
  constexpr int W = kLanes<Real>;
  const int64_t rows = costs.shape[0], cols = costs.shape[1];
  const SubsetPlan plan(static_cast<int>(std::min(rows, cols)),
                        static_cast<int>(std::max(rows, cols)));
  const int64_t chunk = (32768 / static_cast<int64_t>(plan.moves.size() + 128) + 1) * W;
  const bool plain =
      rows <= cols && !out.row_of_col && options.limit == kInf<double> && !options.limits;
  parallel_chunks(costs.count, chunk, threads, interrupt, [&](Chunks& chunks) {
    SubsetLanes<Real> lanes(plan, costs, options);
    Matcher matcher(options, interrupt);
    for (Range range; !failure.any() && chunks.next(range);) {
      const int64_t size = range.end - range.begin;
      slice(out, costs, range.begin).clear(size * rows, size * cols);
      for (int64_t first = range.begin; first < range.end; first += W) {
        const int count = static_cast<int>(std::min<int64_t>(W, range.end - first));
        const uint32_t solved = lanes.solve(first, count);
        int32_t pairs[W][SubsetPlan::kMaxCols];
        lanes.trace(pairs);
        if (plain && solved == (1u << W) - 1 && count == W) {
          int64_t* next = out.col_of_row + first * rows;
          for (const int32_t* own : pairs) {
            for (int row = 0; row < SubsetPlan::kMaxCols && row < rows; ++row) *next++ = own[row];
          }
          continue;
        }
        for (int lane = 0; lane < count; ++lane) {
          const Matrix cost = Matrix::of(costs, first + lane);
          const Assignment own = slice(out, costs, first + lane);
          const double limit = options.limit_of(first + lane);
          if (!(solved >> lane & 1)) {
            const Status status = matcher.solve(cost, own, limit);
            if (status != Status::kOk) failure.record(first + lane, status);
          } else if (rows > cols) {
            write_pairs(cost.transposed(), pairs[lane], own.transposed(), options.sign(), limit);
          } else {
            write_pairs(cost, pairs[lane], own, options.sign(), limit);
          }
        }
      }
    }
  });
}

// `solve(matcher, index)` gives each problem's status.
template <class Solve>
void assign_each(int64_t count, int64_t cells, const AssignOptions& options, int threads,
                 Interrupt& interrupt, FirstFailure& failure, Solve solve) {
  parallel_problems(count, chunk_size(cells), threads, interrupt, failure, [&] {
    return [&, matcher = Matcher(options, interrupt)](int64_t index) mutable {
      return solve(matcher, index);
    };
  });
}

}  // namespace

void assign_batch(const Batch& costs, const int64_t* num_rows, const int64_t* num_cols,
                  Assignment out, const AssignOptions& options, int threads, Interrupt& interrupt,
                  FirstFailure& failure) {
  if (!num_rows && !num_cols) {
    if (computes_in_float(costs.dtype, options)) {
      if (suits_lanes<float>(costs)) {
        return assign_in_lanes<float>(costs, out, options, threads, interrupt, failure);
      }
    } else if (suits_lanes<double>(costs)) {
      return assign_in_lanes<double>(costs, out, options, threads, interrupt, failure);
    }
  }
  const int64_t rows = costs.shape[0], cols = costs.shape[1];
  const auto solve = [&](Matcher& matcher, int64_t index) {
    const Assignment own = slice(out, costs, index);
    own.clear(rows, cols);
    const int64_t asked_rows = num_rows ? num_rows[index] : rows;
    const int64_t asked_cols = num_cols ? num_cols[index] : cols;
    Matrix cost = Matrix::of(costs, index);
    cost.rows = std::clamp<int64_t>(asked_rows, 0, rows);
    cost.cols = std::clamp<int64_t>(asked_cols, 0, cols);
    const bool in_range = cost.rows == asked_rows && cost.cols == asked_cols;
    if (!in_range && !options.avoid) return Status::kBadCount;
    return matcher.solve(cost, own, options.limit_of(index));
  };
  assign_each(costs.count, rows * cols, options, threads, interrupt, failure, solve);
}

void assign_list(const Matrix* costs, const Assignment* out, int64_t count,
                 const AssignOptions& options, int threads, Interrupt& interrupt,
                 FirstFailure& failure) {
  int64_t largest = 0;
  for (int64_t k = 0; k < count; ++k) largest = std::max(largest, costs[k].rows * costs[k].cols);
  const auto solve = [&](Matcher& matcher, int64_t index) {
    out[index].clear(costs[index].rows, costs[index].cols);
    return matcher.solve(costs[index], out[index], options.limit_of(index));
  };
  assign_each(count, largest, options, threads, interrupt, failure, solve);
}

Status assign_one(const Matrix& cost, Assignment out, const AssignOptions& options,
                  Interrupt& interrupt) {
  out.clear(cost.rows, cost.cols);
  return Matcher(options, interrupt).solve(cost, out, options.limit);
}

void assign_with_duals(const Batch& costs, bool maximize, int64_t* col_of_row, double* row_duals,
                       double* col_duals, int threads, Interrupt& interrupt,
                       FirstFailure& failure) {
  const int64_t rows = costs.shape[0], cols = costs.shape[1];
  parallel_problems(costs.count, chunk_size(rows * cols), threads, interrupt, failure, [&] {
    return [&, check = InterruptCheck(interrupt)](int64_t index) mutable {
      const Assignment out{col_of_row + index * rows, nullptr};
      double *const u = row_duals + index * rows, *const v = col_duals + index * cols;
      out.clear(rows, cols), std::fill_n(u, rows, 0), std::fill_n(v, cols, 0);
      return solve_with_duals(Matrix::of(costs, index), maximize ? -1 : 1, out, u, v, check);
    };
  });
}

void rank_matchings(const Batch& costs, bool maximize, int64_t k, int64_t* col_of_row,
                    double* totals, int threads, Interrupt& interrupt, FirstFailure& failure) {
  const int64_t rows = costs.shape[0], chunk = chunk_size(rows * costs.shape[1]) / (k + 1);
  parallel_problems(costs.count, chunk, threads, interrupt, failure, [&] {
    return [&, check = InterruptCheck(interrupt)](int64_t index) mutable {
      return rank(Matrix::of(costs, index), maximize ? -1 : 1, k, col_of_row + index * k * rows,
                  totals + index * k, check);
    };
  });
}

}  // namespace occrl::OCCRL_ISA
