// Finds and tames costs that floating point handles badly: non-finite ones, ones whose sums
// overflow, and huge ones that would swamp the rest.
#pragma once

#include <cmath>

#include "assignment/dense.h"

namespace occrl::OCCRL_ISA {

// Sums of 2^30 costs below this stay finite.
template <class Real>
constexpr Real kSafeMagnitude = std::numeric_limits<Real>::max() * Real(0x1p-34);

// Costs have a gap when none lies in this band, as fractions of the largest magnitude, and some
// that are not zero lie below it.
constexpr float kBandTop = 1.f / 4, kBandBottom = 1.f / 32;

template <class Real>
struct Survey {
  Real largest;  // magnitude; meaningful only if all are finite
  bool finite;
};

template <class Real>
Survey<Real> survey(const Dense<Real>& cost) {
  constexpr int W = kLanes<Real>;
  Vec<Real> largest[2] = {};
  Mask<Real> nan = {};
  const Real *at = cost.data, *end = at + cost.size();
  for (; end - at >= 2 * W; at += 2 * W) {
    const Vec<Real> a = load(at), b = load(at + W);
    largest[0] = vmax(largest[0], vabs(a));
    largest[1] = vmax(largest[1], vabs(b));
    const Vec<Real> either = vabs(a) + vabs(b);
    nan |= either != either;
  }
  for (int left = static_cast<int>(end - at), k = 0; k < left; k += W) {
    const Vec<Real> a = left - k >= W ? load(at + k) : load_first(at + k, left - k);
    largest[0] = vmax(largest[0], vabs(a));
    nan |= a != a;
  }
  const Real top = fold_max(vmax(largest[0], largest[1]))[0];
  return {top, !bits(nan) && top < kInf<Real>};
}

// The largest magnitude under `bound`, or zero. `cost` is padded to whole vectors.
template <class Real>
Real largest_below(const OwnedDense<Real>& cost, Real bound) {
  Vec<Real> largest{};
  for (int64_t k = 0; k < cost.size(); k += kLanes<Real>) {
    const Vec<Real> magnitude = vabs(load(cost.data + k));
    largest = vmax(largest, magnitude < bound ? magnitude : Vec<Real>{});
  }
  return fold_max(largest)[0];
}

// Whether plain arithmetic in Real serves these costs. Most show it in their first few values.
template <class Real>
bool is_ordinary(const Dense<Real>& cost, Real largest) {
  if (largest > kSafeMagnitude<Real>) return false;
  const Real top = largest * kBandTop, bottom = largest * kBandBottom;
  Mask<Real> tiny = {};
  for (int64_t k = 0; k < cost.size(); k += kLanes<Real>) {
    const int left = static_cast<int>(std::min<int64_t>(cost.size() - k, kLanes<Real>));
    const auto* address = reinterpret_cast<const char*>(cost.data + k);
    const Vec<Real> magnitude = vabs(read_vector<Real, Real>(address, left));
    const Mask<Real> low = (magnitude < top) & (magnitude > 0);
    if (bits(low & (magnitude >= bottom))) return true;
    tiny |= low;
  }
  return !bits(tiny);
}

// Turns NaN and -inf into +inf, and tells whether there were any.
template <class Real>
bool forbid_invalid(OwnedDense<Real>& cost) {
  Mask<Real> found = {};
  cost.rewrite([&](Vec<Real> v) {
    const Mask<Real> valid = v > -kInf<Real>;
    found |= ~valid;
    return valid ? v : splat(kInf<Real>);
  });
  return bits(found);
}

// Minimising the sum of (cost - limit) over any pairs is a full matching of min(cost, limit),
// less its pairs above the limit.
template <class Real>
void clip(OwnedDense<Real>& cost, Real limit) {
  cost.rewrite([limit](Vec<Real> v) { return vmin(splat(limit), v); });
}

// Two matchings differ by less than this in their costs of magnitude `rest` or less. So a value
// beyond it decides between them alike, however far beyond it lies.
inline double decisive(const Dense<double>& cost, double rest) { return 4.0 * cost.rows * rest; }

// Applies a limit, and shrinks the largest magnitude as far as leaves the optimum unchanged.
// `cost` holds no NaN or -inf. A limit that dwarfs the costs only forbids the cells above it.
inline void tame(OwnedDense<double>& cost, double limit) {
  using V = Vec<double>;
  if (limit < kInf<double>) {
    clip(cost, limit);
    V lowest{};
    cost.rewrite([&](V v) { return lowest = vmin(lowest, v), v; });
    if (limit > decisive(cost, std::max(-fold_min(lowest)[0], largest_below(cost, limit)))) {
      cost.rewrite([limit](V v) { return v == limit ? splat(kInf<double>) : v; });
    }
  }
  double largest = largest_below(cost, kInf<double>);
  const double cap = decisive(cost, largest_below(cost, largest));
  if (cap > 0 && cap < largest) {
    cost.rewrite([=](V v) { return v == largest ? splat(cap) : v == -largest ? splat(-cap) : v; });
    largest = cap;
  }
  if (largest > kSafeMagnitude<double>) cost.rewrite([](V v) { return v * 0x1p-34; });
}

}  // namespace occrl::OCCRL_ISA
