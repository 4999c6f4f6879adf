// A small fork-safe thread pool, and the means to abandon work on Ctrl-C.
#pragma once

#include <algorithm>
#include <atomic>
#include <chrono>
#include <cstdint>
#include <functional>
#include <thread>

#include "common/batch.h"

namespace occrl {

// Tells every thread of a call that the user wants it to end.
class Interrupt {
 public:
  // `poll` runs only on the constructing thread, and at most 20 times a second.
  explicit Interrupt(bool (*poll)() = nullptr) : poll_(poll) {}

  // Costs a reading of the clock: call it every 10 microseconds to 10 milliseconds.
  bool requested();
  bool seen() const { return seen_.load(std::memory_order_relaxed); }

 private:
  bool (*poll_)();
  std::thread::id owner_ = std::this_thread::get_id();
  std::chrono::steady_clock::time_point next_poll_{};
  std::atomic<bool> seen_{false};
};

// Asks an Interrupt about once in a millisecond of work, which is counted in cells read.
class InterruptCheck {
 public:
  explicit InterruptCheck(Interrupt& interrupt) : interrupt_(interrupt) {}

  bool interrupted_after(int64_t cells) {
    if ((cells_ += cells) < kCellsBetweenPolls) return false;
    if (interrupt_.requested()) return true;  // and again at every later call
    cells_ = 0;
    return false;
  }
  bool interrupted() const { return interrupt_.seen(); }

 private:
  static constexpr int64_t kCellsBetweenPolls = 1 << 18;
  Interrupt& interrupt_;
  int64_t cells_ = 0;
};

struct Range {
  int64_t begin, end;
};

// Hands out [0, count) in ascending ranges of `size`, until they run out or the user interrupts.
class Chunks {
 public:
  Chunks(int64_t count, int64_t size, Interrupt& interrupt)
      : count_(count), size_(size), interrupt_(interrupt) {}

  bool next(Range& range) {
    range.begin = next_.fetch_add(size_, std::memory_order_relaxed);
    if (range.begin >= count_) return false;
    range.end = std::min(range.begin + size_, count_);
    return range.begin == 0 || !interrupt_.requested();
  }

 private:
  const int64_t count_, size_;
  Interrupt& interrupt_;
  std::atomic<int64_t> next_{0};
};

// The processors that this process may run on.
int available_processors();

// Runs `work` on the calling thread, and on up to `helpers` others if they wake before it ends.
// An exception from any of them is rethrown here.
void run_with_helpers(int helpers, Interrupt& interrupt, const std::function<void()>& work);

// Shares `count` items between at most `threads` threads (0: all processors). Each thread calls
// `work(chunks)` once, sets up its scratch memory, and loops `for (Range r; chunks.next(r);)`.
// A chunk should take 20 microseconds or more; a single chunk stays on the calling thread.
template <class Work>
void parallel_chunks(int64_t count, int64_t chunk_size, int threads, Interrupt& interrupt,
                     Work&& work) {
  chunk_size = std::max<int64_t>(chunk_size, 1);
  Chunks chunks(count, chunk_size, interrupt);
  if (count <= chunk_size || threads == 1) return work(chunks);
  const int64_t useful = (count + chunk_size - 1) / chunk_size;
  const int64_t team = std::min<int64_t>(threads > 0 ? threads : available_processors(), useful);
  run_with_helpers(static_cast<int>(team - 1), interrupt, [&] { work(chunks); });
}

// Each thread calls `prepare()` for a function that solves a problem and gives its status. Chunks
// go out in order and are finished, so stopping at a failure still finds the first.
template <class Prepare>
void parallel_problems(int64_t count, int64_t chunk_size, int threads, Interrupt& interrupt,
                       FirstFailure& failure, Prepare prepare) {
  parallel_chunks(count, chunk_size, threads, interrupt, [&](Chunks& chunks) {
    auto solve = prepare();
    for (Range range; !failure.any() && chunks.next(range);) {
      for (int64_t index = range.begin; index < range.end; ++index) {
        const Status status = solve(index);
        if (status != Status::kOk) failure.record(index, status);
      }
    }
  });
}

}  // namespace occrl
