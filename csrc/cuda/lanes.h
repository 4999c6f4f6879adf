// Lane groups: the threads that solve one problem together, and the memory that they share.
//
// A group is part of a warp, a warp, or a block. Every lane must make the same calls to its group.
// Only `barrier` orders memory.
#pragma once

#include <algorithm>
#include <cmath>
#include <functional>
#include <limits>

#ifdef __CUDACC__
#include "cuda/gpu.h"
#else
#include "cuda/emulator.h"
#endif

namespace occrl::cuda {

template <class Real>
constexpr Real kInf = std::numeric_limits<Real>::infinity();

// By value, because device code cannot refer to the host's constants.
template <class T>
constexpr T lesser(T a, T b) {
  return b < a ? b : a;
}
template <class T>
constexpr T greater(T a, T b) {
  return a < b ? b : a;
}
template <class T>
constexpr T divide_up(T count, T unit) {
  return (count + unit - 1) / unit;
}

template <class To, class From>
OCCRL_DEVICE To bits_as(From from) {
  static_assert(sizeof(To) == sizeof(From));
  To to;
  memcpy(&to, &from, sizeof to);
  return to;
}

// An array in a group's memory. Reads and writes are told apart for the emulator's checks.
template <class T>
struct Span {
  static_assert(sizeof(T) % 4 == 0, "the emulator follows whole words");
  T* data;
  int size;

  OCCRL_DEVICE T operator[](int index) const {
    check_read(data, sizeof(T), index, size);
    return data[index];
  }
  OCCRL_DEVICE void set(int index, T value) const {
    check_write(data, sizeof(T), index, size);
    data[index] = value;
  }
};

// Lays arrays out in a group's memory. With no memory, it only measures them. A flag tells the
// two apart, because after a test for null nvcc no longer knows that a pointer is to shared memory.
struct Arena {
  char* base = nullptr;
  bool has_memory = false;
  size_t used = 0;

  template <class T>
  OCCRL_HOST_DEVICE Span<T> take(int count) {
    const size_t start = used;
    used += divide_up<size_t>(count * sizeof(T), 8) * 8;
    return {has_memory ? reinterpret_cast<T*>(base + start) : nullptr, count};
  }
};

// A candidate in a search for the least value, which is never NaN. The lower tag wins a tie.
template <class Real>
struct alignas(2 * sizeof(Real)) Tagged {
  Real value = kInf<Real>;
  uint32_t tag = ~0u;

  OCCRL_DEVICE void offer(Real other_value, uint32_t other_tag) {
    const bool wins = (other_value < value) | ((other_value == value) & (other_tag < tag));
    value = wins ? other_value : value;
    tag = wins ? other_tag : tag;
  }
};

template <int kLanes>
class Warp {
 public:
  static constexpr int kMaxThreads = 128;
  static constexpr size_t kSharedBytes = 0;
  static constexpr int per_block(int threads) { return threads / kLanes; }

  OCCRL_DEVICE int lane() const { return thread_index() & (kLanes - 1); }
  OCCRL_DEVICE int size() const { return kLanes; }
  OCCRL_DEVICE int index_in_block() const { return thread_index() / kLanes; }

  OCCRL_DEVICE void barrier(int line = OCCRL_CALLING_LINE) const { warp_barrier(mask(), line); }
  OCCRL_DEVICE bool any(bool vote, int line = OCCRL_CALLING_LINE) const {
    return warp_any(mask(), vote, line);
  }

  // Zero is neutral for `combine`. Every lane combines the same pairs, so all get the same
  // rounding.
  template <class T, class Combine>
  OCCRL_DEVICE T fold(T value, Combine combine, int line = OCCRL_CALLING_LINE) const {
    OCCRL_UNROLL
    for (int distance = kLanes / 2; distance > 0; distance /= 2) {
      value = combine(value, warp_shuffle_xor(mask(), value, distance, line));
    }
    return value;
  }
  OCCRL_DEVICE double sum(double value, int line = OCCRL_CALLING_LINE) const {
    return fold(value, std::plus<double>(), line);
  }

