// What the passes ask of the process that they run in: its threads, memory pages and rounding.
#pragma once

#include <cstddef>
#include <functional>

#include "common/threads.h"

#ifdef __SSE__
#include <xmmintrin.h>
#endif

namespace occrl {

// Sharp attention has many tiny weights, and x86 processors can take a hundred times as long over a
// product that is subnormal.
class FlushSubnormals {
#ifdef __SSE__
 public:
  FlushSubnormals() { _mm_setcsr(saved_ | _MM_FLUSH_ZERO_ON); }
  ~FlushSubnormals() { _mm_setcsr(saved_); }

 private:
  const unsigned saved_ = _mm_getcsr();
#endif
};

// Runs `work` on up to `threads` threads, the caller among them.
//
// The passes run between torch's ops, after each of which its OpenMP workers spin for milliseconds.
// Our own pool would have to fight them for the cores, so this borrows those very workers where it
// can. It links no runtime, and a forked child, in which GNU OpenMP hangs, uses our pool.
void run_on_torch_threads(int threads, Interrupt& interrupt, const std::function<void()>& work);

// For a large array that is about to be written for the first time. With small pages, the faults
// can take longer than computing its contents.
void prefer_huge_pages(void* data, size_t bytes);

}  // namespace occrl
