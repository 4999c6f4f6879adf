// The form in which the solver reads costs: rows of whole vectors, and no more rows than columns.
#pragma once

#include "assignment/problem.h"
#include "common/arena.h"
#include "common/simd.h"
#include "common/threads.h"

namespace occrl::OCCRL_ISA {

// Rows of up to kNarrow vectors are searched in registers, and longer ones in blocks.
constexpr int kNarrow = kVectorBytes == 16 ? 16 : 8;
constexpr int kBlock = 4;
// How far a scan of one row prefetches, in bytes.
constexpr int kRowAhead = 1024;

template <class Real>
constexpr int padded_width(int cols) {
  const int vectors = (cols + kLanes<Real> - 1) / kLanes<Real>;
  const int unit = vectors <= kBlock ? 1 : vectors <= 8 ? 2 : kBlock;
  return (vectors + unit - 1) / unit * unit * kLanes<Real>;
}

// Calls `visit` with the number of vectors in a narrow row as a constant, or with 0 for a wide one.
template <class Visit>
OCCRL_INLINE auto visit_width(int vectors, Visit visit) {
  switch (vectors) {
    case 1:
      return visit(std::integral_constant<int, 1>{});
    case 2:
      return visit(std::integral_constant<int, 2>{});
    case 3:
      return visit(std::integral_constant<int, 3>{});
    case 4:
      return visit(std::integral_constant<int, 4>{});
    case 6:
      return visit(std::integral_constant<int, 6>{});
    case 8:
      return visit(std::integral_constant<int, 8>{});
    default:
      if constexpr (kNarrow == 16) {
        if (vectors == 12) return visit(std::integral_constant<int, 12>{});
        if (vectors == 16) return visit(std::integral_constant<int, 16>{});
      }
      return visit(std::integral_constant<int, 0>{});
  }
}

// The lane-wise minimum of some vectors, as a tree.
template <int kCount, class V>
OCCRL_INLINE V lowest(const V* vectors) {
  if constexpr (kCount == 1) {
    return vectors[0];
  } else {
    return vmin(lowest<kCount / 2>(vectors), lowest<kCount - kCount / 2>(vectors + kCount / 2));
  }
}

// Every row can be read to `width`. What lies beyond `cols` is zero, or the start of the next row.
template <class Real>
struct Dense {
  const Real* data;
  const Real* last_row;
  int rows, cols, width;
  int64_t stride;

  const Real* row(int index) const { return index == rows - 1 ? last_row : data + index * stride; }
  int64_t size() const { return rows * stride; }
  // Whether rows are worth prefetching.
  bool is_beyond_cache() const { return size() * sizeof(Real) > 3 << 19; }
};

// A Dense in our own memory, padded with zeros, that may be rewritten.
template <class Real>
struct OwnedDense : Dense<Real> {
  Real* values;

  OwnedDense(int rows, int cols, Arena& arena) {
    const int width = padded_width<Real>(cols);
    // Rows that are whole pages apart share one set of the cache, which slows a transposed copy
    // several times over. One more cache line spreads them out.
    const int stride = width + (width * sizeof(Real) % 4096 == 0 ? 64 / sizeof(Real) : 0);
    values = arena.hold<Real>(static_cast<size_t>(rows) * stride);
    static_cast<Dense<Real>&>(*this) = {
        values, values + int64_t{rows - 1} * stride, rows, cols, width, stride};
    for (int row = 0; row < rows; ++row) {
      for (int col = cols / kLanes<Real> * kLanes<Real>; col < stride; col += kLanes<Real>) {
        store(at(row, col), Vec<Real>{});
      }
    }
  }

  Real* at(int row, int col) const { return values + row * this->stride + col; }

  OwnedDense band(int first, int count) const {
    OwnedDense part = *this;
    part.data = part.values = at(first, 0);
    part.last_row = at(first + count - 1, 0);
    part.rows = count;
    return part;
  }

  template <class Change>
  void rewrite(Change change) {
    for (Real *at = values, *end = values + this->size(); at < end; at += kLanes<Real>) {
      store(at, change(load(at)));
    }
  }
};

template <class Real>
constexpr DType kDTypeOf = sizeof(Real) == 4 ? DType::kFloat32 : DType::kFloat64;

// Reads `count` adjacent values, at most a vector of them, and nothing beyond.
template <class Real, class Stored>
OCCRL_INLINE Vec<Real> read_vector(const char* address, int count = kLanes<Real>) {
  const auto* values = reinterpret_cast<const Stored*>(address);
  if constexpr (std::is_same_v<Real, Stored>) {
    return count == kLanes<Real> ? load(values) : load_first(values, count);
  } else {
#ifdef __AVX2__
    if (count == kLanes<Real>) {
      const auto* raw = reinterpret_cast<const __m128i*>(address);
      if constexpr (sizeof(Real) == 8 && std::is_same_v<Stored, float>) {
        return _mm256_cvtps_pd(_mm_loadu_ps(values));
      } else if constexpr (sizeof(Real) == 4 && std::is_same_v<Stored, Float16>) {
        return _mm256_cvtph_ps(_mm_loadu_si128(raw));
      } else if constexpr (sizeof(Real) == 4 && std::is_same_v<Stored, BFloat16>) {
        return (Vec<Real>)_mm256_slli_epi32(_mm256_cvtepu16_epi32(_mm_loadu_si128(raw)), 16);
      }
    }
#endif
    Vec<Real> v{};
    for (int lane = 0; lane < kLanes<Real>; ++lane) {
      if (lane < count) v[lane] = static_cast<Real>(values[lane]);
    }
    return v;
  }
}

// Negates costs for `maximize`, and clips them at a limit: minimising the sum of (cost - limit)
// over any pairs is a full matching of min(cost, limit), less its pairs above the limit. NaN and
// -inf stay as they are.
template <class Real>
struct Reading {
  Real sign = 1, limit = kInf<Real>;

