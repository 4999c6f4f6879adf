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
struct PartialAssignment {
  using V = Vec<Real>;
  using Int = IntOf<Real>;
  static constexpr int W = kLanes<Real>;

  const Dense<Real> cost;
  int rows;         // with the padding
  Real* price;      // -inf hides a column, and so marks what lies beyond the last
  Real* paid;       // each matched column's cost
  Real* row_least;  // each row's least cost, and then zeros to `width`
  int32_t *col_of_row, *row_of_col;
  uint64_t* free_cols;  // a bit for each column
  int32_t* free_rows;   // the rows that still need a column
  int free_row_count = 0;
  bool starts_from_zero = true;

  // Zero prices, for `claim_cheapest` or `restart`. With `padded`, the costs get rows of zeros up
  // to a square.
  PartialAssignment(const Dense<Real>& costs, bool padded, Arena& arena)
      : cost(costs), rows(padded ? costs.cols : costs.rows) {
    const size_t width = cost.width, words = (width + 63) / 64;
    arena.carve(price, width, paid, W + width, row_least, width, proposed_, width, band_of_least_,
                width, zeros_, padded ? width : 0, row_of_col, W + width, col_of_row, width,
                free_rows, width, free_cols, words);
    paid += W, row_of_col += W;  // so that a row may be paired with column -1, to no effect
    for (int col = 0; col < cost.width; col += W) {
      // Not plain zeros, which the compiler would turn into calls that outlast a tiny problem.
      const V start = iota<Int>() + col < cost.cols ? V{} : splat(-kInf<Real>),
              zero = vmax(start, V{});
      store(price + col, start), store(paid + col, zero), store(row_least + col, zero);
    }
    if (padded) std::fill_n(zeros_, width, 0);
    free_all();
  }

  const Real* values(int row) const { return row < cost.rows ? cost.row(row) : zeros_; }
  bool is_free(int col) const { return free_cols[col / 64] >> col % 64 & 1; }
  void take(int col) { free_cols[col / 64] &= ~(uint64_t{1} << col % 64); }

  OCCRL_INLINE void pair(int row, int col, Real value) {
    col_of_row[row] = col;
    row_of_col[col] = row;
    paid[col] = value;
  }

  // Empties the matching, for a start from whatever the prices are.
  void restart() {
    free_all();
    for (free_row_count = 0; free_row_count < rows; ++free_row_count) {
      free_rows[free_row_count] = free_row_count, col_of_row[free_row_count] = -1;
    }
    starts_from_zero = false;
  }

  // The one pass that easy costs need: each row takes its cheapest column if that is free, and
  // otherwise stays free. Rows with a choice go last. False if a cost is NaN or -inf. A wide row
  // that has no cost under `limit` is not listed as free.
  bool claim_cheapest(InterruptCheck& check, Real limit = kInf<Real>) {
    return visit_width(cost.width / W, [&](auto vectors) {
      if constexpr (vectors > 0) {
        return claim_narrow<vectors>();
      } else {
        return claim_wide(check, limit);
      }
    });
  }

  // Leaves the rows unmatched that have no cost under the limit, straight after `claim_cheapest`.
  void drop_rows_at(Real limit) {
    for (int row = 0; row < cost.rows; ++row) {
      const int col = col_of_row[row], dropped = (row_least[row] >= limit) & (col >= 0);
      free_cols[(col & -dropped) / 64] |= uint64_t(dropped) << (col & 63);
      col_of_row[row] |= -dropped;
    }
    const auto is_out = [&](int row) { return row_least[row] >= limit; };
    free_row_count =
        static_cast<int>(std::remove_if(free_rows, free_rows + free_row_count, is_out) - free_rows);
  }

  // Whether each row's least cost is infinite, or of a magnitude that is safe to add.
  bool is_safe() const {
    Mask<Real> unsafe{};
    for (int row = 0; row < cost.rows; row += W) {
      const V magnitude = vabs(load(row_least + row));
      unsafe |= (magnitude >= kSafeMagnitude<Real>)&(magnitude < kInf<Real>);
    }
    return !bits(unsafe);
  }

