// A graph as its columns see it.
#pragma once

#include <numeric>

#include "sparse/graph.h"

namespace occrl {

inline bool every_row(int32_t) { return true; }

// The part of a graph in some of its rows, transposed.
template <class Wanted>
Graph transpose(const Graph& graph, Wanted wanted, InterruptCheck& check) {
  Graph turned;
  turned.rows = graph.cols, turned.cols = graph.rows, turned.limit = graph.limit;
  turned.start.assign(turned.rows + 2, 0);
  const auto each_edge = [&](auto visit) {
    for (int32_t row = 0; row < graph.rows; ++row) {
      if (check.interrupted_after(graph.start[row + 1] - graph.start[row] + 1)) return;
      if (!wanted(row)) continue;
      for (int64_t k = graph.start[row]; k < graph.start[row + 1]; ++k) visit(row, graph.edges[k]);
    }
  };
  each_edge([&](int32_t, const Edge& edge) { ++turned.start[edge.col + 2]; });
  std::partial_sum(turned.start.begin(), turned.start.end(), turned.start.begin());
  turned.edges.resize(turned.start.back());
  each_edge([&](int32_t row, const Edge& edge) {
    turned.edges[turned.start[edge.col + 1]++] = {edge.cost, edge.col, row};
  });
  return turned;
}

}  // namespace occrl