  template <class Real>
  OCCRL_DEVICE Tagged<Real> least(Tagged<Real> mine, int line = OCCRL_CALLING_LINE) const {
    if constexpr (kLanes == 32) {
      const Real value = least_value(mine.value, line);
      return {value, warp_min(mine.value == value ? mine.tag : ~0u, line)};
    } else {
      OCCRL_UNROLL
      for (int distance = kLanes / 2; distance > 0; distance /= 2) {
        const Real value = warp_shuffle_xor(mask(), mine.value, distance, line);
        mine.offer(value, warp_shuffle_xor(mask(), mine.tag, distance, line));
      }
      return mine;
    }
  }

 private:
  OCCRL_DEVICE uint32_t mask() const {
    return ~0u >> (32 - kLanes) << (thread_index() & (32 - kLanes));
  }

  // The hardware finds the least of 32 integers in one instruction. Floats sort as their bits do,
  // once the sign bit is flipped and, for negative ones, all the others.
  static OCCRL_DEVICE float least_value(float value, int line) {
    constexpr uint32_t kSign = 1u << 31;
    const auto bits = bits_as<uint32_t>(value);
    const uint32_t key = warp_min(bits & kSign ? ~bits : bits | kSign, line);
    return bits_as<float>(key & kSign ? key ^ kSign : ~key);
  }
  static OCCRL_DEVICE double least_value(double value, int line) {
    constexpr uint64_t kSign = uint64_t{1} << 63;
    const auto bits = bits_as<uint64_t>(value);
    const uint64_t mine = bits & kSign ? ~bits : bits | kSign;
    const uint32_t high = warp_min(static_cast<uint32_t>(mine >> 32), line);
    const uint32_t low = warp_min(mine >> 32 == high ? static_cast<uint32_t>(mine) : ~0u, line);
    const uint64_t key = uint64_t{high} << 32 | low;
    return bits_as<double>(key & kSign ? key ^ kSign : ~key);
  }
};

class Block {
 public:
  static constexpr int kMaxThreads = 512, kMaxWarps = kMaxThreads / 32;
  static constexpr size_t kSharedBytes = 2 * kMaxWarps * sizeof(Tagged<double>);
  static constexpr int per_block(int) { return 1; }

  OCCRL_DEVICE int lane() const { return thread_index(); }
  OCCRL_DEVICE int size() const { return block_threads(); }
  OCCRL_DEVICE int index_in_block() const { return 0; }

  OCCRL_DEVICE void barrier(int line = OCCRL_CALLING_LINE) const { block_barrier(line); }
  OCCRL_DEVICE bool any(bool vote, int line = OCCRL_CALLING_LINE) const {
    return block_any(vote, line);
  }

  template <class T, class Combine>
  OCCRL_DEVICE T fold(T value, Combine combine, int line = OCCRL_CALLING_LINE) {
    const Warp<32> warp;
    return warp.fold(exchange(warp.fold(value, combine, line), T{}, line), combine, line);
  }
  OCCRL_DEVICE double sum(double value, int line = OCCRL_CALLING_LINE) {
    return fold(value, std::plus<double>(), line);
  }

  template <class Real>
  OCCRL_DEVICE Tagged<Real> least(Tagged<Real> mine, int line = OCCRL_CALLING_LINE) {
    const Warp<32> warp;
    return warp.least(exchange(warp.least(mine, line), {}, line), line);
  }

 private:
  // Gives lane w of every warp the value of warp w. Two buffers take turns, so that one barrier for
  // each call is enough.
  template <class T>
  OCCRL_DEVICE T exchange(T value, T neutral, int line) {
    buffer_ = kSharedBytes / 2 - buffer_;
    const Span<T> values{reinterpret_cast<T*>(shared_memory() + buffer_), size() >> 5};
    const int in_warp = lane() & 31;
    if (in_warp == 0) values.set(lane() >> 5, value);
    barrier(line);
    return in_warp < values.size ? values[in_warp] : neutral;
  }

  int buffer_ = 0;
};

template <class Group, class Real>
OCCRL_DEVICE Real greatest(Group& group, Real value, int line = OCCRL_CALLING_LINE) {
  return -group.least(Tagged<Real>{-value, 0}, line).value;
}

// Calls `visit` on this lane's share of 0 to count - 1.
template <class Group, class Visit>
OCCRL_DEVICE void for_each(const Group& group, int count, Visit visit) {
  for (int index = group.lane(); index < count; index += group.size()) visit(index);
}

}  // namespace occrl::cuda
