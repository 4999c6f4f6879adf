// Double matching and its relaxation: prepares each problem, and picks the group that solves it.
#pragma once

#include "cuda/rounding.h"
#include "cuda/subset_dp.h"

namespace occrl::cuda {

// Solves the relaxation. Writes its weights if the call has room for them, and otherwise rounds it.
struct Relaxer {
  DoubleMatchingCall call;

  struct State {
    Tableau lp;
    Span<uint32_t> allowed;

    OCCRL_HOST_DEVICE State(Arena& memory, const Relaxer& relaxer)
        : State(memory, CubeShape::of(relaxer.call.costs)) {}
    OCCRL_HOST_DEVICE State(Arena& memory, CubeShape shape)
        : lp(memory, shape), allowed(memory.take<uint32_t>(shape.mechanisms * shape.sources)) {}
  };

  template <class Group>
  OCCRL_DEVICE void solve(Group& group, Arena memory, int64_t index) const {
    const Cube cube(call, index);
    if (call.weights) for_each(group, cube.cells(), [&](int cell) { cube.write_weight(cell, 0); });
    const Status status = solve(group, cube, State(memory, *this));
    if (status != Status::kOk) cube.fail(group, status);
  }

 private:
  template <class Group>
  OCCRL_DEVICE Status solve(Group& group, const Cube& cube, const State& state) const {
    const Tableau& lp = state.lp;
    Binades<double> binades;
    if (!cube.copy_to(group, lp.excess, binades)) return Status::kInvalid;
    // A power of two changes no digit, and keeps the solver clear of overflow and denormals.
    const double largest = binades.largest;
    const double scale = largest > 0x1p900 ? 0x1p-128 : largest < 0x1p-500 ? 0x1p600 : 1.0;
    Rounding<Group> matching(group, cube, lp.excess);
    Status status;
    // Huge costs do harm only if the solution needs them.
    for (bool rescaled = false;; rescaled = true) {
      group.barrier();
      matching.clear();
      if (!subtract_cheapest(group, cube, lp, scale, matching)) return Status::kInfeasible;
      status = DualSimplex<Group>(group, lp).solve(cube);
      if (status != Status::kOk) return status;
      double excess = 0;
      for_each(group, lp.constraints, [&](int c) { excess += lp.duals[c]; });
      if (rescaled || !(group.sum(excess) / scale > kPrecisionLossRatio<double> * binades.finest))
        break;
      group.barrier();
      cube.rescale_big_m(group, lp.excess, kFractionalHeadroom * cube.mechanisms, binades.finest);
    }

    double relaxed = 0;
    bool fractional = false;
    for_each(group, lp.constraints, [&](int row) {
      const int cell = lp.basic[row];
      const double weight = lp.value(row) > 1 - kFeasibilityTolerance ? 1 : lp.value(row);
      if (cell >= cube.cells() || !(weight > kFeasibilityTolerance)) return;
      fractional |= weight < 1;
      relaxed += weight * (cube.cost(cube.cell_at(cell)) * scale);
      if (call.weights) cube.write_weight(cell, weight);
    });
    relaxed = group.sum(relaxed) / scale;
    if (!call.source) {
      cube.write_totals(group, relaxed, relaxed);
      return status;
    }

    fractional = group.any(fractional);
    matching.round(lp, fractional);
    if (!matching.is_finite()) status = matching.search(state.allowed, call.max_nodes);
    if (status != Status::kOk) return status;
    const Cell own = matching.own_cell();
    const double total = group.sum(matching.holds_cell() ? cube.cost(own) * scale : 0) / scale;
    if (matching.holds_cell()) cube.write_slots(own);
    cube.write_totals(group, total, fractional ? lesser(relaxed, total) : total);
    return status;
  }

  // Turns each cost into its excess over its mechanism's cheapest cell, which becomes basic. Among
  // ties that is the first with both slots free, so a constant cost gives the identity.
  template <class Group>
  static OCCRL_DEVICE bool subtract_cheapest(Group& group, CubeShape shape, const Tableau& lp,
                                             double scale, Rounding<Group>& matching) {
    for (int i = 0, first = 0; i < shape.mechanisms; ++i, first += shape.pairs()) {
      Tagged<double> cheapest;
      for_each(group, shape.pairs(), [&](int pair) {
        const Cell cell{i, pair / shape.targets, pair % shape.targets};
        cheapest.offer(lp.excess[first + pair], !matching.fits(cell) << 24 | cell.tag());
      });
      cheapest = group.least(cheapest);
      if (cheapest.value == kInf<double>) return false;
      for_each(group, shape.pairs(), [&](int pair) {
        lp.excess.set(first + pair, lp.excess[first + pair] * scale - cheapest.value * scale);
      });
      matching.take(Cell::of(cheapest.tag));
      if (group.lane() == 0) lp.basic.set(i, shape.index_of(Cell::of(cheapest.tag)));
    }
    return true;
  }
};

// A warp for each problem whose state fits in shared memory, and otherwise a block.
template <class Solver>
void solve_cubes(const Queue& queue, const Solver& solver) {
  Arena memory;
  typename Solver::State{memory, solver};
  const int64_t count = solver.call.costs.count;
  if (memory.used <= kMaxSharedBytes) {
    const int warps = memory.used * 4 <= kMaxSharedBytes ? 4 : 1;
    solve_each<Warp<32>, Memory::kShared>(queue, solver, count, 32 * warps, memory.used);
  } else {
    solve_each<Block, Memory::kGlobal>(queue, solver, count, 256, memory.used);
  }
}

inline void double_match(const Queue& queue, const DoubleMatchingCall& call, bool exact) {
  if (!exact) return solve_cubes(queue, Relaxer{call});
  if (call.costs.dtype == DType::kFloat64) return solve_cubes(queue, ExactMatcher<double>(call));
  solve_cubes(queue, ExactMatcher<float>(call));
}

}  // namespace occrl::cuda
