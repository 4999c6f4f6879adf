// Vectors of the instruction set being compiled for: 64 bytes with AVX-512, 32 with AVX2, or 16.
//
// They are the compiler's own vector types, so arithmetic, comparisons, `mask ? a : b` and `v[i]`
// work on them directly. Only what the language lacks is defined here.
#pragma once

#include <algorithm>
#include <cstdint>
#include <cstring>
#include <limits>
#include <type_traits>
#include <utility>

#ifdef __AVX2__
#include <immintrin.h>
#ifdef __AVX512F__
#define OCCRL_64_BYTES
#else
#define OCCRL_32_BYTES
#endif
#elif defined(__SSE2__)
#include <emmintrin.h>
#define OCCRL_SSE2
#elif defined(__aarch64__)
#include <arm_neon.h>
#endif

// Instrumenting every inlined copy would take the compiler minutes.
#ifdef __SANITIZE_ADDRESS__
#define OCCRL_INLINE inline
#else
#define OCCRL_INLINE inline __attribute__((always_inline))
#endif

namespace occrl::OCCRL_ISA {

#if defined(OCCRL_64_BYTES)
constexpr int kVectorBytes = 64;
#elif defined(OCCRL_32_BYTES)
constexpr int kVectorBytes = 32;
#else
constexpr int kVectorBytes = 16;
#endif

template <class T>
struct VectorOf {
  typedef T type __attribute__((vector_size(kVectorBytes)));
};
template <class T>
using Vec = typename VectorOf<T>::type;
template <class T>
constexpr int kLanes = kVectorBytes / sizeof(T);
template <class T>
constexpr T kInf = std::numeric_limits<T>::infinity();

// The integer as wide as T, and a vector of them. Comparisons give such vectors, of 0 and -1.
template <class T>
using IntOf = std::conditional_t<sizeof(T) == 4, int32_t, int64_t>;
template <class T>
using Mask = Vec<IntOf<T>>;
template <class V>
using LaneOf = std::decay_t<decltype(std::declval<V>()[0])>;

template <class T>
OCCRL_INLINE Vec<T> splat(T value) {
  return value - Vec<T>{};
}

// 0, 1, 2, ...
template <class T>
OCCRL_INLINE Vec<T> iota() {
  Vec<T> v{};
  for (int lane = 0; lane < kLanes<T>; ++lane) v[lane] = static_cast<T>(lane);
  return v;
}

template <class T>
OCCRL_INLINE Vec<T> load(const T* address) {
  Vec<T> v;
  std::memcpy(&v, address, sizeof v);
  return v;
}

template <class T>
OCCRL_INLINE void store(T* address, Vec<T> v) {
  typedef T Unaligned __attribute__((vector_size(kVectorBytes), aligned(alignof(T))));
  *reinterpret_cast<Unaligned*>(address) = v;
}

// The first `count` elements and then zeros. Memory beyond them is not touched.
template <class T>
OCCRL_INLINE Vec<T> load_first(const T* address, int count) {
#ifdef OCCRL_32_BYTES
  const auto wanted = (__m256i)(iota<IntOf<T>>() < count);
  if constexpr (std::is_same_v<T, float>) return _mm256_maskload_ps(address, wanted);
  if constexpr (std::is_same_v<T, double>) return _mm256_maskload_pd(address, wanted);
#elif defined(OCCRL_64_BYTES)
  if constexpr (std::is_same_v<T, float>) return _mm512_maskz_loadu_ps((1 << count) - 1, address);
#endif
  Vec<T> v{};
  for (int lane = 0; lane < kLanes<T>; ++lane) v[lane] = lane < count ? address[lane] : T{};
  return v;
}

// Both give `b` where either is NaN.
template <class V>
OCCRL_INLINE V vmin(V a, V b) {
#ifdef OCCRL_32_BYTES
  if constexpr (std::is_same_v<V, Vec<float>>) return _mm256_min_ps(a, b);
  if constexpr (std::is_same_v<V, Vec<double>>) return _mm256_min_pd(a, b);
#elif defined(OCCRL_SSE2)
  if constexpr (std::is_same_v<V, Vec<float>>) return _mm_min_ps(a, b);
  if constexpr (std::is_same_v<V, Vec<double>>) return _mm_min_pd(a, b);
#endif
  return a < b ? a : b;
}
template <class V>
OCCRL_INLINE V vmax(V a, V b) {
#ifdef OCCRL_32_BYTES
  if constexpr (std::is_same_v<V, Vec<float>>) return _mm256_max_ps(a, b);
  if constexpr (std::is_same_v<V, Vec<double>>) return _mm256_max_pd(a, b);
#elif defined(OCCRL_SSE2)
  if constexpr (std::is_same_v<V, Vec<float>>) return _mm_max_ps(a, b);
  if constexpr (std::is_same_v<V, Vec<double>>) return _mm_max_pd(a, b);
#endif
  return a > b ? a : b;
}

template <class V>
OCCRL_INLINE V vabs(V v) {
  using T = LaneOf<V>;
  return (V)((Mask<T>)v & std::numeric_limits<IntOf<T>>::max());
}

// Holds in the lanes where either is NaN.
template <class V>
OCCRL_INLINE Mask<LaneOf<V>> unordered(V a, V b) {
#ifdef OCCRL_32_BYTES
  if constexpr (std::is_same_v<V, Vec<float>>)
    return (Mask<float>)_mm256_cmp_ps(a, b, _CMP_UNORD_Q);
  if constexpr (std::is_same_v<V, Vec<double>>)
    return (Mask<double>)_mm256_cmp_pd(a, b, _CMP_UNORD_Q);
#elif defined(OCCRL_SSE2)
  if constexpr (std::is_same_v<V, Vec<float>>) return (Mask<float>)_mm_cmpunord_ps(a, b);
  if constexpr (std::is_same_v<V, Vec<double>>) return (Mask<double>)_mm_cmpunord_pd(a, b);
#endif
  return (a != a) | (b != b);
}

// Holds where a >= b, or either is NaN.
template <class V>
OCCRL_INLINE Mask<LaneOf<V>> not_less(V a, V b) {
#ifdef OCCRL_32_BYTES
  if constexpr (std::is_same_v<V, Vec<float>>) return (Mask<float>)_mm256_cmp_ps(a, b, _CMP_NLT_UQ);
  if constexpr (std::is_same_v<V, Vec<double>>)
    return (Mask<double>)_mm256_cmp_pd(a, b, _CMP_NLT_UQ);
#elif defined(OCCRL_SSE2)
  if constexpr (std::is_same_v<V, Vec<float>>) return (Mask<float>)_mm_cmpnlt_ps(a, b);
  if constexpr (std::is_same_v<V, Vec<double>>) return (Mask<double>)_mm_cmpnlt_pd(a, b);
#endif
  return ~(a < b);
}

// The address need not be valid.
OCCRL_INLINE void prefetch(const void* base, int64_t bytes_ahead) {
  __builtin_prefetch(
      reinterpret_cast<const void*>(reinterpret_cast<uintptr_t>(base) + bytes_ahead));
}

// For a pass over memory: asks for the `kCount` values that lie a page beyond `address`. The
// processor's own prefetching stops at the end of each page.
template <int kCount, class T>
OCCRL_INLINE void prefetch_stream(const T* address, int bytes_ahead = 4096) {
  for (size_t offset = 0; offset < kCount * sizeof(T); offset += 64)
    prefetch(address, bytes_ahead + offset);
}

// Bit i is set where lane i of a comparison holds.
template <class M>
OCCRL_INLINE uint32_t bits(M mask) {
#ifdef OCCRL_32_BYTES
  if constexpr (sizeof(LaneOf<M>) == 4) return _mm256_movemask_ps((__m256)mask);
  if constexpr (sizeof(LaneOf<M>) == 8) return _mm256_movemask_pd((__m256d)mask);
#elif defined(OCCRL_SSE2)
  if constexpr (sizeof(LaneOf<M>) == 4) return _mm_movemask_ps((__m128)mask);
  if constexpr (sizeof(LaneOf<M>) == 8) return _mm_movemask_pd((__m128d)mask);
#elif defined(__aarch64__)
  if constexpr (sizeof(LaneOf<M>) == 4)
    return vaddvq_u32((uint32x4_t)mask & uint32x4_t{1, 2, 4, 8});
  if constexpr (sizeof(LaneOf<M>) == 8) return vaddvq_u64((uint64x2_t)mask & uint64x2_t{1, 2});
#endif
  uint32_t set = 0;
  for (int lane = 0; lane < kLanes<LaneOf<M>>; ++lane) set |= mask[lane] & (1 << lane);
  return set;
}

#ifdef OCCRL_64_BYTES
// Lanes of `a` and then `b`, by their indices.
template <class V>
OCCRL_INLINE V pick(V a, V b, Mask<LaneOf<V>> lanes) {
  const auto indices = (__m512i)lanes;
  if constexpr (sizeof(LaneOf<V>) == 4) {
    return (V)_mm512_permutex2var_ps((__m512)a, indices, (__m512)b);
  } else {
    return (V)_mm512_permutex2var_pd((__m512d)a, indices, (__m512d)b);
  }
}
#endif

// Combines all lanes, and leaves the result in each.
template <class V, class Combine>
OCCRL_INLINE V fold(V v, Combine combine) {
#ifdef OCCRL_32_BYTES
  v = combine(v, (V)_mm256_permute2f128_ps((__m256)v, (__m256)v, 1));
  v = combine(v, (V)_mm256_permute_ps((__m256)v, 0x4e));
  if constexpr (sizeof(LaneOf<V>) == 4) v = combine(v, (V)_mm256_permute_ps((__m256)v, 0xb1));
  return v;
#elif defined(OCCRL_64_BYTES)
  for (int step = kLanes<LaneOf<V>> / 2; step > 0; step /= 2) {
    v = combine(v, pick(v, v, iota<IntOf<LaneOf<V>>>() ^ step));
  }
  return v;
#else
  if constexpr (sizeof(LaneOf<V>) == 4) {
    v = combine(v, V{v[2], v[3], v[0], v[1]});
    return combine(v, V{v[1], v[0], v[3], v[2]});
  } else {
    return combine(v, V{v[1], v[0]});
  }
#endif
}
template <class V>
OCCRL_INLINE V fold_min(V v) {
  return fold(v, [](V a, V b) { return vmin(a, b); });
}
template <class V>
OCCRL_INLINE V fold_max(V v) {
  return fold(v, [](V a, V b) { return vmax(a, b); });
}
template <class V>
OCCRL_INLINE V fold_sum(V v) {
  return fold(v, [](V a, V b) { return a + b; });
}

// Transposes a square of kLanes vectors in place.
template <class V>
OCCRL_INLINE void transpose(V* v) {
  constexpr int kSide = kLanes<LaneOf<V>>;
  V t[kSide];
#ifdef OCCRL_32_BYTES
  if constexpr (kSide == 8) {
    V u[kSide];
    for (int i = 0; i < 8; i += 2) {
      u[i] = _mm256_unpacklo_ps(v[i], v[i + 1]);
      u[i + 1] = _mm256_unpackhi_ps(v[i], v[i + 1]);
    }
    for (int i = 0; i < 8; i += 4) {
      t[i] = _mm256_shuffle_ps(u[i], u[i + 2], 0x44);
      t[i + 1] = _mm256_shuffle_ps(u[i], u[i + 2], 0xee);
      t[i + 2] = _mm256_shuffle_ps(u[i + 1], u[i + 3], 0x44);
      t[i + 3] = _mm256_shuffle_ps(u[i + 1], u[i + 3], 0xee);
    }
  } else {
    for (int i = 0; i < 4; i += 2) {
      t[i] = _mm256_unpacklo_pd(v[i], v[i + 1]);
      t[i + 1] = _mm256_unpackhi_pd(v[i], v[i + 1]);
    }
  }
  for (int i = 0; i < kSide / 2; ++i) {
    v[i] = (V)_mm256_permute2f128_ps((__m256)t[i], (__m256)t[i + kSide / 2], 0x20);
    v[i + kSide / 2] = (V)_mm256_permute2f128_ps((__m256)t[i], (__m256)t[i + kSide / 2], 0x31);
  }
#elif defined(OCCRL_64_BYTES)
  const auto lanes = iota<IntOf<LaneOf<V>>>(), zipped = (lanes >> 1) + (lanes & 1) * kSide;
#pragma GCC unroll 4
  for (int step = 1; step < kSide; step *= 2) {
#pragma GCC unroll 16
    for (int i = 0; i < kSide; ++i) {
      t[i] = pick(v[i / 2], v[(i + kSide) / 2], zipped + i % 2 * kSide / 2);
    }
#pragma GCC unroll 16
    for (int i = 0; i < kSide; ++i) v[i] = t[i];
  }
#else
  std::copy(v, v + kSide, t);
  for (int i = 0; i < kSide; ++i) {
    for (int j = 0; j < kSide; ++j) v[i][j] = t[j][i];
  }
#endif
}

// Lane i of the result is the sum of `v[i]`, of kLanes vectors. It overwrites them.
template <class V>
OCCRL_INLINE V sum_each(V* v) {
  constexpr int kSide = kLanes<LaneOf<V>>;
#ifdef OCCRL_64_BYTES
  const auto even = 2 * iota<IntOf<LaneOf<V>>>();
#pragma GCC unroll 16
  for (int i = 0; i < kSide - 1; ++i) {
    const V a = v[2 * i % kSide], b = v[(2 * i + 1) % kSide];
    v[i] = pick(a, b, even) + pick(a, b, even + 1);
  }
  return v[kSide - 2];
#else
  transpose(v);
#pragma GCC unroll 8
  for (int i = 1; i < kSide; ++i) v[0] += v[i];
  return v[0];
#endif
}

}  // namespace occrl::OCCRL_ISA
