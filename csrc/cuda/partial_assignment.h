// A matching that is under way, with its column prices, and the passes that give it a start.
//
// Lane l owns columns l, l + lanes and so on, and keeps their state to itself. So a step is one
// load of a row, from the caller's array or a staged copy, and at most one reduction.
//
// From zero prices, the columns that end unmatched keep the highest price, as they must. Any other
// start needs every column to be matched, so the columns that are to spare go to an imagined row of
// zeros. They all have one price, which is the highest.
#pragma once

#include <type_traits>

#include "cuda/staging.h"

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

// Partners are indices, or one of these. Only rows that hold kFreeRow are searched from.
constexpr int kFree = -1, kFreeRow = -2, kSpare = -3;

struct Partners {
  Span<int> col_of_row, row_of_col;

  OCCRL_HOST_DEVICE Partners(Arena& memory, int rows, int cols)
      : col_of_row(memory.take<int>(rows)), row_of_col(memory.take<int>(cols)) {}

  template <class Group>
  OCCRL_DEVICE void clear(const Group& group) const {
    for_each(group, col_of_row.size, [&](int row) { col_of_row.set(row, kFreeRow); });
    for_each(group, row_of_col.size, [&](int col) { row_of_col.set(col, kFree); });
    group.barrier();
  }
};

template <class Real, class Shape>
struct SearchState {
  Span<int> via;      // The row that gave each column its reach.
  Span<Real> margin;  // Each row's least cost above a price. There is room for the transpose.
  PerColumn<Real, Shape> price, reach;
  PerColumn<uint32_t, Shape> tag;

  OCCRL_HOST_DEVICE SearchState(Arena& memory, int cols, int lanes)
      : via(memory.take<int>(cols)),
        margin(memory.take<Real>(cols)),
        price(memory, cols, lanes),
        reach(memory, cols, lanes),
        tag(memory, cols, lanes) {}
};

// Costs is Matrix or StagedMatrix.
template <class Real, class Stored, class Shape, class Group, class Costs, class Reading>
class PartialAssignment {
 public:
  // `cost` has at least one row, and no fewer columns. `ceiling` is its highest finite cost.
  OCCRL_DEVICE PartialAssignment(Group& group, Arena memory, const Costs& cost, Reading read,
                                 Real ceiling, Partners partners)
      : group_(group),
        cost_(cost),
        read_(read),
        ceiling_(ceiling),
        partners_(partners),
        state_(memory, cost.cols, group.size()) {}

 protected:
  // A tag is a column's index, under its turn and these flags. So free columns win ties, and the
  // lowest of them first.
  static constexpr uint32_t kTurn = kMaxLongSide, kTaken = 1u << 29, kScanned = 1u << 30,
                            kExcluded = 1u << 31;

