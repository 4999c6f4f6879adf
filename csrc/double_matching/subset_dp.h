// Exact double matching for few slots, with a problem in each vector lane.
//
// best(A, B) is the least cost of placing the first |A| mechanisms on the sources A and targets B:
//
//   best(A, B) = min over j in A, k in B of best(A - j, B - k) + cost(|A| - 1, j, k).
//
// The work depends on the shape alone and has no branches, so lanes never diverge.
#pragma once

#include <vector>

#include "double_matching/problem.h"

namespace occrl::OCCRL_ISA::double_matching {

constexpr int kMaxDpSlots = 8;

// The subsets of some slots, grouped by size and numbered within each group.
class Subsets {
 public:
  struct Removal {
    uint8_t slot;  // A member of the subset.
    uint8_t rest;  // The number of the subset without it.
  };

  explicit Subsets(int slots) {
    std::array<uint8_t, 1 << kMaxDpSlots> number{};
    for (unsigned members = 0; members < 1u << slots; ++members) {
      const int size = __builtin_popcount(members);
      Removal* out = &removals_[size][count_[size] * size];
      number[members] = uint8_t(count_[size]++);
      for (unsigned left = members; left; left &= left - 1) {
        const int slot = __builtin_ctz(left);
        *out++ = {uint8_t(slot), number[members ^ 1u << slot]};
      }
    }
  }

  int count(int size) const { return count_[size]; }
  // The `size` ways to take one slot from a subset, in the order of the slots.
  const Removal* removals(int size, int subset) const { return &removals_[size][subset * size]; }

 private:
  std::array<int, kMaxDpSlots + 1> count_{};
  // No group holds more than 4 * C(8, 4) = 5 * C(8, 5) removals.
  std::array<std::array<Removal, 280>, kMaxDpSlots + 1> removals_;
};

template <class Real>
class SubsetDp {
 public:
  using Reals = Vec<Real>;

  // Whether the program beats the search, whose cost grows far more slowly with the shape.
  static bool suits(Shape shape) {
    if (shape.mechanisms == 0 || std::max(shape.sources, shape.targets) > kMaxDpSlots) return false;
    int64_t states = 1, transitions = 0;
    for (int i = 0; i < shape.mechanisms; ++i) {
      const int64_t leaving = states * (shape.sources - i) * (shape.targets - i);
      transitions += leaving;
      states = leaving / ((i + 1) * (i + 1));
    }
    return transitions <= kTransitionsPerCell * kLanes<Real> * shape.cells();
  }

  explicit SubsetDp(Shape shape)
      : shape_(shape),
        sources_(shape.sources),
        targets_(shape.targets),
        cost_(round_up(shape.cells(), kLanes<Real>)),
        problems_(cost_.size() * kLanes<Real>) {
    for (int size = 0; size <= shape.mechanisms; ++size)
      layer_start_[size + 1] = layer_start_[size] + sources_.count(size) * targets_.count(size);
    best_.resize(layer_start_[shape.mechanisms + 1]);
  }

  // Where the caller puts the cells of one lane's problem, in C order.
  Real* costs(int lane) { return &problems_[lane * cost_.size()]; }

  // Returns a bit for each lane that it solved. The others need the general solver: they are
  // invalid or infeasible, or have costs so large that a sum may have overflowed or lost precision.
  uint32_t solve() {
    for (size_t n = 0; n < cost_.size(); n += kLanes<Real>) {
      Reals square[kLanes<Real>];
      for (int lane = 0; lane < kLanes<Real>; ++lane) square[lane] = load(costs(lane) + n);
      transpose(square);
      std::copy_n(square, kLanes<Real>, &cost_[n]);
    }
    fill_layers_from<1>();
    const Reals* last = layer(shape_.mechanisms);
    Reals least = last[0];
    final_state_ = Reals{};
    for (int state = 1; last + state < best_.data() + best_.size(); ++state) {
      final_state_ = last[state] < least ? splat(Real(state)) : final_state_;
      least = vmin(least, last[state]);
    }
    constexpr Real kSafe = std::numeric_limits<Real>::max() / (4 * kMaxDpSlots);
    auto solved = least < kSafe;
    Reals lowest{}, finest = splat(kInf<Real>);
    for (const Reals& cost : cost_) {
      solved &= cost > -kSafe;
      lowest = vmin(lowest, cost);
      finest = vmin(finest, cost != 0 ? vabs(cost) : splat(kInf<Real>));
    }
    // The sums that matter are no larger than the total, unless negative costs cancel them.
    uint32_t lanes = bits(solved);
    const auto suspect = vmax(least, -lowest) > kPrecisionLossRatio<Real> * finest;
    for (uint32_t left = lanes & bits(suspect); left; left &= left - 1) {
      const int lane = __builtin_ctz(left);
      Binades<Real> binades;
      std::for_each_n(costs(lane), shape_.cells(), [&](Real cost) { binades.add(cost); });
      lanes ^= uint32_t{binades.need_rescaling()} << lane;
    }
    return lanes;
  }

