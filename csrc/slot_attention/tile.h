// A few inputs at a time in the first-level cache: masked, padded, normalised and transposed.
#pragma once

#include <cmath>

#include "slot_attention/grid.h"
#include "slot_attention/slot_attention.h"

namespace occrl::OCCRL_ISA {

constexpr int kTile = 32;

// The inputs [first, first + count) of one item.
struct Span {
  int64_t item, first, count;
};

template <class T>
class Tile {
  static constexpr int W = kLanes<T>;

 public:
  Tile(const Rows& source, const LayerNorm& norm, const uint8_t* mask)
      : rows(kTile, source.width),
        columns(rows.stride, kTile),
        source_(source),
        norm_(norm),
        mask_(mask),
        channels_(3, source.width) {
    std::copy_n(static_cast<const T*>(norm.weight), norm.width, channels_[kWeight]);
    std::copy_n(static_cast<const T*>(norm.bias), norm.width, channels_[kBias]);
    std::fill_n(channels_[kIsNormed], norm.width, T{1});
  }

  // Fills `rows` and `present`. Absent inputs are never read, so they may hold anything.
  void read(Span span) {
    const int64_t width = source_.width;
    const uint8_t* mask = mask_ ? mask_ + span.item * source_.rows + span.first : nullptr;
    for (int n = 0; n < kTile; ++n) {
      const bool is_present = n < span.count && (!mask || mask[n]);
      present[n] = is_present ? -1 : 0;
      if (is_present) {
        copy_padded(source_.row<T>(span.item, span.first + n), width, rows[n]);
      } else {
        std::fill_n(rows[n], width, T{});
      }
    }
    if (norm_.width > 0) measure();
  }

  // Applies the layer norm, if there is one, to `rows`, and fills `columns`.
  void normalize_and_transpose() {
    const int64_t stride = rows.stride;
    for (int64_t d = 0; d < stride; d += W) {
      T *cells = rows[0] + d, *column = columns[d];
      const Vec<T> weight = load(channels_[kWeight] + d), bias = load(channels_[kBias] + d);
      const Mask<T> is_normed = load(channels_[kIsNormed] + d) != 0;
      const bool any_normed = d < norm_.width;
      for (int n = 0; n < kTile; n += W) {
        Vec<T> block[W];
#pragma GCC unroll 8
        for (int i = 0; i < W; ++i) block[i] = load(cells + (n + i) * stride);
        if (any_normed) {
#pragma GCC unroll 8
          for (int i = 0; i < W; ++i) {
            block[i] = is_normed ? standardized(block[i], n + i) * weight + bias : block[i];
            store(cells + (n + i) * stride, block[i]);
          }
        }
        transpose(block);
#pragma GCC unroll 8
        for (int i = 0; i < W; ++i) store(column + i * kTile + n, block[i]);
      }
    }
  }

  // Takes `grad` back through the layer norm in place, and adds to the two rows of `grad_norm`.
  void normalize_backward(Grid<T>& grad, Grid<T>& grad_norm) {
    const int64_t stride = rows.stride;
    T *cells = rows[0], *grads = grad[0];
    const T* weights = channels_[kWeight];
    for (int64_t d = 0; d < norm_.width; d += W) {
      Vec<T> grad_weight{}, grad_bias{};
      for (int n = 0; n < kTile; ++n) {
        const Vec<T> unit = standardized(load(cells + n * stride + d), n);
        store(cells + n * stride + d, unit);
        grad_weight += load(grads + n * stride + d) * unit;
        grad_bias += load(grads + n * stride + d);
      }
      store(grad_norm[0] + d, load(grad_norm[0] + d) + grad_weight);
      store(grad_norm[1] + d, load(grad_norm[1] + d) + grad_bias);
    }
    const auto weighted = [=](int n, int64_t d) {
      return load(grads + n * stride + d) * load(weights + d);
    };
    T shift[kTile], tilt[kTile];
    average(weighted, shift);
    average([=](int n, int64_t d) { return weighted(n, d) * load(cells + n * stride + d); }, tilt);
    for (int64_t d = 0; d < norm_.width; d += W) {
      const Mask<T> is_normed = load(channels_[kIsNormed] + d) != 0;
      for (int n = 0; n < kTile; ++n) {
        const Vec<T> inner = weighted(n, d) - shift[n] - tilt[n] * load(cells + n * stride + d);
        T* cell = grads + n * stride + d;
        store(cell, is_normed ? inner * inverse_deviation_[n] : load(cell));
      }
    }
  }

  Grid<T> rows, columns;
  IntOf<T> present[kTile];

 private:
  enum { kWeight, kBias, kIsNormed };

  OCCRL_INLINE Vec<T> standardized(Vec<T> cells, int n) const {
    return (cells - mean_[n]) * inverse_deviation_[n];
  }

  // Each row's mean of `term(row, channel)`, which must be zero past the normalised channels.
  template <class Term>
  OCCRL_INLINE void average(Term term, T* means) const {
    for (int n = 0; n < kTile; n += W) {
      Vec<T> sums[W] = {};
      for (int64_t d = 0; d < norm_.width; d += W) {
#pragma GCC unroll 8
        for (int i = 0; i < W; ++i) sums[i] += term(n + i, d);
      }
      transpose(sums);
#pragma GCC unroll 8
      for (int i = 1; i < W; ++i) sums[0] += sums[i];
      store(means + n, sums[0] / static_cast<T>(norm_.width));
    }
  }

  // Two passes, since the mean of the squares would lose a small spread around a large mean. The
  // first one subtracts each row's first channel from it, which the norm cannot tell: otherwise the
  // rounding of a large mean would pass for a spread.
  void measure() {
    const int64_t stride = rows.stride;
    T* cells = rows[0];
    const T* is_normed = channels_[kIsNormed];
    T origin[kTile], variance[kTile];
    for (int n = 0; n < kTile; ++n) origin[n] = cells[n * stride];
    average(
        [&](int n, int64_t d) {
          const Vec<T> moved = load(cells + n * stride + d) - origin[n] * load(is_normed + d);
          store(cells + n * stride + d, moved);
          return moved * load(is_normed + d);
        },
        mean_);
    average(
        [&](int n, int64_t d) {
          const Vec<T> centred = (load(cells + n * stride + d) - mean_[n]) * load(is_normed + d);
          return centred * centred;
        },
        variance);
    for (int n = 0; n < kTile; n += W) {
      const Vec<T> inverse = 1 / vsqrt(load(variance + n) + static_cast<T>(norm_.eps));
      store(inverse_deviation_ + n, load(present + n) ? inverse : Vec<T>{});
    }
  }

  static OCCRL_INLINE Vec<T> vsqrt(Vec<T> v) {
#ifdef __AVX2__
    if constexpr (std::is_same_v<T, float>) return _mm256_sqrt_ps(v);
#endif
    for (int lane = 0; lane < W; ++lane) v[lane] = std::sqrt(v[lane]);
    return v;
  }

  const Rows source_;
  const LayerNorm norm_;
  const uint8_t* const mask_;
  Grid<T> channels_;
  T mean_[kTile], inverse_deviation_[kTile];
};

}  // namespace occrl::OCCRL_ISA
