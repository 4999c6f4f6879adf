// Runs a grid on one host thread: blocks in turn, and each thread of a block as a fiber.
#include "cuda/emulator.h"

#include <ucontext.h>

#include <algorithm>
#include <cstdio>
#include <memory>
#include <stdexcept>

namespace occrl::cuda {
namespace emulator {

Position position;

namespace {

constexpr size_t kStackBytes = 128 << 10, kWordBytes = 4;

// The compiler's own jumps take nanoseconds, where swapcontext makes a system call.
using Context = void* [5];
#define OCCRL_JUMPS __attribute__((noinline, no_sanitize("address", "undefined")))
OCCRL_JUMPS void resume(Context target) { __builtin_longjmp(target, 1); }
OCCRL_JUMPS void switch_context(Context current, Context target) {
  if (!__builtin_setjmp(current)) resume(target);
}

struct Fiber {
  Context context;
  // The collective that it waits at.
  bool waiting;
  Collective kind;
  uint32_t mask;
  int distance, line;
  uint64_t given, result;
  // Its last warp barrier: when, and between which threads of the grid.
  uint32_t barrier_time;
  int barrier_first, barrier_last;
  std::unique_ptr<char[]> stack{new char[kStackBytes]};
};

// Some threads of the grid, from `first` to `last`, and when the latest of them came.
struct Access {
  int first = -1, last = -1;
  uint32_t time = 0;
};

// The history of each word of some memory.
struct Region {
  struct Word {
    Access write, reads;
  };
  const char* begin;
  std::vector<Word> words;
};

struct Machine {
  Context host;
  std::vector<std::unique_ptr<Fiber>> fibers;
  const std::function<void()>* kernel;
  // A stack, so that one warp runs as far ahead of the others as it can.
  std::vector<int> ready;
  bool descending;
  int finished, at_block_collective;
  uint32_t at_warp_collective[32];
  uint32_t clock, block_barrier_time;
  Region shared, workspace;
  char error[200];
} machine;

Fiber& fiber(int thread) { return *machine.fibers[thread]; }
int grid_thread(int thread) { return position.block * position.threads + thread; }

[[noreturn]] OCCRL_JUMPS void fail(const char* what, int detail, int other) {
  char text[120];
  std::snprintf(text, sizeof text, what, detail, other);
  std::snprintf(machine.error, sizeof machine.error, "emulator: %s (block %d, thread %d)", text,
                position.block, position.thread);
  resume(machine.host);
  __builtin_trap();
}

void run_next(Context current) {
  if (machine.ready.empty()) {
    if (machine.finished == position.threads) return switch_context(current, machine.host);
    int stuck = 0;
    while (!fiber(stuck).waiting) ++stuck;
    fail("divergence: thread %d waits for ever at line %d", stuck, fiber(stuck).line);
  }
  position.thread = machine.ready.back();
  machine.ready.pop_back();
  if (void** target = fiber(position.thread).context; target != current) {
    switch_context(current, target);
  }
}

void fiber_main() {
  Fiber& self = *machine.fibers.back();
  switch_context(self.context, machine.host);
  for (;;) {
    (*machine.kernel)();
    ++machine.finished;
    run_next(self.context);
  }
}

OCCRL_JUMPS void enter(const ucontext_t* context) {
  if (!__builtin_setjmp(machine.host)) setcontext(context);
}

void add_fiber() {
  ucontext_t context;
  getcontext(&context);
  context.uc_stack = {};
  context.uc_stack.ss_sp = machine.fibers.emplace_back(new Fiber{})->stack.get();
  context.uc_stack.ss_size = kStackBytes;
  makecontext(&context, fiber_main, 0);
  enter(&context);
}

// Lanes run in one order, and next time in the other.
void make_ready(int first, int last) {
  machine.descending = !machine.descending;
  for (int k = first; k <= last; ++k) {
    fiber(k).waiting = false;
    machine.ready.push_back(machine.descending ? k : first + last - k);
  }
}

// Threads `first` to `last` have all arrived, and `self` was the last of them.
void complete(const Fiber& self, int first, int last) {
  uint64_t least = UINT64_MAX, most = 0;
  for (int k = first; k <= last; ++k) {
    const Fiber& other = fiber(k);
    if (other.kind != self.kind || other.line != self.line || other.mask != self.mask) {
      fail("divergence: one group waits at lines %d and %d", self.line, other.line);
    }
    least = std::min(least, other.given), most = std::max(most, other.given);
  }
  ++machine.clock;
  if (self.kind >= Collective::kBlockBarrier) machine.block_barrier_time = machine.clock;
  for (int k = first; k <= last; ++k) {
    Fiber& other = fiber(k);
    other.result = self.kind == Collective::kWarpMin ? least : most;
    if (self.kind == Collective::kShuffle) {
      const int source = k ^ other.distance;
      if (source < first || source > last) fail("thread %d shuffles from %d", k, source);
      other.result = fiber(source).given;
    } else if (self.kind == Collective::kWarpBarrier) {
      other.barrier_time = machine.clock;
      other.barrier_first = grid_thread(first), other.barrier_last = grid_thread(last);
    }
  }
  make_ready(first, last);
}

// Whether `access` is the running thread's own, or a barrier has come between the two.
bool is_ordered(const Access& access, int me) {
  if (access.first < 0 || (access.first == me && access.last == me)) return true;
  if (access.time < machine.block_barrier_time) return access.first >= grid_thread(0);
  const Fiber& self = fiber(position.thread);
  return access.time < self.barrier_time && access.first >= self.barrier_first &&
         access.last <= self.barrier_last;
}

Region::Word* history(const void* array, size_t bytes, int index, int count) {
  if (index < 0 || index >= count) fail("index %d is outside an array of %d", index, count);
  const uintptr_t address = reinterpret_cast<uintptr_t>(array) + index * bytes;
  for (Region* region : {&machine.shared, &machine.workspace}) {
    const size_t word = (address - reinterpret_cast<uintptr_t>(region->begin)) / kWordBytes;
    if (word + bytes / kWordBytes <= region->words.size()) return &region->words[word];
  }
  fail("element %d of %d lies outside the launch's memory", index, count);
}

void run_block(size_t shared_bytes) {
  const std::unique_ptr<char[]> shared(new char[shared_bytes]);
  machine.shared.begin = position.shared = shared.get();
  machine.shared.words.assign(shared_bytes / kWordBytes, {});
  machine.finished = machine.at_block_collective = 0;
  std::fill_n(machine.at_warp_collective, 32, 0);
  machine.block_barrier_time = 0;
  for (int thread = 0; thread < position.threads; ++thread) fiber(thread).barrier_time = 0;
  make_ready(0, position.threads - 1);
  run_next(machine.host);
}

}  // namespace

uint64_t meet(Collective kind, uint32_t mask, uint64_t value, int distance, int line) {
  const int thread = position.thread;
  Fiber& self = fiber(thread);
  self.waiting = true, self.kind = kind, self.mask = mask;
  self.given = value, self.distance = distance, self.line = line;
  if (kind >= Collective::kBlockBarrier) {
    if (++machine.at_block_collective == position.threads) {
      machine.at_block_collective = 0;
      complete(self, 0, position.threads - 1);
    }
  } else {
    const int lane = thread % 32, base = thread - lane;
    if (!(mask >> lane & 1)) fail("lane %d is not in the mask at line %d", lane, line);
    uint32_t& arrived = machine.at_warp_collective[thread / 32];
    if (((arrived |= 1u << lane) & mask) == mask) {
      arrived &= ~mask;
      complete(self, base + __builtin_ctz(mask), base + 31 - __builtin_clz(mask));
    }
  }
  run_next(self.context);
  return self.result;
}

void run(const std::function<void()>& kernel, int blocks, int threads, size_t shared_bytes,
         char* workspace, size_t workspace_bytes) {
  if (blocks < 1 || threads < 1 || threads % 32 != 0) {
    throw std::runtime_error("emulator: invalid launch configuration");
  }
  while (static_cast<int>(machine.fibers.size()) < threads) add_fiber();
  machine.kernel = &kernel;
  machine.error[0] = 0;
  machine.clock = 0;
  machine.workspace = {workspace, std::vector<Region::Word>(workspace_bytes / kWordBytes)};
  position.threads = threads, position.blocks = blocks;
  for (position.block = 0; position.block < blocks; ++position.block) {
    run_block(shared_bytes);
    if (machine.error[0]) {
      machine.fibers.clear(), machine.ready.clear();
      throw std::runtime_error(machine.error);
    }
  }
}

}  // namespace emulator

using namespace emulator;

void check_read(const void* array, size_t bytes, int index, int count) {
  Region::Word* word = history(array, bytes, index, count);
  const int me = grid_thread(position.thread);
  for (const auto* end = word + bytes / kWordBytes; word < end; ++word) {
    if (word->write.first < 0) fail("element %d of %d is read but unwritten", index, count);
    if (!is_ordered(word->write, me)) fail("race: read after write of %d of %d", index, count);
    Access& reads = word->reads;
    if (is_ordered(reads, me)) reads.first = reads.last = me;
    reads = {std::min(reads.first, me), std::max(reads.last, me), machine.clock};
  }
}

void check_write(const void* array, size_t bytes, int index, int count) {
  Region::Word* word = history(array, bytes, index, count);
  const int me = grid_thread(position.thread);
  for (const auto* end = word + bytes / kWordBytes; word < end; ++word) {
    if (!is_ordered(word->write, me)) fail("race: write after write of %d of %d", index, count);
    if (!is_ordered(word->reads, me)) fail("race: write after read of %d of %d", index, count);
    *word = {{me, me, machine.clock}, {}};
  }
}

}  // namespace occrl::cuda
