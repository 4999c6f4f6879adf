// One double-matching problem, as the simplex, the rounding and the search see it.
#pragma once

#include <algorithm>
#include <array>
#include <bitset>
#include <cmath>
#include <cstdint>
#include <vector>

#include "common/levels.h"
#include "common/simd.h"
#include "double_matching/double_matching.h"

namespace occrl::OCCRL_ISA::double_matching {

using Doubles = Vec<double>;
constexpr int kWidth = kLanes<double>;
constexpr double kInfinity = kInf<double>;

// The LP has a constraint for each mechanism, source slot and target slot, numbered in that order.
constexpr int kMaxConstraints = 3 * kMaxSlots;
using ConstraintSet = std::bitset<kMaxConstraints>;

// One value for each constraint, then zeros, so that a vector load may start at any constraint.
using PerConstraint = std::array<double, kMaxConstraints + kWidth>;

// A variable of the LP, named by the three constraints in which its coefficient is one. The slack
// of a slot has only `first`; its other two are `Problem::constraints()`, whose values are all
// zero.
struct Variable {
  uint8_t first, second, third;

  bool is_slack() const { return second == third; }
  bool covers(int constraint) const {
    return (first == constraint) | (second == constraint) | (third == constraint);
  }
  double dot(const double* values) const { return values[first] + values[second] + values[third]; }
};

struct Matching {
  std::array<uint8_t, kMaxSlots> source, target;
};

struct Shape {
  int mechanisms, sources, targets;

  int cells() const { return mechanisms * sources * targets; }
};

constexpr int round_up(int count, int multiple) {
  return (count + multiple - 1) / multiple * multiple;
}

class Problem : public Shape {
 public:
  explicit Problem(Shape shape) : Shape(shape), cost_(shape.cells() + kWidth) {}

  // Where the caller puts the cells, in C order, before it calls `prepare`.
  double* costs() { return cost_.data(); }

  Status prepare() {
    given_.clear();
    const Status status = scan();
    given_scale_ = scale_;
    return status;
  }

  // Shrinks huge costs, if numbers of this excess would round the finest away. Two solutions differ
  // by at most `pairs` cells. Returns whether that changed anything.
  bool rescale_big_m(double excess, double pairs) {
    if (!has_cost_under(excess / kPrecisionLossRatio<double> / scale_)) return false;
    const auto each = [&](auto visit) { std::for_each_n(cost_.begin(), cells(), visit); };
    const Levels levels = levels_of(each, pairs);
    if (levels.changes_nothing()) return false;
    given_ = cost_;
    each([&](double& cost) { cost = levels(cost); });
    scan();
    return true;
  }
  // Of a finite cost, in the units of an excess.
  double magnitude() const { return magnitude_ * scale_; }
  bool is_rescaled() const { return !given_.empty(); }

  int constraints() const { return mechanisms + sources + targets; }
  int first_source() const { return mechanisms; }
  int first_target() const { return mechanisms + sources; }

  Variable cell(int i, int j, int k) const {
    return {uint8_t(i), uint8_t(first_source() + j), uint8_t(first_target() + k)};
  }
  Variable slack(int constraint) const {
    return {uint8_t(constraint), uint8_t(constraints()), uint8_t(constraints())};
  }
  int source_of(Variable cell) const { return cell.second - first_source(); }
  int target_of(Variable cell) const { return cell.third - first_target(); }
  int index_of(int i, int j, int k) const { return (i * sources + j) * targets + k; }
  int index_of(Variable cell) const {
    return index_of(cell.first, source_of(cell), target_of(cell));
  }

  // The solvers minimise the excess: a cell's scaled cost above its mechanism's cheapest. It is
  // never negative, so their tolerances can follow the size of the answer, not of the largest cell.
  double excess(int i, int j, int k) const {
    return cost_[index_of(i, j, k)] * scale_ - least_[i] * scale_;
  }
  Doubles excess_from(int i, int j, int k) const {
    return load(&cost_[index_of(i, j, k)]) * scale_ - least_[i] * scale_;
  }
  double excess(const Matching& matching) const {
    double total = 0;
    for (int i = 0; i < mechanisms; ++i) total += excess(i, matching.source[i], matching.target[i]);
    return total;
  }

