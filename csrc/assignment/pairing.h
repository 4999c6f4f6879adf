// A matching of dense costs that is under way, with the column prices that prove it the cheapest of
// its size: each matched row holds a column that minimises cost - price.
//
// From zero prices, the columns that end unmatched keep the highest price, as they must. Any other
// start needs a square problem, so a wider one is first padded with rows of zeros.
#pragma once

#include "assignment/dense.h"
#include "common/levels.h"

namespace occrl::OCCRL_ISA {

template <class Real>
struct Pairing {
  using V = Vec<Real>;
  using Int = IntOf<Real>;
  static constexpr int W = kLanes<Real>;

  const Dense<Real> cost;
  int rows;         // with the padding
  Real* price;      // -inf hides a column, and so marks what lies beyond the last
  Real* paid;       // each matched column's cost
  Real* row_least;  // each row's least cost
  int32_t *col_of_row, *row_of_col;
  uint64_t* free;    // a bit for each column
  int32_t* waiting;  // the rows that still need a column
  int waiting_count = 0;
  bool starts_from_zero = true;

  // An empty matching and zero prices. With `padded`, the costs get rows of zeros up to a square.
  Pairing(const Dense<Real>& costs, bool padded, Arena& arena)
      : cost(costs), rows(padded ? costs.cols : costs.rows) {
    const size_t width = cost.width, height = rows, words = (width + 63) / 64;
    arena.carve(price, width, paid, width, zeros_, padded ? width : 0, row_of_col, width, free,
                words, row_least, height, col_of_row, height, waiting, height);
    for (int col = 0; col < cost.width; col += W) {
      store(price + col, iota<Int>() + col < cost.cols ? V{} : splat(-kInf<Real>));
    }
    if (padded) std::fill_n(zeros_, width, 0), std::fill_n(row_least, rows, 0);
    free_all();
  }

  const Real* values(int row) const { return row < cost.rows ? cost.row(row) : zeros_; }
  bool is_free(int col) const { return free[col / 64] >> col % 64 & 1; }
  void take(int col) { free[col / 64] &= ~(uint64_t{1} << col % 64); }

  OCCRL_INLINE void pair(int row, int col, Real value) {
    col_of_row[row] = col;
    row_of_col[col] = row;
    paid[col] = value;
  }

  // Empties the matching, for a start from whatever the prices are.
  void restart() {
    free_all();
    for (waiting_count = 0; waiting_count < rows; ++waiting_count) {
      waiting[waiting_count] = waiting_count;
    }
    starts_from_zero = false;
  }

  // The one pass that easy costs need: each row takes its cheapest column if that is free, and
  // otherwise waits. Rows with a choice go last. False if a cost is NaN or -inf.
  bool claim_cheapest(Pulse& pulse) {
    return visit_width(cost.width / W, [&](auto vectors) {
      if constexpr (vectors > 0) {
        return claim_narrow<vectors>();
      } else {
        return claim_wide(pulse);
      }
    });
  }

  // Raises the price of each free column until some row finds it as good as its cheapest. Needs a
  // square problem, straight after `claim_cheapest`.
  void raise_free_columns(Pulse& pulse) {
    reprice(pulse, [this](int row) { return row_least[row]; });
    starts_from_zero = false;
  }

  // Starts again with each column priced at its least cost, which removes any bias of the columns.
  void reduce_columns(Pulse& pulse) {
    reprice(pulse, [](int) { return Real{0}; });
    restart();
  }

 private:
  void free_all() {
    std::fill_n(free, cost.cols / 64, ~uint64_t{0});
    std::fill(free + cost.cols / 64, free + (cost.width + 63) / 64, 0);
    if (cost.cols % 64) free[cost.cols / 64] = (uint64_t{1} << cost.cols % 64) - 1;
    std::fill_n(col_of_row, rows, -1);
  }

  template <int kVectors>
  bool claim_narrow() {
    V hidden[kVectors];
    for (int k = 0; k < kVectors; ++k) hidden[k] = load(price + k * W);
    Mask<Real> valid = ~Mask<Real>{};
    uint64_t open = free[0];
    int count = 0;
    for (int row = 0; row < cost.rows; ++row) {
      V own[kVectors];
      for (int k = 0; k < kVectors; ++k) {
        own[k] = load(cost.row(row) + k * W) - hidden[k];
        valid &= own[k] > -kInf<Real>;
      }
      const V low = fold_min(lowest<kVectors>(own));
      uint64_t cheapest = 0;
      for (int k = 0; k < kVectors; ++k) cheapest |= uint64_t{bits(own[k] == low)} << k * W;
      row_least[row] = low[0];
      // Without branches, since whether a column is free cannot be predicted.
      const bool wins = !(cheapest & (cheapest - 1)) & !!(cheapest & open) & (low[0] < kInf<Real>);
      col_of_row[row] = __builtin_ctzll(cheapest | uint64_t{1} << 63) | -int{!wins};
      open &= ~(cheapest & -uint64_t{wins});
      waiting[count] = row;
      count += !wins;
    }
    for (int row = 0; row < cost.rows; ++row) {
      // A waiting row writes to the first free column, whose entries mean nothing.
      const int col =
          col_of_row[row] < 0 ? __builtin_ctzll(open | uint64_t{1} << 63) : col_of_row[row];
      row_of_col[col] = row, paid[col] = row_least[row];
    }
    free[0] = open;
    waiting_count = count;
    return !bits(~valid);
  }

