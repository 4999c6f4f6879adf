// Linear assignment over the listed cells of a matrix, in memory that is linear in their number.
#pragma once

#include <limits>

#include "common/batch.h"
#include "common/memory.h"
#include "common/threads.h"

namespace occrl {

struct Edge {
  double cost;  // finite
  int32_t row, col;
};

// The edges of row r are those from start[r] up to start[r + 1], in any order.
struct Graph {
  int32_t rows = 0, cols = 0;
  Array<int64_t> start;
  Array<Edge> edges;
  // What a row pays to stay unmatched. No edge costs more.
  double limit = std::numeric_limits<double>::infinity();

  size_t capacity() const { return start.capacity() + edges.capacity(); }

  // Then add each row's edges, and set where the next row starts.
  void reset(int32_t row_count, int32_t col_count, int64_t expected_edges) {
    rows = row_count, cols = col_count;
    start.resize(rows + 1);
    start[0] = 0;
    edges.clear();
    edges.reserve(expected_edges);
  }
};

struct GraphOptions {
  // Without a limit, match as many rows as can be instead of failing.
  bool partial = false;
  // Give kOverBudget after about as long as reading this many edges takes.
  int64_t budget = std::numeric_limits<int64_t>::max();
};

// Gives each row's column, or -1. The graph keeps its optimum, but its huge costs may shrink, and
// if most of its columns are empty they are renumbered.
Status match_graph(Graph& graph, const GraphOptions& options, InterruptCheck& check,
                   Array<int32_t>& col_of_row);

}  // namespace occrl
