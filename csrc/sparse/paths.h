// Shortest augmenting paths over a graph's edges, with prices as in
// assignment/partial_assignment.h.
//
// With a limit, each row has a column of its own at that cost, which is never stored: a search may
// end by leaving any row that it has reached unmatched. That bounds how far a search can go, so the
// work stays local even where the whole graph is connected.
#pragma once

#include <algorithm>
#include <numeric>

#include "common/arena.h"
#include "common/levels.h"
#include "sparse/graph.h"

namespace occrl {

class SparsePaths {
 public:
  static constexpr double kInfinity = std::numeric_limits<double>::infinity();

  // `col_of_row` holds -1 for each row.
  SparsePaths(const Graph& graph, int32_t* col_of_row)
      : graph_(graph), limit_(graph.limit), col_of_row_(col_of_row) {
    const size_t max_labels = std::min(graph.rows, graph.cols);
    arena_.carve(columns_, size_t(graph.cols), labels_, max_labels, cheapest_, size_t(graph.rows),
                 free_rows_, size_t(graph.rows));
    std::uninitialized_fill_n(columns_, graph.cols, Column{});
  }

  // Each row takes a cheapest column if one is free, and otherwise stays free. It only compares
  // costs, so their magnitudes do not matter yet. True if any row is left free.
  bool claim_cheapest(InterruptCheck& check) {
    const Edge* const edges = graph_.edges.data();
    const int32_t bids = find_cheapest(check);
    for (int32_t k = 0; k < bids && !check.interrupted_after(kStepCost); ++k) {
      if (k + kAhead < bids) __builtin_prefetch(&columns_[edges[cheapest_[k + kAhead]].col]);
      const Edge* best = edges + cheapest_[k];
      const int32_t row = best->row;
      if (columns_[best->col].row >= 0) {
        const double least = best->cost;
        const Edge* const end = edges + graph_.start[row + 1];
        while (best < end && (best->cost > least || columns_[best->col].row >= 0)) ++best;
        if (best == end) {
          free_rows_[free_row_count_++] = row;
          continue;
        }
      }
      pair(*best);
    }
    claimed_ = bids - free_row_count_;
    for (int32_t row = 0; limit_ == kInfinity && bids < graph_.rows && row < graph_.rows; ++row) {
      if (graph_.start[row] == graph_.start[row + 1]) free_rows_[free_row_count_++] = row;
    }
    return free_row_count_ > 0;
  }

  // For costs that have changed since they were claimed, but kept their order.
  void reread(const Levels& levels) {
    if (levels.changes_nothing()) return;
    for (int32_t col = 0; col < graph_.cols; ++col) columns_[col].paid = levels(columns_[col].paid);
    limit_ = levels(limit_);
  }

  // For a square problem that is to be matched in full, straight after `claim_cheapest`. It prices
  // the columns as assignment/partial_assignment.h does: the free ones or, if most rows are free,
  // all of them.
  void estimate_prices(InterruptCheck& check) {
    if (free_row_count_ <= size_t(graph_.rows) / 8) return;
    const bool crowded = free_row_count_ > size_t(graph_.rows) / 2;
    for (int32_t row = 0; row < graph_.rows; ++row) {
      const Edge *const begin = graph_.edges.data() + graph_.start[row], *const end =
                                                                             graph_.edges.data() +
                                                                             graph_.start[row + 1];
      if (check.interrupted_after(end - begin + kStepCost)) return;
      double base = crowded ? 0 : kInfinity;
      for (const Edge* edge = begin; !crowded && edge < end; ++edge)
        base = std::min(base, edge->cost);
      for (const Edge* edge = begin; edge < end; ++edge) {
        double& least = columns_[edge->col].distance;
        least = std::min(least, edge->cost - base);
      }
    }
    for (int32_t col = 0; col < graph_.cols; ++col) {
      Column& column = columns_[col];
      if (column.distance < kInfinity) column.price = std::exchange(column.distance, kInfinity);
      if (crowded) column.row = -1;
    }
    if (!crowded) return;
    free_row_count_ = graph_.rows;
    std::iota(free_rows_, free_rows_ + free_row_count_, 0);
  }

