// Shortest augmenting paths, with prices, reaches and ties as in assignment/shortest_paths.h.
//
// Lane l owns columns l, l + lanes and so on, and keeps their state to itself. So a step of the
// search is one load of a row, straight from the caller's array, and one reduction.
#pragma once

#include "cuda/problems.h"

namespace occrl::cuda {

// How many columns a lane loads at once, and whether those are all that it owns.
template <int kCount, bool kAll>
struct LaneShape {
  static constexpr int kLoads = kCount;
  static constexpr bool kInRegisters = kAll;

  static constexpr int slots(int cols, int lanes) {
    return kInRegisters ? kLoads : divide_up(cols, kLoads * lanes) * kLoads;
  }
};

// A value for each column of one lane.
template <class T, class Shape, bool = Shape::kInRegisters>
struct PerColumn {
  T values[Shape::kLoads];

  OCCRL_HOST_DEVICE PerColumn(Arena&, int, int) {}
  OCCRL_DEVICE T get(int slot, int) const { return values[slot]; }
  OCCRL_DEVICE void set(int slot, int, T value) { values[slot] = value; }
};

template <class T, class Shape>
struct PerColumn<T, Shape, false> {
  Span<T> values;

  OCCRL_HOST_DEVICE PerColumn(Arena& memory, int cols, int lanes)
      : values(memory.take<T>(Shape::slots(cols, lanes) * lanes)) {}
  OCCRL_DEVICE T get(int, int col) const { return values[col]; }
  OCCRL_DEVICE void set(int, int col, T value) { values.set(col, value); }
};

// Partners are indices, or one of these. Only waiting rows are searched from.
constexpr int kFree = -1, kWaiting = -2;

struct Partners {
  Span<int> col_of_row, row_of_col;

  OCCRL_HOST_DEVICE Partners(Arena& memory, int rows, int cols)
      : col_of_row(memory.take<int>(rows)), row_of_col(memory.take<int>(cols)) {}
};

template <class Real, class Shape>
struct SearchState {
  Span<int> via;      // The row that gave each column its reach.
  Span<Real> margin;  // Each matched column's cost above its price.
  PerColumn<Real, Shape> price, reach;
  PerColumn<uint32_t, Shape> tag;

  OCCRL_HOST_DEVICE SearchState(Arena& memory, int cols, int lanes)
      : via(memory.take<int>(cols)),
        margin(memory.take<Real>(cols)),
        price(memory, cols, lanes),
        reach(memory, cols, lanes),
        tag(memory, cols, lanes) {}
};

template <class Real, class Stored, class Shape, class Group, class Reading>
class ShortestPaths {
 public:
  // `cost` has at least one row, and no fewer columns. All rows wait, and all columns are free.
  OCCRL_DEVICE ShortestPaths(Group& group, Arena memory, const Matrix& cost, Reading read,
                             Partners partners)
      : group_(group),
        cost_(cost),
        read_(read),
        partners_(partners),
        state_(memory, cost.cols, group.size()) {}

  // Returns whether every row was matched, or `partial` lets some stay free.
  //
  // A row without a path leaves the columns that it reached contested: more rows want them than
  // there are. Those columns then choose their rows in a second pass, on the transpose, which gives
  // the cheapest of the largest matchings (see settle_contested in assignment/matcher.h).
  OCCRL_DEVICE bool solve(bool finite, bool partial) {
    for (int pass = 0; pass < 2; ++pass) {
      reset_columns();
      if (finite && cost_.rows == cost_.cols) reduce_columns();
      bool complete = true;
      for (int row = 0; row < cost_.rows; ++row) {
        if (partners_.col_of_row[row] != kWaiting || match(row)) continue;
        if (!partial) return false;
        complete = false;
      }
      if (complete) break;
      turn_to_contested();
    }
    return true;
  }

 private:
  static constexpr int kLoads = Shape::kLoads;
  // A tag is a column's index under these flags, so that free columns win ties, then low ones.
  static constexpr uint32_t kTaken = 1u << 29, kScanned = 1u << 30, kExcluded = 1u << 31;

  // Calls visit(slot, col) for this lane's columns, and for padding that fills its last loads.
  template <class Visit>
  OCCRL_DEVICE void for_columns(Visit visit) const {
    for (int first = 0; first < Shape::slots(cost_.cols, group_.size()); first += kLoads) {
      OCCRL_UNROLL
      for (int k = 0; k < kLoads; ++k) visit(k, column(first + k));
    }
  }

