#include "slot_attention/host.h"

#include <cstdint>
#include <exception>
#include <mutex>

#ifdef __linux__
#include <dlfcn.h>
#include <pthread.h>
#include <sys/mman.h>
#endif

namespace occrl {
namespace {

// What `#pragma omp parallel` compiles to. The runtimes of GNU, LLVM and Intel all export it.
using ParallelRegion = void (*)(void (*body)(void*), void* argument, unsigned threads,
                                unsigned flags);

#ifdef __linux__
bool is_forked = [] {
  pthread_atfork(nullptr, nullptr, [] { is_forked = true; });
  return false;
}();

ParallelRegion loaded_openmp() {
  static const auto found = reinterpret_cast<ParallelRegion>(dlsym(RTLD_DEFAULT, "GOMP_parallel"));
  return is_forked ? nullptr : found;
}
#else
ParallelRegion loaded_openmp() { return nullptr; }
#endif

// An exception may not leave a parallel region.
struct Region {
  const std::function<void()>& work;
  std::mutex mutex{};
  std::exception_ptr error{};

  static void perform(void* self) {
    Region& region = *static_cast<Region*>(self);
    try {
      region.work();
    } catch (const std::exception&) {
      const std::lock_guard lock(region.mutex);
      region.error = std::current_exception();
    }
  }
};

}  // namespace

void run_on_torch_threads(int threads, Interrupt& interrupt, const std::function<void()>& work) {
  const ParallelRegion parallel = threads > 1 ? loaded_openmp() : nullptr;
  if (!parallel) return run_with_helpers(threads - 1, interrupt, work);
  Region region{work};
  parallel(Region::perform, &region, threads, 0);
  if (region.error) std::rethrow_exception(region.error);
}

void prefer_huge_pages([[maybe_unused]] void* data, [[maybe_unused]] size_t bytes) {
#ifdef MADV_HUGEPAGE
  // Smaller arrays are mostly memory that the allocator has used before.
  constexpr uintptr_t kHugePage = 2 << 20, kLarge = 4 * kHugePage;
  if (!data || bytes < kLarge) return;
  const uintptr_t start = reinterpret_cast<uintptr_t>(data);
  const uintptr_t first = (start + kHugePage - 1) & -kHugePage, end = (start + bytes) & -kHugePage;
  madvise(reinterpret_cast<void*>(first), end - first, MADV_HUGEPAGE);
#endif
}

}  // namespace occrl