  // The cost, in the caller's units, of a solution with this total excess. Rescaling only shrinks
  // differences, so after it this is a lower bound.
  double cost_of_excess(double total) const {
    total *= given_scale_ / scale_;
    for (int i = 0; i < mechanisms; ++i) {
      const double* own = given() + index_of(i, 0, 0);
      total += (is_rescaled() ? *std::min_element(own, own + sources * targets) : least_[i]) *
               given_scale_;
    }
    return total / given_scale_;
  }
  template <class WeightedCells>
  double weighted_cost(const WeightedCells& cells) const {
    double total = 0;
    for (const auto& [cell, weight] : cells)
      total += weight * (given()[index_of(cell)] * given_scale_);
    return total / given_scale_;
  }
  double cost(const Matching& matching) const {
    double total = 0;
    for (int i = 0; i < mechanisms; ++i)
      total += given()[index_of(i, matching.source[i], matching.target[i])] * given_scale_;
    return total / given_scale_;
  }

  // Gives each mechanism its cheapest cell, and returns whether that uses no slot twice. Among
  // ties it takes the first with both slots free, so a constant cost gives the identity.
  bool cheapest_cells(Matching& cells) const {
    uint32_t used_sources = 0, used_targets = 0;
    bool disjoint = true;
    for (int i = 0; i < mechanisms; ++i) {
      disjoint &= cheapest_cell(i, used_sources, used_targets, cells);
      used_sources |= 1u << cells.source[i];
      used_targets |= 1u << cells.target[i];
    }
    return disjoint;
  }

 private:
  const double* given() const { return is_rescaled() ? given_.data() : cost_.data(); }

  Status scan() {
    double magnitude = 0;
    bool feasible = true;
    for (int i = 0; i < mechanisms; ++i) {
      if (!scan_mechanism(i, magnitude)) return Status::kInvalid;
      feasible &= least_[i] < kInfinity;
    }
    magnitude_ = magnitude;
    // A power of two changes no digit, and keeps the solver clear of overflow and denormals.
    scale_ = magnitude > 0x1p900 ? 0x1p-128 : magnitude < 0x1p-500 ? 0x1p600 : 1.0;
    return feasible ? Status::kOk : Status::kInfeasible;
  }

  // In magnitude, and other than zero.
  bool has_cost_under(double bound) const {
    Mask<double> found{};
    for (int n = 0, count = cells(); n < count; n += kWidth) {
      const Doubles magnitude = vabs(load(&cost_[n]));
      found |= (magnitude < bound) & (magnitude > 0);
    }
    return bits(found);
  }

  // Finds the least cost and raises `magnitude` to the largest finite one. False on NaN or -inf.
  bool scan_mechanism(int i, double& magnitude) {
    const double* cost = &cost_[index_of(i, 0, 0)];
    const int count = sources * targets;
    Doubles least = splat(kInfinity), most = splat(0.0);
    auto valid = least > most;
    const auto scan = [&](Doubles values) {
      valid &= values > -kInfinity;
      least = vmin(least, values);
      most = vmax(most, values < kInfinity ? values : splat(0.0));
    };
    int n = 0;
    for (; n + kWidth <= count; n += kWidth) scan(load(cost + n));
    for (; n < count; ++n) scan(splat(cost[n]));
    least_[i] = fold_min(least)[0];
    magnitude = std::max(magnitude, fold_max(most)[0]);
    if (least_[i] < kInfinity) magnitude = std::max(magnitude, -least_[i]);
    return !bits(~valid);
  }

  bool cheapest_cell(int i, uint32_t used_sources, uint32_t used_targets, Matching& cells) const {
    const double* cost = &cost_[index_of(i, 0, 0)];
    const int count = sources * targets;
    for (int start = 0; start < count; start += kWidth) {
      for (uint32_t hits = bits(load(cost + start) == least_[i]); hits; hits &= hits - 1) {
        const int n = start + __builtin_ctz(hits);
        if (n >= count) return false;
        const int j = n / targets, k = n % targets;
        cells.source[i] = uint8_t(j);
        cells.target[i] = uint8_t(k);
        if (!((used_sources >> j | used_targets >> k) & 1)) return true;
      }
    }
    return false;
  }

  std::vector<double> cost_;   // Padded with zeros, so that a vector load may start at any cell.
  std::vector<double> given_;  // The caller's costs, once `cost_` is rescaled.
  double magnitude_ = 0, scale_ = 1, given_scale_ = 1;
  std::array<double, kMaxSlots> least_{};
};

}  // namespace occrl::OCCRL_ISA::double_matching
