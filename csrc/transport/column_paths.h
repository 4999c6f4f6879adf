// Gives every row a column, within the columns' capacities, by shortest paths over the columns
// alone (Tokuyama and Nakano 1995).
//
// Each row always sits in a column that minimises cost + price, so some columns hold too many. A
// path takes one row from such a column towards one that has too few: a step from one column to
// the next moves the row for which that is cheapest. Spare capacity is one more node, the pool. A
// column that is dearer than the pool must be full, and its `quota` is the rows that it is due.
#pragma once

#include "transport/column_rows.h"

namespace occrl::OCCRL_ISA {

class ColumnPaths {
 public:
  // Each row's least cost is 0, and its padding is infinite. The capacities add up to the rows or
  // more. `prices` has the width of the costs, and its least is 0.
  ColumnPaths(const Dense<double>& cost, const std::vector<int32_t>& capacity,
              const std::vector<double>& prices, InterruptCheck& check)
      : cost_(cost),
        pool_(cost.width),
        capacity_(capacity),
        check_(check),
        price_(prices),
        quota_(cost.cols),
        excess_(pool_ + 1),
        wanting_(pool_, kInf<double>),
        open_price_(pool_),
        reach_(pool_ + 1),
        from_(pool_ + 1) {
    price_.push_back(0);
    columns_.reserve(cost.cols);
    for (int col = 0; col < cost.cols; ++col) columns_.emplace_back(cost, col);
  }

  // Each row takes its best column, and among equals one that has room.
  void seat(const int32_t* rows, int count) {
    for (int k = 0; k < count && !check_.interrupted_after(cost_.width + 16); ++k) {
      const int row = rows ? rows[k] : k;
      columns_[best_column(cost_.row(row))].add(row);
    }
    int64_t due = 0;
    for (int col = 0; col < cost_.cols; ++col) {
      const int held = columns_[col].size();
      due += quota_[col] = price_[col] > 0 ? capacity_[col] : std::min(held, capacity_[col]);
      change_excess(col, held - quota_[col]);
    }
    excess_[pool_] = due - count;
  }

  Status settle() {
    for (int node = 0; node <= pool_; ++node) {
      while (excess_[node] > 0) {
        const int end = search(node);
        if (check_.interrupted()) return Status::kInterrupted;
        if (end < 0) return Status::kInfeasible;
        // Equal rows follow one another, with no further search.
        while (move_along(node, end) && excess_[node] > 0 && excess_[end] < 0) {
          if (check_.interrupted_after(16 * cost_.width)) return Status::kInterrupted;
        }
      }
    }
    return check_.interrupted() ? Status::kInterrupted : Status::kOk;
  }

  const std::vector<int32_t>& rows_of(int col) const { return columns_[col].rows(); }

  // Above the pool's, as another start needs them.
  std::vector<double> prices() const {
    std::vector<double> prices(cost_.width);
    double least = kInf<double>;
    for (int col = 0; col < cost_.cols; ++col) {
      if (quota_[col] == capacity_[col]) prices[col] = std::max(price_[col] - price_[pool_], 0.0);
      least = std::min(least, prices[col]);
    }
    for (int col = 0; col < cost_.cols; ++col) prices[col] -= least;
    return prices;
  }

 private:
  using V = Vec<double>;
  static constexpr int W = kLanes<double>;

  int best_column(const double* own) const {
    V least = splat(kInf<double>);
    for (int col = 0; col < cost_.width; col += W)
      least = vmin(least, load(own + col) + load(&price_[col]));
    least = fold_min(least);
    int best = 0;
    for (int first = 0; first < cost_.width; first += 64) {
      uint64_t equal = 0;
      for (int k = 0, end = std::min(64, cost_.width - first); k < end; k += W)
        equal |= uint64_t{bits(load(own + first + k) + load(&price_[first + k]) == least)} << k;
      for (; equal; equal &= equal - 1) {
        best = first + __builtin_ctzll(equal);
        if (columns_[best].size() < capacity_[best]) return best;
      }
    }
    return best;
  }

  void change_excess(int node, int change) {
    excess_[node] += change;
    if (node != pool_) wanting_[node] = excess_[node] < 0 ? 0 : kInf<double>;
  }

