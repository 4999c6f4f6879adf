// The rows that one column holds, and the least that it costs to move one of them to each other
// column.
//
// A tree keeps those minima: a node has one for each column, over the rows below it. A change of
// one row then takes a few passes of whole vectors, however many rows the column holds.
#pragma once

#include <vector>

#include "assignment/dense.h"

namespace occrl::OCCRL_ISA {

class ColumnRows {
 public:
  ColumnRows(const Dense<double>& cost, int col) : cost_(&cost), col_(col) {}

  int size() const { return static_cast<int>(rows_.size()); }
  const std::vector<int32_t>& rows() const { return rows_; }

  // Before the tree is first needed, rows are only listed.
  void add(int row) {
    rows_.push_back(row);
    if (rows_.size() > room_) room_ = 0;
    refresh(size() - 1);
  }
  void replace(int place, int row) { rows_[place] = row, refresh(place); }
  void remove(int place) {
    rows_[place] = rows_.back(), rows_.pop_back();
    refresh(size());
    if (place < size()) refresh(place);
  }

  // For each column, the least of cost[row][that column] - cost[row][this one].
  const double* cheapest_moves(InterruptCheck& check) {
    if (room_ == 0) build(check);
    return node(depth_ - 1, 0);
  }

  // The place of a row whose move to `col` is the cheapest. There is one, and the tree is built.
  int mover(int col) const {
    const double least = node(depth_ - 1, 0)[col];
    int index = 0;
    for (int level = depth_ - 2; level >= 0; --level) {
      for (index *= kFanOut; node(level, index)[col] != least;) ++index;
    }
    for (index *= kFanOut;; ++index) {
      const double* const own = cost_->row(rows_[index]);
      if (own[col] - own[col_] == least) return index;
    }
  }

 private:
  using V = Vec<double>;
  static constexpr int W = kLanes<double>, kFanOut = 8, kMaxDepth = 11;

  double* node(int level, int index) const {
    return nodes_.get() + (size_t(first_[level]) + index) * cost_->width;
  }

  void build(InterruptCheck& check) {
    int count = (size() + size() / 4) / kFanOut + 1;
    room_ = size_t(count) * kFanOut;
    for (depth_ = 0;; count = (count + kFanOut - 1) / kFanOut) {
      first_[depth_ + 1] = first_[depth_] + count, ++depth_;
      if (count == 1) break;
    }
    nodes_.reset(new double[size_t(first_[depth_]) * cost_->width]);
    for (int level = 0; level < depth_; ++level) {
      for (int index = 0; index < first_[level + 1] - first_[level]; ++index) {
        if (check.interrupted_after(kFanOut * cost_->width)) return;
        combine(level, index);
      }
    }
  }

  void refresh(int place) {
    for (int level = 0; room_ > 0 && level < depth_; ++level) combine(level, place /= kFanOut);
  }

  void combine(int level, int index) {
    const int first = index * kFanOut, width = cost_->width;
    const int count =
        std::min(kFanOut, (level ? first_[level] - first_[level - 1] : size()) - first);
    double* const own = node(level, index);
    if (count <= 0) return void(std::fill_n(own, width, kInf<double>));
    const double* below[kFanOut];
    V paid[kFanOut];
    for (int k = 0; k < kFanOut; ++k) {
      const int child = first + std::min(k, count - 1);
      below[k] = level ? node(level - 1, child) : cost_->row(rows_[child]);
      paid[k] = splat(level ? 0 : below[k][col_]);
    }
    for (int col = 0; col < width; col += W) {
      V moves[kFanOut];
      for (int k = 0; k < kFanOut; ++k) moves[k] = load(below[k] + col) - paid[k];
      store(own + col, lowest<kFanOut>(moves));
    }
  }

  const Dense<double>* cost_;
  int col_, depth_ = 0;
  int first_[kMaxDepth + 1] = {};  // each level's first node, from the leaves up
  size_t room_ = 0;                // for rows, or 0 if there is no tree
  std::vector<int32_t> rows_;
  std::unique_ptr<double[]> nodes_;
};

}  // namespace occrl::OCCRL_ISA
