// Finds the mechanisms, and the slots, that can trade places without changing any cost: equal
// offsets, or slots with equal latents. The search would otherwise repeat itself for each order.
#pragma once

#include "double_matching/problem.h"

namespace occrl::OCCRL_ISA::double_matching {

class Twins {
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

  // `constraint` and its twins. A pinned constraint has been told apart, and is nobody's twin.
  ConstraintSet of(int constraint, const ConstraintSet& pinned) const {
    ConstraintSet twins;
    if (!pinned[constraint])
      for (int c = 0; c < size_; ++c) twins[c] = eldest_[c] == eldest_[constraint] && !pinned[c];
    return twins.set(constraint);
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
      eldest_[first + a] = uint8_t(first + b);
    }
  }

  int size_ = 0;
  std::array<uint8_t, kMaxConstraints> eldest_{};
};

}  // namespace occrl::OCCRL_ISA::double_matching
