// The LP relaxation of double matching (Mansouri et al., appendix B.1), by the dual simplex method:
//
//   minimise sum(cost * W) over W >= 0, where the weights of each mechanism sum to one,
//   and those of each source slot and each target slot to at most one.
//
// Every mechanism starts on its cheapest cell. That basis is dual feasible, so pivots are spent
// only on slots that mechanisms compete for. Every right-hand side is one, so the sum of the duals
// is a lower bound at all times, and it stays one when variables are banned: the search relies on
// both.
#pragma once

#include "double_matching/basis.h"
#include "double_matching/candidates.h"

namespace occrl::OCCRL_ISA::double_matching {

class DualSimplex {
 public:
  enum class Outcome { kOptimal, kInfeasible, kCutOff, kPivotLimit };

  void reset(const Problem& problem, const Matching& cheapest_cells) {
    basis_.reset(problem, cheapest_cells);
    candidates_.reset(problem);
    duals_.fill(0);
    bound_ = 0;
  }

  // Pivots to the optimum, or until the bound exceeds `cutoff`.
  Outcome solve(double cutoff = kInfinity) {
    int pivots_left = kPivotsPerConstraint * basis_.size();
    int stalled = 0;
    while (bound_ <= cutoff) {
      const int r = stalled < basis_.size() ? basis_.leaving_row() : escape_ties(pivots_left);
      if (--pivots_left < 0) return Outcome::kPivotLimit;
      if (r < 0) return Outcome::kOptimal;
      const double tolerance = noise(duals_);
      const double gain = pivot(r, candidates_, duals_, tolerance);
      if (gain == kInfinity) return Outcome::kInfeasible;
      stalled = gain > kTieWidth * tolerance ? 0 : stalled + 1;
      Doubles total{};
      for (int c = 0; c < basis_.stride(); c += kWidth) total += load(&duals_[c]);
      bound_ = fold_sum(total)[0];
    }
    return Outcome::kCutOff;
  }

  // Solves the whole relaxation. Huge costs do harm only if its solution needs them, and it is then
  // solved again with those rescaled.
  Outcome relax(Problem& problem, const Matching& cheapest_cells) {
    for (;;) {
      reset(problem, cheapest_cells);
      const Outcome outcome = solve();
      if (outcome != Outcome::kOptimal || problem.is_rescaled()) return outcome;
      if (!problem.rescale_big_m(bound_, kFractionalHeadroom * problem.mechanisms)) return outcome;
    }
  }

  // A lower bound on the total excess; the LP's value once `solve` has returned kOptimal.
  double bound() const { return bound_; }
  double dual(int constraint) const { return duals_[constraint]; }
  const Basis& basis() const { return basis_; }
  const Candidates& candidates() const { return candidates_; }

  // Drops the variables that no matching with an excess of at most `cutoff` can use.
  void fix_by_reduced_cost(double cutoff) {
    candidates_.drop_dearer_than(cutoff - bound_ + kTieWidth * noise(duals_), duals_.data());
  }

  // Bans each variable that covers exactly `count` of `constraints`.
  void ban(const ConstraintSet& constraints, int count) {
    PerConstraint marks{};
    for (int c = 0; c < basis_.size(); ++c) marks[c] = constraints[c];
    candidates_.drop_marked(marks.data(), count);
    for (int r = 0; r < basis_.size(); ++r)
      if (basis_.variable(r).dot(marks.data()) == count) basis_.ban(r);
  }

 private:
  static constexpr int kPivotsPerConstraint = 2000;
  // Reduced costs within this many times the noise count as zero.
  static constexpr double kTieWidth = 16;

  // The rounding error of a reduced cost near zero. It follows the duals, so a huge cost that the
  // solution does not need leaves the small ones their precision.
  double noise(const PerConstraint& duals) const {
    Doubles largest{};
    for (int c = 0; c < basis_.stride(); c += kWidth)
      largest = vmax(largest, vabs(load(&duals[c])));
    return fold_max(largest)[0] * 0x1p-50 + 0x1p-960;
  }

  // Replaces the variable in row `r`. Returns the entering variable's reduced cost, or infinity
  // when none can repair the row.
  double pivot(int r, const Candidates& candidates, PerConstraint& duals, double tolerance) {
    const double sign = basis_.value(r) < 0 ? -1 : 1;
    const int stride = basis_.stride();
    const double* row = basis().row(r);
    PerConstraint direction;
    for (int c = 0; c < stride; c += kWidth) store(&direction[c], sign * load(row + c));
    if (stride < int(direction.size())) store(&direction[stride], Doubles{});
    const auto entering = candidates.ratio_test(duals.data(), direction.data(), tolerance);
    if (entering.reduced_cost == kInfinity) return kInfinity;
    const double step = entering.reduced_cost / entering.slope;
    for (int c = 0; c < stride; c += kWidth)
      store(&duals[c], load(&duals[c]) + step * load(&direction[c]));
    basis_.replace(r, entering.variable);
    return entering.reduced_cost;
  }

  // Ends a run of pivots that gain nothing, which might be a cycle (Wolfe's method). The variables
  // with zero reduced cost are given unrelated costs, and pivoting goes on among them alone, which
  // leaves the true duals as they are. It ends with a feasible basis, and so an optimal one (-1),
  // or with a row that no tied variable repairs, so that the next true pivot gains.
  int escape_ties(int& pivots_left) {
    Candidates tied = candidates_;
    tied.drop_dearer_than(kTieWidth * noise(duals_), duals_.data());
    const auto key = [](Variable v) { return uint32_t(v.first << 16 | v.second << 8 | v.third); };
    std::array<uint32_t, kMaxConstraints> basic;
    const auto basic_end = basic.begin() + basis_.size();
    for (int r = 0; r < basis_.size(); ++r) basic[r] = key(basis_.variable(r));
    std::sort(basic.begin(), basic_end);
    tied.reprice([&](Variable v) {
      return std::binary_search(basic.begin(), basic_end, key(v)) ? 0.0 : scrambled(key(v));
    });
    PerConstraint duals{};
    int r = basis_.leaving_row();
    while (r >= 0 && --pivots_left >= 0 && pivot(r, tied, duals, noise(duals)) < kInfinity)
      r = basis_.leaving_row();
    return r;
  }

  // A number in [1, 2) with no linear relation to those of other keys.
  static double scrambled(uint64_t key) {
    for (int round = 0; round < 2; ++round) key = (key ^ key >> 29) * 0x9E3779B97F4A7C15u;
    return 1 + double(key >> 12) * 0x1p-52;
  }

  Basis basis_;
  Candidates candidates_;
  PerConstraint duals_{};
  double bound_ = 0;
};

}  // namespace occrl::OCCRL_ISA::double_matching
