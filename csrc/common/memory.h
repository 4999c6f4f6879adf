// Arrays for the solvers' own data, which can run to gigabytes.
#pragma once

#include <cstdint>
#include <memory>
#include <vector>

#ifdef __linux__
#include <sys/mman.h>
#endif

namespace occrl {

// Fresh memory costs a fault for each page, and scattered reads a walk of the page table. Both can
// take longer than the solve, unless the pages are large.
inline void prefer_large_pages([[maybe_unused]] void* data, [[maybe_unused]] size_t bytes) {
#ifdef MADV_HUGEPAGE
  constexpr size_t kPage = 4096, kWorthAsking = size_t{4} << 20;
  if (bytes < kWorthAsking) return;
  const size_t skipped = -reinterpret_cast<uintptr_t>(data) % kPage;
  madvise(static_cast<char*>(data) + skipped, bytes - skipped, MADV_HUGEPAGE);
#endif
}

template <class T>
struct BulkAllocator : std::allocator<T> {
  template <class U>
  struct rebind {
    using other = BulkAllocator<U>;
  };

  T* allocate(size_t count) {
    T* data = std::allocator<T>::allocate(count);
    prefer_large_pages(data, count * sizeof(T));
    return data;
  }
  template <class U>
  void construct(U* at) {
    new (at) U;
  }
};

// A vector that leaves new elements uninitialised, unless it is given a value for them.
template <class T>
using Array = std::vector<T, BulkAllocator<T>>;

// Takes over the memory of the thread's previous one, which spares small problems the allocator.
// Its contents are whatever that left.
template <class T>
struct Reused : T {
  Reused() : T(std::move(spare())) {}
  Reused(const Reused&) = delete;
  ~Reused() {
    if (this->capacity() <= kMaxKept) spare() = std::move(static_cast<T&>(*this));
  }

 private:
  static constexpr size_t kMaxKept = 1 << 14;
  static T& spare() {
    static thread_local T kept;
    return kept;
  }
};

}  // namespace occrl
