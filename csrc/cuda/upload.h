// Sends small tables to the device as a kernel's arguments. Unlike a copy from pageable memory,
// that never waits, and a CUDA graph keeps the values.
#pragma once

#include <cstring>

#include "cuda/lanes.h"

namespace occrl::cuda {

struct Upload {
  static constexpr int kMaxThreads = 128, kMaxWords = 500;
  int64_t words[kMaxWords];
  int64_t* target;
  int count;

  OCCRL_DEVICE void run() const {
    for_each(Block(), count, [this](int index) { target[index] = words[index]; });
  }
};

// Returns the copy's address. `bytes` is a multiple of 8.
inline char* upload(const Queue& queue, const void* source, size_t bytes) {
  char* target = queue.allocate(bytes);
  Upload kernel{};
  for (size_t done = 0; done < bytes; done += sizeof kernel.words) {
    const size_t size = std::min(bytes - done, sizeof kernel.words);
    std::memcpy(kernel.words, static_cast<const char*>(source) + done, size);
    kernel.target = reinterpret_cast<int64_t*>(target + done);
    kernel.count = static_cast<int>(size / 8);
    launch(queue, kernel, 1, Upload::kMaxThreads, 0);
  }
  return target;
}

}  // namespace occrl::cuda
