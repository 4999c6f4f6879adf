// Lists the pairs of points, or of boxes, that are within a limit.
#pragma once

#include "sparse/graph.h"
#include "sparse/kd_tree.h"

namespace occrl {

// A measure has a `cost`, and `may_admit`, which is false only if no pair within two bounds costs
// as little as the limit.
template <int kDims>
struct SquaredDistance {
  using Tree = KdTree<kDims>;
  int64_t dims;

  static bool is_valid(const double*) { return true; }
  double cost(const double* a, const double* b) const {
    double sum = 0;
    for (int64_t k = 0; k < (kDims ? kDims : dims); ++k) sum += (a[k] - b[k]) * (a[k] - b[k]);
    return sum;
  }
  bool may_admit(Bounds a, Bounds b, double limit) const {
    double sum = 0;
    for (int64_t k = 0; k < (kDims ? kDims : dims); ++k) {
      const double gap = std::max({a.low[k] - b.high[k], b.low[k] - a.high[k], 0.0});
      sum += gap * gap;
    }
    return sum <= limit;
  }
};

// 1 - IoU. A box is a point of four coordinates, so the tree also separates large from small.
struct BoxDistance {
  using Tree = KdTree<4>;

  static bool is_valid(const double* box) { return box[0] <= box[2] && box[1] <= box[3]; }
  // Infinite for boxes that do not overlap, so that they stay unmatched at any limit.
  static double cost(const double* a, const double* b) {
    const double shared = overlap({a, a}, {b, b});
    return shared > 0 ? 1 - shared / (least_area({a, a}) + least_area({b, b}) - shared) : HUGE_VAL;
  }
  static bool may_admit(Bounds a, Bounds b, double limit) {
    constexpr double kRounding = 1e-9;
    return overlap(a, b) >
           std::max(0.0, (1 - kRounding - limit) * std::max(least_area(a), least_area(b)));
  }

 private:
  static double overlap(Bounds a, Bounds b) {
    const auto side = [&](int k) {
      return std::max(0.0, std::min(a.high[k + 2], b.high[k + 2]) - std::max(a.low[k], b.low[k]));
    };
    return side(0) * side(1);
  }
  static double least_area(Bounds box) {
    return std::max(0.0, box.low[2] - box.high[0]) * std::max(0.0, box.low[3] - box.high[1]);
  }
};

// The graph's rows and columns are places in the trees. Neighbours in space are then neighbours in
// memory, for the solver too.
template <class Measure>
Status list_pairs(const typename Measure::Tree& first, const typename Measure::Tree& second,
                  Measure measure, double limit, Graph& graph, InterruptCheck& check) {
  // A gigabyte of edges, or more for very many points.
  const size_t max_pairs = std::max(size_t{1} << 26, 64 * (size_t(first.size()) + second.size()));
  limit = std::min(limit, std::numeric_limits<double>::max());
  graph.reset(first.size(), second.size(), 0);
  graph.edges.resize(4 * size_t(first.size()));
  size_t count = 0;
  std::vector<int32_t> near;
  for (int32_t node = 0; node < static_cast<int32_t>(first.nodes().size()); ++node) {
    const auto& leaf = first.nodes()[node];
    if (!leaf.is_leaf()) continue;
    near.clear();
    size_t candidates = 0;
    second.each_leaf(
        [&](Bounds other) { return measure.may_admit(first.bounds(node), other, limit); },
        [&](int32_t other) {
          near.push_back(other);
          candidates += second.nodes()[other].end - second.nodes()[other].begin;
        });
    for (int32_t row = leaf.begin; row < leaf.end; ++row) {
      if (count > max_pairs) return Status::kTooManyPairs;
      if (check.interrupted_after((candidates + 16) * first.dims())) return Status::kInterrupted;
      if (graph.edges.size() < count + candidates) {
        graph.edges.resize(count);
        // Room that is not yet written takes no memory, and a long copy could not be interrupted.
        graph.edges.resize((count > max_pairs / 8 ? max_pairs : 2 * count) + second.size());
      }
      Edge* const edges = graph.edges.data();
      const double* const own = first.point(row);
      for (const int32_t other : near) {
        if (!measure.may_admit({own, own}, second.bounds(other), limit)) continue;
        for (int32_t col = second.nodes()[other].begin, end = second.nodes()[other].end; col < end;
             ++col) {
          const double cost = measure.cost(own, second.point(col));
          edges[count] = {cost, row, col};
          count += cost <= limit;
        }
      }
      graph.start[row + 1] = static_cast<int64_t>(count);
    }
  }
  graph.edges.resize(count);
  return Status::kOk;
}

}  // namespace occrl
