// Finds and rescales costs that floating point handles badly: non-finite ones, ones whose sums
// overflow, and big-M ones that cost the rest their precision.
//
// A huge cost does harm only if it gets into the prices. So a problem is first solved as it is, and
// the result shows whether it must be solved again after rescaling.
#pragma once

#include <cmath>

#include "assignment/partial_assignment.h"

namespace occrl::OCCRL_ISA {

// Calls `visit` on vectors of magnitudes that cover the costs, and perhaps zeros, until it is true.
template <class Real, class Visit>
OCCRL_INLINE bool any_magnitude(const Dense<Real>& cost, Visit visit) {
  constexpr int W = kLanes<Real>;
  const int64_t size = cost.size(), whole = size / W * W;
  for (int64_t k = 0; k < whole; k += W) {
    if (visit(vabs(load(cost.data + k)))) return true;
  }
  return whole < size && visit(vabs(load_first(cost.data + whole, static_cast<int>(size - whole))));
}

// The largest magnitude under `bound`, or zero.
template <class Real>
Real largest_below(const Dense<Real>& cost, Real bound) {
  Vec<Real> largest{};
  any_magnitude(cost, [&](Vec<Real> magnitude) {
    largest = vmax(largest, magnitude < bound ? magnitude : Vec<Real>{});
    return false;
  });
  return fold_max(largest)[0];
}

// Whether rounding at `scale` may have hidden differences between much smaller costs. The costs
// that the rows pay show it: one far below the scale is chance if the powers of two between them
// are taken too, and otherwise a sign of huge values.
template <class Real>
bool loses_precision(const PartialAssignment<Real>& assignment, Real scale) {
  constexpr int kBits = kPrecisionLossBits<Real>;
  const Real tiny = scale / kPrecisionLossRatio<Real>;
  const auto each_paid = [&](auto visit) {
    for (int row = 0; row < assignment.cost.rows; ++row) {
      if (const int col = assignment.col_of_row[row]; col >= 0)
        visit(std::abs(assignment.paid[col]));
    }
  };
  Mask<Real> any_tiny{}, any_negative{};
  for (int k = 0; k < assignment.cost.width; k += kLanes<Real>) {
    const Vec<Real> magnitude = vabs(load(assignment.paid + k));
    any_tiny |= (magnitude > 0) & (magnitude < tiny);
    any_negative |= load(assignment.row_least + k) < 0;
  }
  if (bits(any_tiny)) {
    uint64_t taken = 1;
    each_paid([&](Real paid) {
      if (!(paid > 0 && paid < scale)) return;
      const auto ratio = bit_cast<uint64_t>(double{scale} / paid);
      taken |= uint64_t{1} << std::min<uint64_t>((ratio >> 52) - 1023, 63);
    });
    // Gates take few powers of two. Costs that take many have just a long tail beyond them.
    uint64_t tail = taken;
    for (int k = 0; k < 8; ++k) tail &= tail - 1;
    taken ^= tail;
    if (64 - __builtin_clzll(taken) - __builtin_popcountll(taken) >= kBits - 1) return true;
  }
  if (!bits(any_negative)) return false;
  // A small gain can be missed without any small cost being paid, so negative costs need a look at
  // the cells. A row that pays far more than the prices differ has no use for a small one.
  const Real top = tiny * Real(1 << kBits / 2);
  bool below = false;
  const auto fills_gap = [&](Vec<Real> magnitude) {
    const Vec<Real> nonzero = magnitude > 0 ? magnitude : splat(top);
    const uint32_t low = bits(nonzero < top);
    if (!low) return false;
    below = true;
    return (low & bits(nonzero >= tiny)) != 0;
  };
  for (int row = 0; row < assignment.cost.rows && !below; ++row) {
    const int col = assignment.col_of_row[row];
    if (col >= 0 && std::abs(assignment.paid[col]) > 4 * scale) continue;
    const Real* values = assignment.cost.row(row);
    if (any_magnitude<Real>({values, values, 1, 0, 0, assignment.cost.cols}, fills_gap))
      return false;
  }
  return below && !any_magnitude(assignment.cost, fills_gap);
}

// Replaces NaN and -inf.
template <class Real>
void replace_invalid(OwnedDense<Real>& cost, Real with) {
  cost.rewrite([with](Vec<Real> v) { return v > -kInf<Real> ? v : splat(with); });
}

// Shrinks the huge costs by the rule of common/levels.h.
inline void rescale_big_m(OwnedDense<double>& cost, InterruptCheck& check) {
  using V = Vec<double>;
  V finest = splat(kInf<double>);
  any_magnitude(cost, [&](V magnitude) {
    finest = vmin(finest, magnitude > 0 ? magnitude : splat(kInf<double>));
    return false;
  });
  const auto below = [&](double bound) {
    return check.interrupted_after(cost.size()) ? 0 : largest_below<double>(cost, bound);
  };
  const Levels levels = Levels::of(below, cost.rows, fold_min(finest)[0]);
  if (!levels.changes_nothing()) cost.rewrite(levels);
}

}  // namespace occrl::OCCRL_ISA
