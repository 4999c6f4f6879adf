// Checks an assignment's costs and decides how to read them. Each cost is adjusted as it is read,
// so the caller's array is never changed.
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

struct RescaledReading {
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
      : group_(group),
        turned_(cost.row_stride < cost.col_stride),
        cost_(turned_ ? cost.transposed() : cost) {}

  template <class Real>
  OCCRL_DEVICE Survey<Real> survey(PlainReading<Real> read) const {
    return survey(read, [](int, int, Real) {});
  }

  // Also calls keep(row, col, cost) once for each cell.
  template <class Real, class Keep>
  OCCRL_DEVICE Survey<Real> survey(PlainReading<Real> read, Keep keep) const {
    bool invalid = false;
    Real ceiling = -kInf<Real>;
    const auto binades = binades_across<Real>(group_, [&](auto visit) {
      sweep([&](Stored stored, int row, int col) {
        const Real value = read(stored);
        if (row < cost_.rows) keep(turned_ ? col : row, turned_ ? row : col, value);
        invalid |= !(read.sign * stored > -kInf<Real>);
        ceiling = value < kInf<Real> ? greater(ceiling, value) : ceiling;
        visit(value);
      });
    });
    return {group_.any(invalid), greatest(group_, ceiling), binades};
  }

  OCCRL_DEVICE RescaledReading rescale_big_m(PlainReading<double> read, double finest,
                                             Arena& memory) const {
    const auto each = [&](auto visit) {
      sweep([&](Stored stored, int, int) { visit(read(stored)); });
    };
    const Levels levels = levels_across(group_, each, lesser(cost_.rows, cost_.cols), finest);
    const RescaledReading rescaled{read, memory.take<Levels>(1)};
    if (group_.lane() == 0) rescaled.levels.set(0, levels);
    group_.barrier();
    return rescaled;
  }

 private:
  // Calls visit(cost, row, col). Rows past the end have the costs of the last one.
  template <class Visit>
  OCCRL_DEVICE void sweep(Visit visit) const {
    const int cols = cost_.cols, down = group_.size() / cols, across = group_.size() % cols;
    int row = group_.lane() / cols, col = group_.lane() % cols;
    for (int64_t left = int64_t{cost_.rows} * cols; left > 0; left -= kLoads * group_.size()) {
      const char* cells[kLoads];
      int rows_read[kLoads], cols_read[kLoads];
      OCCRL_UNROLL
      for (int k = 0; k < kLoads; ++k) {
        cells[k] = cost_.cell(lesser(row, cost_.rows - 1), col);
        rows_read[k] = row, cols_read[k] = col;
        const bool wraps = col + across >= cols;
        row += down + wraps;
        col += across - (wraps ? cols : 0);
      }
      Stored values[kLoads];
      load(cost_.dtype, cells, values);
      OCCRL_UNROLL
      for (int k = 0; k < kLoads; ++k) visit(values[k], rows_read[k], cols_read[k]);
    }
  }

  Group& group_;
  const bool turned_;
  const Matrix cost_;
};

}  // namespace occrl::cuda