  // Raises the price of each free column until some row finds it as good as its cheapest. Needs a
  // square problem, straight after `claim_cheapest`.
  void raise_free_columns(InterruptCheck& check) {
    const auto dual = [this](int row) {
      return row_least[row] - (col_of_row[row] < 0 ? 0 : price[col_of_row[row]]);
    };
    starts_from_zero = false;
    if (cost.width <= kNarrow * W) return set_prices();
    find_least(check, dual);
    if (check.interrupted()) return;
    set_prices();
    // That row takes the column if it is free, or if it had a choice: a search would have to try
    // all the rows that tie to find it.
    for (int col = 0; col < cost.cols; ++col) {
      if (!is_free(col) || price[col] != proposed_[col]) continue;
      const int first = static_cast<int>(band_of_least_[col]) * kBand;
      for (int row = first; row < std::min(first + kBand, cost.rows); ++row) {
        const int held = col_of_row[row];
        if ((held >= 0 && price[held] != 0) || cost.row(row)[col] - row_least[row] != price[col])
          continue;
        if (held >= 0)
          free_cols[held / 64] |= uint64_t{1} << held % 64, proposed_[held] = kInf<Real>;
        take(col), pair(row, col, cost.row(row)[col]);
        break;
      }
    }
    const auto is_matched = [this](int row) { return col_of_row[row] >= 0; };
    free_row_count = static_cast<int>(
        std::remove_if(free_rows, free_rows + free_row_count, is_matched) - free_rows);
  }

  // Starts again with each column priced at its least cost, which removes any bias of the columns.
  void reduce_columns(InterruptCheck& check) {
    find_least(check, [](int) { return Real{0}; });
    set_prices();
    restart();
  }

 private:
  void free_all() {
    for (int first = 0; first < cost.width; first += 64) {
      const int count = std::clamp(cost.cols - first, 0, 64);
      free_cols[first / 64] = count ? ~uint64_t{0} >> (64 - count) : 0;
    }
  }

  // Also does the work of `raise_free_columns`, while each row is in registers.
  template <int kVectors>
  bool claim_narrow() {
    V hidden[kVectors], raised[kVectors];
    for (int k = 0; k < kVectors; ++k)
      hidden[k] = load(price + k * W), raised[k] = splat(kInf<Real>);
    Mask<Real> nan{};
    V least = splat(kInf<Real>);
    uint64_t open = free_cols[0], any_tied = 0, choices[kVectors * W];
    int count = 0;
    // Without branches, since whether a column is free cannot be predicted.
    const auto claim = [&](int row, Real value, uint64_t wanted) __attribute__((always_inline)) {
      const uint64_t won = wanted & -wanted;
      pair(row, __builtin_ctzll(won | uint64_t{1} << 63) | -int{!won}, value);
      open ^= won;
      free_rows[count] = row;
      count += !won;
    };
    const Dense<Real> costs = cost;
    for (int row = 0; row < costs.rows; ++row) {
      V own[kVectors];
      constexpr int kPadded = kVectors > 8 ? kBlock : 2;  // Only the last vectors hold padding.
      for (int k = 0; k < kVectors; ++k)
        own[k] = load(costs.row(row) + k * W) - (k + kPadded < kVectors ? V{} : hidden[k]);
      for (int k = 0; k < kVectors; k += 2)
        nan |= unordered(own[k], own[std::min(k + 1, kVectors - 1)]);
      const V low = fold_min(lowest<kVectors>(own));
      const V finite = vmin(low, splat(std::numeric_limits<Real>::max()));
      least = vmin(least, low);
      uint64_t cheapest = 0;
      for (int k = 0; k < kVectors; ++k) {
        cheapest |= uint64_t{bits(own[k] == finite)} << k * W;
        raised[k] = vmin(own[k] - low, raised[k]);
      }
      const uint64_t tied = cheapest & (cheapest - 1);
      row_least[row] = low[0], choices[row] = cheapest, any_tied |= tied;
      claim(row, low[0], cheapest & open & -uint64_t{!tied});
    }
    for (int k = 0, end = any_tied ? std::exchange(count, 0) : 0; k < end; ++k) {
      claim(free_rows[k], row_least[free_rows[k]], choices[free_rows[k]] & open);
    }
    for (int k = 0; k < kVectors; ++k) store(proposed_ + k * W, raised[k]);
    free_cols[0] = open;
    free_row_count = count;
    return !bits(nan) && least[0] > -kInf<Real>;
  }

