// Shortest augmenting paths (Jonker and Volgenant 1987; rectangular as in Crouse 2016), arranged
// for vectors.
//
// A free row is matched by Dijkstra's search over the reduced costs. The search keeps one number
// for each column, its `reach`, and the column's distance is reach - price. Pricing a scanned
// column at -inf hides it from later steps, so a scan needs no mask. Nor does it record
// predecessors: `augment` finds them for the one path it needs. A row's costs enter only as
// differences from what it pays, so that a row of huge costs takes precision from no other.
//
// Among equally near columns the lowest free one wins. That ends searches early on tied costs, and
// gives the identity for a constant matrix. Matched ones take turns: if the lowest always went
// first, every search would begin with the rows that had failed the searches before it.
#pragma once

#include <array>

#include "assignment/partial_assignment.h"

namespace occrl::OCCRL_ISA {

// Infinity, but for -inf in the middle. A window of it hides one column of a narrow row.
template <class Real>
constexpr std::array<Real, 128> kHiding = [] {
  std::array<Real, 128> values{};
  for (int k = 0; k < 128; ++k) values[k] = k == 64 ? -kInf<Real> : kInf<Real>;
  return values;
}();

template <class Real>
class ShortestPaths : public PartialAssignment<Real> {
  using Base = PartialAssignment<Real>;

 public:
  using Base::cost, Base::price, Base::paid, Base::row_least, Base::row_of_col,
      Base::free_row_count;

  // With `partial`, a row that has no path stays free, and the columns it reached become contested.
  ShortestPaths(const Dense<Real>& costs, bool padded, bool partial, Arena& state, Arena& scratch)
      : Base(costs, padded, state), partial_(partial) {
    const size_t width = cost.width;
    scratch.carve(reach_, width, block_low_, width / kBlock, steps_, size_t(this->rows),
                  candidates_, width / (kBlock * W));
  }

  // Matches the free rows. Each row's least cost is infinite, or of a safe magnitude.
  Status match_rows(InterruptCheck& check) {
    return visit_width(cost.width / W,
                       [&](auto vectors) { return match<vectors>(check, nullptr); });
  }
  // For wide rows. It stops with kOverBudget once `enough()`, and a later call goes on from there.
  Status match_rows(InterruptCheck& check, const std::function<bool()>& enough) {
    return match<0>(check, &enough);
  }

  // For wide rows, and free columns of price zero: a search may then end by leaving any row that it
  // has reached unmatched, at this cost.
  void allow_unmatched(Real limit) { limit_ = limit; }

  // To be called when the matching has been emptied.
  void rewind() { done_ = 0, recent_steps_ = 0, farthest_ = 0; }

  // A step is the scan of one row.
  int64_t steps_taken() const { return steps_taken_; }
  bool is_mostly_tied() const { return 2 * tied_steps_ > steps_taken_; }
  // The steps ahead, if the searches get no longer than the latest.
  float forecast() const { return recent_steps_ * (free_row_count - done_); }
  bool complete() const { return complete_; }
  // More rows want the contested columns than there are, and those rows can have no others.
  bool is_contested(int col) const { return price[col] == -kInf<Real>; }

  // The magnitude of the numbers that the searches added, and so the scale of their rounding.
  Real scale() const {
    V largest = splat(farthest_);
    for (int col = 0; col < cost.width; col += W) {
      const V magnitude = vabs(load(price + col));
      largest = vmax(largest, magnitude < kInf<Real> ? magnitude : V{});
    }
    return fold_max(largest)[0];
  }

 private:
  using V = Vec<Real>;
  static constexpr int W = kLanes<Real>;

  // The scan of one row, as (cost - base) + offset, and the column that was nearest after it.
  struct Step {
    int32_t row, col;
    Real base, offset, reach;
  };
  struct Search {
    int steps;
    Real distance;    // to the free column found; infinite if there is none
    int leaver = -1;  // the step whose row is left unmatched instead
  };
  // Where many columns are equally near, their rows are scanned this many at a time.
  static constexpr int kTogether = 4;
  enum class Kind { kFree, kMatched, kTied };  // The last has its columns in `tied_`.
  struct Nearest {
    int col;
    Kind kind;
    Real distance;
  };

  template <int kVectors>
  Status match(InterruptCheck& check, [[maybe_unused]] const std::function<bool()>* enough) {
    while (done_ < free_row_count) {
      const int row = this->free_rows[done_];
      Search search{0, kInf<Real>};
      if (row_least[row] == kInf<Real>) {
        // Every cell of the row is forbidden.
      } else if constexpr (kVectors > 0) {
        search = search_narrow<kVectors>(row);
      } else {
        if (enough && (*enough)()) return Status::kOverBudget;
        search = search_wide(row, check);
        if (check.interrupted()) return Status::kInterrupted;
        steps_taken_ += search.steps;
        recent_steps_ += (search.steps - recent_steps_) / 8;
      }
      ++done_;
      if (std::abs(search.distance) < kSafeMagnitude<Real>) {
        kVectors == 0 && search.leaver >= 0 ? leave(search) : augment(search);
        continue;
      }
      if (search.distance != kInf<Real>) return Status::kPrecisionLoss;
      if (!partial_) return Status::kInfeasible;
      // No later path can use these columns either.
      for (int k = 0; k < search.steps; ++k) price[steps_[k].col] = -kInf<Real>;
      complete_ = false;
    }
    return Status::kOk;
  }

