// Lists matchings from the cheapest up (Murty 1968), each from its parent's prices by one search
// (Miller, Stone and Cox 1997).
//
// The matchings that remain in a solution's part fall into a child for each row that is not yet
// fixed: the rows before it keep their columns, and it must change its own. A child waits under a
// lower bound, and most are never searched.
#pragma once

#include <queue>

#include "assignment/dense.h"

namespace occrl::OCCRL_ISA {

class Ranking {
 public:
  // `price` proves `col_of_row` optimal: it is at most zero, and zero for unmatched columns.
  Ranking(const Dense<double>& cost, const int32_t* col_of_row, const double* price,
          InterruptCheck& check)
      : cost_(cost), check_(check), solutions_{{0, 0, -1, 0}} {
    cols_.assign(col_of_row, col_of_row + cost.rows);
    prices_.assign(price, price + cost.cols);
    const size_t width = cost.width;
    arena_.carve(open_price_, width, distance_, width, entry_, width, from_, width, row_of_col_,
                 width);
  }

  int64_t size() const { return static_cast<int64_t>(solutions_.size()); }
  const int32_t* cols(int64_t rank) const { return cols_.data() + rank * cost_.rows; }

  // Adds the next matching. False if there is none, or the user interrupted.
  bool advance() {
    branch(static_cast<int32_t>(size() - 1));
    while (!children_.empty() && !check_.interrupted()) {
      Child child = children_.top();
      children_.pop();
      const double rise = search(child);
      if (rise == kInf<double>) continue;
      child.excess = solutions_[child.parent].excess + rise;
      if (children_.empty() || child.excess <= children_.top().excess)
        return adopt(child, rise), true;
      children_.push(child);
    }
    return false;
  }

 private:
  using V = Vec<double>;
  static constexpr int W = kLanes<double>;
  // Unmatched columns belong to rows of zeros, which are all alike and so are scanned as one.
  static constexpr int kSpare = -1;

  struct Solution {
    double excess;       // over the best total
    double spare_price;  // of the unmatched columns
    int32_t parent, first_open_row;
  };
  struct Child {
    double excess;  // a lower bound, until it has been searched
    int32_t parent, row;
    // Of equal ones the later rows go first, as they leave less to search.
    bool operator<(const Child& other) const {
      return excess > other.excess || (excess == other.excess && row < other.row);
    }
  };

  const double* prices(int64_t rank) const { return prices_.data() + rank * cost_.cols; }
  double row_dual(int32_t rank, int row) const {
    return cost_.row(row)[cols(rank)[row]] - prices(rank)[cols(rank)[row]];
  }

  // A price of -inf hides the columns of the rows before `row`.
  void open_columns(int32_t rank, int row) {
    std::fill(std::copy_n(prices(rank), cost_.cols, open_price_), open_price_ + cost_.width,
              -kInf<double>);
    for (int fixed = 0; fixed < row; ++fixed) open_price_[cols(rank)[fixed]] = -kInf<double>;
  }

  // Sets the distances to the row's reduced costs, without the columns that it has had to leave.
  void start_from(int32_t rank, int row) {
    const double dual = row_dual(rank, row), *const values = cost_.row(row);
    for (int col = 0; col < cost_.width; col += W) {
      store(distance_ + col, load(values + col) - dual - load(open_price_ + col));
    }
    for (; rank >= 0;
         rank = solutions_[rank].first_open_row == row ? solutions_[rank].parent : -1) {
      distance_[cols(rank)[row]] = kInf<double>;
    }
  }

  // A child pays at least for its row's move, and for another row's move into the column it left.
  void branch(int32_t rank) {
    const Solution solution = solutions_[rank];
    open_columns(rank, cost_.rows);
    const double spare_price = cost_.rows < cost_.cols ? solution.spare_price : kInf<double>;
    std::fill_n(entry_, cost_.width, spare_price);
    for (int row = cost_.rows; row-- > solution.first_open_row;) {
      if (check_.interrupted_after(2 * cost_.width)) return;
      const int own = cols(rank)[row];
      start_from(rank, row);
      const double entry = entry_[own] - (open_price_[own] = prices(rank)[own]);
      const double dual = row_dual(rank, row), *const values = cost_.row(row);
      V exit = splat(kInf<double>);
      for (int col = 0; col < cost_.width; col += W) {
        exit = vmin(exit, load(distance_ + col));
        store(entry_ + col, vmin(load(entry_ + col), load(values + col) - dual));
      }
      const double bound = solution.excess + fold_min(exit)[0] + entry;
      if (bound < kInf<double>) children_.push({bound, rank, row});
    }
  }

