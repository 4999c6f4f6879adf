// A row's bid for a column, and a round of bids that settles most free rows without a search.
#pragma once

#include "assignment/partial_assignment.h"

namespace occrl::OCCRL_ISA {

template <class Real>
struct Bid {
  int col;      // of the least cost - price
  Real margin;  // to the second least
};

// For a wide row. With kFromBase, costs enter as differences from `base`, as in the searches.
template <bool kFromBase, class Real>
OCCRL_INLINE Bid<Real> find_bid(const Real* values, Real base, const Real* prices,
                                const Dense<Real>& cost) {
  const int width = cost.width;
  const bool uncached = cost.is_beyond_cache();
  using V = Vec<Real>;
  constexpr int W = kLanes<Real>;
  const auto reduce = [base](auto value, auto price) {
    return (kFromBase ? value - base : value) - price;
  };
  V best = splat(kInf<Real>), runner_up = best;
  V best_block{}, block{};
  for (int start = 0; start < width; start += kBlock * W, block += 1) {
    V reduced[kBlock];
    if (uncached) prefetch_stream<kBlock * W>(values + start, kRowAhead);
    for (int k = 0; k < kBlock; ++k)
      reduced[k] = reduce(load(values + start + k * W), load(prices + start + k * W));
    const V least = lowest<kBlock>(reduced);
    runner_up = vmin(runner_up, vmax(least, best));
    best_block = least < best ? block : best_block;
    best = vmin(least, best);
  }
  const V first = fold_min(best);
  const int lane = __builtin_ctz(bits(best == first) | 1u << (W - 1));
  Real second = fold_min(iota<Real>() == Real(lane) ? runner_up : best)[0];

  // The winning lane of the winning block stands for kBlock columns.
  const int start = static_cast<int>(best_block[lane]) * kBlock * W + lane;
  Real reduced[kBlock];
  int winner = 0;
  for (int k = 0; k < kBlock; ++k) {
    reduced[k] = reduce(values[start + k * W], prices[start + k * W]);
    winner = reduced[k] == first[0] ? k : winner;
  }
  reduced[winner] = kInf<Real>;
  for (const Real other : reduced) second = std::min(second, other);
  return {start + winner * W, second - first[0]};
}

// Jonker and Volgenant's augmenting row reduction: a free row takes its best column, at a price
// that makes its second best as good, and the row that held it is freed. Bids can go on for very
// long, so they have a budget. Rows that tie, or whose second best is a gate, are left to the
// searches.
template <class Real>
void augmenting_row_reduction(PartialAssignment<Real>& assignment, InterruptCheck& check) {
  constexpr int kRounds = 6;
  constexpr Real kGate = 256;
  int32_t* const free_rows = assignment.free_rows;
  int idle = 0;  // rows that bid no more, at the front
  for (int round = 0; round < kRounds; ++round) {
    int left = idle;
    for (int k = idle; k < assignment.free_row_count; ++k) {
      const int row = free_rows[k];
      const Real* const values = assignment.values(row);
      const auto [col, margin] =
          find_bid<true>(values, assignment.row_least[row], assignment.price, assignment.cost);
      if (check.interrupted_after(assignment.cost.width)) return;
      if (!(margin > 0 &&
            margin < kGate * (std::abs(values[col]) + std::abs(assignment.price[col])) &&
            margin < kSafeMagnitude<Real>)) {
        free_rows[left++] = free_rows[idle], free_rows[idle++] = row;
        continue;
      }
      if (!assignment.is_free(col))
        assignment.col_of_row[free_rows[left++] = assignment.row_of_col[col]] = -1;
      assignment.price[col] -= margin;
      assignment.take(col), assignment.pair(row, col, values[col]);
    }
    assignment.free_row_count = left;
  }
}

}  // namespace occrl::OCCRL_ISA