  bool claim_wide(Pulse& pulse) {
    const int last_block = cost.width - kBlock * W;
    for (int row = 0; row < cost.rows; ++row) {
      const Real* const own = cost.row(row);
      V low = splat(kInf<Real>);
      Mask<Real> nan{}, where{}, start{};
      const auto offer = [&](const V* block) __attribute__((always_inline)) {
        nan |= unordered(block[0], block[1]) | unordered(block[2], block[3]);
        const V least = lowest<kBlock>(block);
        where = least < low ? start : where;
        low = vmin(least, low);
        start += kBlock * W;
      };
      V block[kBlock];
      for (int64_t col = 0; col < last_block; col += kBlock * W) {
        for (int k = 0; k < kBlock; ++k) block[k] = load(own + col + k * W);
        offer(block);
      }
      for (int k = 0, col = last_block; k < kBlock; ++k, col += W) {
        block[k] = load(own + col) - load(price + col);
      }
      offer(block);
      const V least = fold_min(low);
      if (bits(nan) || least[0] == -kInf<Real>) return false;
      row_least[row] = least[0];
      const uint32_t lanes = bits(low == least);
      const bool tied = lanes & (lanes - 1);
      int col = -1;
      if (!tied && least[0] < kInf<Real>) {
        const int first = static_cast<int>(where[__builtin_ctz(lanes)]);
        uint32_t equal = 0;
        for (int k = 0; k < kBlock; ++k) equal |= bits(load(own + first + k * W) == least) << k * W;
        col = first + __builtin_ctz(equal);
      }
      if (col >= 0 && is_free(col)) {
        take(col), pair(row, col, least[0]);
      } else {
        waiting[waiting_count++] = tied ? ~row : row;
      }
      if (pulse.interrupted_after(cost.width)) return true;
    }
    int left = 0, first_word = 0;
    for (int k = 0; k < waiting_count; ++k) {
      while (!free[first_word]) ++first_word;
      const int row = waiting[k] < 0 ? ~waiting[k] : waiting[k];
      if (waiting[k] >= 0 || !claim_tied(row, first_word)) waiting[left++] = row;
      if (pulse.interrupted_after(cost.width)) return true;
    }
    waiting_count = left;
    return true;
  }

  // Takes the first free column at the row's least cost, reading no further than that.
  bool claim_tied(int row, int first_word) {
    const Real least = row_least[row], *const own = cost.row(row);
    if (least == kInf<Real>) return false;
    for (int first = first_word * 64; first < cost.width; first += kBlock * W) {
      const uint32_t open = free_in_block(first);
      if (!open) continue;
      uint32_t equal = 0;
      for (int k = 0; k < kBlock; ++k) equal |= bits(load(own + first + k * W) == least) << k * W;
      if (equal & open) {
        const int col = first + __builtin_ctz(equal & open);
        return take(col), pair(row, col, least), true;
      }
    }
    return false;
  }

  // Prices each column at its least (cost - base of the row). A column with no such number that is
  // safe to add keeps its price.
  template <class Base>
  void reprice(Pulse& pulse, Base base) {
    visit_width(cost.width / W, [&](auto vectors) {
      constexpr int kVectors = vectors > 0 ? vectors : kBlock, kRows = 8;
      // `paid` is free to use: it can be read again from the costs.
      for (int col = 0; col < cost.width; col += W) store(paid + col, splat(kInf<Real>));
      for (int first = 0; first < cost.rows; first += kRows) {
        const int end = std::min(first + kRows, cost.rows);
        for (int col = 0; col < cost.width; col += kVectors * W) {
          V least[kVectors];
          for (int k = 0; k < kVectors; ++k) least[k] = load(paid + col + k * W);
          for (int row = first; row < end; ++row) {
            const Real *own = cost.row(row) + col, offset = base(row);
            for (int k = 0; k < kVectors; ++k)
              least[k] = vmin(load(own + k * W) - offset, least[k]);
          }
          for (int k = 0; k < kVectors; ++k) store(paid + col + k * W, least[k]);
        }
        if (pulse.interrupted_after(int64_t{kRows} * cost.width)) break;
      }
      return true;
    });
    for (int col = 0; col < cost.width; col += W) {
      const V least = load(paid + col);
      store(price + col, load(price + col) + (vabs(least) < kSafeMagnitude<Real> ? least : V{}));
    }
    for (int row = 0; row < cost.rows; ++row) {
      if (col_of_row[row] >= 0) paid[col_of_row[row]] = row_least[row];
    }
  }

  Real* zeros_;

 public:
  uint32_t free_in_block(int first) const {
    return static_cast<uint32_t>(free[first / 64] >> first % 64) & ~0u >> (32 - kBlock * W);
  }
};

}  // namespace occrl::OCCRL_ISA
