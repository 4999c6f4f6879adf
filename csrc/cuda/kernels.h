// The CUDA matchers' entry points. They queue work on a stream and return; all pointers in their
// arguments are device addresses.
#pragma once

#include <functional>
#include <string>
#include <vector>

#include "common/batch.h"

namespace occrl {
struct Detections;
}

namespace occrl::cuda {

constexpr int kMaxShortSide = 1 << 12, kMaxLongSide = 1 << 20;
constexpr int kMaxExactSlots = 10;

// Where work goes. Memory from `allocate` may be reused by later work on the same stream.
struct Queue {
  int device;
  void* stream;
  std::function<char*(size_t bytes)> allocate;
};

// What a device offers a kernel.
struct Capacity {
  int multiprocessors;
  size_t shared_bytes;  // for one block
};

// Null to avoid bad problems. Otherwise it starts at INT64_MAX, and falls to the least
// kStatuses * index + status of a problem that failed.
using FailureWord = unsigned long long;

// One problem's costs, of a floating-point dtype. Strides are in bytes.
struct Matrix {
  const char* data;
  int64_t row_stride, col_stride;
  int rows, cols;
  DType dtype;

  constexpr Matrix transposed() const { return {data, col_stride, row_stride, cols, rows, dtype}; }
  constexpr const char* cell(int row, int col) const {
    return data + row * row_stride + col * col_stride;
  }
};

// The results of all problems lie end to end. `row_of_col` may be null.
struct AssignmentCall {
  bool maximize;
  bool partial;  // Rows may stay unmatched.
  double limit;  // The highest cost of a pair, or with `maximize` the lowest.
  Batch limits;  // Unless its data is null, a float for each problem, in place of `limit`.
  int64_t* col_of_row;
  int64_t* row_of_col;
  FailureWord* failure;
};

// Outputs are contiguous. Those typed `void` hold doubles for float64 costs, and otherwise floats.
// A matching has no weights, and a relaxation has only them and `total`.
struct DoubleMatchingCall {
  Batch costs;  // Of a floating-point dtype, with at most 32 slots.
  int64_t *source, *target;
  void *weights, *total, *lower_bound;
  int max_nodes;
  FailureWord* failure;
};

// A table, so that tests can put the emulator's build of the same sources in its place.
struct Kernels {
  // Why the kernels cannot run on a device; empty if they can.
  std::string (*unsupported_reason)(int device);
  // Copies whole 8-byte words from the host into new memory, and returns its address.
  char* (*upload)(const Queue&, const void* source, size_t bytes);
  // Counts are int32 or int64, one for each problem, or have null data.
  void (*assign_batch)(const Queue&, const Batch& costs, const Batch& num_rows,
                       const Batch& num_cols, const AssignmentCall&);
  // Either all matrices are float64, or none is.
  void (*assign_list)(const Queue&, const std::vector<Matrix>& costs, const AssignmentCall&);
  void (*double_match)(const Queue&, const DoubleMatchingCall&, bool exact);
  // The steps of all assignments so far. Only the emulator counts them.
  int64_t (*steps_taken)();
  // There is at least one problem, and it has a query. All results are written, failure or not.
  void (*match_detections)(const Queue&, const Detections&, FailureWord*);
};

}  // namespace occrl::cuda

extern "C" [[gnu::visibility("default")]] const occrl::cuda::Kernels* occrl_cuda_kernels();
