// The LP relaxation, by the method and with the tolerances of double_matching/dual_simplex.h. Lanes
// share the variables in the ratio test, and the columns of the basis inverse in a pivot.
//
// Constraints are numbered mechanisms, sources, targets; variables are cells, then the slots'
// slacks. Every method starts and ends with all lanes' writes behind a barrier.
#pragma once

#include "cuda/cube.h"

namespace occrl::cuda {

// A basic value this close to one of its bounds is on it.
constexpr double kFeasibilityTolerance = 1e-9;

// A variable's three constraints. A slack's other two are the spare one, whose entries are zero.
struct alignas(4) Column {
  uint8_t first, second, third;

  OCCRL_DEVICE double dot(Span<double> values, int start = 0) const {
    return values[start + first] + values[start + second] + values[start + third];
  }
};

struct Tableau {
  int constraints, variables;
  int width;  // Of a row: the inverse, a zero, and the basic value. Odd, to spread over the banks.
  Span<double> excess, tie_cost;  // For each variable.
  Span<double> duals, tie_duals;
  Span<double> rows, pivot_row, factors;
  Span<Column> columns;
  Span<int> basic, former_basic;  // Each row's variable.

  OCCRL_HOST_DEVICE Tableau(Arena& memory, CubeShape shape)
      : constraints(shape.mechanisms + shape.sources + shape.targets),
        variables(shape.cells() + shape.sources + shape.targets),
        width((constraints + 2) | 1),
        excess(memory.take<double>(variables)),
        tie_cost(memory.take<double>(variables)),
        duals(memory.take<double>(constraints + 1)),
        tie_duals(memory.take<double>(constraints + 1)),
        rows(memory.take<double>(constraints * width)),
        pivot_row(memory.take<double>(width)),
        factors(memory.take<double>(constraints)),
        columns(memory.take<Column>(variables)),
        basic(memory.take<int>(constraints)),
        former_basic(memory.take<int>(constraints)) {}

  OCCRL_DEVICE double value(int row) const { return rows[row * width + width - 1]; }
};

template <class Group>
class DualSimplex : Tableau {
 public:
  OCCRL_DEVICE DualSimplex(Group& group, const Tableau& tableau)
      : Tableau(tableau), group_(group) {}

  // The cells' excess is in place, and basic[i] is a cell of mechanism i with none.
  OCCRL_DEVICE Status solve(CubeShape shape) {
    start(shape);
    const int patience = constraints;
    bool escaping = false;
    for (int pivots = 0, stalled = 0; pivots < kPivotsPerConstraint * constraints; ++pivots) {
      const int row = leaving_row();
      if (row < 0) return Status::kOk;
      if (stalled >= patience && !escaping) {
        price_ties();
        escaping = true;
      }
      const Span<double> prices = escaping ? tie_duals : duals;
      const double tolerance = noise(prices);
      const double gain = pivot(row, escaping ? tie_cost : excess, prices, tolerance);
      if (gain == kInf<double>) {
        if (!escaping) return Status::kInfeasible;
        // No tied variable repairs this row, so the next true pivot gains.
        escaping = false;
        stalled = patience - 1;
      } else if (!escaping) {
        stalled = gain > kTieWidth * tolerance ? 0 : stalled + 1;
      }
      if (pivots % kPivotsPerCheck == kPivotsPerCheck - 1 && has_drifted()) invert();
    }
    return Status::kOutOfNodes;
  }

 private:
  static constexpr int kPivotsPerConstraint = 2000, kPivotsPerCheck = 16;
  static constexpr double kPivotTolerance = 1e-9, kTieWidth = 16, kMaxResidual = 2e-12;

  OCCRL_DEVICE void start(CubeShape shape) {
    const int m = shape.mechanisms, cells = shape.cells();
    for_each(group_, variables, [&](int variable) {
      if (variable < cells) {
        const Cell cell = shape.cell_at(variable);
        columns.set(variable, {uint8_t(cell.mechanism), uint8_t(m + cell.source),
                               uint8_t(m + shape.sources + cell.target)});
      } else {
        const int slot = m + variable - cells;
        columns.set(variable, {uint8_t(slot), uint8_t(constraints), uint8_t(constraints)});
        excess.set(variable, 0);
        basic.set(slot, variable);
      }
    });
    for_each(group_, constraints + 1, [&](int c) { duals.set(c, 0); });
    group_.barrier();
    for_each(group_, constraints, [&](int row) {
      set_unit_row(row);
      for (int i = 0; i < m; ++i) {
        const Column cell = columns[basic[i]];
        if (cell.second != row && cell.third != row) continue;
        rows.set(row * width + i, -1);
        rows.set(row * width + width - 1, value(row) - 1);
      }
    });
    group_.barrier();
  }

  OCCRL_DEVICE void set_unit_row(int row) const {
    for (int c = 0; c < width; ++c) rows.set(row * width + c, c == row || c == width - 1);
  }

