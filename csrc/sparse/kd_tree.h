// A k-d tree (Bentley 1975) that keeps its points in the order of its leaves.
#pragma once

#include <cmath>
#include <numeric>

#include "assignment/problem.h"
#include "common/memory.h"
#include "common/threads.h"

namespace occrl {

// The least and the greatest value of each coordinate.
struct Bounds {
  const double *low, *high;
};

// kDims is the number of coordinates, or 0 if that is known only at run time.
template <int kDims>
class KdTree {
 public:
  // Its first child is the next node. `after` is the first node that is not below it.
  struct Node {
    int32_t begin, end, after;
    bool is_leaf() const { return end - begin <= kLeafSize; }
  };

  // False if a coordinate is not finite. `source` has at least one row.
  bool build(const Matrix& source, InterruptCheck& check) {
    dims_ = source.cols;
    points_.resize(source.rows * dims());
    index_.resize(source.rows);
    std::iota(index_.begin(), index_.end(), 0);
    bool finite = true;
    visit_dtype(source.dtype, [&](auto element) {
      double* next = points_.data();
      for (int64_t row = 0; row < source.rows && !check.interrupted_after(dims()); ++row) {
        for (int64_t k = 0; k < dims(); ++k) {
          finite &= std::isfinite(*next++ = read<double, decltype(element)>(source.cell(row, k)));
        }
      }
    });
    if (finite) grow(0, size(), 0, check);
    return finite;
  }

  int64_t dims() const { return kDims ? kDims : dims_; }
  int32_t size() const { return static_cast<int32_t>(index_.size()); }
  const double* point(int32_t place) const { return points_.data() + place * dims(); }
  // The row of the source that is at this place.
  int32_t index(int32_t place) const { return index_[place]; }
  const Array<Node>& nodes() const { return nodes_; }
  Bounds bounds(int32_t node) const {
    const double* low = bounds_.data() + 2 * dims() * node;
    return {low, low + dims()};
  }

  // Calls `visit` with each leaf whose bounds, and whose ancestors' bounds, are `wanted`.
  template <class Wanted, class Visit>
  void each_leaf(Wanted wanted, Visit visit) const {
    for (int32_t node = 0, count = static_cast<int32_t>(nodes_.size()); node < count;) {
      const bool enter = wanted(bounds(node));
      if (enter && nodes_[node].is_leaf()) visit(node);
      node = enter ? node + 1 : nodes_[node].after;
    }
  }

 private:
  static constexpr int kLeafSize = 16, kMaxUnevenDepth = 64;

  void grow(int32_t begin, int32_t end, int depth, InterruptCheck& check) {
    if (check.interrupted_after(4 * (end - begin) * dims())) return;
    const size_t node = nodes_.size();
    nodes_.push_back({begin, end, 0});
    bounds_.resize(bounds_.size() + 2 * dims());
    double *const low = bounds_.data() + 2 * dims() * node, *const high = low + dims();
    for (int64_t k = 0; k < dims(); ++k) low[k] = high[k] = point(begin)[k];
    for (int32_t place = begin; place < end; ++place) {
      const double* __restrict const own = point(place);
      for (int64_t k = 0; k < dims(); ++k) {
        low[k] = std::min(low[k], own[k]), high[k] = std::max(high[k], own[k]);
      }
    }
    if (!nodes_[node].is_leaf()) {
      int64_t widest = 0;
      for (int64_t k = 1; k < dims(); ++k) {
        if (high[k] - low[k] > high[widest] - low[widest]) widest = k;
      }
      // Any split is valid, so piles of one point, and trees that grow lopsided, are just halved.
      const bool halve = depth > kMaxUnevenDepth || dims() == 0 || low[widest] == high[widest];
      const int32_t middle =
          halve ? begin + (end - begin) / 2 : split(begin, end, widest, low[widest]);
      grow(begin, middle, depth + 1, check);
      grow(middle, end, depth + 1, check);
    }
    nodes_[node].after = static_cast<int32_t>(nodes_.size());
  }

  // Partitions at the median of a sample, which outliers do not move. Neither side is empty.
  int32_t split(int32_t begin, int32_t end, int64_t axis, double lowest) {
    constexpr int kSample = 7;
    double sample[kSample];
    for (int64_t k = 0; k < kSample; ++k) {
      sample[k] =
          point(begin + static_cast<int32_t>((2 * k + 1) * (end - begin) / (2 * kSample)))[axis];
    }
    std::nth_element(sample, sample + kSample / 2, sample + kSample);
    const double median = sample[kSample / 2];
    const double pivot = median > lowest ? median : std::nextafter(lowest, HUGE_VAL);
    double* const points = points_.data();
    int32_t middle = begin;
    // Every point is swapped, since its side cannot be predicted.
    for (int32_t place = begin; place < end; ++place) {
      const bool lower = points[place * dims() + axis] < pivot;
      for (int64_t k = 0; k < dims(); ++k) {
        std::swap(points[place * dims() + k], points[middle * dims() + k]);
      }
      std::swap(index_[place], index_[middle]);
      middle += lower;
    }
    return middle;
  }

  int64_t dims_ = kDims;
  Array<double> points_, bounds_;
  Array<int32_t> index_;
  Array<Node> nodes_;
};

}  // namespace occrl
