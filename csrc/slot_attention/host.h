// What the passes ask of the process that they run in: its threads, and its memory pages.
#pragma once

#include <cstddef>
#include <functional>

#include "common/threads.h"

namespace occrl {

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
