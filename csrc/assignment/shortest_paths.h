// Shortest augmenting paths (Jonker and Volgenant 1987; rectangular as in Crouse 2016), arranged
// for vectors.
//
// Each column has a price, and each matched row holds a column that minimises cost - price. A free
// row is matched by Dijkstra's search over those reduced costs. The search keeps one number for
// each column, its `reach`: the least (cost + row's offset) over the rows scanned so far. Its
// distance is reach - price. Pricing a scanned column at -inf hides it from later steps, so a scan
// needs no mask. Nor does it record predecessors: `augment` finds them for the one path it needs.
//
// Among equally near columns a free one wins, then the lowest. That ends searches early on tied
// costs, and gives the identity for a constant matrix.
#pragma once

#include "assignment/auction.h"
#include "assignment/dense.h"

namespace occrl::OCCRL_ISA {

template <class Real>
class ShortestPaths {
 public:
  // Starts from an empty matching and zero prices.
  ShortestPaths(const Dense<Real>& cost, Arena& arena) : cost_(cost) {
    const size_t width = cost.width, rows = cost.rows, words = (width + 63) / 64;
    char* memory = arena.hold<char>(width * (4 * sizeof(Real) + sizeof(int32_t)) + 8 +
                                    words * sizeof(uint64_t) + rows * (sizeof(Step) + 4));
    const auto carve = [&memory](auto*& array, size_t count) {
      array = reinterpret_cast<std::decay_t<decltype(array)>>(memory);
      memory += (count * sizeof *array + 7) / 8 * 8;
    };
    carve(price_, width), carve(reach_, width), carve(paid_, width), carve(block_low_, width);
    carve(row_of_col_, width), carve(free_, words), carve(steps_, rows), carve(col_of_row_, rows);
    for (int col = 0; col < cost.width; col += W) {
      store(price_ + col, iota<Int>() + col < cost.cols ? V{} : splat(-kInf<Real>));
    }
    unmatch_all();
  }

  // A head start for square problems with finite costs, which also allows an auction later. Both
  // are wrong for other problems, whose unmatched columns must end at the highest price.
  void reduce_columns() {
    may_auction_ = cost_.rows >= kRowsWorthAuction;
    for (int col = 0; col < cost_.width; col += W) store(reach_ + col, load(cost_.row(0) + col));
    for (int row = 1; row < cost_.rows; ++row) {
      const Real* values = cost_.row(row);
      for (int col = 0; col < cost_.width; col += W) {
        store(reach_ + col, vmin(load(reach_ + col), load(values + col)));
      }
    }
    for (int col = 0; col < cost_.width; col += W) {
      store(price_ + col, load(price_ + col) + load(reach_ + col));
    }
  }

  // Matches the rows in turn. If one has no path, that is kInfeasible; with `partial` the row
  // stays free instead, and the columns it reached become contested.
  Status match_rows(bool partial, Interrupt& interrupt) {
    switch (cost_.width / W) {
      case 1:
        return match_narrow<1>(partial);
      case 2:
        return match_narrow<2>(partial);
      case 3:
        return match_narrow<3>(partial);
      case 4:
        return match_narrow<4>(partial);
      case 6:
        return match_narrow<6>(partial);
      case 8:
        return match_narrow<8>(partial);
      default:
        return match_wide(partial, interrupt);
    }
  }

  int32_t* col_of_row() { return col_of_row_; }
  // More rows want the contested columns than there are, and those rows can have no others.
  bool is_contested(int col) const { return price_[col] == -kInf<Real>; }

 private:
  using V = Vec<Real>;
  using Int = IntOf<Real>;
  static constexpr int W = kLanes<Real>;
  static constexpr int64_t kCellsBetweenPolls = 1 << 22;
  static constexpr int kRowsWorthAuction = 80;
  static_assert(kRowsWorthAuction > kNarrow * W);
  // An auction is held once the searches ahead, if no longer than the latest, would take this many
  // steps for each row of the problem. Searches lengthen, so it is less than an auction takes.
  static constexpr int kStepsWorthAuction = 10;

  // The scan of one row, and the column that was nearest after it.
  struct Step {
    int32_t row, col;
    Real offset, reach;
  };
  struct Search {
    int steps;
    Real distance;  // to the free column found; infinite if there is none
  };
  struct Nearest {
    int col;
    bool is_free;
    Real distance;
  };

  void unmatch_all() {
    std::fill_n(free_, (cost_.width + 63) / 64, ~uint64_t{0});
    std::fill_n(col_of_row_, cost_.rows, -1);
  }

  template <int kVectors>
  Status match_narrow(bool partial) {
    for (int row = 0; row < cost_.rows; ++row) {
      if (!conclude(search_narrow<kVectors>(row)) && !partial) return Status::kInfeasible;
    }
    return Status::kOk;
  }

  Status match_wide(bool partial, Interrupt& interrupt) {
    int64_t cells = 0;
    float recent_steps = 0;
    for (int row = 0; row < cost_.rows; ++row) {
      const Search search = search_wide(row);
      if (!conclude(search) && !partial) return Status::kInfeasible;
      if ((cells += int64_t{search.steps} * cost_.width) > kCellsBetweenPolls) {
        if (interrupt.requested()) return Status::kInterrupted;
        cells = 0;
      }
      recent_steps += (search.steps - recent_steps) / 8;
      if (may_auction_ && recent_steps * (cost_.rows - row) > kStepsWorthAuction * cost_.rows) {
        may_auction_ = false;
        Auction<Real>(cost_, price_).run(interrupt);
        unmatch_all();
        return match_wide(partial, interrupt);
      }
    }
    return Status::kOk;
  }