  // Likewise visit(slot, col, cost), with the cost in row_of(slot, col).
  template <class RowOf, class Visit>
  OCCRL_DEVICE void for_costs(RowOf row_of, Visit visit) const {
    count_step();
    for (int first = 0; first < Shape::slots(cost_.cols, group_.size()); first += kLoads) {
      const char* cells[kLoads];
      OCCRL_UNROLL
      for (int k = 0; k < kLoads; ++k) {
        const int col = column(first + k);
        cells[k] = cost_.cell(row_of(k, col), lesser(col, cost_.cols - 1));
      }
      Stored values[kLoads];
      load(cost_.dtype, cells, values);
      OCCRL_UNROLL
      for (int k = 0; k < kLoads; ++k) visit(k, column(first + k), read_(values[k]));
    }
  }

  OCCRL_DEVICE int column(int slot) const { return slot * group_.size() + group_.lane(); }

  OCCRL_DEVICE void reset_columns() {
    for_columns([&](int slot, int col) {
      const bool open = col < cost_.cols && partners_.row_of_col[col] < 0;
      state_.tag.set(slot, col, open ? col : kExcluded);
      state_.price.set(slot, col, 0);
      state_.reach.set(slot, col, kInf<Real>);
    });
  }

  // A head start that is right only for square problems with finite costs.
  OCCRL_DEVICE void reduce_columns() {
    for (int row = 0; row < cost_.rows; ++row) {
      for_costs([row](int, int) { return row; },
                [&](int slot, int col, Real value) {
                  const Real price = state_.price.get(slot, col);
                  state_.price.set(slot, col, row == 0 ? value : lesser(price, value));
                });
    }
  }

  // Dijkstra's search. Each step but the last scans a matched column, of which there are fewer than
  // rows.
  OCCRL_DEVICE bool match(int start) {
    Tagged<Real> nearest;
    Real offset = 0;
    for (int step = 0, row = start; step < cost_.rows; ++step) {
      nearest = group_.least(scan(row, offset, nearest.tag));
      if (nearest.value == kInf<Real>) break;
      if (nearest.tag < kTaken) {
        augment(start, nearest);
        return true;
      }
      const int col = nearest.tag ^ kTaken;
      row = partners_.row_of_col[col];
      offset = nearest.value - state_.margin[col];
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

  // Flips the path and reprices the scanned columns. Margins are worked out afresh from the costs,
  // so that rounding does not build up in them.
  OCCRL_DEVICE void augment(int start, Tagged<Real> end) {
    group_.barrier();
    if (group_.lane() == 0) {
      for (int step = 0, col = end.tag; step < cost_.rows && col >= 0; ++step) {
        const int row = state_.via[col], previous = partners_.col_of_row[row];
        partners_.col_of_row.set(row, col);
        partners_.row_of_col.set(col, row);
        col = previous;
      }
    }
    group_.barrier();  // The path is flipped.
    const auto changed = [&](int slot, int col) {
      const uint32_t tag = state_.tag.get(slot, col);
      return (tag & kScanned) || tag == end.tag;
    };
    for_costs(
        [&](int slot, int col) { return changed(slot, col) ? partners_.row_of_col[col] : start; },
        [&](int slot, int col, Real value) {
          if (changed(slot, col)) {
            if (state_.tag.get(slot, col) & kScanned) {
              state_.price.set(slot, col, state_.reach.get(slot, col) - end.value);
            }
            state_.margin.set(col, value - state_.price.get(slot, col));
            state_.tag.set(slot, col, col | kTaken);
          }
          state_.reach.set(slot, col, kInf<Real>);
        });
    group_.barrier();
  }

  OCCRL_DEVICE void turn_to_contested() {
    group_.barrier();
    for_columns([&](int slot, int col) {
      if (state_.tag.get(slot, col) != (kExcluded | kTaken)) return;
      partners_.col_of_row.set(partners_.row_of_col[col], kFree);
      partners_.row_of_col.set(col, kWaiting);
    });
    group_.barrier();
    const Span<int> col_of_row = partners_.col_of_row;
    partners_.col_of_row = partners_.row_of_col;
    partners_.row_of_col = col_of_row;
    cost_ = cost_.transposed();
  }

  Group& group_;
  Matrix cost_;
  const Reading read_;
  Partners partners_;
  SearchState<Real, Shape> state_;
};

}  // namespace occrl::cuda
