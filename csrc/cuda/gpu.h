// Everything that only a GPU can run. emulator.h has the same names for the host.
#pragma once

#include <cuda_fp16.h>
#include <cuda_runtime.h>

#include <map>
#include <mutex>
#include <stdexcept>

#include "cuda/kernels.h"

#define OCCRL_DEVICE __device__ __forceinline__
#define OCCRL_HOST_DEVICE __host__ __device__ __forceinline__
#define OCCRL_DEVICE_TABLE static __device__ constexpr
#define OCCRL_UNROLL _Pragma("unroll")
#define OCCRL_CALLING_LINE 0

namespace occrl::cuda {

constexpr int kMaxBlocks = 1 << 20;

OCCRL_DEVICE int thread_index() { return threadIdx.x; }
OCCRL_DEVICE int block_threads() { return blockDim.x; }
OCCRL_DEVICE int block_index() { return blockIdx.x; }
OCCRL_DEVICE int grid_blocks() { return gridDim.x; }
OCCRL_DEVICE char* shared_memory() {
  extern __shared__ __align__(16) char memory[];
  return memory;
}

OCCRL_DEVICE void warp_barrier(uint32_t mask, int) { __syncwarp(mask); }
OCCRL_DEVICE bool warp_any(uint32_t mask, bool vote, int) { return __any_sync(mask, vote); }
template <class T>
OCCRL_DEVICE T warp_shuffle_xor(uint32_t mask, T value, int distance, int) {
  return __shfl_xor_sync(mask, value, distance);
}
OCCRL_DEVICE uint32_t warp_min(uint32_t value, int) {
#if __CUDA_ARCH__ >= 800
  return __reduce_min_sync(~0u, value);
#else
  for (int distance = 16; distance > 0; distance /= 2) {
    value = min(value, __shfl_xor_sync(~0u, value, distance));
  }
  return value;
#endif
}
OCCRL_DEVICE void block_barrier(int) { __syncthreads(); }
OCCRL_DEVICE bool block_any(bool vote, int) { return __syncthreads_or(vote); }

// Global memory that no thread writes during the launch.
template <class T>
OCCRL_DEVICE T read_input(const char* address) {
  return __ldg(reinterpret_cast<const T*>(address));
}
OCCRL_DEVICE void atomic_min(FailureWord* word, FailureWord value) { atomicMin(word, value); }
OCCRL_DEVICE int lowest_bit(uint32_t bits) { return __ffs(bits) - 1; }
OCCRL_DEVICE int count_bits(uint32_t bits) { return __popc(bits); }
OCCRL_DEVICE float half_to_float(uint16_t bits) { return __half2float(__ushort_as_half(bits)); }
OCCRL_DEVICE void check_read(const void*, size_t, int, int) {}
OCCRL_DEVICE void check_write(const void*, size_t, int, int) {}
OCCRL_DEVICE void count_step() {}
inline int64_t steps_taken() { return 0; }

template <class Kernel>
__global__ void __launch_bounds__(Kernel::kMaxThreads, 1)
    run_kernel(const __grid_constant__ Kernel kernel) {
  kernel.run();
}

inline void check(cudaError_t error) {
  if (error == cudaSuccess) return;
  cudaGetLastError();
  throw std::runtime_error(std::string("CUDA error in occrl: ") + cudaGetErrorString(error));
}

// The queue's device is torch's current one, here and in the functions below. It is still set,
// because a new thread has no context yet.
template <class Kernel>
void launch(const Queue& queue, Kernel kernel, int blocks, int threads, size_t shared_bytes,
            char* /* workspace */ = nullptr, size_t /* workspace_bytes */ = 0) {
  void* arguments[] = {&kernel};
  check(cudaSetDevice(queue.device));
  check(cudaLaunchKernel(reinterpret_cast<const void*>(&run_kernel<Kernel>), dim3(blocks),
                         dim3(threads), arguments, shared_bytes,
                         static_cast<cudaStream_t>(queue.stream)));
}

// Lets Kernel have all the shared memory that a block can. That is asked of CUDA once for each
// device, by calls that queue no work and so are allowed while a graph is being captured. It is
// static, because each library that holds the kernels must ask for its own.
template <class Kernel>
static Capacity capacity_for(int device) {
  static std::mutex mutex;
  static std::map<int, Capacity> known;
  const std::lock_guard<std::mutex> lock(mutex);
  if (const auto found = known.find(device); found != known.end()) return found->second;
  int multiprocessors, bytes;
  cudaFuncAttributes attributes;
  check(cudaSetDevice(device));
  check(cudaDeviceGetAttribute(&multiprocessors, cudaDevAttrMultiProcessorCount, device));
  check(cudaDeviceGetAttribute(&bytes, cudaDevAttrMaxSharedMemoryPerBlockOptin, device));
  check(cudaFuncGetAttributes(&attributes, run_kernel<Kernel>));
  bytes -= static_cast<int>(attributes.sharedSizeBytes);
  check(
      cudaFuncSetAttribute(run_kernel<Kernel>, cudaFuncAttributeMaxDynamicSharedMemorySize, bytes));
  return known[device] = {multiprocessors, static_cast<size_t>(bytes)};
}

// A driver that is too old fails the first call, and a GPU that is too old the second.
template <class Kernel>
std::string unsupported_reason(int device) {
  cudaFuncAttributes attributes;
  cudaError_t error = cudaSetDevice(device);
  if (error == cudaSuccess) error = cudaFuncGetAttributes(&attributes, run_kernel<Kernel>);
  cudaGetLastError();
  return error == cudaSuccess ? "" : cudaGetErrorString(error);
}

}  // namespace occrl::cuda
