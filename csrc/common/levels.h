// Rescales big-M costs, such as gates and paddings, as far as leaves every comparison of two
// matchings unchanged. The small costs then survive being added to them. The CPU and CUDA solvers
// share this rule.
#pragma once

#include <cmath>
#include <cstdint>
#include <cstring>
#include <limits>
#include <type_traits>

#ifdef __CUDACC__
#define OCCRL_SHARED __host__ __device__ __forceinline__
#else
#define OCCRL_SHARED inline
#endif
#ifdef __CUDA_ARCH__
#define OCCRL_UNROLL_ON_DEVICE _Pragma("unroll")
#else
#define OCCRL_UNROLL_ON_DEVICE
#endif

namespace occrl {

// Sums of 2^30 numbers of this magnitude stay finite.
template <class Real>
constexpr Real kSafeMagnitude = std::numeric_limits<Real>::max() * Real(0x1p-32);

// A cost loses its precision when added to a number this many powers of two larger.
template <class Real>
constexpr int kPrecisionLossBits = sizeof(Real) == 4 ? 11 : 24;
template <class Real>
constexpr Real kPrecisionLossRatio = Real(int64_t{1} << kPrecisionLossBits<Real>);

// Costs in double need no rescaling while they all lie between `finest` and this, or are zero.
inline double harmless_magnitude(double finest) {
  return std::fmin(finest * kPrecisionLossRatio<double>, kSafeMagnitude<double> * 0x1p-32);
}

// The magnitudes of some costs, leaving out zeros and what is not finite. One pass gathers them.
template <class Real>
struct Binades {
  static constexpr Real kInfinity = std::numeric_limits<Real>::infinity();

  Real largest = 0, finest = kInfinity;
  uint32_t taken = 0;  // A bit for each power of two, modulo 32.

  OCCRL_SHARED void add(Real cost) {
    const Real magnitude = std::fabs(cost);
    const bool counts = (magnitude > 0) & (magnitude < kInfinity);
    largest = counts & (magnitude > largest) ? magnitude : largest;
    finest = counts & (magnitude < finest) ? magnitude : finest;
    taken |= uint32_t{counts} << (exponent(magnitude) & 31);
  }

  // Whether sums in Real could overflow, or big-M costs could round the rest away. A cost far below
  // the largest is chance if the powers of two between them are taken too. Chance leaves a few of
  // the lowest ones empty, but hardly ever those just under the largest.
  OCCRL_SHARED bool need_rescaling() const {
    const int top = exponent(largest), span = top - exponent(finest) + 1;
    int empty = span;
    for (uint32_t rest = taken; rest; rest &= rest - 1) --empty;
    const bool apart = span > 5 && !((uint64_t{taken} << 32 | taken) >> ((top - 4) & 31) & 7);
    return apart || empty >= kPrecisionLossBits<Real> - 1 || largest > kSafeMagnitude<Real>;
  }

