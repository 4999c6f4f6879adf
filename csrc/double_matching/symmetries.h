// Symmetry breaking. Finds the mechanisms, and the slots, that can trade places without changing
// any cost: equal offsets, or slots with equal latents. The search would otherwise repeat itself
// for each order.
#pragma once

#include "double_matching/problem.h"

namespace occrl::OCCRL_ISA::double_matching {

class Symmetries {
 public:
  void find(const Problem& p) {
    size_ = p.constraints();
    group(0, p.mechanisms, p.sources, p.targets,
          [&](int i, int j, int k) { return p.excess(i, j, k); });
    group(p.first_source(), p.sources, p.mechanisms, p.targets,
          [&](int j, int i, int k) { return p.excess(i, j, k); });
    group(p.first_target(), p.targets, p.mechanisms, p.sources,
          [&](int k, int i, int j) { return p.excess(i, j, k); });
  }

  // `constraint` and those symmetric to it. A pinned one has been told apart, and is alone.
  ConstraintSet orbit(int constraint, const ConstraintSet& pinned) const {
    ConstraintSet members;
    if (!pinned[constraint])
      for (int c = 0; c < size_; ++c)
        members[c] = representative_[c] == representative_[constraint] && !pinned[c];
    return members.set(constraint);
  }

 private:
  // Groups `count` constraints from `first` on by their slices of the costs, `rows` by `columns`.
  template <class Slices>
  void group(int first, int count, int rows, int columns, Slices slices) {
    const auto equal = [&](int a, int b) {
      for (int row = 0; row < rows; ++row)
        for (int column = 0; column < columns; ++column)
          if (slices(a, row, column) != slices(b, row, column)) return false;
      return true;
    };
    for (int a = 0; a < count; ++a) {
      int b = 0;
      while (b < a && !equal(a, b)) ++b;
      representative_[first + a] = uint8_t(first + b);
    }
  }

  int size_ = 0;
  std::array<uint8_t, kMaxConstraints> representative_{};
};

}  // namespace occrl::OCCRL_ISA::double_matching
