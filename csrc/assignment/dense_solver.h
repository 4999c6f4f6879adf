// Solves dense costs, spending on a better start only when the searches show that it is needed.
//
//   1. Each row claims its cheapest column. Easy costs end here, after one pass.
//      Lines that hold only the highest cost are set aside.
//   2. The free rows bid for a few rounds, and are then matched by shortest paths.
//   3. If those grow long, a second attempt starts from estimated prices: first the columns' least
//      costs, then an auction's. No start suits all costs, so the second attempt has a budget. Past
//      that the two take turns, and the first to finish wins.
#pragma once

#include <optional>
#include <vector>

#include "assignment/auction.h"
#include "assignment/core.h"
#include "assignment/magnitudes.h"
#include "assignment/shortest_paths.h"

namespace occrl::OCCRL_ISA {

// What has been done about big-M costs. Rescaled ones never report a loss of precision.
enum class ScalingMode { kNone, kRescaled, kRescaledFromZero };

// A matching of all rows, of as many as can be, or of all rows with the prices that prove it.
enum class Goal { kAllRows, kMaxCardinality, kPrices };

template <class Real>
class DenseSolver {
 public:
  explicit DenseSolver(InterruptCheck& check) : check_(check) {}

  // kPrecisionLoss asks for the same costs again, rescaled and in double.
  Status solve(const Dense<Real>& cost, ScalingMode scaling, Goal goal) {
    const bool partial = goal == Goal::kMaxCardinality;
    if (check_.interrupted()) return Status::kInterrupted;  // The costs may be half copied.
    scaling_ = scaling, partial_ = partial;
    Paths& plain = *(result_ = &first_.start(cost, false, partial));
    if (!plain.claim_cheapest(check_)) return Status::kInvalid;
    if (check_.interrupted()) return Status::kInterrupted;
    if (plain.free_row_count == 0) return Status::kOk;
    if (goal != Goal::kPrices && cost.rows >= kRowsWorthCore &&
        plain.free_row_count > cost.rows / 8) {
      if (const std::optional<Core> core = find_core<Real>(plain, check_)) return solve_core(*core);
    }
    const Status status = plain.is_safe() ? search() : Status::kPrecisionLoss;
    if (status != Status::kOk && status != Status::kInfeasible) return status;
    const bool complete = status == Status::kOk && result_->complete();
    if (scaling == ScalingMode::kNone) {
      // A sum that overflowed looks like a forbidden cell.
      if (!complete && largest_below(cost, kInf<Real>) > kSafeMagnitude<Real>)
        return Status::kPrecisionLoss;
      if (status == Status::kOk && loses_precision<Real>(*result_, result_->scale()))
        return Status::kPrecisionLoss;
    }
    return status != Status::kOk || complete ? status : settle_contested();
  }

  // Each row may stay unmatched at the limit, which cuts the searches short. Wide costs need no
  // clipping. It gives up if they grow long, or would because the limit is `loose`.
  bool solve_under_limit(const Dense<Real>& cost, Real limit, bool loose) {
    Paths& plain = *(result_ = &first_.start(cost, false, false));
    if (!plain.claim_cheapest(check_, limit) || check_.interrupted()) return false;
    if (plain.free_row_count == 0) return true;
    if ((loose && plain.free_row_count > cost.rows / 4 + 2) || !plain.is_safe()) return false;
    plain.allow_unmatched(limit);
    const auto enough = [&] {
      return plain.steps_taken() > 2 * cost.rows &&
             plain.forecast() > (loose ? 2 : kLongUnderLimit) * cost.rows;
    };
    const bool wide = cost.cols > kNarrow * kLanes<Real>;
    if (!wide) plain.drop_rows_at(limit);
    const Status status = wide ? plain.match_rows(check_, enough) : plain.match_rows(check_);
    return status == Status::kOk && !loses_precision<Real>(plain, plain.scale());
  }

  const PartialAssignment<Real>& result() const { return *result_; }

 private:
  using Paths = ShortestPaths<Real>;
  struct Attempt {
    Arena state, scratch;
    std::optional<Paths> paths;

    Paths& start(const Dense<Real>& cost, bool padded, bool partial) {
      return paths.emplace(cost, padded, partial, state, scratch);
    }
  };

  static constexpr int kRowsWorthCore = 20, kRowsWorthAuction = 80;
  static_assert(kRowsWorthAuction > kNarrow * kLanes<Real>);
  // In steps for each row of the problem. Searches lengthen, so a forecast of kLong is more than an
  // auction takes.
  static constexpr int kLong = 10, kLongUnderLimit = 40, kPatience = 3, kPatienceWithTies = 128,
                       kWarmTurn = 24, kPlainTurn = 6;

  Status search() {
    Paths& plain = *first_.paths;
    const int rows = plain.cost.rows, cols = plain.cost.cols;
    if (scaling_ == ScalingMode::kRescaledFromZero || cols - rows > rows / 4)
      return plain.match_rows(check_);
    // By chance alone, 37% of the rows of a square problem stay free.
    const bool crowded = plain.free_row_count > rows / 2 + 2;
    const bool wide = cols > kNarrow * kLanes<Real>;
    if (rows == cols && !crowded && (!wide || plain.free_row_count > rows / 32)) {
      plain.raise_free_columns(check_);
    }
    if (wide && !crowded) augmenting_row_reduction<Real>(plain, check_);
    if (check_.interrupted()) return Status::kInterrupted;
    if (rows < kRowsWorthAuction) {
      if (rows == cols && crowded) plain.reduce_columns(check_);
      return plain.match_rows(check_);
    }
    return search_with_fallback(crowded);
  }

