// Scratch memory that a thread reuses from one problem to the next.
#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>

namespace occrl {

class Arena {
 public:
  // Uninitialised room for `count` values. It replaces whatever the arena held.
  template <class T>
  T* hold(size_t count) {
    const size_t bytes = count * sizeof(T);
    if (bytes > capacity_) {
      heap_.reset();
      heap_.reset(new char[bytes + kAlignment]);
      data_ = heap_.get() + -reinterpret_cast<uintptr_t>(heap_.get()) % kAlignment;
      capacity_ = bytes;
    }
    return reinterpret_cast<T*>(data_);
  }

 private:
  static constexpr size_t kAlignment = 64;

  alignas(kAlignment) char small_[2048];  // spares one tiny problem a call to the allocator
  std::unique_ptr<char[]> heap_;
  char* data_ = small_;
  size_t capacity_ = sizeof small_;
};

}  // namespace occrl
