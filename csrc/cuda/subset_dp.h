// Exact double matching by the program of double_matching/subset_dp.h. Its work depends on the
// shape alone. Lanes share the states of one layer: the pairs of source and target sets of one
// size.
#pragma once

#include "cuda/cube.h"

namespace occrl::cuda {

// Sets of slots, as bits, numbered in ascending order among those of their size. The sets of fewer
// slots therefore come first, and one table serves every shape.
struct Subsets {
  uint16_t number[1 << kMaxExactSlots] = {};
  uint8_t count[kMaxExactSlots + 1][kMaxExactSlots + 1] = {};  // [slots][size]
  uint16_t members[kMaxExactSlots + 1][256] = {};              // [size][number]

  constexpr Subsets() {
    for (int set = 0; set < 1 << kMaxExactSlots; ++set) {
      int size = 0;
      for (int rest = set; rest; rest &= rest - 1) ++size;
      number[set] = count[kMaxExactSlots][size];
      members[size][number[set]] = static_cast<uint16_t>(set);
      for (int slots = 0; slots <= kMaxExactSlots; ++slots) count[slots][size] += set < 1 << slots;
    }
  }
};
static_assert(kMaxExactSlots <= 10, "no size may have over 255 subsets");
OCCRL_DEVICE_TABLE Subsets kSubsets;

template <class Stored>
struct ExactMatcher {
  DoubleMatchingCall call;
  int states;

  explicit ExactMatcher(const DoubleMatchingCall& given) : call(given), states(0) {
    static constexpr Subsets kOnHost;
    const CubeShape shape = CubeShape::of(call.costs);
    for (int size = 0; size <= shape.mechanisms; ++size) {
      states += kOnHost.count[shape.sources][size] * kOnHost.count[shape.targets][size];
    }
  }

  template <class Real>
  struct Tables {
    Span<Real> cost, best;

    OCCRL_HOST_DEVICE Tables(Arena& memory, const ExactMatcher& matcher)
        : cost(memory.take<Real>(CubeShape::of(matcher.call.costs).cells())),
          best(memory.take<Real>(matcher.states)) {}
  };
  // Huge costs need double, whatever is stored.
  using State = Tables<double>;

  template <class Group>
  OCCRL_DEVICE void solve(Group& group, Arena memory, int64_t index) const {
    const Cube cube(call, index);
    Arena same = memory;
    const Tables<Stored> plain(memory, *this);
    Binades<Stored> binades;
    if (!cube.copy_to(group, plain.cost, binades)) return cube.fail(group, Status::kInvalid);
    if (!binades.need_rescaling()) return solve(group, cube, plain);
    const State rescaled(same, *this);
    group.barrier();
    cube.rescale_big_m(group, rescaled.cost, cube.mechanisms, binades.finest);
    group.barrier();
    // What all of a mechanism's cells cost decides nothing, and would round the others away.
    for (int first = 0; first < cube.cells(); first += cube.pairs()) {
      double least = kInf<double>;
      for_each(group, cube.pairs(),
               [&](int n) { least = lesser(least, rescaled.cost[first + n]); });
      least = -greatest(group, -least);
      if (least == kInf<double>) continue;
      for_each(group, cube.pairs(),
               [&](int n) { rescaled.cost.set(first + n, rescaled.cost[first + n] - least); });
    }
    solve(group, cube, rescaled);
  }

 private:
  struct Sets {
    uint32_t sources, targets;
  };

  struct Layer {
    int size, start, width, states;

    OCCRL_DEVICE Layer(const CubeShape& shape, int set_size, int first_state)
        : size(set_size),
          start(first_state),
          width(kSubsets.count[shape.targets][size]),
          states(kSubsets.count[shape.sources][size] * width) {}

    OCCRL_DEVICE Sets sets(int number) const {
      return {kSubsets.members[size][number / width], kSubsets.members[size][number % width]};
    }
    OCCRL_DEVICE int state_without(Sets sets, Cell cell) const {
      return start + kSubsets.number[sets.sources ^ 1u << cell.source] * width +
             kSubsets.number[sets.targets ^ 1u << cell.target];
    }
  };

  template <class Group, class Real>
  static OCCRL_DEVICE void solve(Group& group, const Cube& cube, const Tables<Real>& state) {
    if (group.lane() == 0) state.best.set(0, 0);
    group.barrier();
    Layer layer(cube, 0, 0);
    while (layer.size < cube.mechanisms) {
      const Layer below = layer;
      layer = Layer(cube, below.size + 1, below.start + below.states);
      for_each(group, layer.states, [&](int number) {
        state.best.set(layer.start + number, best_of(cube, state, below, layer.sets(number)));
      });
      group.barrier();
    }
    Tagged<Real> end;
    for_each(group, layer.states, [&](int n) { end.offer(state.best[layer.start + n], n); });
    end = group.least(end);
    if (end.value == kInf<Real>) return cube.fail(group, Status::kInfeasible);
    const Cell own = retrace(group, cube, state, layer, layer.sets(end.tag));
    const double cost = group.lane() < cube.mechanisms ? cube.cost(own) : 0;
    if (group.lane() < cube.mechanisms) cube.write_slots(own);
    // A partial sum may overflow where the total does not.
    const double scale = group.any(fabs(cost) > kSafeMagnitude<double>) ? 0.0625 : 1;
    const double total = group.sum(cost * scale) / scale;
    cube.write_totals(group, total, total);
  }

  template <class Real>
  static OCCRL_DEVICE Real through(const Cube& cube, const Tables<Real>& state, const Layer& below,
                                   Sets sets, Cell last) {
    return state.best[below.state_without(sets, last)] + state.cost[cube.index_of(last)];
  }

  template <class Real>
  static OCCRL_DEVICE Real best_of(const Cube& cube, const Tables<Real>& state, const Layer& below,
                                   Sets sets) {
    Real best = kInf<Real>;
    for (uint32_t sources = sets.sources; sources; sources &= sources - 1) {
      for (uint32_t targets = sets.targets; targets; targets &= targets - 1) {
        const Cell last{below.size, lowest_bit(sources), lowest_bit(targets)};
        best = lesser(best, through(cube, state, below, sets, last));
      }
    }
    return best;
  }

  // Gives lane i the cell of mechanism i. Ties give a later mechanism the later slots, so a
  // constant cost gives the identity.
  template <class Group, class Real>
  static OCCRL_DEVICE Cell retrace(Group& group, const Cube& cube, const Tables<Real>& state,
                                   Layer layer, Sets sets) {
    Cell own{};
    while (layer.size > 0) {
      layer = Layer(cube, layer.size - 1, layer.start);
      layer.start -= layer.states;
      Tagged<Real> best;
      for_each(group, cube.pairs(), [&](int pair) {
        const Cell cell{layer.size, pair / cube.targets, pair % cube.targets};
        if (sets.sources >> cell.source & sets.targets >> cell.target & 1) {
          best.offer(through(cube, state, layer, sets, cell), ~cell.tag());
        }
      });
      const Cell cell = Cell::of(~group.least(best).tag);
      if (group.lane() == cell.mechanism) own = cell;
      sets = {sets.sources ^ 1u << cell.source, sets.targets ^ 1u << cell.target};
    }
    return own;
  }
};

}  // namespace occrl::cuda