  // Starts from any prices. A row keeps its `partner`, a column or -1, if it is `settled` or has no
  // better choice.
  template <class Price, class Partner, class Settled>
  void start_from(Price price, Partner partner, Settled settled, InterruptCheck& check) {
    for (int32_t col = 0; col < graph_.cols; ++col) columns_[col].price = price(col);
    for (int32_t row = 0; row < graph_.rows; ++row) {
      const Edge *edge = graph_.edges.data() + graph_.start[row], *held = nullptr;
      const Edge* const end = graph_.edges.data() + graph_.start[row + 1];
      if (check.interrupted_after(end - edge + kStepCost)) return;
      const int32_t col = partner(row);
      double least = limit_;
      for (; edge < end; ++edge) {
        least = std::min(least, edge->cost - columns_[edge->col].price);
        held = edge->col == col ? edge : held;
      }
      // Prices on a grid such as tenths tie only up to their rounding.
      const double value = held ? held->cost - columns_[col].price : limit_;
      const double rounding = held ? 0x1p-52 * (std::abs(held->cost) - columns_[col].price) : 0;
      if (!settled(row) && !(value - least <= rounding)) {
        free_rows_[free_row_count_++] = row;
      } else if (held) {
        pair(*held);
      }
    }
  }

  double price(int32_t col) const { return columns_[col].price; }
  int32_t row_of(int32_t col) const { return columns_[col].row; }
  // What the row pays, less its column's price.
  double dual(int32_t row) const {
    const int32_t col = col_of_row_[row];
    return col < 0 ? limit_ : columns_[col].paid - columns_[col].price;
  }
  // In edges read: so far, and still to come if the searches get no longer than the latest.
  int64_t work() const { return work_; }
  double forecast() const { return recent_work_ * static_cast<double>(free_row_count_ - done_); }

  // Matches free rows until none is left, or until `enough()`, which gives kOverBudget.
  // With `partial`, a row that has no path stays free, and the columns that it
  // reached become contested.
  template <class Enough>
  Status match_rows(bool partial, Enough enough, InterruptCheck& check) {
    if (free_row_count_ > 0) heap_.reserve(32);
    for (; done_ < free_row_count_; ++done_) {
      if (enough()) return Status::kOverBudget;
      look_ahead();
      const int64_t before = work_;
      const bool found = search(free_rows_[done_], check);
      recent_work_ += (static_cast<double>(work_ - before) - recent_work_) / 32;
      if (check.interrupted()) return Status::kInterrupted;
      if (!found && !partial) return Status::kInfeasible;
      complete_ &= found;
    }
    return check.interrupted() ? Status::kInterrupted : Status::kOk;
  }

  bool is_lopsided() const { return free_row_count_ > 2 * claimed_ + 2; }
  // Whether a search has ended by leaving a row unmatched.
  bool met_limit() const { return met_limit_; }
  bool complete() const { return complete_; }
  bool is_contested(int32_t col) const { return columns_[col].distance == -kInfinity; }

 private:
  static constexpr int kAhead = 24, kColsBeyondCache = 1 << 15;
  static constexpr int kStepCost = 16;  // of the heap and a cache miss, in edges

  struct alignas(32) Column {
    double price = 0;
    double distance = kInfinity;  // -inf once it has been scanned
    double paid = 0;
    int32_t row = -1;
    int32_t label = 0;  // its place in `labels_`, while it has a distance
  };
  // A matched column that the search has reached, by this edge of this row.
  struct Label {
    const Edge* edge;
    double distance;
    int32_t row, parent;  // the label of the column that the row holds, or -1 for the first row
  };
  struct Entry {
    double distance;
    int32_t label;
    bool operator<(const Entry& other) const { return distance > other.distance; }
  };

  // Lists the first cheapest edge of each row that has any, and gives their number. It is one loop
  // without branches, since a loop for each row would mispredict the end of most.
  int32_t find_cheapest(InterruptCheck& check) {
    constexpr int64_t kBetweenPolls = 1 << 16;
    const Edge* const edges = graph_.edges.data();
    int64_t *next = cheapest_ - 1, best = 0, least = 0;
    int32_t row = -1;
    for (int64_t k = 0, count = graph_.edges.size();
         k < count && !check.interrupted_after(kBetweenPolls * (k > 0));) {
      for (const int64_t end = std::min(k + kBetweenPolls, count); k < end; ++k) {
        // An integer that is ordered as the cost is.
        const auto raw = bit_cast<int64_t>(edges[k].cost + 0.0),
                   cost = raw ^ (raw >> 63 & INT64_MAX);
        const bool starts = std::exchange(row, edges[k].row) != edges[k].row;
        const int64_t better = -int64_t{starts | (cost < least)};
        least ^= (least ^ cost) & better, best ^= (best ^ k) & better;
        *(next += starts) = best;
      }
    }
    return static_cast<int32_t>(next + 1 - cheapest_);
  }

  void pair(const Edge& edge) {
    Column& column = columns_[edge.col];
    column.row = edge.row, column.paid = edge.cost;
    col_of_row_[edge.row] = edge.col;
  }