  // Dijkstra's search from the child's row back to the column that it left. Gives the distance.
  double search(const Child& child) {
    const int32_t* const own = cols(child.parent);
    const int target = own[child.row];
    open_columns(child.parent, child.row);
    start_from(child.parent, child.row);
    std::fill_n(from_, cost_.width, child.row);
    std::fill_n(row_of_col_, cost_.cols, kSpare);
    for (int row = 0; row < cost_.rows; ++row) row_of_col_[own[row]] = row;
    scanned_.clear();
    const auto settle = [&](int col, double distance) {
      scanned_.push_back({distance, col});
      open_price_[col] = -kInf<double>, distance_[col] = kInf<double>;
    };
    for (int col = relax(kSpare, [](int) { return splat(kInf<double>); });;) {
      const double distance = distance_[col];
      if (distance == kInf<double> || check_.interrupted_after(cost_.width)) return kInf<double>;
      if (distance_[target] == distance) return distance;
      if (const int row = row_of_col_[col]; row != kSpare) {
        settle(col, distance);
        const double dual = row_dual(child.parent, row), *const values = cost_.row(row);
        col = relax(row, [&](int first) { return (load(values + first) - dual) + distance; });
      } else {
        first_spare_ = {distance, col};
        for (int other = 0; other < cost_.cols; ++other) {
          if (row_of_col_[other] == kSpare) settle(other, distance);
        }
        const V reach = splat(solutions_[child.parent].spare_price + distance);
        col = relax(kSpare, [&](int) { return reach; });
      }
    }
  }

  // Offers each column `reach` - price from this row, and gives the nearest column.
  template <class Reach>
  OCCRL_INLINE int relax(int64_t row, Reach reach) {
    V low = splat(kInf<double>);
    Mask<double> where{};
    for (int col = 0; col < cost_.width; col += W) {
      const V offer = reach(col) - load(open_price_ + col), before = load(distance_ + col);
      const V after = vmin(offer, before);
      store(from_ + col, offer < before ? splat(row) : load(from_ + col));
      store(distance_ + col, after);
      where = after < low ? iota<int64_t>() + col : where;
      low = vmin(after, low);
    }
    return static_cast<int>(where[__builtin_ctz(bits(low == fold_min(low)))]);
  }

  // Makes a solution of the child that was searched last.
  void adopt(const Child& child, double rise) {
    const int64_t rank = size();
    cols_.resize(cols_.size() + cost_.rows), prices_.resize(prices_.size() + cost_.cols);
    int32_t* const own = cols_.data() + rank * cost_.rows;
    double* const price = prices_.data() + rank * cost_.cols;
    std::copy_n(cols(child.parent), cost_.rows, own);
    std::copy_n(prices(child.parent), cost_.cols, price);
    bool spares_scanned = false;
    for (const auto [distance, col] : scanned_) {
      price[col] += distance - rise;
      spares_scanned |= row_of_col_[col] == kSpare;
    }
    const double spare_price =
        solutions_[child.parent].spare_price + (spares_scanned ? first_spare_.distance - rise : 0);
    for (int32_t col = own[child.row];;) {
      const int64_t row = from_[col];
      col = row == kSpare ? first_spare_.col : std::exchange(own[row], col);
      if (row == child.row) break;
    }
    solutions_.push_back({child.excess, spare_price, child.parent, child.row});
  }

  struct Scanned {
    double distance;
    int32_t col;
  };

  const Dense<double> cost_;
  InterruptCheck& check_;
  std::vector<Solution> solutions_;
  Array<int32_t> cols_;
  Array<double> prices_;
  std::priority_queue<Child> children_;
  Arena arena_;
  double *open_price_, *distance_;
  double* entry_;  // for each column, the least cost - dual of the rows that could move into it
  int64_t* from_;  // the row that reached each column
  int32_t* row_of_col_;
  std::vector<Scanned> scanned_;
  Scanned first_spare_{};
};

}  // namespace occrl::OCCRL_ISA