  // Dijkstra's search for the nearest node that has too few, or -1. A node's distance is its reach
  // plus its price, and a scanned one is hidden by an infinite `open_price_`.
  int search(int source) {
    std::copy_n(price_.data(), pool_, open_price_.data());
    std::fill(reach_.begin(), reach_.end(), kInf<double>);
    reach_[source] = 0, scanned_.clear();
    double pool_price = price_[pool_], distance = 0;
    int node = source;
    do {
      if (check_.interrupted_after(2 * cost_.width)) return -1;
      scanned_.push_back(node);
      (node == pool_ ? pool_price : open_price_[node]) = kInf<double>;
      if (node != pool_ && quota_[node] < capacity_[node] && pool_price < kInf<double> &&
          reach_[node] < reach_[pool_]) {
        reach_[pool_] = reach_[node], from_[pool_] = node;
      }
      const double* const moves = moves_from(node);
      if (check_.interrupted()) return -1;
      std::tie(node, distance) = relax(node, moves);
      const double to_pool = reach_[pool_] + pool_price;
      if (to_pool < distance || (to_pool == distance && excess_[node] >= 0))
        node = pool_, distance = to_pool;
      if (distance == kInf<double>) return -1;
    } while (excess_[node] >= 0);
    for (const int each : scanned_) price_[each] = distance - reach_[each];
    return node;
  }

  // The pool can lower the quota of any column.
  const double* moves_from(int node) {
    if (node != pool_) return columns_[node].cheapest_moves(check_);
    from_pool_.resize(pool_, kInf<double>);
    for (int col = 0; col < cost_.cols; ++col) from_pool_[col] = quota_[col] ? 0 : kInf<double>;
    return from_pool_.data();
  }

  // Gives the nearest column afterwards, and among equals one that has too few.
  std::pair<int, double> relax(int node, const double* moves) {
    double* const reaches = reach_.data();
    int64_t* const from = from_.data();
    const double *const prices = open_price_.data(), *const wanting = wanting_.data();
    const V base = splat(reaches[node]);
    const Mask<double> own = splat<int64_t>(node);
    V nearest = splat(kInf<double>), nearest_end = nearest;
    for (int col = 0, width = pool_; col < width; col += W) {
      const V price = load(prices + col), old = load(reaches + col);
      const V offered = load(moves + col) + base;
      const Mask<double> better = offered + price < old + price;
      const V reach = better ? offered : old;
      store(reaches + col, reach), store(from + col, better ? own : load(from + col));
      nearest = vmin(nearest, reach + price);
      nearest_end = vmin(nearest_end, reach + price + load(wanting + col));
    }
    nearest = fold_min(nearest);
    const bool ends = bits(nearest_end == nearest);
    for (int col = 0;; col += W) {
      const V distance = load(reaches + col) + load(prices + col);
      if (const uint32_t equal =
              bits((ends ? distance + load(wanting + col) : distance) == nearest))
        return {col + __builtin_ctz(equal), nearest[0]};
    }
  }

  // Moves a row along each step of the path. True if another could go the same way at that cost.
  bool move_along(int source, int end) {
    bool again = true;
    change_excess(source, -1), change_excess(end, 1);
    // From the end backwards, so that a column has given its row before it takes the next.
    int vacant = -1, onward = -1;
    double paid = 0;
    const auto still_open = [&](int col) {
      return columns_[col].cheapest_moves(check_)[onward] == paid;
    };
    for (int to = end; to != source; to = static_cast<int>(from_[to])) {
      const int from = static_cast<int>(from_[to]);
      if (to == pool_) {
        again &= ++quota_[from] < capacity_[from];
      } else if (from == pool_) {
        again &= --quota_[to] > 0;
        if (vacant >= 0) columns_[to].remove(std::exchange(vacant, -1)), again &= still_open(to);
      } else {
        const double step = columns_[from].cheapest_moves(check_)[to];
        if (check_.interrupted()) return false;
        const int place = columns_[from].mover(to), row = columns_[from].rows()[place];
        if (vacant >= 0) {
          columns_[to].replace(vacant, row), again &= still_open(to);
        } else {
          columns_[to].add(row);
        }
        vacant = place, onward = to, paid = step;
      }
    }
    if (vacant >= 0) columns_[source].remove(vacant), again &= still_open(source);
    return again;
  }

  const Dense<double>& cost_;
  const int pool_;  // the node after the padded columns
  const std::vector<int32_t>& capacity_;
  InterruptCheck& check_;
  std::vector<ColumnRows> columns_;
  std::vector<double> price_;
  std::vector<int32_t> quota_;
  std::vector<int64_t> excess_;
  std::vector<double> wanting_;  // 0 for a column that has too few, and otherwise infinite
  std::vector<double> open_price_, reach_, from_pool_;
  std::vector<int64_t> from_;
  std::vector<int32_t> scanned_;
};

}  // namespace occrl::OCCRL_ISA
