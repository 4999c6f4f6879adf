// Checks a matrix and tames its huge costs, by the rules of assignment/magnitudes.h. Nothing is
// copied here: each cost is adjusted as it is read.
#pragma once

#include "cuda/problems.h"

namespace occrl::cuda {

// Negates for `maximize`, forbids what is not finite, and clips at the limit.
template <class Real>
struct PlainReading {
  Real sign, limit;

  OCCRL_DEVICE Real operator()(Real stored) const {
    const Real value = sign * stored;
    return (value > -kInf<Real>)&(value < limit) ? value : limit;
  }
};

struct TamedReading {
  double sign, limit;
  double at_limit;            // The limit itself, or infinity if it dwarfs the costs.
  double huge = -1, cap = 0;  // Costs of the first magnitude shrink to the second.
  double scale = 1;

  OCCRL_DEVICE double operator()(double stored) const {
    double value = sign * stored;
    value = (value > -kInf<double>)&(value < limit) ? value : at_limit;
    return (fabs(value) == huge ? copysign(cap, value) : value) * scale;
  }
};

// Sums of 2^30 costs below this stay finite.
template <class Real>
constexpr Real kSafeMagnitude = std::numeric_limits<Real>::max() * Real(0x1p-34);

// Passes over a whole matrix, in the order of memory and kLoads cells at a time in each lane.
template <class Stored, int kLoads, class Group>
class Magnitudes {
 public:
  struct Survey {
    bool invalid;   // NaN or the wrong infinity is present.
    bool finite;    // No cell is forbidden.
    bool ordinary;  // Plain arithmetic in Stored serves these costs.
  };

  OCCRL_DEVICE Magnitudes(Group& group, const Matrix& cost)
      : group_(group),
        cost_(cost.row_stride < cost.col_stride ? cost.transposed() : cost),
        pairs_(lesser(cost.rows, cost.cols)) {}

  OCCRL_DEVICE Survey survey(PlainReading<Stored> read) const {
    bool invalid = false, forbidden = false;
    Stored largest = 0;
    sweep([&](Stored stored) {
      const Stored magnitude = std::fabs(read(stored));
      invalid |= !(read.sign * stored > -kInf<Stored>);
      forbidden |= magnitude == kInf<Stored>;
      largest = greater(largest, magnitude < kInf<Stored> ? magnitude : 0);
    });
    largest = greatest(group_, largest);
    invalid = group_.any(invalid);
    forbidden = group_.any(forbidden);
    return {invalid, !forbidden, largest <= kSafeMagnitude<Stored> && !has_gap(read, largest)};
  }

  // Shrinks the limit and the largest magnitude as far as leaves the optimum unchanged.
  OCCRL_DEVICE TamedReading tame(TamedReading read) const {
    const double decisive = 4.0 * pairs_;
    if (read.limit < kInf<double>) {
      double rest = 0;
      sweep([&](Stored stored) {
        const double value = read(stored);
        if (value < read.limit) rest = greater(rest, fabs(value));
      });
      if (read.limit > decisive * greatest(group_, rest)) read.at_limit = kInf<double>;
    }
    double largest = largest_below(read, kInf<double>);
    const double cap = decisive * largest_below(read, largest);
    if (cap > 0 && cap < largest) {
      read.huge = largest;
      largest = read.cap = cap;
    }
    if (largest > kSafeMagnitude<double>) read.scale = 0x1p-34;
    return read;
  }

 private:
  // Whether no cost lies a little below the largest, though some lie far below. Most matrices show
  // otherwise in their first few cells.
  OCCRL_DEVICE bool has_gap(PlainReading<Stored> read, Stored largest) const {
    bool low = false, in_band = false;
    const auto classify = [&](Stored stored) {
      const Stored magnitude = std::fabs(read(stored));
      const bool below = (magnitude > 0) & (magnitude < largest / 4);
      low |= below;
      in_band |= below & (magnitude >= largest / 32);
    };
    return !sweep_until(classify, [&] { return group_.any(in_band); }) && group_.any(low);
  }

  OCCRL_DEVICE double largest_below(const TamedReading& read, double bound) const {
    double largest = 0;
    sweep([&](Stored stored) {
      const double magnitude = fabs(read(stored));
      if (magnitude < bound) largest = greater(largest, magnitude);
    });
    return greatest(group_, largest);
  }

  template <class Visit>
  OCCRL_DEVICE void sweep(Visit visit) const {
    sweep_until(visit, [] { return false; });
  }

  // Lanes that pass the end see the last row again.
  template <class Visit, class Done>
  OCCRL_DEVICE bool sweep_until(Visit visit, Done done) const {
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
      if (done()) return true;
    }
    return false;
  }

  Group& group_;
  const Matrix cost_;
  const int pairs_;
};

}  // namespace occrl::cuda
