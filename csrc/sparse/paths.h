// Shortest augmenting paths over a graph's edges, with prices as in assignment/pairing.h.
//
// With a limit, each row has a column of its own at that cost, which is never stored: a search may
// end by leaving any row that it has reached unmatched. That bounds how far a search can go, so the
// work stays local even where the whole graph is connected.
#pragma once

#include <algorithm>

#include "sparse/graph.h"

namespace occrl {

class SparsePaths {
 public:
  static constexpr double kInfinity = std::numeric_limits<double>::infinity();

  SparsePaths(const Graph& graph, double limit, Array<int32_t>& col_of_row)
      : graph_(graph), limit_(limit), col_of_row_(col_of_row), columns_(graph.cols, Column{}) {
    col_of_row.assign(graph.rows, -1);
  }

  void set_price(int32_t col, double price) { columns_[col].price = price; }
  double price(int32_t col) const { return columns_[col].price; }

  // Each row takes its best column if that is free, and otherwise waits.
  void claim_cheapest(Pulse& pulse) {
    const Edge *const edges = graph_.edges.data(), *const last = edges + graph_.edges.size();
    waiting_.reserve(graph_.rows);
    for (int32_t row = 0; row < graph_.rows; ++row) {
      const Edge *const begin = edges + graph_.start[row], *const end =
                                                               edges + graph_.start[row + 1];
      double least = kInfinity, least_free = kInfinity;
      const Edge* best = begin;
      for (const Edge* edge = begin; edge < end; ++edge) {
        if (last - edge > kAhead) __builtin_prefetch(&columns_[edge[kAhead].col]);
        const Column& column = columns_[edge->col];
        const double reduced = edge->cost - column.price;
        const double if_free = reduced + kBarred[column.row >= 0];
        best = if_free < least_free ? edge : best;
        least_free = std::min(least_free, if_free);
        least = std::min(least, reduced);
      }
      if (begin < end && least_free == least) {
        pair(row, *best);
      } else if (begin < end || limit_ == kInfinity) {
        waiting_.push_back(row);
      }
      if (pulse.interrupted_after(end - begin + kStepCost)) return;
    }
  }

  // Matches waiting rows until none is left, or until `work()` passes the budget; a later call goes
  // on from there. With `partial`, a row that has no path stays free, and the columns that it
  // reached become contested.
  Status match_rows(bool partial, int64_t budget, Pulse& pulse) {
    for (; done_ < waiting_.size(); ++done_) {
      if (work_ > budget) return Status::kOverBudget;
      look_ahead();
      const bool found = search(waiting_[done_], pulse);
      if (pulse.interrupted()) return Status::kInterrupted;
      if (!found && !partial) return Status::kInfeasible;
      complete_ &= found;
    }
    return pulse.interrupted() ? Status::kInterrupted : Status::kOk;
  }

  int64_t work() const { return work_; }
  size_t waiting() const { return waiting_.size() - done_; }
  bool complete() const { return complete_; }
  bool is_contested(int32_t col) const { return columns_[col].distance == -kInfinity; }

 private:
  static constexpr int kAhead = 24;
  static constexpr int kStepCost = 16;  // of the heap and a cache miss, in edges
  static constexpr double kBarred[2] = {0, kInfinity};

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

  void pair(int32_t row, const Edge& edge) {
    Column& column = columns_[edge.col];
    column.row = row, column.paid = edge.cost;
    col_of_row_[row] = edge.col;
  }

  // A search is a chain of cache misses. Its first links are fetched while earlier searches run.
  void look_ahead() const {
    const auto each_edge = [&](size_t ahead, auto visit) {
      if (done_ + ahead >= waiting_.size()) return;
      const int32_t row = waiting_[done_ + ahead];
      const int64_t end = std::min(graph_.start[row + 1], graph_.start[row] + 8);
      for (int64_t k = graph_.start[row]; k < end; ++k) visit(columns_[graph_.edges[k].col]);
    };
    if (graph_.cols < 1 << 15) return;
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
  bool search(int32_t first_row, Pulse& pulse) {
    labels_.clear(), heap_.clear(), queue_.clear();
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
      if (pulse.interrupted_after(last - edge + kStepCost)) return false;
      for (; edge < last; ++edge) {
        Column& column = columns_[edge->col];
        const double distance = (edge->cost - base) + offset - column.price;
        if (!((distance <= end.distance) & (distance < column.distance))) continue;
        if (column.row < 0) {
          if (distance < end.distance || !end.edge) end = {edge, distance, row, parent};
        } else if (distance < end.distance) {
          if (column.distance == kInfinity) {
            column.label = static_cast<int32_t>(labels_.size());
            labels_.emplace_back();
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
    for (const Label& label : labels_) {
      Column& column = columns_[label.edge->col];
      if (column.distance == -kInfinity) column.price += label.distance - end.distance;
      column.distance = kInfinity;
    }
    col_of_row_[end.row] = -1;
    for (const Label* link = &end;; link = &labels_[link->parent]) {
      if (link->edge) pair(link->row, *link->edge);
      if (link->parent < 0) return;
    }
  }

  const Graph& graph_;
  const double limit_;
  Array<int32_t>& col_of_row_;
  Array<Column> columns_;
  Array<int32_t> waiting_, queue_;
  Array<Label> labels_;
  Array<Entry> heap_;
  size_t done_ = 0;
  int64_t work_ = 0;
  bool complete_ = true;
};

}  // namespace occrl