  template <int kVectors>
  OCCRL_INLINE Search search_narrow(int row) {
    V reach[kVectors], own_price[kVectors], distance[kVectors];
    for (int k = 0; k < kVectors; ++k) {
      reach[k] = splat(kInf<Real>);
      own_price[k] = load(price + k * W);
    }
    const uint64_t free = this->free_cols[0];
    Real base = row_least[row], offset = 0;
    for (int step = 0;; ++step) {
      const Real* values = cost.row(row);
      for (int k = 0; k < kVectors; ++k) {
        reach[k] = vmin((load(values + k * W) - base) + offset, reach[k]);
        store(reach_ + k * W, reach[k]);
        distance[k] = reach[k] - own_price[k];
      }
      const V low = fold_min(lowest<kVectors>(distance));
      uint64_t nearest = 0;
      for (int k = 0; k < kVectors; ++k) nearest |= uint64_t{bits(distance[k] == low)} << k * W;
      if (!(low[0] < kInf<Real>)) return {step, kInf<Real>};
      if (nearest & free) {
        const int col = __builtin_ctzll(nearest & free);
        steps_[step] = {row, col, base, offset, reach_[col]};
        return {step + 1, low[0]};
      }
      const int col = __builtin_ctzll(nearest);
      steps_[step] = {row, col, base, offset, reach_[col]};
      for (int k = 0; k < kVectors; ++k) {
        own_price[k] = vmin(own_price[k], load(kHiding<Real>.data() + 64 + k * W - col));
      }
      base = paid[col], offset = reach_[col];
      row = row_of_col[col];
    }
  }

  Search search_wide(int row, InterruptCheck& check) {
    Step latest{row, -1, row_least[row], 0, 0};
    Nearest nearest = scan<1, true>(&latest);
    Real escape = limit_ - latest.base;
    for (int step = 0, leaver = 0;;) {
      const auto pass = [&](int col) __attribute__((always_inline)) {
        steps_[step++] = {latest.row, col, latest.base, latest.offset, reach_[col]};
        price[col] = -kInf<Real>;
        const Real leaving = (limit_ - paid[col]) + reach_[col];
        leaver = leaving < escape ? step : leaver, escape = std::min(escape, leaving);
        return latest = {row_of_col[col], -1, paid[col], reach_[col], 0};
      };
      if (!(nearest.distance < escape)) return {step, escape, leaver};
      if (nearest.kind == Kind::kFree) {
        steps_[step] = {latest.row, nearest.col, latest.base, latest.offset, reach_[nearest.col]};
        return {step + 1, nearest.distance};
      }
      if (check.interrupted_after(2 * cost.width)) return {step, kInf<Real>};
      if (nearest.kind == Kind::kMatched) {
        const Step next = pass(nearest.col);
        nearest = scan<1, false>(&next);
      } else {
        Step next[kTogether];
        for (int k = 0; k < kTogether; ++k) next[k] = pass(tied_[k]);
        tied_steps_ += kTogether;
        nearest = scan<kTogether, false>(next);
      }
    }
  }

  template <int kRows, bool kFirst>
  OCCRL_INLINE Nearest scan(const Step* steps) {
    Real *const reaches = reach_, *const block_low = block_low_;
    const Real* const prices = price;
    const Real* values[kRows];
    Real base[kRows], offset[kRows];
    for (int r = 0; r < kRows; ++r) {
      values[r] = this->values(steps[r].row), base[r] = steps[r].base, offset[r] = steps[r].offset;
    }
    const int blocks = cost.width / (kBlock * W);
    const bool uncached = cost.is_beyond_cache();
    V low = splat(kInf<Real>);
    for (int64_t block = 0; block < blocks; ++block) {
      V distance[kBlock];
      for (int r = 0; uncached && r < kRows; ++r) {
        prefetch_stream<kBlock * W>(values[r] + block * kBlock * W, kRowAhead / kRows);
      }
      for (int k = 0; k < kBlock; ++k) {
        const int64_t col = (block * kBlock + k) * W;
        V reach = kFirst ? load(values[0] + col) - base[0] : load(reaches + col);
        for (int r = kFirst; r < kRows; ++r)
          reach = vmin((load(values[r] + col) - base[r]) + offset[r], reach);
        store(reaches + col, reach);
        distance[k] = reach - load(prices + col);
      }
      const V least = lowest<kBlock>(distance);
      store(block_low + block * W, least);
      low = vmin(least, low);
    }
    return locate(fold_min(low), blocks);
  }