 private:
  static OCCRL_SHARED int exponent(Real magnitude) {
    std::conditional_t<sizeof(Real) == 4, uint32_t, uint64_t> bits;
    memcpy(&bits, &magnitude, sizeof bits);
    return static_cast<int>(bits >> (std::numeric_limits<Real>::digits - 1));
  }
};

// The weights of a linear program's solutions are fractions, so two of them can differ by less than
// one unit of a level. Its levels are found for this many times its pairs.
constexpr double kFractionalHeadroom = 32;

// The largest number of which both are multiples, up to the rounding of `a`. Needs a >= b.
OCCRL_SHARED double common_unit(double a, double b) {
  double error_a = a * 0x1p-52, error_b = b * 0x1p-52;
  while (b > error_b) {
    const double times = std::rint(a / b);
    if (times > 0x1p52) return b;
    const double rest = std::fabs(std::fma(-times, b, a)), error = error_a + times * error_b;
    a = b, error_a = error_b;
    b = rest, error_b = error;
  }
  return a;
}

// A level is a set of magnitudes that are all multiples of one unit, where that unit exceeds
// anything that the smaller costs can add up to. One more unit then loses to one less, however far
// above the rest the level lies, so the level can move down until that only just holds.
class Levels {
 public:
  // `largest_below(bound)` gives the largest magnitude of a cost under the bound, or zero. Two
  // matchings of `pairs` pairs are compared, and no cost but zero is smaller than `finest`.
  template <class LargestBelow>
  static OCCRL_SHARED Levels of(LargestBelow largest_below, double pairs, double finest) {
    const double decisive = 4 * pairs;
    Levels levels;
    double units[kLevels] = {}, tops[kLevels] = {};
    double value = largest_below(kInfinity), top = value, unit = value;
    for (int seen = 0, found = 0; seen < kMagnitudes && found < kLevels; ++seen) {
      if (!(unit > 4 * decisive * finest && unit > 0x1p-1000)) break;
      const double next = largest_below(value);
      if (next == 0) break;
      if (unit > 4 * decisive * next) {
        // A stack, with the lowest level first. Constant indices keep it in a GPU's registers.
        OCCRL_UNROLL_ON_DEVICE
        for (int k = kLevels - 1; k > 0; --k) {
          levels.floor_[k] = levels.floor_[k - 1], units[k] = units[k - 1], tops[k] = tops[k - 1];
        }
        levels.floor_[0] = value, units[0] = unit, tops[0] = top;
        top = unit = next;
        ++found;
      } else {
        unit = unit > next ? common_unit(unit, next) : common_unit(next, unit);
      }
      value = next;
    }
    OCCRL_UNROLL_ON_DEVICE
    for (int k = 0; k < kLevels; ++k) {
      if (units[k] == 0) continue;
      levels.shrink_[k] = 1 / power_of_two_in(units[k]);
      levels.grow_[k] = 2 * power_of_two_in(decisive * top);
      top = tops[k] * levels.shrink_[k] * levels.grow_[k];
    }
    if (top > kSafeMagnitude<double> * 0x1p-32) levels.scale_ = 0x1p-64;
    return levels;
  }

  OCCRL_SHARED bool changes_nothing() const { return floor_[0] == kInfinity && scale_ == 1; }

  // For a double, or a vector of them. Every factor is a power of two, so no digit changes.
  template <class Value>
  OCCRL_SHARED Value operator()(Value cost) const {
    const Value magnitude = cost < 0 ? -cost : cost;
    Value rescaled = cost;
    OCCRL_UNROLL_ON_DEVICE
    for (int k = 0; k < kLevels; ++k) {
      if (floor_[k] < kInfinity)
        rescaled = magnitude >= floor_[k] ? cost * shrink_[k] * grow_[k] : rescaled;
    }
    return rescaled * scale_;
  }

 private:
  static constexpr int kLevels = 4, kMagnitudes = 16;
  static constexpr double kInfinity = std::numeric_limits<double>::infinity();

  // The largest that is not above `value`.
  static OCCRL_SHARED double power_of_two_in(double value) {
    return std::ldexp(1.0, std::ilogb(value));
  }

  double floor_[kLevels] = {kInfinity, kInfinity, kInfinity, kInfinity};
  double shrink_[kLevels] = {}, grow_[kLevels] = {};
  double scale_ = 1;
};

// The `largest_below` and the `finest` of some costs in the host's memory. `each(visit)` calls
// `visit` with every cost.
template <class Each>
Levels levels_of(Each each, double pairs) {
  double finest = std::numeric_limits<double>::infinity();
  each([&](double cost) {
    finest = cost != 0 && std::fabs(cost) < finest ? std::fabs(cost) : finest;
  });
  const auto largest_below = [&](double bound) {
    double largest = 0;
    each([&](double cost) {
      const double magnitude = std::fabs(cost) < bound ? std::fabs(cost) : 0;
      largest = magnitude > largest ? magnitude : largest;
    });
    return largest;
  };
  return Levels::of(largest_below, pairs, finest);
}

}  // namespace occrl
