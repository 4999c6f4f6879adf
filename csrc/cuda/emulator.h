// gpu.h for the host, so that tests run the kernels' own source without a GPU.
//
// A launch throws std::runtime_error if a Span is indexed out of bounds, read before it is written,
// or shared by two threads with no barrier between; or if the threads of a group do not all reach
// the same collective. As on a GPU, shuffles and votes within a warp do not order memory.
#pragma once

#include <cstring>

#include "cuda/kernels.h"

#define OCCRL_DEVICE inline
#define OCCRL_HOST_DEVICE inline
#define OCCRL_DEVICE_TABLE static constexpr
#define OCCRL_UNROLL
#define OCCRL_CALLING_LINE __builtin_LINE()

namespace occrl::cuda {

// Few, so that small batches also make a group take several problems.
constexpr int kMaxBlocks = 6;

namespace emulator {

enum class Collective { kWarpBarrier, kWarpAny, kWarpMin, kShuffle, kBlockBarrier, kBlockAny };

struct Position {
  int thread, threads, block, blocks;
  char* shared;
};
extern Position position;
inline int64_t steps = 0;
// What a block may have, until `capacity_for` asks for more.
template <class Kernel>
inline size_t shared_limit = 48 << 10;

// Waits for the other threads of `mask`, or of the block.
uint64_t meet(Collective kind, uint32_t mask, uint64_t value, int distance, int line);
void run(const std::function<void()>& kernel, int blocks, int threads, size_t shared_bytes,
         char* workspace, size_t workspace_bytes);

}  // namespace emulator

inline int thread_index() { return emulator::position.thread; }
inline int block_threads() { return emulator::position.threads; }
inline int block_index() { return emulator::position.block; }
inline int grid_blocks() { return emulator::position.blocks; }
inline char* shared_memory() { return emulator::position.shared; }

inline void warp_barrier(uint32_t mask, int line) {
  emulator::meet(emulator::Collective::kWarpBarrier, mask, 0, 0, line);
}
inline bool warp_any(uint32_t mask, bool vote, int line) {
  return emulator::meet(emulator::Collective::kWarpAny, mask, vote, 0, line);
}
template <class T>
T warp_shuffle_xor(uint32_t mask, T value, int distance, int line) {
  uint64_t word = 0;
  std::memcpy(&word, &value, sizeof value);
  word = emulator::meet(emulator::Collective::kShuffle, mask, word, distance, line);
  std::memcpy(&value, &word, sizeof value);
  return value;
}
inline uint32_t warp_min(uint32_t value, int line) {
  return emulator::meet(emulator::Collective::kWarpMin, ~0u, value, 0, line);
}
inline void block_barrier(int line) {
  emulator::meet(emulator::Collective::kBlockBarrier, 0, 0, 0, line);
}
inline bool block_any(bool vote, int line) {
  return emulator::meet(emulator::Collective::kBlockAny, 0, vote, 0, line);
}

template <class T>
T read_input(const char* address) {
  return *reinterpret_cast<const T*>(address);
}
inline void atomic_min(FailureWord* word, FailureWord value) {
  if (value < *word) *word = value;
}
inline int lowest_bit(uint32_t bits) { return __builtin_ctz(bits); }
inline int count_bits(uint32_t bits) { return __builtin_popcount(bits); }
inline float half_to_float(uint16_t bits) { return Float16{bits}; }
// An access to element `index` of an array of `count` elements, each of `bytes` bytes.
void check_read(const void* array, size_t bytes, int index, int count);
void check_write(const void* array, size_t bytes, int index, int count);
// Counts for the first group of each block.
inline void count_step() { emulator::steps += thread_index() == 0; }
inline int64_t steps_taken() { return emulator::steps; }

template <class Kernel>
void launch(const Queue&, Kernel kernel, int blocks, int threads, size_t shared_bytes,
            char* workspace = nullptr, size_t workspace_bytes = 0) {
  // A launch that CUDA would refuse is given no blocks, which `run` reports.
  const bool fits =
      threads <= Kernel::kMaxThreads && shared_bytes <= emulator::shared_limit<Kernel>;
  emulator::run([&] { kernel.run(); }, fits ? blocks : 0, threads, shared_bytes, workspace,
                workspace_bytes);
  static_assert(sizeof(Kernel) <= 4096, "a kernel's arguments may take 4 KB");
}

// An H100's shared memory, and few multiprocessors, so that small batches can fill them.
template <class Kernel>
Capacity capacity_for(int) {
  return {2, emulator::shared_limit<Kernel> = 227 << 10};
}

template <class Kernel>
std::string unsupported_reason(int) {
  return "";
}

}  // namespace occrl::cuda