  OCCRL_INLINE uint32_t equal_in_block(int first, V low) const {
    uint32_t equal = 0;
    for (int k = 0; k < kBlock; ++k) {
      equal |= bits(load(reach_ + first + k * W) - load(price + first + k * W) == low) << k * W;
    }
    return equal;
  }

  // The best column at distance `low`. Its block is found without branches, since which one it is
  // cannot be predicted.
  OCCRL_INLINE Nearest locate(V low, int blocks) {
    if (blocks <= 64) {
      const uint64_t hits = blocks_at(low, 0, blocks);
      if (hits && !(hits & (hits - 1))) {
        const int start = __builtin_ctzll(hits) * kBlock * W;
        const uint32_t equal = equal_in_block(start, low),
                       found = equal & this->free_in_block(start);
        if (found) return {start + __builtin_ctz(found), Kind::kFree, low[0]};
        return {start + __builtin_ctz(equal), Kind::kMatched, low[0]};
      }
      return choose_among_ties(low, blocks, [hits](int) { return hits; });
    }
    return choose_among_ties(low, blocks, [&](int first) {
      return blocks_at(low, first, std::min(first + 64, blocks));
    });
  }

  OCCRL_INLINE uint64_t blocks_at(V low, int first, int end) const {
    uint64_t hits = 0;
    for (int block = end; block-- > first;)
      hits = 2 * hits + (bits(load(block_low_ + block * W) == low) != 0);
    return hits;
  }

  // `hits_from(block)` has a bit for each of 64 blocks that holds a column at distance `low`.
  template <class Hits>
  OCCRL_INLINE Nearest choose_among_ties(V low, int blocks, Hits hits_from) {
    if (!(low[0] < kInf<Real>)) return {-1, Kind::kMatched, kInf<Real>};
    int count = 0, before_turn = 0;
    for (int first = 0; first < blocks; first += 64) {
      for (uint64_t hits = hits_from(first); hits; hits &= hits - 1) {
        const int start = (first + __builtin_ctzll(hits)) * kBlock * W;
        const uint32_t equal = equal_in_block(start, low),
                       found = equal & this->free_in_block(start);
        if (found) return {start + __builtin_ctz(found), Kind::kFree, low[0]};
        candidates_[count++] = start + __builtin_ctz(equal);
        before_turn += start <= turn_;
      }
    }
    const auto in_turn = [&](int k) { return turn_ = candidates_[k - (k < count ? 0 : count)]; };
    if (count < kTogether) return {in_turn(before_turn), Kind::kMatched, low[0]};
    for (int k = 0; k < kTogether; ++k) tied_[k] = in_turn(before_turn + k);
    return {-1, Kind::kTied, low[0]};
  }

  // Reprices the scanned columns, and flips the path. A column's predecessor is a row, scanned
  // earlier, that gives exactly its reach; so one backward pass over the steps finds the path.
  OCCRL_INLINE void augment(Search search) {
    const int last = search.steps - 1;
    int col = steps_[last].col;
    Real reach = steps_[last].reach;
    this->take(col);
    farthest_ = std::max(farthest_, std::abs(search.distance));
    for (int k = last; k > 0; --k) {
      const Step &step = steps_[k], &previous = steps_[k - 1];
      price[previous.col] = previous.reach - search.distance;
      const Real value = this->values(step.row)[col];
      if ((value - step.base) + step.offset == reach) {
        this->pair(step.row, col, value);
        col = previous.col;
        reach = previous.reach;
      }
    }
    this->pair(steps_[0].row, col, this->values(steps_[0].row)[col]);
  }

  // As `augment`, but the path ends at the column of the row that leaves.
  void leave(Search search) {
    for (int k = std::max(search.leaver - 1, 0); k < search.steps; ++k)
      price[steps_[k].col] = steps_[k].reach - search.distance;
    if (search.leaver == 0) return;
    this->col_of_row[row_of_col[steps_[search.leaver - 1].col]] = -1;
    augment({search.leaver, search.distance});
  }

  const bool partial_;
  Real limit_ = kInf<Real>;
  Real* reach_;
  Real* block_low_;  // for each block, the lane-wise least distance
  Step* steps_;
  int32_t* candidates_;  // a column from each block that ties
  int32_t tied_[kTogether];
  int done_ = 0;  // of the free rows
  int turn_ = 0;  // the last choice among tied columns
  int64_t steps_taken_ = 0, tied_steps_ = 0;
  float recent_steps_ = 0;
  Real farthest_ = 0;
  bool complete_ = true;
};

}  // namespace occrl::OCCRL_ISA
