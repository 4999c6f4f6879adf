// Checks an assignment's costs and decides how to read them. Nothing is copied: each cost is
// adjusted as it is read.
#pragma once

#include "cuda/magnitudes.h"

namespace occrl::cuda {

// Negates for `maximize`, forbids what is not finite, and clips at the limit.
template <class Real>
struct PlainReading {
  static constexpr bool kHasHuge = false;
  Real sign, limit;

  OCCRL_DEVICE Real operator()(Real stored) const {
    const Real value = sign * stored;
    return (value > -kInf<Real>)&(value < limit) ? value : limit;
  }
};

struct TamedReading {
  static constexpr bool kHasHuge = true;
  PlainReading<double> plain;
  Span<Levels> levels;  // One. In registers it would crowd out the search.

  OCCRL_DEVICE double operator()(double stored) const { return levels[0](plain(stored)); }
};

template <class Real>
struct Survey {
  bool invalid;  // NaN or the wrong infinity is present.
  Real ceiling;  // The highest finite cost.
  Binades<Real> binades;
};

// Passes over a whole matrix, in the order of memory and kLoads cells at a time in each lane.
template <class Stored, int kLoads, class Group>
class Surveyor {
 public:
  OCCRL_DEVICE Surveyor(Group& group, const Matrix& cost)
      : group_(group), cost_(cost.row_stride < cost.col_stride ? cost.transposed() : cost) {}

  template <class Real>
  OCCRL_DEVICE Survey<Real> survey(PlainReading<Real> read) const {
    bool invalid = false;
    Real ceiling = -kInf<Real>;
    const auto binades = binades_across<Real>(group_, [&](auto visit) {
      sweep([&](Stored stored) {
        const Real value = read(stored);
        invalid |= !(read.sign * stored > -kInf<Real>);
        ceiling = value < kInf<Real> ? greater(ceiling, value) : ceiling;
        visit(value);
      });
    });
    return {group_.any(invalid), greatest(group_, ceiling), binades};
  }

  OCCRL_DEVICE TamedReading tame(PlainReading<double> read, double finest, Arena& memory) const {
    const auto each = [&](auto visit) { sweep([&](Stored stored) { visit(read(stored)); }); };
    const Levels levels = levels_across(group_, each, lesser(cost_.rows, cost_.cols), finest);
    const TamedReading tamed{read, memory.take<Levels>(1)};
    if (group_.lane() == 0) tamed.levels.set(0, levels);
    group_.barrier();
    return tamed;
  }

 private:
  // Lanes that pass the end see the last row again.
  template <class Visit>
  OCCRL_DEVICE void sweep(Visit visit) const {
    const int cols = cost_.cols, down = group_.size() / cols, across = group_.size() % cols;
    int row = group_.lane() / cols, col = group_.lane() % cols;
    for (int64_t left = int64_t{cost_.rows} * cols; left > 0; left -= kLoads * group_.size()) {
      const char* cells[kLoads];
      OCCRL_UNROLL
      for (int k = 0; k < kLoads; ++k) {
        cells[k] = cost_.cell(lesser(row, cost_.rows - 1), col);
        const bool wraps = col + across >= cols;
        row += down + wraps;
        col += across - (wraps ? cols : 0);
      }
      Stored values[kLoads];
      load(cost_.dtype, cells, values);
      OCCRL_UNROLL
      for (int k = 0; k < kLoads; ++k) visit(values[k]);
    }
  }

  Group& group_;
  const Matrix cost_;
};

}  // namespace occrl::cuda
