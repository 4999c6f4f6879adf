// Finds huge costs by the rules of common/levels.h, with the lanes of a group sharing the work.
// `each(visit)` calls `visit` with this lane's share of the costs, and may repeat some.
#pragma once

#include "common/levels.h"
#include "cuda/problems.h"

namespace occrl::cuda {

template <class Real, class Group, class Each>
OCCRL_DEVICE Binades<Real> binades_across(Group& group, Each each) {
  Binades<Real> own;
  each([&](Real cost) { own.add(cost); });
  return {greatest(group, own.largest), -greatest(group, -own.finest),
          group.fold(own.taken, std::bit_or<uint32_t>())};
}

template <class Group, class Each>
OCCRL_DEVICE Levels levels_across(Group& group, Each each, double pairs, double finest) {
  const auto largest_below = [&](double bound) {
    double largest = 0;
    each([&](double cost) { largest = greater(largest, fabs(cost) < bound ? fabs(cost) : 0); });
    return greatest(group, largest);
  };
  return Levels::of(largest_below, pairs, finest);
}

}  // namespace occrl::cuda
