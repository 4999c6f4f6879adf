// The variables that may still enter the basis, and the ratio test over them.
//
// No constraint matrix is stored: a variable's product with any row vector is the sum of three of
// that vector's entries. Cells are kept in runs of consecutive targets, one vector each, and a run
// with no live cell is dropped, so pricing gets cheaper as the search rules cells out.
#pragma once

#include <vector>

#include "double_matching/problem.h"

namespace occrl::OCCRL_ISA::double_matching {

// Smaller entries of the pivot row are taken for rounding noise.
constexpr double kPivotTolerance = 1e-9;

class Candidates {
 public:
  struct Entering {
    Variable variable;
    double reduced_cost;  // Infinite when no variable can enter.
    double slope;         // How fast the reduced cost falls along the direction; positive.
  };

  void reset(const Problem& problem) {
    constraints_ = problem.constraints();
    const int runs_per_source = (problem.targets + kWidth - 1) / kWidth;
    runs_.resize(size_t(problem.mechanisms) * problem.sources * runs_per_source);
    Run* run = runs_.data();
    for (int i = 0; i < problem.mechanisms; ++i) {
      for (int j = 0; j < problem.sources; ++j) {
        for (int k = 0; k < problem.targets; k += kWidth, ++run) {
          const auto inside = iota<double>() < double(problem.targets - k);
          store(run->cost, inside ? problem.excess_from(i, j, k) : splat(kInfinity));
          run->start = problem.cell(i, j, k);
        }
      }
    }
    std::fill_n(slack_cost_.begin(), constraints_ + kWidth, kInfinity);
    std::fill_n(slack_cost_.begin() + problem.mechanisms, problem.sources + problem.targets, 0.0);
  }

  // Returns the variable whose reduced cost reaches zero first as `duals` move along `direction`.
  // Adding `tolerance` to each reduced cost makes the largest pivot win a near tie (Harris).
  Entering ratio_test(const double* duals, const double* direction, double tolerance) const {
    Entering best{{}, kInfinity, 0};
    double best_step = kInfinity;
    const auto improves = [&](Doubles reduced_cost, Doubles slope, auto variable_in_lane) {
      reduced_cost = vmax(reduced_cost, splat(0.0));
      const Doubles step =
          (reduced_cost + tolerance) / (slope > kPivotTolerance ? slope : splat(0.0));
      const double least = fold_min(step)[0];
      if (!(least < best_step)) return false;
      const int lane = __builtin_ctz(bits(step == least));
      best = {variable_in_lane(lane), reduced_cost[lane], slope[lane]};
      best_step = least;
      return true;
    };
    for (int c = 0; c < constraints_; c += kWidth)
      improves(load(&slack_cost_[c]) - load(duals + c), load(direction + c),
               [&](int lane) { return slack(c + lane); });

    // Only a cell that is already negative after the best step so far can shorten that step. So
    // nearly every run is dismissed by one product with the duals at that point, with no division.
    PerConstraint stepped;
    const auto take_best_step = [&] {
      for (int c = 0; c < constraints_ + kWidth - 1; c += kWidth)
        store(&stepped[c], best_step == kInfinity
                               ? splat(kInfinity)
                               : load(duals + c) + best_step * load(direction + c) - tolerance / 3);
    };
    take_best_step();
    for (const Run& run : runs_) {
      if (__builtin_expect(!bits(load(run.cost) < run.dot(stepped.data())), 1)) continue;
      if (improves(load(run.cost) - run.dot(duals), run.dot(direction),
                   [&](int lane) { return run.cell(lane); }))
        take_best_step();
    }
    return best;
  }

  // Drops the variables whose reduced cost is above `limit`.
  void drop_dearer_than(double limit, const double* duals) {
    filter_runs([&](const Run& run) { return load(run.cost) - run.dot(duals) > limit; });
    for (int c = 0; c < constraints_; ++c)
      if (-duals[c] > limit) slack_cost_[c] = kInfinity;
  }

  // Drops the variables whose product with `marks` equals `product`.
  void drop_marked(const double* marks, double product) {
    filter_runs([&](const Run& run) { return run.dot(marks) == product; });
    for (int c = 0; c < constraints_; ++c)
      if (marks[c] == product) slack_cost_[c] = kInfinity;
  }

  // Replaces the cost of every live variable by `cost_of(variable)`.
  template <class CostOf>
  void reprice(CostOf cost_of) {
    for (Run& run : runs_)
      for (int lane = 0; lane < kWidth; ++lane)
        if (run.cost[lane] < kInfinity) run.cost[lane] = cost_of(run.cell(lane));
    for (int c = 0; c < constraints_; ++c)
      if (slack_cost_[c] < kInfinity) slack_cost_[c] = cost_of(slack(c));
  }

  bool costs_are_whole_numbers() const {
    for (const Run& run : runs_)
      for (double cost : run.cost)
        if (cost != std::floor(cost)) return false;
    return true;
  }

 private:
  struct Run {
    double cost[kWidth];  // Infinite for a cell that is forbidden, ruled out, or padding.
    Variable start;

    Variable cell(int lane) const {
      return {start.first, start.second, uint8_t(start.third + lane)};
    }
    Doubles dot(const double* values) const {
      return (values[start.first] + values[start.second]) + load(values + start.third);
    }
  };

  Variable slack(int constraint) const {
    return {uint8_t(constraint), uint8_t(constraints_), uint8_t(constraints_)};
  }

  template <class Dropped>
  void filter_runs(Dropped dropped) {
    size_t kept = 0;
    for (const Run& run : runs_) {
      const Doubles cost = dropped(run) ? splat(kInfinity) : load(run.cost);
      runs_[kept].start = run.start;
      store(runs_[kept].cost, cost);
      kept += bits(cost < kInfinity) != 0;
    }
    runs_.resize(kept);
  }

  int constraints_ = 0;
  std::vector<Run> runs_;
  PerConstraint slack_cost_{};  // Infinite for mechanisms, which have no slack, and for padding.
};

}  // namespace occrl::OCCRL_ISA::double_matching
