// A strided batch of equally shaped problems, and the report of the first one that failed.
#pragma once

#include <atomic>
#include <cstdint>

#include "common/dtype.h"

namespace occrl {

// A read-only view of an array [..., problem dimensions]. All strides are in bytes.
struct Batch {
  static constexpr int kMaxRank = 3;
  static constexpr int kMaxLeading = 16;

  const char* data;
  DType dtype;
  int64_t count;  // of problems
  int64_t shape[kMaxRank];
  int64_t strides[kMaxRank];
  int leading;  // at least 1; dimensions that step evenly have been merged
  int64_t leading_shape[kMaxLeading];
  int64_t leading_strides[kMaxLeading];

  // The first element of a problem, counting problems in C order.
  constexpr const char* problem(int64_t index) const {
    int64_t offset = 0;
    for (int axis = leading - 1; axis > 0; --axis) {
      offset += index % leading_shape[axis] * leading_strides[axis];
      index /= leading_shape[axis];
    }
    return data + offset + index * leading_strides[0];
  }
};

// occrl/matching/_errors.py turns these into exceptions.
enum class Status {
  kOk,
  kInvalid,
  kInfeasible,
  kBadCount,
  kOutOfNodes,
  kInterrupted,
  kBadLimit,
  kBadIndex,
  kTooManyPairs,
  kTooManyPoints,
  // These two only pass between solvers.
  kOverBudget,
  kPrecisionLoss,
};
constexpr int kStatuses = 16;

// Keeps the failure of lowest index, so that the error does not depend on the number of threads.
class FirstFailure {
 public:
  void record(int64_t index, Status status) {
    const int64_t mine = index * kStatuses + static_cast<int64_t>(status);
    int64_t seen = packed_.load();
    while (mine < seen && !packed_.compare_exchange_weak(seen, mine)) {
    }
  }
  bool any() const { return packed_.load() != INT64_MAX; }
  int64_t index() const { return packed_.load() / kStatuses; }
  Status status() const { return any() ? Status(packed_.load() % kStatuses) : Status::kOk; }

 private:
  std::atomic<int64_t> packed_{INT64_MAX};
};

}  // namespace occrl
