// Turns an optimum of the relaxation into a matching that uses no slot twice.
#pragma once

#include "double_matching/basis.h"

namespace occrl::OCCRL_ISA::double_matching {

// The cells that an LP solution gives weight to. There are no more than it has constraints.
class Support {
 public:
  struct Entry {
    Variable cell;
    double weight;
  };

  explicit Support(const Basis& basis) {
    for (int r = 0; r < basis.size(); ++r) {
      const double value = basis.value(r);
      const bool whole = value > 1 - kFeasibilityTolerance;
      const bool present = (value > kFeasibilityTolerance) & !basis.variable(r).is_slack();
      entries_[size_] = {basis.variable(r), whole ? 1.0 : value};
      size_ += present;
      fractional_ |= present & !whole;
    }
  }

  bool is_fractional() const { return fractional_; }
  const Entry* begin() const { return entries_.data(); }
  const Entry* end() const { return entries_.data() + size_; }

 private:
  std::array<Entry, kMaxConstraints> entries_;
  int size_ = 0;
  bool fractional_ = false;
};

class Rounding {
 public:
  // Takes the heaviest cells that fit, gives each mechanism left over its cheapest free cell, and
  // then improves by exchanges. The result has infinite cost if forbidden cells defeat all that.
  static Matching of(const Problem& problem, const Support& support) {
    Rounding rounding(problem);
    rounding.take_heaviest(support);
    if (support.is_fractional()) {
      for (int i = 0; i < problem.mechanisms; ++i)
        if (!(rounding.placed_ >> i & 1)) rounding.take_cheapest_free(i);
      for (int sweep = 0; sweep < kMaxSweeps && rounding.improve();) ++sweep;
    }
    return rounding.matching_;
  }

 private:
  static constexpr int kMaxSweeps = 8;

  explicit Rounding(const Problem& problem)
      : problem_(problem),
        free_sources_(~0u >> (32 - problem.sources)),
        free_targets_(~0u >> (32 - problem.targets)) {}

  void take(int i, int j, int k) {
    matching_.source[i] = uint8_t(j);
    matching_.target[i] = uint8_t(k);
    excess_[i] = problem_.excess(i, j, k);
    placed_ |= 1u << i;
    free_sources_ &= ~(1u << j);
    free_targets_ &= ~(1u << k);
  }

  void take_heaviest(const Support& support) {
    const auto take_if_free = [&](Variable cell) {
      const int i = cell.first, j = problem_.source_of(cell), k = problem_.target_of(cell);
      if (~placed_ >> i & free_sources_ >> j & free_targets_ >> k & 1) take(i, j, k);
    };
    // Cells with more than half of the weight cannot clash, so only the others need an order.
    std::array<const Support::Entry*, kMaxConstraints> light;
    int count = 0;
    for (const auto& entry : support) {
      if (entry.weight > 0.5) {
        take_if_free(entry.cell);
      } else {
        light[count++] = &entry;
      }
    }
    std::sort(light.begin(), light.begin() + count, [](auto* a, auto* b) {
      return a->weight != b->weight ? a->weight > b->weight : a < b;
    });
    for (int n = 0; n < count; ++n) take_if_free(light[n]->cell);
  }

  void take_cheapest_free(int i) {
    int best_j = __builtin_ctz(free_sources_), best_k = __builtin_ctz(free_targets_);
    double best = kInfinity;
    for (uint32_t sources = free_sources_; sources; sources &= sources - 1) {
      for (uint32_t targets = free_targets_; targets; targets &= targets - 1) {
        const int j = __builtin_ctz(sources), k = __builtin_ctz(targets);
        const double excess = problem_.excess(i, j, k);
        if (excess < best) best = excess, best_j = j, best_k = k;
      }
    }
    take(i, best_j, best_k);
  }

  // One sweep: each mechanism may move to free slots, and each pair may trade one slot or both.
  bool improve() {
    bool improved = false;
    auto &source = matching_.source, &target = matching_.target;
    for (int a = 0; a < problem_.mechanisms; ++a) {
      const double before = excess_[a];
      free_sources_ |= 1u << source[a];
      free_targets_ |= 1u << target[a];
      take_cheapest_free(a);
      improved |= excess_[a] < before;
      for (int b = 0; b < a; ++b) {
        improved |= trade(a, source[b], target[a], b, source[a], target[b]);
        improved |= trade(a, source[a], target[b], b, source[b], target[a]);
        improved |= trade(a, source[b], target[b], b, source[a], target[a]);
      }
    }
    return improved;
  }

  bool trade(int a, int source_a, int target_a, int b, int source_b, int target_b) {
    const double after =
        problem_.excess(a, source_a, target_a) + problem_.excess(b, source_b, target_b);
    if (!(after < excess_[a] + excess_[b])) return false;
    take(a, source_a, target_a);
    take(b, source_b, target_b);
    return true;
  }

  const Problem& problem_;
  Matching matching_{};
  std::array<double, kMaxSlots> excess_;
  uint32_t placed_ = 0, free_sources_, free_targets_;
};

}  // namespace occrl::OCCRL_ISA::double_matching