  // The row whose violation is largest for the length of its edge, or -1 when there is none.
  OCCRL_DEVICE int leaving_row() {
    Tagged<double> best;
    for_each(group_, constraints, [&](int row) {
      const double violation = value(row);
      if (!(violation < -kFeasibilityTolerance)) return;
      double squares = 0;
      for (int c = row * width; c < row * width + constraints; ++c) squares += rows[c] * rows[c];
      const double score = violation * violation / squares;
      best.offer(score > 0 ? -score : 0, row);
    });
    return static_cast<int>(group_.least(best).tag);
  }

  // The rounding error of a reduced cost near zero.
  OCCRL_DEVICE double noise(Span<double> prices) {
    double largest = 0;
    for_each(group_, constraints, [&](int c) { largest = greater(largest, fabs(prices[c])); });
    return greatest(group_, largest) * 0x1p-50 + 0x1p-960;
  }

  // Replaces the variable in `row`. Returns the entering one's reduced cost, or infinity if no
  // variable can enter. `tolerance` makes the largest pivot win a near tie.
  OCCRL_DEVICE double pivot(int row, Span<double> costs, Span<double> prices, double tolerance) {
    const auto reduced_cost = [&](int variable) {
      return greater(costs[variable] - columns[variable].dot(prices), 0.0);
    };
    Tagged<double> best;
    for_each(group_, variables, [&](int variable) {
      const double slope = -columns[variable].dot(rows, row * width);
      if (!(slope > kPivotTolerance)) return;
      const double distance = reduced_cost(variable) + tolerance;
      if (distance < best.value * slope) best.offer(distance / slope, variable);
    });
    best = group_.least(best);
    if (best.value == kInf<double>) return kInf<double>;
    const double gain = reduced_cost(best.tag);
    const double step = gain / columns[best.tag].dot(rows, row * width);
    group_.barrier();
    for_each(group_, constraints,
             [&](int c) { prices.set(c, prices[c] + step * rows[row * width + c]); });
    eliminate(row, best.tag);
    return gain;
  }

  // One Gauss-Jordan step, which makes `variable` the basic one of row `pivot`.
  OCCRL_DEVICE void eliminate(int pivot, int variable) {
    const Column column = columns[variable];
    const double scale = 1 / column.dot(rows, pivot * width);
    for_each(group_, width, [&](int c) { pivot_row.set(c, rows[pivot * width + c] * scale); });
    for_each(group_, constraints, [&](int r) { factors.set(r, column.dot(rows, r * width)); });
    group_.barrier();
    for_each(group_, width, [&](int c) {
      const double entry = pivot_row[c];
      for (int r = 0; r < constraints; ++r) {
        const double factor = factors[r];
        if (fabs(factor) > 1e-13) rows.set(r * width + c, rows[r * width + c] - factor * entry);
      }
      rows.set(pivot * width + c, entry);
    });
    if (group_.lane() == 0) basic.set(pivot, variable);
    group_.barrier();
  }

  // A run of pivots that gain nothing might be a cycle. So the variables with no reduced cost get
  // unrelated costs, and pivoting goes on among them alone (Wolfe's method).
  OCCRL_DEVICE void price_ties() {
    const double tied = kTieWidth * noise(duals);
    for_each(group_, variables, [&](int variable) {
      const bool is_tied = excess[variable] - columns[variable].dot(duals) <= tied;
      tie_cost.set(variable, is_tied ? scrambled(variable + 1) : kInf<double>);
    });
    for_each(group_, constraints + 1, [&](int c) { tie_duals.set(c, 0); });
    group_.barrier();
    for_each(group_, constraints, [&](int row) { tie_cost.set(basic[row], 0); });
    group_.barrier();
  }

  // A number in [1, 2) with no linear relation to those of other keys.
  static OCCRL_DEVICE double scrambled(uint64_t key) {
    for (int round = 0; round < 3; ++round) key = (key ^ key >> 29) * 0x9E3779B97F4A7C15u;
    return 1 + double(key >> 12) * 0x1p-52;
  }

  // Whether rounding has moved the basic values from satisfying the constraints.
  OCCRL_DEVICE bool has_drifted() {
    bool drifted = false;
    for_each(group_, constraints, [&](int c) {
      double sum = 0;
      for (int row = 0; row < constraints; ++row) {
        const Column column = columns[basic[row]];
        if (column.first == c || column.second == c || column.third == c) sum += value(row);
      }
      drifted |= fabs(sum - 1) > kMaxResidual;
    });
    return group_.any(drifted);
  }

  // Rebuilds the inverse from nothing. Each variable takes the free row where its pivot is largest.
  OCCRL_DEVICE void invert() {
    group_.barrier();
    for_each(group_, constraints, [&](int row) {
      set_unit_row(row);
      former_basic.set(row, basic[row]);
      basic.set(row, -1);
    });
    group_.barrier();
    for (int k = 0; k < constraints; ++k) {
      const int variable = former_basic[k];
      Tagged<double> best;
      for_each(group_, constraints, [&](int row) {
        const double size = fabs(columns[variable].dot(rows, row * width));
        if (basic[row] < 0) best.offer(size > 0 ? -size : 0, row);
      });
      eliminate(group_.least(best).tag, variable);
    }
  }

  Group& group_;
};

}  // namespace occrl::cuda
