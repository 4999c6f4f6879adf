// Reads a sparse matrix into a graph, trusting none of its indices.
#pragma once

#include <numeric>

#include "sparse/graph.h"
#include "sparse/sparse.h"

namespace occrl {

template <class Index, class Value>
class EntryReader {
 public:
  EntryReader(const SparseMatrix& matrix, const AssignOptions& options, double limit)
      : matrix_(matrix),
        rows_of_(static_cast<const Index*>(matrix.rows_of)),
        sign_(options.sign()),
        limit_(std::min(limit, std::numeric_limits<double>::max())),
        avoid_(options.avoid) {}

  Status read(Graph& graph, InterruptCheck& check) const {
    graph.reset(static_cast<int32_t>(matrix_.used_rows), static_cast<int32_t>(matrix_.used_cols),
                0);
    graph.edges.resize(matrix_.size);
    const auto in_place = [](int64_t k) { return k; };
    if (matrix_.compressed) return read_rows(rows_of_, in_place, graph, check);
    Array<int64_t> start(matrix_.rows + 2, 0);
    bool sorted = true;
    for (int64_t k = 0, previous = 0; k < matrix_.size; ++k) {
      const int64_t row = rows_of_[k];
      if (row < 0 || row >= matrix_.rows) return Status::kBadIndex;
      if (check.interrupted_after(1)) return Status::kInterrupted;
      ++start[row + 2];
      sorted &= previous <= row;
      previous = row;
    }
    std::partial_sum(start.begin(), start.end(), start.begin());
    if (sorted) return read_rows(start.data() + 1, in_place, graph, check);
    Array<int64_t> order(matrix_.size);
    for (int64_t k = 0; k < matrix_.size; ++k) {
      order[start[rows_of_[k] + 1]++] = k;
      if (check.interrupted_after(1)) return Status::kInterrupted;
    }
    return read_rows(start.data(), [&](int64_t k) { return order[k]; }, graph, check);
  }

 private:
  template <class Start, class Place>
  Status read_rows(const Start* start, Place place, Graph& graph, InterruptCheck& check) const {
    const auto* const cols_of = static_cast<const Index*>(matrix_.cols_of);
    const auto* const values = static_cast<const Value*>(matrix_.values);
    Edge* kept = graph.edges.data();
    int64_t next = start[0];
    if (next != 0) return Status::kBadIndex;
    for (int32_t row = 0; row < graph.rows; ++row) {
      const int64_t end = start[row + 1];
      if (end < next || end > matrix_.size) return Status::kBadIndex;
      if (check.interrupted_after(end - next + 1)) return Status::kInterrupted;
      Edge *const first = kept, *last = first;
      bool ascending = true;
      for (int64_t previous = -1; next < end; ++next) {
        const int64_t at = place(next), col = cols_of[at];
        if (col < 0 || col >= matrix_.cols) return Status::kBadIndex;
        *last = {sign_ * values[at], row, static_cast<int32_t>(col)};
        last += col < matrix_.used_cols;
        ascending &= previous < col;
        previous = col;
      }
      if (!ascending) last = add_duplicates(first, last);
      for (const Edge* edge = first; edge < last; ++edge) {
        const bool valid = edge->cost > -std::numeric_limits<double>::infinity();
        if (!valid && !avoid_) return Status::kInvalid;
        *kept = *edge;
        kept += valid & (edge->cost <= limit_);
      }
      graph.start[row + 1] = kept - graph.edges.data();
    }
    graph.edges.resize(graph.start[graph.rows]);
    return Status::kOk;
  }

  static Edge* add_duplicates(Edge* first, Edge* last) {
    if (first == last) return last;
    std::sort(first, last, [](const Edge& a, const Edge& b) { return a.col < b.col; });
    for (const Edge* edge = first + 1; edge < last; ++edge) {
      if (edge->col == first->col) {
        first->cost += edge->cost;
      } else {
        *++first = *edge;
      }
    }
    return first + 1;
  }

  const SparseMatrix& matrix_;
  const Index* const rows_of_;
  const double sign_, limit_;
  const bool avoid_;
};

inline Status read_entries(const SparseMatrix& matrix, const AssignOptions& options, double limit,
                           Graph& graph, InterruptCheck& check) {
  const auto read = [&](auto index) {
    using Index = decltype(index);
    return matrix.wide_values
               ? EntryReader<Index, double>(matrix, options, limit).read(graph, check)
               : EntryReader<Index, float>(matrix, options, limit).read(graph, check);
  };
  return matrix.wide_indices ? read(int64_t{}) : read(int32_t{});
}

}  // namespace occrl
