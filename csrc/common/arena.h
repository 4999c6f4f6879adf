// Scratch memory that a thread reuses from one problem to the next.
#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <utility>

#include "common/memory.h"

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
      prefer_large_pages(heap_.data.get(), bytes);
    }
    char* data = heap_.data.get();
    return reinterpret_cast<T*>(data + -reinterpret_cast<uintptr_t>(data) % kAlignment);
  }

  // carve(array, count, array, count, ...) points each array at room of its own, in one `hold`.
  // Arrays start at a multiple of a vector's size as long as those before them fill whole vectors.
  template <class... Parts>
  void carve(Parts&&... parts) {
    place(hold<char>(measure(parts...)), parts...);
  }

 private:
  static size_t measure() { return 0; }
  template <class T, class... Rest>
  static size_t measure(T*&, size_t count, Rest&... rest) {
    return (count * sizeof(T) + 7) / 8 * 8 + measure(rest...);
  }
  static void place(char*) {}
  template <class T, class... Rest>
  static void place(char* memory, T*& array, size_t count, Rest&... rest) {
    array = reinterpret_cast<T*>(memory);
    place(memory + measure(array, count), rest...);
  }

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
