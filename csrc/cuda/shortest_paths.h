// Shortest augmenting paths, with prices and reaches as in assignment/shortest_paths.h.
//
// Among equally near columns the lowest free one wins. Matched ones take turns: a column that a
// search has scanned goes behind the others in the next.
#pragma once

#include "cuda/partial_assignment.h"

namespace occrl::cuda {

template <class Real, class Stored, class Shape, class Group, class Costs, class Reading>
class ShortestPaths : public PartialAssignment<Real, Stored, Shape, Group, Costs, Reading> {
  using Base = PartialAssignment<Real, Stored, Shape, Group, Costs, Reading>;
  using Base::for_columns, Base::for_costs, Base::kTurn, Base::kTaken, Base::kScanned,
      Base::kExcluded, Base::group_, Base::cost_, Base::partners_, Base::state_, Base::spare_price_;

 public:
  using Base::Base;

  // All rows and columns are free. Returns whether every row was matched, or `partial`
  // lets some stay free.
  //
  // A row without a path leaves the columns that it reached contested: more rows want them than
  // there are. Those columns then choose their rows in a last pass, on the transpose, which gives
  // the cheapest of the largest matchings (see settle_contested in assignment/dense_solver.h). The
  // other rows have columns to spare, so their matching stands only if it started from zero prices.
  OCCRL_DEVICE bool solve(bool partial) {
    for (bool first = true, last = false;; first = false) {
      const bool repriced = this->start(first);
      bool complete = true;
      for (int row = 0; row < cost_.rows && (complete || !repriced); ++row) {
        if (partners_.col_of_row[row] != kFreeRow) continue;
        const bool has_cells = state_.margin[row] < kInf<Real>;
        if (has_cells && match(row)) continue;
        if (!partial) return false;
        complete &= !has_cells;
      }
      if (complete || last) return true;
      group_.barrier();
      last = !repriced;
      repriced ? partners_.clear(group_) : turn_to_contested();
    }
  }

 private:
  // Dijkstra's search. Each step but the last scans a matched column or all the spare ones.
  OCCRL_DEVICE bool match(int start) {
    Tagged<Real> nearest;
    Real offset = 0;
    int first_spare = -1;
    for (int step = 0, row = start; step <= cost_.rows; ++step) {
      nearest = group_.least(scan(row, offset, nearest.tag));
      if (nearest.value == kInf<Real>) break;
      if (nearest.tag < kTaken) {
        augment(start, nearest, first_spare);
        return true;
      }
      const int col = nearest.tag % kTurn;
      row = partners_.row_of_col[col];
      if (row == kSpare) {
        first_spare = col;
        scan_spare(nearest.value);
        // The next scan has only to find the nearest column.
        row = start, offset = kInf<Real>;
      } else {
        offset = nearest.value - state_.margin[row];
      }
    }
    for_columns([&](int slot, int col) {
      const uint32_t tag = state_.tag.get(slot, col);
      state_.tag.set(slot, col, tag & kScanned ? kExcluded | kTaken : tag);
    });
    return false;
  }

  // Closes the column with tag `reached`, whose row this is, and finds this lane's nearest other.
  OCCRL_DEVICE Tagged<Real> scan(int row, Real offset, uint32_t reached) {
    Tagged<Real> nearest;
    for_costs([row](int, int) { return row; },
              [&](int slot, int col, Real value) {
                uint32_t tag = state_.tag.get(slot, col);
                if (tag == reached) state_.tag.set(slot, col, tag |= kScanned);
                Real reach = state_.reach.get(slot, col);
                if ((tag < kScanned) & (value + offset < reach)) {
                  state_.reach.set(slot, col, reach = value + offset);
                  state_.via.set(col, row);
                }
                const Real distance = reach - state_.price.get(slot, col);
                nearest.offer(tag < kScanned ? distance : kInf<Real>, tag);
              });
    return nearest;
  }

  // The row of zeros is as content with one spare column as with another, so they close together.
  // Until `augment`, spare_price_ holds their reach.
  OCCRL_DEVICE void scan_spare(Real distance) {
    spare_price_ += distance;
    for_columns([&](int slot, int col) {
      const uint32_t tag = state_.tag.get(slot, col);
      if (tag >= kScanned) return;
      if (partners_.row_of_col[col] == kSpare) {
        state_.tag.set(slot, col, tag | kScanned);
        state_.reach.set(slot, col, spare_price_);
      } else if (spare_price_ < state_.reach.get(slot, col)) {
        state_.reach.set(slot, col, spare_price_);
        state_.via.set(col, kSpare);
      }
    });
  }

  // Flips the path and reprices the scanned columns. Margins are worked out afresh from the costs,
  // so that rounding does not build up in them.
  OCCRL_DEVICE void augment(int start, Tagged<Real> end, int first_spare) {
    group_.barrier();
    if (group_.lane() == 0) {
      for (int step = 0, col = end.tag; step <= cost_.rows && col >= 0; ++step) {
        const int row = state_.via[col];
        const int previous = row == kSpare ? first_spare : partners_.col_of_row[row];
        if (row != kSpare) partners_.col_of_row.set(row, col);
        partners_.row_of_col.set(col, row);
        col = previous;
      }
    }
    group_.barrier();  // The path is flipped.
    if (first_spare >= 0) spare_price_ -= end.value;
    const uint32_t flags = kTaken | (start + 1) * kTurn % kTaken;
    const auto changed = [&](int slot, int col) {
      const uint32_t tag = state_.tag.get(slot, col);
      return (tag & kScanned) || tag == end.tag;
    };
    for_costs(
        [&](int slot, int col) {
          return changed(slot, col) ? greater(partners_.row_of_col[col], 0) : start;
        },
        [&](int slot, int col, Real value) {
          if (changed(slot, col)) {
            if (state_.tag.get(slot, col) & kScanned) {
              state_.price.set(slot, col, state_.reach.get(slot, col) - end.value);
            }
            if (const int row = partners_.row_of_col[col]; row >= 0) {
              state_.margin.set(row, value - state_.price.get(slot, col));
            }
            state_.tag.set(slot, col, col | flags);
          }
          state_.reach.set(slot, col, kInf<Real>);
        });
    group_.barrier();
  }

  OCCRL_DEVICE void turn_to_contested() {
    for_columns([&](int slot, int col) {
      if (state_.tag.get(slot, col) != (kExcluded | kTaken)) return;
      partners_.col_of_row.set(partners_.row_of_col[col], kFree);
      partners_.row_of_col.set(col, kFreeRow);
    });
    group_.barrier();
    const Span<int> col_of_row = partners_.col_of_row;
    partners_.col_of_row = partners_.row_of_col;
    partners_.row_of_col = col_of_row;
    cost_ = cost_.transposed();
  }
};

}  // namespace occrl::cuda
