// A detector's whole matcher on the CPU: the entry point.
#pragma once

#include "common/isa.h"
#include "common/threads.h"
#include "detection/problem.h"

namespace occrl {

// A label that is no class fails with kBadIndex. With kAvoid its target is left out, and the other
// results are complete all the same.
OCCRL_DECLARE_KERNEL(void match_detections(const Detections& call, int threads,
                                           Interrupt& interrupt, FirstFailure& failure))

}  // namespace occrl