  // Matches the free rows that need no search. The `first` start of a problem then prepares for
  // the rest, in a fixed number of passes, and returns whether that changed the prices from zero.
  OCCRL_DEVICE bool start(bool first) {
    for_columns([&](int slot, int col) {
      const bool open = col < cost_.cols && partners_.row_of_col[col] < 0;
      state_.tag.set(slot, col, open ? col : kExcluded);
      state_.price.set(slot, col, 0);
    });
    spare_price_ = kInf<Real>;
    const Claims claims = claim_at_zero_prices(first);
    const bool worth_raising = claims.rows == cost_.cols && claims.lost > claims.rows / 8 + 2;
    // A few rows among many columns are searched in fewer steps than the estimates take.
    bool crowded = claims.crowded() && (claims.rows >= 64 || 2 * claims.rows >= cost_.cols);
    bool reprice = first && (crowded || worth_raising);
    // On a plateau a search ends at once, but only while the free columns share the highest price.
    reprice = reprice && 2 * group_.sum(claims.at_ceiling) <= 1.0 * claims.rows * cost_.cols;
    for (int attempt = 0; attempt < 2 && reprice && crowded; ++attempt) {
      remove_bias(attempt == 1);
      if (claims.rows < cost_.cols) spare_all_but(claims.rows);
      crowded = claim_cheapest().crowded();
    }
    if (reprice) raise_free_columns();
    for_columns([&](int slot, int col) {
      state_.reach.set(slot, col, kInf<Real>);
      if (!(state_.tag.get(slot, col) & kTaken)) return;
      if (const int row = partners_.row_of_col[col]; row >= 0) partners_.col_of_row.set(row, col);
    });
    group_.barrier();
    return reprice;
  }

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
      decltype(cost_.cell(0, 0)) cells[kLoads];
      OCCRL_UNROLL
      for (int k = 0; k < kLoads; ++k) {
        const int col = column(first + k);
        cells[k] = cost_.cell(row_of(k, col), lesser(col, cost_.cols - 1));
      }
      Stored values[kLoads];
      load(cost_, cells, values);
      OCCRL_UNROLL
      for (int k = 0; k < kLoads; ++k) visit(k, column(first + k), read_(values[k]));
    }
  }

  Group& group_;
  Costs cost_;
  const Reading read_;
  const Real ceiling_;
  Partners partners_;
  SearchState<Real, Shape> state_;
  Real spare_price_;

 private:
  static constexpr int kLoads = Shape::kLoads;

  struct Claims {
    int rows = 0;        // that are free, and have a cell that is not forbidden
    int lost = 0;        // of those, whose cheapest columns were all taken
    int at_ceiling = 0;  // of this lane's cells

    // By chance alone, 37% of the rows of a square problem lose their column.
    OCCRL_DEVICE bool crowded() const { return lost > rows / 2 + 2; }
  };

  OCCRL_DEVICE int column(int slot) const { return slot * group_.size() + group_.lane(); }

  // Each free row takes its cheapest column if that is free. Only the columns learn of it.
  OCCRL_DEVICE Claims claim_cheapest() {
    Claims claims;
    group_.barrier();
    for (int row = 0; row < cost_.rows; ++row) {
      if (partners_.col_of_row[row] == kFreeRow) claim(row, claims);
    }
    group_.barrier();
    return claims;
  }

  OCCRL_DEVICE void claim(int row, Claims& claims) {
    Tagged<Real> cheapest;
    for_costs([row](int, int) { return row; },
              [&](int slot, int col, Real value) {
                const uint32_t tag = state_.tag.get(slot, col);
                const Real margin = value - state_.price.get(slot, col);
                cheapest.offer(tag < kScanned ? margin : kInf<Real>, tag);
                claims.at_ceiling += (tag < kScanned) & (value == ceiling_);
              });
    cheapest = group_.least(cheapest);
    if (group_.lane() == 0) state_.margin.set(row, cheapest.value);
    if (cheapest.value == kInf<Real>) return;
    ++claims.rows;
    claims.lost += cheapest.tag >= kTaken;
    if (cheapest.tag < kTaken) give(cheapest.tag, row);
  }

  // With staged costs, the rows of an `untouched` problem look for their columns all at once. They
  // still take them in order, so the outcome is that of `claim_cheapest`. Only a row with a tie
  // needs a step of its own, to learn which of its columns is free by then.
  OCCRL_DEVICE Claims claim_at_zero_prices([[maybe_unused]] bool untouched) {
    if constexpr (std::is_same_v<Costs, StagedMatrix>) {
      if (untouched) {
        const Span<int> wanted = state_.via;
        const int at_ceiling = find_cheapest(group_, cost_, ceiling_, state_.margin, wanted);
        group_.barrier();
        Claims claims;
        for (int row = 0; row < cost_.rows; ++row) {
          if (const int col = wanted[row]; col == kTied) {
            claim(row, claims);
          } else {
            ++claims.rows;
            give_if_free(col, row);
          }
        }
        const int lost = claims.rows - count_taken();
        group_.barrier();
        return {claims.rows, lost, at_ceiling};
      }
    }
    return claim_cheapest();
  }

  OCCRL_DEVICE int count_taken() {
    int own = 0;
    for_columns([&](int slot, int col) { own += (state_.tag.get(slot, col) & kTaken) != 0; });
    return group_.fold(own, std::plus<int>());
  }

  OCCRL_DEVICE void give_if_free(int chosen, int row) {
    for_columns([&](int slot, int col) {
      if (state_.tag.get(slot, col) != static_cast<uint32_t>(chosen)) return;
      state_.tag.set(slot, col, col | kTaken);
      partners_.row_of_col.set(col, row);
    });
  }

  OCCRL_DEVICE void give(int chosen, int row) {
    for_columns([&](int slot, int col) {
      if (col != chosen) return;
      state_.tag.set(slot, col, row == kFree ? col : col | kTaken);
      partners_.row_of_col.set(col, row);
    });
  }

  // Calls visit(slot, col, cost, the row's margin) for this lane's cells.
  template <class Visit>
  OCCRL_DEVICE void for_cells(Visit visit) const {
    for (int row = 0; row < cost_.rows; ++row) {
      const Real margin = state_.margin[row];
      if (margin == kInf<Real>) continue;
      for_costs([row](int, int) { return row; },
                [&](int slot, int col, Real value) { visit(slot, col, value, margin); });
    }
  }

  // Frees every column, and prices it at its least cost or at its mean. The least is the sharper
  // measure of a column's bias, unless the rows have one too. Gates say nothing of either.
  OCCRL_DEVICE void remove_bias(bool by_mean) {
    auto &bias = state_.reach, &count = state_.price;
    for_columns([&](int slot, int col) {
      bias.set(slot, col, by_mean ? 0 : kInf<Real>);
      count.set(slot, col, 0);
    });
    const Real gate = Reading::kHasHuge ? ceiling_ : kInf<Real>;
    // Fractional prices would break the ties of whole costs, which end searches early.
    bool whole = true;
    for_cells([&](int slot, int col, Real value, Real margin) {
      if (!(value < gate)) return;
      whole &= value == std::rint(value);
      const Real before = bias.get(slot, col);
      bias.set(slot, col, by_mean ? before + (value - margin) : lesser(before, value));
      count.set(slot, col, count.get(slot, col) + 1);
    });
    Real highest = -kInf<Real>;
    for_columns([&](int slot, int col) {
      const Real cells = count.get(slot, col);
      const Real exact = cells > 0 ? bias.get(slot, col) / (by_mean ? cells : 1) : kInf<Real>;
      const Real price = whole ? std::rint(exact) : exact;
      state_.price.set(slot, col, price);
      if (cells > 0) highest = greater(highest, price);
    });
    highest = greatest(group_, highest);
    cap_prices(highest > -kInf<Real> ? highest : 0);
    set_all(kFree);
  }

  // Only the cheapest columns stay free.
  OCCRL_DEVICE void spare_all_but(int count) {
    set_all(kSpare);
    for (int k = 0; k < count; ++k) {
      count_step();
      Tagged<Real> cheapest;
      for_columns([&](int slot, int col) {
        if (state_.tag.get(slot, col) & kTaken) cheapest.offer(state_.price.get(slot, col), col);
      });
      cheapest = group_.least(cheapest);
      give(cheapest.tag, kFree);
      spare_price_ = cheapest.value;
    }
    cap_prices(spare_price_);
  }

  // Raises the price of each free column until some row finds it as good as its cheapest.
  OCCRL_DEVICE void raise_free_columns() {
    auto& highest = state_.reach;
    for_columns([&](int slot, int col) { highest.set(slot, col, kInf<Real>); });
    for_cells([&](int slot, int col, Real value, Real margin) {
      highest.set(slot, col, lesser(highest.get(slot, col), value - margin));
    });
    for_columns([&](int slot, int col) {
      const Real price = lesser(highest.get(slot, col), spare_price_);
      if (state_.tag.get(slot, col) < kTaken && price < kInf<Real>) {
        state_.price.set(slot, col, price);
      }
    });
  }

  OCCRL_DEVICE void cap_prices(Real cap) {
    for_columns([&](int slot, int col) {
      state_.price.set(slot, col, lesser(state_.price.get(slot, col), cap));
    });
  }

  OCCRL_DEVICE void set_all(int partner) {
    for_columns([&](int slot, int col) {
      if (col >= cost_.cols) return;
      state_.tag.set(slot, col, partner == kFree ? col : col | kTaken);
      partners_.row_of_col.set(col, partner);
    });
  }
};

}  // namespace occrl::cuda
