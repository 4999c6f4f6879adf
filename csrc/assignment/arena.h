// Scratch memory that a thread reuses from one problem to the next.
#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <utility>

namespace occrl {

class Arena {
 public:
  Arena() {}
  Arena(const Arena&) = delete;
  ~Arena() {
    if (heap_.bytes && heap_.bytes <= kMaxSpare && heap_.bytes > spare().bytes) {
      spare() = std::move(heap_);
    }
  }

  // Uninitialised room for `count` values. It replaces whatever the arena held.
  template <class T>
  T* hold(size_t count) {
    const size_t bytes = count * sizeof(T);
    if (bytes <= sizeof small_) return reinterpret_cast<T*>(small_);
    if (bytes > heap_.bytes) {
      heap_ = {};
      heap_ = bytes <= spare().bytes
                  ? std::exchange(spare(), {})
                  : Block{std::unique_ptr<char[]>(new char[bytes + kAlignment]), bytes};
    }
    char* data = heap_.data.get();
    return reinterpret_cast<T*>(data + -reinterpret_cast<uintptr_t>(data) % kAlignment);
  }

 private:
  static constexpr size_t kAlignment = 64;
  static constexpr size_t kMaxSpare = size_t{16} << 20;

  struct Block {
    std::unique_ptr<char[]> data;
    size_t bytes = 0;
  };

  // Each thread keeps one block between calls. The allocator would hand it back to the system, and
  // the page faults of a fresh one take as long as solving DETR's problems does.
  static Block& spare() {
    static thread_local Block block;
    return block;
  }

  alignas(kAlignment) char small_[2048];  // spares a tiny problem the allocator
  Block heap_;
};

}  // namespace occrl