  bool changes_nothing() const { return sign == 1 && limit == kInf<Real>; }
  Vec<Real> operator()(Vec<Real> v) const { return vmin(splat(limit), sign * v); }
};

template <class Real, class Stored>
void copy_rows(const Matrix source, const OwnedDense<Real> target) {
  constexpr int W = kLanes<Real>;
  const int whole = target.cols / W * W;
  for (int row = 0; row < target.rows; ++row) {
    const char* from = source.cell(row, 0);
    Real* to = target.at(row, 0);
    for (int col = 0; col < whole; col += W) {
      store(to + col, read_vector<Real, Stored>(from + col * sizeof(Stored)));
    }
    if (whole < target.cols) {
      const char* rest = from + whole * sizeof(Stored);
      store(to + whole, read_vector<Real, Stored>(rest, target.cols - whole));
    }
  }
}

// For a source whose columns are contiguous, such as DETR's queries by targets. Tiles at the edges
// overlap their neighbours, so that each is whole.
template <class Real, class Stored>
void copy_columns(const Matrix source, const OwnedDense<Real> target) {
  constexpr int W = kLanes<Real>;
  // A panel's source stays in the cache while each cache line of the target is written once.
  constexpr int kPanel = 32;
  const auto copy_tile = [&](int row, int col, int rows) __attribute__((always_inline)) {
    Vec<Real> tile[W];
    for (int k = 0; k < W; ++k) {
      const char* const cell = source.cell(row, col + k);
      tile[k] = read_vector<Real, Stored>(cell, rows);
      prefetch(cell, kPanel * source.col_stride);
    }
    transpose(tile);
    for (int k = 0; k < W; ++k) {
      if (k < rows) store(target.at(row + k, col), tile[k]);
    }
  };
  for (int first = 0; first < target.cols; first += kPanel) {
    const int end = std::min(first + kPanel, target.cols), last_col = target.cols - W;
    if (target.rows < W) {
      for (int col = first; col < end; col += W) copy_tile(0, std::min(col, last_col), target.rows);
      continue;
    }
    for (int row = 0; row < target.rows; row += W) {
      for (int col = first; col < end; col += W) {
        copy_tile(std::min(row, target.rows - W), std::min(col, last_col), W);
      }
    }
  }
}

// Fills `target`, which has the shape of `source`.
template <class Real>
void copy_dense(const Matrix& source, Reading<Real> reading, OwnedDense<Real> target) {
  visit_dtype(source.dtype, [&](auto element) {
    using Stored = decltype(element);
    if constexpr (!std::is_integral_v<Stored> && sizeof(Stored) <= sizeof(Real)) {
      if (source.col_stride == sizeof(Stored)) return copy_rows<Real, Stored>(source, target);
      if (source.row_stride == sizeof(Stored) && target.cols >= kLanes<Real>) {
        return copy_columns<Real, Stored>(source, target);
      }
    }
    for (int row = 0; row < target.rows; ++row) {
      const char* from = source.cell(row, 0);
      Real* to = target.at(row, 0);
      for (int64_t col = 0, step = source.col_stride, cols = target.cols; col < cols; ++col) {
        to[col] = read<Real, Stored>(from + col * step);
      }
    }
  });
  if (!reading.changes_nothing()) target.rewrite(reading);
}

// `source` has at least one row, and no fewer columns. A large one is copied in bands, so that
// each is still in the cache when it is rewritten, and so that Ctrl-C is noticed.
template <class Real>
OwnedDense<Real> copy_dense(const Matrix& source, Reading<Real> reading, Arena& arena,
                            InterruptCheck& check) {
  const OwnedDense<Real> target(static_cast<int>(source.rows), static_cast<int>(source.cols),
                                arena);
  const int band = (1 + (1 << 10) / target.width) * 64;
  for (int first = 0; first < target.rows; first += band) {
    const int rows = std::min(band, target.rows - first);
    copy_dense(source.band(first, rows), reading, target.band(first, rows));
    if (check.interrupted_after(int64_t{rows} * target.width)) break;
  }
  return target;
}

// Whether the solver can read `source` where it lies, each row running over into the next.
template <class Real>
bool can_borrow(const Matrix& source) {
  return source.dtype == kDTypeOf<Real> && source.col_stride == sizeof(Real) &&
         source.row_stride == source.cols * source.col_stride &&
         (source.cols % kLanes<Real> == 0 || source.cols > kNarrow * kLanes<Real>);
}

// Only the last row has nothing to run over into, and is copied.
template <class Real>
Dense<Real> borrow_dense(const Matrix& source, Arena& arena) {
  const int rows = static_cast<int>(source.rows), cols = static_cast<int>(source.cols);
  const auto* data = reinterpret_cast<const Real*>(source.data);
  const Real* last_row = data + int64_t{rows - 1} * cols;
  const int width = padded_width<Real>(cols);
  if (width > cols) {
    const OwnedDense<Real> padded(1, cols, arena);
    std::copy_n(last_row, cols, padded.values);
    last_row = padded.values;
  }
  return {data, last_row, rows, cols, width, cols};
}

}  // namespace occrl::OCCRL_ISA
