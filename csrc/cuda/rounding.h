// Builds a matching that uses no slot twice. Lane i holds the cell of mechanism i, and every lane
// knows which slots are free.
#pragma once

#include "cuda/dual_simplex.h"

namespace occrl::cuda {

template <class Group>
class Rounding {
 public:
  OCCRL_DEVICE Rounding(Group& group, CubeShape shape, Span<double> excess)
      : group_(group), shape_(shape), excess_(excess) {}

  OCCRL_DEVICE bool holds_cell() const { return group_.lane() < shape_.mechanisms; }
  OCCRL_DEVICE Cell own_cell() const { return own_; }
  OCCRL_DEVICE bool is_finite() const {
    return !group_.any(holds_cell() && excess(own_) == kInf<double>);
  }

  OCCRL_DEVICE bool fits(Cell cell) const {
    return !((placed_ >> cell.mechanism | sources_ >> cell.source | targets_ >> cell.target) & 1);
  }
  OCCRL_DEVICE void clear() { placed_ = sources_ = targets_ = 0; }
  OCCRL_DEVICE void take(Cell cell) {
    if (group_.lane() == cell.mechanism) own_ = cell;
    placed_ |= 1u << cell.mechanism, sources_ |= 1u << cell.source, targets_ |= 1u << cell.target;
  }

  // Takes the heaviest cells of an LP solution that fit, and gives each mechanism left over its
  // cheapest free cell. If any weight was fractional, it then improves by exchanges.
  OCCRL_DEVICE void round(const Tableau& lp, bool fractional) {
    constexpr int kMaxSweeps = 8;
    clear();
    for (int count = 0; count < shape_.mechanisms; ++count) {
      Tagged<double> heaviest;
      for_each(group_, lp.constraints, [&](int row) {
        if (lp.basic[row] >= shape_.cells() || !(lp.value(row) > kFeasibilityTolerance)) return;
        const Cell cell = shape_.cell_at(lp.basic[row]);
        if (fits(cell)) heaviest.offer(-lp.value(row), cell.tag());
      });
      heaviest = group_.least(heaviest);
      const int left_over = lowest_bit(~placed_);
      take(Cell::of((heaviest.value < 0 ? heaviest : cheapest_free(left_over)).tag));
    }
    for (int sweep = 0; fractional && sweep < kMaxSweeps && improve();) ++sweep;
  }

  // For when forbidden cells defeat the rounding: a depth-first search for any finite matching. The
  // mechanism with the fewest cells left goes next, and tries them from the cheapest.
  // `allowed` has room for a word for each mechanism and source.
  OCCRL_DEVICE Status search(Span<uint32_t> allowed, int max_nodes) {
    for_each(group_, allowed.size, [&](int row) {
      uint32_t targets = 0;
      for (int k = 0; k < shape_.targets; ++k) {
        targets |= uint32_t{excess_[row * shape_.targets + k] < kInf<double>} << k;
      }
      allowed.set(row, targets);
    });
    group_.barrier();
    clear();
    int depth = 0, own_depth = -1;
    for (int nodes = 0; depth < shape_.mechanisms; ++nodes) {
      if (nodes == max_nodes) return Status::kOutOfNodes;
      Tagged<double> next = cheapest_free(most_constrained(allowed));
      while (next.value == kInf<double>) {
        if (--depth < 0) return Status::kInfeasible;
        const Cell last = release(own_depth == depth);
        if (own_depth == depth) own_depth = -1;
        next = cheapest_free(last.mechanism, {excess(last), last.tag()});
      }
      take(Cell::of(next.tag));
      if (group_.lane() == Cell::of(next.tag).mechanism) own_depth = depth;
      ++depth;
    }
    return Status::kOk;
  }

 private:
  OCCRL_DEVICE double excess(Cell cell) const { return excess_[shape_.index_of(cell)]; }

  // Frees the cell of the one lane that is `chosen`, and returns it to all.
  OCCRL_DEVICE Cell release(bool chosen) {
    const Cell cell = Cell::of(group_.least(Tagged<float>{0, chosen ? own_.tag() : ~0u}).tag);
    placed_ ^= 1u << cell.mechanism, sources_ ^= 1u << cell.source, targets_ ^= 1u << cell.target;
    return cell;
  }

  // A free mechanism's first free cell that comes after `tried`, by excess and then by tag.
  OCCRL_DEVICE Tagged<double> cheapest_free(int mechanism, Tagged<double> tried = {-1, 0}) {
    Tagged<double> best;
    for_each(group_, shape_.pairs(), [&](int pair) {
      const Cell cell{mechanism, pair / shape_.targets, pair % shape_.targets};
      const double value = excess(cell);
      const bool untried = value > tried.value || (value == tried.value && cell.tag() > tried.tag);
      if (untried && fits(cell)) best.offer(value, cell.tag());
    });
    return group_.least(best);
  }

  OCCRL_DEVICE int most_constrained(Span<uint32_t> allowed) {
    Tagged<float> fewest;
    if (const int i = group_.lane(); holds_cell() && !(placed_ >> i & 1)) {
      int count = 0;
      for (int j = 0; j < shape_.sources; ++j) {
        if (!(sources_ >> j & 1)) count += count_bits(allowed[i * shape_.sources + j] & ~targets_);
      }
      fewest.offer(static_cast<float>(count), i);
    }
    return group_.least(fewest).tag;
  }

  // One sweep: each mechanism may move to free slots, and then make its best trade with another.
  OCCRL_DEVICE bool improve() {
    bool improved = false;
    for (int i = 0; i < shape_.mechanisms; ++i) {
      const double before = excess(release(group_.lane() == i));
      const Cell cell = Cell::of(cheapest_free(i).tag);
      take(cell);
      Tagged<double> best;
      for (uint32_t trade = 1; trade <= 3 && holds_cell() && group_.lane() != i; ++trade) {
        const double now = excess(cell) + excess(own_);
        const double then = excess(traded(cell, own_, trade)) + excess(traded(own_, cell, trade));
        if (then < now) best.offer(then - now, trade << 24 | own_.tag());
      }
      best = group_.least(best);
      improved |= best.value < 0 || excess(cell) < before;
      if (!(best.value < 0)) continue;
      const Cell other = Cell::of(best.tag);
      take(traded(cell, other, best.tag >> 24));
      take(traded(other, cell, best.tag >> 24));
    }
    return improved;
  }

  // `cell` with the other's source (bit 0 of `trade`), its target (bit 1), or both.
  static OCCRL_DEVICE Cell traded(Cell cell, Cell other, uint32_t trade) {
    return {cell.mechanism, trade & 1 ? other.source : cell.source,
            trade & 2 ? other.target : cell.target};
  }

  Group& group_;
  const CubeShape shape_;
  const Span<double> excess_;
  Cell own_{};
  uint32_t placed_ = 0, sources_ = 0, targets_ = 0;  // Those in use.
};

}  // namespace occrl::cuda
