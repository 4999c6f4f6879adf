// What all matchers do with a batch: deal its problems to groups, read costs, and report failures.
#pragma once

#include "cuda/lanes.h"

namespace occrl::cuda {

// What a block may have on any GPU without asking for more.
constexpr size_t kMaxSharedBytes = 48 << 10;

enum class Memory { kShared, kGlobal };

// Each group calls `solver.solve(group, memory, index)` for one problem after another.
template <class Solver, class Group, Memory kMemory>
struct EachProblem {
  static constexpr int kMaxThreads = Group::kMaxThreads;
  Solver solver;
  int64_t count;
  size_t bytes;  // of each group's memory
  char* workspace;

  OCCRL_DEVICE void run() const {
    Group group;
    const int64_t per_block = Group::per_block(block_threads());
    const int64_t first = block_index() * per_block + group.index_in_block();
    char* const memory = kMemory == Memory::kGlobal ? workspace + first * bytes
                                                    : shared_memory() + Group::kSharedBytes +
                                                          group.index_in_block() * bytes;
    for (int64_t index = first; index < count; index += grid_blocks() * per_block) {
      solver.solve(group, Arena{memory, true}, index);
      group.barrier();
    }
  }
};

template <class Group, Memory kMemory, class Solver>
void solve_each(const Queue& queue, const Solver& solver, int64_t count, int threads,
                size_t bytes) {
  // More blocks than this would not run at once, or would take too much memory.
  constexpr size_t kResidentBlocks = 512, kMaxWorkspaceBytes = 256 << 20;
  if (count == 0) return;
  const int per_block = Group::per_block(threads);
  size_t blocks = std::min<int64_t>(divide_up<int64_t>(count, per_block), kMaxBlocks);
  size_t shared_bytes = Group::kSharedBytes, workspace_bytes = 0;
  if (kMemory == Memory::kShared) {
    shared_bytes += per_block * bytes;
  } else {
    const size_t affordable = std::max<size_t>(kMaxWorkspaceBytes / (per_block * bytes), 1);
    blocks = std::min({blocks, kResidentBlocks, affordable});
    workspace_bytes = blocks * per_block * bytes;
  }
  char* workspace = workspace_bytes ? queue.allocate(workspace_bytes) : nullptr;
  launch(queue, EachProblem<Solver, Group, kMemory>{solver, count, bytes, workspace},
         static_cast<int>(blocks), threads, shared_bytes, workspace, workspace_bytes);
}

// Reads float64 as double, or any narrower float as float. The dtype is tested once for all N, so
// that the loads are in flight together.
template <class Stored, int N>
OCCRL_DEVICE void load(DType dtype, const char* const (&cells)[N], Stored (&values)[N]) {
  if (sizeof(Stored) == 8 || dtype == DType::kFloat32) {
    OCCRL_UNROLL
    for (int k = 0; k < N; ++k) values[k] = read_input<Stored>(cells[k]);
  } else {
    OCCRL_UNROLL
    for (int k = 0; k < N; ++k) {
      const uint16_t bits = read_input<uint16_t>(cells[k]);
      const float half = half_to_float(bits), bfloat = bits_as<float>(uint32_t{bits} << 16);
      values[k] = dtype == DType::kFloat16 ? half : bfloat;
    }
  }
}

template <class Stored, int N>
OCCRL_DEVICE void load(const Matrix& cost, const char* const (&cells)[N], Stored (&values)[N]) {
  load(cost.dtype, cells, values);
}

template <class Stored>
OCCRL_DEVICE Stored load_one(DType dtype, const char* cell) {
  const char* const cells[] = {cell};
  Stored values[1];
  load(dtype, cells, values);
  return values[0];
}

OCCRL_DEVICE double load_any(DType dtype, const char* cell) {
  return dtype == DType::kFloat64 ? load_one<double>(dtype, cell) : load_one<float>(dtype, cell);
}

template <class Group>
OCCRL_DEVICE void report(const Group& group, FailureWord* failure, int64_t index, Status status) {
  if (failure && status != Status::kOk && group.lane() == 0) {
    atomic_min(failure, index * kStatuses + static_cast<int>(status));
  }
}

}  // namespace occrl::cuda