  // A search is a chain of cache misses. Its first links are fetched while earlier searches run.
  void look_ahead() const {
    const auto each_edge = [&](size_t ahead, auto visit) {
      if (done_ + ahead >= free_row_count_) return;
      const int32_t row = free_rows_[done_ + ahead];
      const int64_t end = std::min(graph_.start[row + 1], graph_.start[row] + 8);
      for (int64_t k = graph_.start[row]; k < end; ++k) visit(columns_[graph_.edges[k].col]);
    };
    if (graph_.cols < kColsBeyondCache) return;
    each_edge(6, [&](const Column& column) { __builtin_prefetch(&column); });
    each_edge(4, [&](const Column& column) {
      __builtin_prefetch(&graph_.start[std::max(column.row, 0)]);
    });
    each_edge(2, [&](const Column& column) {
      __builtin_prefetch(graph_.edges.data() + graph_.start[std::max(column.row, 0)]);
    });
  }

  // Dijkstra's search. Columns as near as the last one go through a queue, so that ties are
  // searched breadth first and cost no heap.
  bool search(int32_t first_row, InterruptCheck& check) {
    labels_used_ = 0, heap_.clear(), queue_.clear();
    Label end{nullptr, kInfinity, -1, -1};  // with no edge, its row stays unmatched
    size_t queued = 0;
    int32_t row = first_row, parent = -1;
    double level = -kInfinity, base = 0, offset = 0;
    for (;;) {
      if (const double distance = (limit_ - base) + offset; distance < end.distance) {
        end = {nullptr, distance, row, parent};
      }
      const Edge* edge = graph_.edges.data() + graph_.start[row];
      const Edge* const last = graph_.edges.data() + graph_.start[row + 1];
      work_ += last - edge + kStepCost;
      if (check.interrupted_after(last - edge + kStepCost)) return false;
      for (; edge < last; ++edge) {
        Column& column = columns_[edge->col];
        const double distance = (edge->cost - base) + offset - column.price;
        if (!((distance <= end.distance) & (distance < column.distance))) continue;
        if (column.row < 0) {
          if (distance < end.distance || !end.edge) end = {edge, distance, row, parent};
        } else if (distance < end.distance) {
          if (column.distance == kInfinity) {
            column.label = labels_used_++;
            __builtin_prefetch(&graph_.start[column.row]);
          }
          labels_[column.label] = {edge, distance, row, parent};
          column.distance = distance;
          if (distance <= level) {
            queue_.push_back(column.label);
          } else {
            heap_.push_back({distance, column.label});
            std::push_heap(heap_.begin(), heap_.end());
          }
        }
      }
      Column* nearest = nullptr;
      while (!nearest && level < end.distance) {
        if (queued < queue_.size()) {
          parent = queue_[queued++];
        } else if (!heap_.empty() && heap_[0].distance < end.distance) {
          level = heap_[0].distance, parent = heap_[0].label;
          std::pop_heap(heap_.begin(), heap_.end());
          heap_.pop_back();
        } else {
          break;
        }
        Column& column = columns_[labels_[parent].edge->col];
        if (column.distance > -kInfinity) nearest = &column;
      }
      if (!nearest) break;
      row = nearest->row, base = nearest->paid, offset = nearest->distance + nearest->price;
      nearest->distance = -kInfinity;
    }
    // Without a path, the columns stay scanned: no later path can use them either.
    if (end.distance == kInfinity) return false;
    augment(end);
    return true;
  }

  void augment(const Label& end) {
    for (int32_t k = 0; k < labels_used_; ++k) {
      const Label& label = labels_[k];
      Column& column = columns_[label.edge->col];
      if (column.distance == -kInfinity) column.price += label.distance - end.distance;
      column.distance = kInfinity;
    }
    col_of_row_[end.row] = -1;
    met_limit_ |= !end.edge;
    for (const Label* link = &end;; link = &labels_[link->parent]) {
      if (link->edge) pair(*link->edge);
      if (link->parent < 0) return;
    }
  }

  const Graph& graph_;
  double limit_;
  int32_t* const col_of_row_;
  Arena arena_;
  Column* columns_;
  Label* labels_;
  int64_t* cheapest_;
  int32_t* free_rows_;
  Array<int32_t> queue_;
  Array<Entry> heap_;
  int32_t labels_used_ = 0;
  size_t claimed_ = 0, free_row_count_ = 0, done_ = 0;
  int64_t work_ = 0;
  double recent_work_ = 0;
  bool complete_ = true, met_limit_ = false;
};

}  // namespace occrl