  // False if the search found no path. Its columns then stay hidden, since no later path can use
  // them either.
  OCCRL_INLINE bool conclude(Search search) {
    if (search.distance < kInf<Real>) return augment(search), true;
    for (int k = 0; k < search.steps; ++k) price_[steps_[k].col] = -kInf<Real>;
    return false;
  }

  template <int kVectors>
  OCCRL_INLINE Search search_narrow(int row) {
    V reach[kVectors], price[kVectors], distance[kVectors];
    for (int k = 0; k < kVectors; ++k) {
      reach[k] = splat(kInf<Real>);
      price[k] = load(price_ + k * W);
    }
    const uint64_t free = free_[0];
    Real offset = 0;
    for (int step = 0;; ++step) {
      const Real* values = cost_.row(row);
      for (int k = 0; k < kVectors; ++k) {
        reach[k] = vmin(load(values + k * W) + offset, reach[k]);
        store(reach_ + k * W, reach[k]);
        distance[k] = reach[k] - price[k];
      }
      const V low = fold_min(lowest<kVectors>(distance));
      uint64_t nearest = 0;
      for (int k = 0; k < kVectors; ++k) nearest |= uint64_t{bits(distance[k] == low)} << k * W;
      if (!(low[0] < kInf<Real>)) return {step, kInf<Real>};
      if (nearest & free) {
        const int col = __builtin_ctzll(nearest & free);
        steps_[step] = {row, col, offset, reach_[col]};
        return {step + 1, low[0]};
      }
      const int col = __builtin_ctzll(nearest);
      steps_[step] = {row, col, offset, reach_[col]};
      for (int k = 0; k < kVectors; ++k) {
        price[k] = iota<Int>() + k * W == col ? splat(-kInf<Real>) : price[k];
      }
      offset = reach_[col] - paid_[col];
      row = row_of_col_[col];
    }
  }

  Search search_wide(int row) {
    Real offset = 0;
    Nearest nearest = scan<true>(cost_.row(row), offset);
    for (int step = 0;; ++step) {
      if (!(nearest.distance < kInf<Real>)) return {step, kInf<Real>};
      const int col = nearest.col;
      steps_[step] = {row, col, offset, reach_[col]};
      if (nearest.is_free) return {step + 1, nearest.distance};
      price_[col] = -kInf<Real>;
      offset = reach_[col] - paid_[col];
      row = row_of_col_[col];
      nearest = scan<false>(cost_.row(row), offset);
    }
  }

  template <bool kFirst>
  OCCRL_INLINE Nearest scan(const Real* values, Real offset) {
    Real *const reaches = reach_, *const block_low = block_low_;
    const Real* const prices = price_;
    const int blocks = cost_.width / (kBlock * W);
    V low = splat(kInf<Real>);
    for (int64_t block = 0; block < blocks; ++block) {
      V distance[kBlock];
      for (int k = 0; k < kBlock; ++k) {
        const int64_t col = (block * kBlock + k) * W;
        V reach = load(values + col);
        if constexpr (!kFirst) reach = vmin(reach + offset, load(reaches + col));
        store(reaches + col, reach);
        distance[k] = reach - load(prices + col);
      }
      const V least = lowest<kBlock>(distance);
      store(block_low + block * W, least);
      low = vmin(least, low);
    }
    return locate(fold_min(low), blocks);
  }

  // The best column at distance `low`. Its block is found without branches, since which one it is
  // cannot be predicted.
  OCCRL_INLINE Nearest locate(V low, int blocks) const {
    Nearest nearest{-1, false, kInf<Real>};
    for (int first = 0; first < blocks; first += 64) {
      uint64_t hits = 0;
      for (int block = std::min(first + 64, blocks); block-- > first;) {
        hits = 2 * hits + (bits(load(block_low_ + block * W) == low) != 0);
      }
      for (; hits; hits &= hits - 1) {
        const int start = (first + __builtin_ctzll(hits)) * kBlock * W;
        uint32_t equal = 0;
        for (int k = 0; k < kBlock; ++k) {
          const int col = start + k * W;
          equal |= bits(load(reach_ + col) - load(price_ + col) == low) << k * W;
        }
        const auto free = static_cast<uint32_t>(free_[start / 64] >> start % 64) & equal;
        if (free) return {start + __builtin_ctz(free), true, low[0]};
        if (nearest.col < 0) nearest = {start + __builtin_ctz(equal), false, low[0]};
      }
    }
    return nearest;
  }

  // Reprices the scanned columns, and flips the path. A column's predecessor is a row, scanned
  // earlier, that gives exactly its reach; so one backward pass over the steps finds the path.
  OCCRL_INLINE void augment(Search search) {
    const int last = search.steps - 1;
    int col = steps_[last].col;
    Real reach = steps_[last].reach;
    free_[col / 64] &= ~(uint64_t{1} << col % 64);
    for (int k = last; k > 0; --k) {
      const Step &step = steps_[k], &previous = steps_[k - 1];
      price_[previous.col] = previous.reach - search.distance;
      if (cost_.row(step.row)[col] + step.offset == reach) {
        pair(step.row, col);
        col = previous.col;
        reach = previous.reach;
      }
    }
    pair(steps_[0].row, col);
  }

  OCCRL_INLINE void pair(int row, int col) {
    col_of_row_[row] = col;
    row_of_col_[col] = row;
    paid_[col] = cost_.row(row)[col];
  }

  const Dense<Real> cost_;
  Real* price_;
  Real* reach_;
  Real* paid_;       // each matched column's cost
  Real* block_low_;  // for each block, the lane-wise least distance
  int32_t* row_of_col_;
  uint64_t* free_;  // a bit for each column
  Step* steps_;
  int32_t* col_of_row_;
  bool may_auction_ = false;
};

}  // namespace occrl::OCCRL_ISA