  Status search_with_fallback(bool crowded) {
    Paths& plain = *first_.paths;
    const int rows = plain.cost.rows, cols = plain.cost.cols;
    // One long search among tied columns can make all later ones short. So where few rows are free,
    // the forecast counts only after some work, and after much more while ties make that work
    // cheap: an auction's prices would break them.
    const auto until_long = [&](Paths& paths) {
      return paths.match_rows(check_, [&] {
        const int64_t patience = crowded                  ? 0
                                 : paths.is_mostly_tied() ? kPatienceWithTies
                                                          : kPatience;
        return paths.forecast() > kLong * rows && paths.steps_taken() >= patience * rows;
      });
    };
    if (!crowded || rows < cols) {
      if (const Status status = until_long(plain); status != Status::kOverBudget) return status;
    }

    if (!second_) second_ = std::make_unique<Attempt>();
    Paths& warm = *(result_ = &second_->start(plain.cost, true, partial_));
    std::copy_n(plain.row_least, rows, warm.row_least);
    if (crowded) {
      warm.reduce_columns(check_);
      if (const Status status = until_long(warm); status != Status::kOverBudget) return status;
    }
    // Hidden columns are hidden for one matching only.
    const Real* const known = crowded ? warm.price : plain.price;
    for (int col = 0; col < cols; ++col)
      warm.price[col] = known[col] > -kInf<Real> ? known[col] : 0;
    Auction<Real>(warm).run(check_);
    warm.restart(), warm.rewind();
    for (;; result_ = result_ == &warm ? &plain : &warm) {
      const int64_t end =
          result_->steps_taken() + int64_t{result_ == &warm ? kWarmTurn : kPlainTurn} * rows;
      const Status status =
          result_->match_rows(check_, [&] { return result_->steps_taken() > end; });
      if (status != Status::kOverBudget) return status;
    }
  }

  Status solve_core(const Core& core) {
    const int rows = result_->cost.rows;
    int32_t* const col_of_row = result_->col_of_row;
    std::fill_n(col_of_row, rows, -1);
    const Status status = solve_block(core.rows, core.cols);
    std::vector<char> taken(result_->cost.cols);
    for (int row = 0; row < rows; ++row) {
      if (col_of_row[row] >= 0) taken[col_of_row[row]] = true;
    }
    for (int row = 0, col = 0; row < rows; ++row) {
      if (col_of_row[row] >= 0) continue;
      while (taken[col]) ++col;
      col_of_row[row] = col++;
    }
    return status;
  }

  // The search matched as many rows as can be, but left out those that came last. Every largest
  // matching gives the contested columns to the rows that want only them (Dulmage and Mendelsohn),
  // so the cheapest is found by letting those columns choose their rows. This needs no large
  // penalty, which would cost precision. The other rows have columns to spare, so their matching
  // stands only if it started from zero prices.
  Status settle_contested() {
    Paths& paths = *result_;
    std::vector<int> rows[2], cols[2];  // the rest, and the contested
    for (int row = 0; row < paths.cost.rows; ++row) {
      const int col = paths.col_of_row[row];
      rows[col < 0 || paths.is_contested(col)].push_back(row);
    }
    for (int col = 0; col < paths.cost.cols; ++col) cols[paths.is_contested(col)].push_back(col);
    for (const int row : rows[1]) paths.col_of_row[row] = -1;
    const Status status = solve_block(rows[1], cols[1]);
    return status != Status::kOk || paths.starts_from_zero ? status : solve_block(rows[0], cols[0]);
  }

  // Matches the shorter side of a part of the costs, which is known to be possible.
  Status solve_block(const std::vector<int>& rows, const std::vector<int>& cols) {
    if (rows.empty() || cols.empty()) return Status::kOk;
    const int height = static_cast<int>(rows.size()), width = static_cast<int>(cols.size());
    const bool tall = height > width;
    Arena memory;
    OwnedDense<Real> block(std::min(height, width), std::max(height, width), memory);
    // Several rows at a time, so that a transposed copy writes whole cache lines.
    for (int first = 0, band = tall ? 16 : 1; first < height; first += band) {
      const int count = std::min(band, height - first);
      const Real* values[16];
      for (int i = 0; i < count; ++i) values[i] = result_->cost.row(rows[first + i]);
      for (int j = 0; j < width && !tall; ++j) *block.at(first, j) = values[0][cols[j]];
      for (int j = 0; j < width && tall; ++j) {
        for (int i = 0; i < count; ++i) *block.at(j, first + i) = values[i][cols[j]];
      }
      if (check_.interrupted_after(int64_t{count} * width)) return Status::kInterrupted;
    }
    DenseSolver part(check_);
    const Status status = part.solve(block, scaling_, Goal::kAllRows);
    for (int k = 0; status == Status::kOk && k < block.rows; ++k) {
      const int partner = part.result().col_of_row[k];
      result_->col_of_row[rows[tall ? partner : k]] = cols[tall ? k : partner];
    }
    return status;
  }

  InterruptCheck& check_;
  ScalingMode scaling_ = ScalingMode::kNone;
  bool partial_ = false;
  Attempt first_;
  std::unique_ptr<Attempt> second_;
  Paths* result_ = nullptr;
};

}  // namespace occrl::OCCRL_ISA