  bool claim_wide(InterruptCheck& check, Real limit) {
    const int last_block = cost.width - kBlock * W;
    std::fill_n(proposed_, cost.width, 0);
    for (int row = 0; row < cost.rows; ++row) {
      const Real* const own = cost.row(row);
      V low = splat(kInf<Real>), runner_up = low;
      V where{}, start{};  // in blocks. SSE2 cannot choose between integers of 64 bits.
      Mask<Real> nan{};
      const auto offer = [&](const V* block) __attribute__((always_inline)) {
        nan |= unordered(block[0], block[1]) | unordered(block[2], block[3]);
        const V least = lowest<kBlock>(block);
        where = least < low ? start : where;
        runner_up = vmin(runner_up, vmax(least, low));
        low = vmin(least, low);
        start += 1;
      };
      V block[kBlock];
      for (int64_t col = 0; col < last_block; col += kBlock * W) {
        prefetch_stream<kBlock * W>(own + col);
        for (int k = 0; k < kBlock; ++k) block[k] = load(own + col + k * W);
        offer(block);
      }
      prefetch_stream<kBlock * W>(own + last_block);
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
      V second{};
      if (!tied && least[0] < kInf<Real>) {
        const int first = static_cast<int>(where[__builtin_ctz(lanes)]) * kBlock * W;
        uint32_t equal = 0;
        second = low == least ? runner_up : low;
        for (int k = 0; k < kBlock; ++k) {
          const V values = load(own + first + k * W) - load(price + first + k * W);
          equal |= bits(values == least) << k * W;
          second = vmin(second, values == least ? splat(kInf<Real>) : values);
        }
        col = first + __builtin_ctz(equal);
        if (equal & (equal - 1)) second = least;
      }
      if (least[0] > limit) {
        col_of_row[row] = -1;
      } else if (col >= 0 && (is_free(col) || least[0] < paid[col])) {
        if (!is_free(col)) col_of_row[free_rows[free_row_count++] = row_of_col[col]] = -1;
        take(col), pair(row, col, least[0]);
        // Half of the row's margin keeps others from its column. A gate must not set that scale.
        proposed_[col] = -std::min((std::min(fold_min(second)[0], limit) - least[0]) / 2,
                                   2 * std::abs(least[0]));
      } else {
        free_rows[free_row_count++] = tied ? ~row : row, col_of_row[row] = -1;
      }
      if (check.interrupted_after(cost.width)) return true;
    }
    int left = 0, first_word = 0;
    for (int k = 0; k < free_row_count; ++k) {
      while (!free_cols[first_word]) ++first_word;
      const int row = free_rows[k] < 0 ? ~free_rows[k] : free_rows[k];
      const bool matched = free_rows[k] < 0 && claim_tied(row, first_word);
      if (!matched && (row_least[row] < limit || limit == kInf<Real>)) free_rows[left++] = row;
      if (check.interrupted_after(cost.width)) return true;
    }
    free_row_count = left;
    set_prices();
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

  // Finds each column's least (cost - base of the row) and, for wide rows, the band that has it.
  template <class Base>
  void find_least(InterruptCheck& check, Base base) {
    visit_width(cost.width / W, [&](auto vectors) {
      constexpr int kVectors = vectors > 0 ? vectors : kBlock,
                    kRows = vectors > 0 ? kNarrow * W : kBand;
      for (int col = 0; col < cost.width; col += W) store(proposed_ + col, splat(kInf<Real>));
      for (int first = 0; first < cost.rows; first += kRows) {
        const int end = std::min(first + kRows, cost.rows);
        Real bases[kRows];
        for (int row = first; row < end; ++row) bases[row - first] = base(row);
        for (int col = 0; col < cost.width; col += kVectors * W) {
          V least[kVectors];
          for (int k = 0; k < kVectors; ++k) least[k] = load(proposed_ + col + k * W);
          for (int row = first; row < end; ++row) {
            const Real *own = cost.row(row) + col, offset = bases[row - first];
            for (int k = 0; k < kVectors; ++k)
              least[k] = vmin(load(own + k * W) - offset, least[k]);
          }
          for (int k = 0, at = col; k < kVectors; ++k, at += W) {
            if constexpr (vectors == 0) {
              const V before = first ? load(band_of_least_ + at) : V{};
              store(band_of_least_ + at,
                    least[k] < load(proposed_ + at) ? splat(Real(first / kBand)) : before);
            }
            store(proposed_ + at, least[k]);
          }
        }
        if (check.interrupted_after(int64_t{end - first} * cost.width)) break;
      }
      return true;
    });
  }

  // A column keeps its price if the new one is not safe to add.
  void set_prices() {
    for (int col = 0; col < cost.width; col += W) {
      const V proposed = load(proposed_ + col), old = load(price + col);
      store(price + col,
            (vabs(proposed) < kSafeMagnitude<Real>)&(old > -kInf<Real>) ? proposed : old);
    }
  }

  static constexpr int kBand = 8;  // of rows
  Real *proposed_, *band_of_least_, *zeros_;

 public:
  uint32_t free_in_block(int first) const {
    return static_cast<uint32_t>(free_cols[first / 64] >> first % 64) & ~0u >> (32 - kBlock * W);
  }
};

}  // namespace occrl::OCCRL_ISA
