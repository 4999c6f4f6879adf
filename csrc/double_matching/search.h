// Depth-first branch and bound on the LP relaxation.
//
// A branch decides whether one mechanism takes one slot (Ryan and Foster's rule), which splits the
// matchings far more evenly than deciding a single cell. Each node starts from its parent's basis,
// rounds its own optimum, and drops the cells whose reduced cost alone would lose to the best
// matching.
#pragma once

#include <deque>

#include "double_matching/dual_simplex.h"
#include "double_matching/rounding.h"
#include "double_matching/symmetries.h"

namespace occrl::OCCRL_ISA::double_matching {

class Search {
 public:
  // The first matching is the rounded relaxation, unless forbidden cells defeat the rounding.
  enum class Goal { kOptimum, kFirstMatching };

  struct Result {
    Matching matching;
    double excess;  // Infinite when no matching was found.
    // No matching costs less, in the caller's units. For kFirstMatching, the relaxation's value.
    // Infinite if that is this matching's own cost.
    double bound;
    bool out_of_nodes;
  };

  Search(Problem& problem, Goal goal, int64_t max_nodes, Interrupt& interrupt)
      : problem_(problem), goal_(goal), max_nodes_(max_nodes), interrupt_(interrupt) {}

  // Solves the problem as it was last prepared.
  Result run() {
    Matching cells;
    if (problem_.cheapest_cells(cells)) return {cells, 0, kInfinity, false};
    Result best{{}, kInfinity, kInfinity, false};
    cutoff_ = kInfinity;
    if (goal_ == Goal::kOptimum) {
      problem_.rescale_big_m(problem_.magnitude(), problem_.mechanisms);
      node(0).lp.reset(problem_, cells);
    }
    int depth = 0;
    for (int64_t nodes = 1;; ++nodes) {
      DualSimplex& lp = node(depth).lp;
      const bool relaxes = nodes == 1 && goal_ == Goal::kFirstMatching;
      const auto outcome = relaxes ? lp.relax(problem_, cells) : lp.solve(cutoff_);
      if (outcome == DualSimplex::Outcome::kPivotLimit) return give_up(best, depth);
      bool branched = false;
      if (outcome == DualSimplex::Outcome::kOptimal) {
        const Support support(lp.basis());
        if (relaxes && support.is_fractional()) best.bound = problem_.weighted_cost(support);
        if (nodes == 1) {
          whole_costs_ = goal_ == Goal::kOptimum && support.is_fractional() &&
                         lp.candidates().costs_are_whole_numbers();
        }
        offer(Rounding::of(problem_, support), best);
        if (goal_ == Goal::kFirstMatching && best.excess < kInfinity) return best;
        branched = support.is_fractional() && lp.bound() <= cutoff_;
        if (branched && nodes == 1) symmetries_.find(problem_);
        if (branched) branch(depth, support);
      }
      depth += branched ? 1 : -1;
      while (depth >= 0 && node(depth).lp.bound() > cutoff_) --depth;
      if (depth < 0) return {best.matching, best.excess, kInfinity, false};
      if (nodes >= max_nodes_ || interrupt_.requested()) return give_up(best, depth);
    }
  }

 private:
  struct Node {
    DualSimplex lp;
    ConstraintSet pinned;  // The mechanisms and slots that branches above have joined.
  };

  Node& node(int depth) {
    if (depth == int(stack_.size())) stack_.emplace_back();
    return stack_[depth];
  }

  void offer(const Matching& matching, Result& best) {
    const double excess = problem_.excess(matching);
    if (excess >= best.excess) return;
    best.matching = matching;
    best.excess = excess;
    // Whole costs can improve only by one or more; others must improve by more than rounding.
    cutoff_ = excess - std::max(excess * 1e-13, 0x1p-950);
    if (whole_costs_) cutoff_ = std::min(cutoff_, excess - 1 + excess * 1e-9);
  }

  // Pushes "the mechanism takes the slot", and turns the node at `depth` into "it does not". That
  // goes for their orbits too, since a matching that joins those has a copy in the first branch.
  void branch(int depth, const Support& support) {
    Node& apart = node(depth);
    const auto [mechanism, slot] = choose_pair(apart.lp, support);
    if (cutoff_ < kInfinity) apart.lp.fix_by_reduced_cost(cutoff_);
    Node& together = node(depth + 1) = apart;
    const auto pair = ConstraintSet().set(mechanism).set(slot);
    together.lp.ban(pair, 1);
    together.pinned |= pair;
    apart.lp.ban(symmetries_.orbit(mechanism, apart.pinned) | symmetries_.orbit(slot, apart.pinned),
                 2);
  }

  // A fractional vertex always has a mechanism that is split between slots. A good pair has high
  // duals, so that the choice matters, and about two thirds of the weight: enough to make the first
  // branch likely to be right, while both branches still move the bound.
  static std::pair<int, int> choose_pair(const DualSimplex& lp, const Support& support) {
    const double least_price = lp.bound() * 1e-3 + 0x1p-900;
    std::pair<int, int> best{};
    double best_score = -1;
    for (const auto& entry : support) {
      if (entry.weight == 1) continue;
      const int mechanism = entry.cell.first;
      for (int slot : {entry.cell.second, entry.cell.third}) {
        double shared = 0;
        for (const auto& [cell, weight] : support)
          shared += cell.first == mechanism && cell.covers(slot) ? weight : 0;
        const double price = std::fabs(lp.dual(mechanism)) + std::fabs(lp.dual(slot)) + least_price;
        const double score = shared * shared * (1 - shared) * price;
        if (score > best_score) best_score = score, best = {mechanism, slot};
      }
    }
    return best;
  }

  // Every matching not yet ruled out lies under one of the nodes on the stack.
  Result give_up(Result best, int depth) {
    double least = best.excess;
    for (; depth >= 0; --depth) least = std::min(least, node(depth).lp.bound());
    best.bound = least < best.excess ? problem_.cost_of_excess(least) : kInfinity;
    best.out_of_nodes = true;
    return best;
  }

  Problem& problem_;
  const Goal goal_;
  const int64_t max_nodes_;
  Interrupt& interrupt_;
  std::deque<Node> stack_;     // Each level fixes one of a mechanism's two slots.
  double cutoff_ = kInfinity;  // Only a matching with no more excess than this is worth finding.
  Symmetries symmetries_;
  bool whole_costs_ = false;
};

}  // namespace occrl::OCCRL_ISA::double_matching
