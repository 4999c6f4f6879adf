// Double matching of a batch of costs [..., mechanisms, sources, targets], exact or relaxed.
#pragma once

#include "common/batch.h"
#include "common/isa.h"
#include "common/threads.h"

namespace occrl {

// The solvers keep a set of slots in 32 bits.
constexpr int kMaxSlots = 32;

// Outputs are contiguous. Those typed `void` hold doubles if `wide`, and otherwise floats.
struct RelaxationCall {
  Batch cost;
  bool wide;
  void* weights;
  void* total;
  bool avoid;  // Mark problems without an answer in the outputs, instead of reporting a failure.
  int threads;
};

struct DoubleMatchingCall {
  Batch cost;
  bool wide;
  int64_t* source;
  int64_t* target;
  void* total;
  void* lower_bound;
  bool exact;  // Otherwise round the relaxation.
  int64_t max_nodes;
  bool avoid;
  int threads;
};

struct DoubleMatchingReport {
  FirstFailure failure;
  std::atomic<int64_t> unproved{0};  // Problems with a matching whose search ran out of nodes.
};

// Both require mechanisms <= min(sources, targets) and max(sources, targets) <= kMaxSlots.
OCCRL_DECLARE_KERNEL(void relax_batch(const RelaxationCall&, FirstFailure&, Interrupt&))
OCCRL_DECLARE_KERNEL(void double_match_batch(const DoubleMatchingCall&, DoubleMatchingReport&,
                                             Interrupt&))

}  // namespace occrl