  // Retraces a solved lane and returns its cost. Ties give a later mechanism the later slots, so a
  // constant cost gives the identity.
  double retrace(int lane, Matching& matching) const {
    const int state = int(final_state_[lane]), width = targets_.count(shape_.mechanisms);
    int a = state / width, b = state % width;
    double total = 0;
    for (int i = shape_.mechanisms - 1; i >= 0; --i) {
      const Real goal = layer(i + 1)[a * targets_.count(i + 1) + b][lane];
      const Subsets::Removal* source_ways = sources_.removals(i + 1, a);
      const Subsets::Removal* target_ways = targets_.removals(i + 1, b);
      uint64_t reached = 1;
      for (int s = 0; s <= i; ++s) {
        const Reals* before = layer(i) + source_ways[s].rest * targets_.count(i);
        const Reals* cost = costs_of(i, source_ways[s].slot);
        for (int t = 0; t <= i; ++t) {
          const Real sum = before[target_ways[t].rest][lane] + cost[target_ways[t].slot][lane];
          reached |= uint64_t(sum == goal) << (s * kMaxDpSlots + t);
        }
      }
      const int way = 63 - __builtin_clzll(reached);
      const auto source = source_ways[way / kMaxDpSlots], target = target_ways[way % kMaxDpSlots];
      matching.source[i] = source.slot;
      matching.target[i] = target.slot;
      total += costs_of(i, source.slot)[target.slot][lane];
      a = source.rest;
      b = target.rest;
    }
    return total;
  }

 private:
  static constexpr int kTransitionsPerCell = 20;

  const Reals* layer(int size) const { return best_.data() + layer_start_[size]; }
  const Reals* costs_of(int i, int j) const {
    return cost_.data() + (i * shape_.sources + j) * shape_.targets;
  }

  // The size is a template argument so that the loops over a subset's members unroll.
  template <int kSize>
  void fill_layers_from() {
    Reals* out = best_.data() + layer_start_[kSize];
    const int source_sets = sources_.count(kSize), target_sets = targets_.count(kSize);
    for (int a = 0; a < source_sets; ++a) {
      const Reals *before[kSize], *cost[kSize];
      for (int s = 0; s < kSize; ++s) {
        const auto way = sources_.removals(kSize, a)[s];
        before[s] = layer(kSize - 1) + way.rest * targets_.count(kSize - 1);
        cost[s] = costs_of(kSize - 1, way.slot);
      }
      const Subsets::Removal* way = targets_.removals(kSize, 0);
      for (int b = 0; b < target_sets; ++b) {
        Reals least = splat(kInf<Real>);
        for (int t = 0; t < kSize; ++t, ++way)
          for (int s = 0; s < kSize; ++s)
            least = vmin(least, before[s][way->rest] + cost[s][way->slot]);
        *out++ = least;
      }
    }
    if constexpr (kSize < kMaxDpSlots)
      if (kSize < shape_.mechanisms) fill_layers_from<kSize + 1>();
  }

  Shape shape_;
  Subsets sources_, targets_;
  std::vector<Reals> cost_, best_;
  std::vector<Real> problems_;
  std::array<int, kMaxDpSlots + 2> layer_start_{};
  Reals final_state_{};
};

}  // namespace occrl::OCCRL_ISA::double_matching
