// What a detector's matcher is given, on the CPU or on a GPU.
#pragma once

#include "common/batch.h"

namespace occrl {

// The cost of a pair, as detection._kernels.Costs describes it.
struct DetectionCosts {
  double class_weight, box_weight, giou_weight;
  bool focal;
  double alpha, gamma;
};

enum class OnInvalid {
  kAvoid,   // Forbids the pairs whose cost is not finite.
  kRaise,   // Fails on them.
  kStrict,  // Also fails on a predicted box without area, and on a target of negative size.
};

// The targets of all images, end to end. Image i has those from starts[i] to starts[i + 1] or, if
// `starts` is null, the first counts[i] of the `max_count` that follow i * max_count.
struct Targets {
  const int64_t* labels;
  const char* boxes;  // [targets, 4], contiguous
  DType box_dtype;
  const int64_t *starts, *counts;
  int64_t max_count;  // of any image
};

// Problems are [..., images, groups] in C order. All dtypes are floating-point ones, and the costs
// are computed in double if the logits are float64.
struct Detections {
  Batch logits, boxes;  // Each problem's are [queries, classes] and [queries, 4].
  int64_t images, groups;
  Targets targets;
  DetectionCosts costs;
  OnInvalid on_invalid;
  int64_t* target_of_query;  // The result, [problems, queries].

  constexpr int64_t queries() const { return logits.shape[0]; }
  constexpr int64_t classes() const { return logits.shape[1]; }
  constexpr int64_t image(int64_t problem) const { return problem / groups % images; }

  constexpr int64_t first_target(int64_t problem) const {
    return targets.starts ? targets.starts[image(problem)] : image(problem) * targets.max_count;
  }
  constexpr int64_t target_count(int64_t problem) const {
    if (targets.starts) return targets.starts[image(problem) + 1] - first_target(problem);
    const int64_t count = targets.counts[image(problem)];
    return count < 0 ? 0 : count < targets.max_count ? count : targets.max_count;
  }
  constexpr bool is_class(int64_t label) const { return 0 <= label && label < classes(); }
};

}  // namespace occrl
