// A few inputs at a time in the first-level cache: masked, padded, normalised and transposed.
#pragma once

#include "common/elementary.h"
#include "slot_attention/grid.h"
#include "slot_attention/slot_attention.h"

namespace occrl::OCCRL_ISA {

constexpr int kTile = 32;

// The inputs [first, first + count) of one item.
struct Span {
  int64_t item, first, count;
};

// Adds each row of a tile to one vector, whose lanes `fold_sum` adds up in the end.
template <class T>
void add_row_sums(const Grid<T>& tile, int64_t rows, Grid<T>& sums) {
  for (int64_t row = 0; row < rows; ++row) {
    Vec<T> sum{};
    for (int n = 0; n < kTile; n += kLanes<T>) sum += load(tile[row] + n);
    store(sums[row], load(sums[row]) + sum);
  }
}

template <class T>
class Tile {
  static constexpr int W = kLanes<T>;
  using V = Vec<T>;

 public:
  Tile(const Rows& source, const LayerNorm& norm, const uint8_t* mask)
      : rows(kTile, source.width),
        columns(rows.stride, kTile),
        source_(source),
        norm_(norm),
        mask_(mask),
        channels_(4, source.width) {
    std::copy_n(static_cast<const T*>(norm.weight), norm.width, channels_[kWeight]);
    std::copy_n(static_cast<const T*>(norm.bias), norm.width, channels_[kBias]);
    std::fill_n(channels_[kIsNormed], norm.width, T{1});
  }

  // Fills `present`, and chooses the inputs for the other functions. Absent ones are never read, so
  // they may hold anything.
  void select(Span span) {
    find(span);
    if (norm_.width == 0) return;
    for (int k = 0; k < 3; ++k) {
      if (span.count < kTile) std::fill_n(statistics_[k], kTile, T{});
      copy_exactly(saved(span, k), span.count, statistics_[k]);
    }
  }

  void save_statistics(Span span) {
    find(span);
    measure();
    for (int k = 0; k < 3; ++k) copy_exactly(statistics_[k], span.count, saved(span, k));
  }

  // Fills `rows`, where there is no norm.
  void copy() {
    for (int n = 0; n < kTile; ++n) copy_padded(inputs_[n], source_.width, rows[n]);
  }

  // Fills `rows` and `columns`, with the layer norm applied if there is one.
  void normalize_and_transpose() { normalize_and_transpose(rows[0]); }

  // The same, with other rows as wide as `rows`.
  [[gnu::flatten]] void normalize_and_transpose(T* const all_rows) {
    const int64_t stride = rows.stride;
    T* const all_columns = columns[0];
    for (int n = 0; n < kTile; n += W) {
      const auto fill = [&](int64_t d, auto value) {
        V block[W];
#pragma GCC unroll 16
        for (int i = 0; i < W; ++i) {
          prefetch(inputs_[n + i] + d, kTile * source_.row_stride * sizeof(T));
          store(all_rows + (n + i) * stride + d, block[i] = value(n + i));
        }
        transpose(block);
#pragma GCC unroll 16
        for (int i = 0; i < W; ++i) store(all_columns + (d + i) * kTile + n, block[i]);
      };
      int64_t d = 0;
      for (; d + W <= norm_.width; d += W) {
        const V weight = channel(kWeight, d), bias = channel(kBias, d);
        fill(d, [&](int row) { return standardized(load(inputs_[row] + d), row) * weight + bias; });
      }
      for (; d < norm_.width; d += W) {
        fill(d, [&](int row) {
          const V own = cells(row, d);
          const V normed = standardized(own, row) * channel(kWeight, d) + channel(kBias, d);
          return channel(kIsNormed, d) != 0 ? normed : own;
        });
      }
      for (; d + W <= source_.width; d += W)
        fill(d, [&](int row) { return load(inputs_[row] + d); });
      for (; d < stride; d += W) fill(d, [&](int row) { return cells(row, d); });
    }
  }

  // Takes `grad` back through the layer norm in place, and adds to the two rows of `grad_norm`.
  [[gnu::flatten]] void normalize_backward(Grid<T>& grad, Grid<T>& grad_norm) {
    const int64_t stride = rows.stride;
    T *units = rows[0], *grads = grad[0];
    each_normed([&](int64_t d, auto own, auto) {
      V grad_weight{}, grad_bias{};
      for (int n = 0; n < kTile; ++n) {
        prefetch(inputs_[n] + d, kTile * source_.row_stride * sizeof(T));
        const V unit = standardized(own(n), n);
        store(units + n * stride + d, unit);
        grad_weight += load(grads + n * stride + d) * unit;
        grad_bias += load(grads + n * stride + d);
      }
      store(grad_norm[0] + d, load(grad_norm[0] + d) + grad_weight);
      store(grad_norm[1] + d, load(grad_norm[1] + d) + grad_bias);
    });
    const T* weights = channels_[kWeight];
    const auto weighted = [=](int n, int64_t d) {
      return load(grads + n * stride + d) * load(weights + d);
    };
    T shift[kTile], tilt[kTile];
    average([=](int n, int64_t d, V) { return weighted(n, d); }, shift);
    average([=](int n, int64_t d, V) { return weighted(n, d) * load(units + n * stride + d); },
            tilt);
    each_normed([&](int64_t d, auto, auto choose) {
      for (int n = 0; n < kTile; ++n) {
        const V inner = weighted(n, d) - shift[n] - tilt[n] * load(units + n * stride + d);
        T* cell = grads + n * stride + d;
        store(cell, choose(inner * statistics_[kFactor][n], load(cell)));
      }
    });
  }

  Grid<T> rows, columns;
  IntOf<T> present[kTile];

 private:
  enum { kWeight, kBias, kIsNormed, kZeros };
  enum { kOrigin, kFactor, kShift };

  void find(Span span) {
    const uint8_t* mask = mask_ ? mask_ + span.item * source_.rows + span.first : nullptr;
    for (int n = 0; n < kTile; ++n) {
      const bool is_present = n < span.count && (!mask || mask[n]);
      present[n] = is_present ? -1 : 0;
      inputs_[n] = is_present ? source_.row<T>(span.item, span.first + n) : channels_[kZeros];
    }
  }

  T* saved(Span span, int statistic) const {
    return static_cast<T*>(norm_.statistics) + (span.item * 3 + statistic) * source_.rows +
           span.first;
  }

  OCCRL_INLINE V channel(int kind, int64_t d) const { return load(channels_[kind] + d); }

  OCCRL_INLINE V cells(int n, int64_t d) const {
    const int64_t left = source_.width - d;
    return left >= W ? load(inputs_[n] + d) : load_first(inputs_[n] + d, static_cast<int>(left));
  }

  OCCRL_INLINE V standardized(V cells, int n) const {
    return (cells - statistics_[kOrigin][n]) * statistics_[kFactor][n] - statistics_[kShift][n];
  }

  // Calls `visit(d, own, choose)` for each vector of channels that the norm reaches. `own(n)` reads
  // it from an input, and `choose(a, b)` takes `a` in the normalised channels.
  template <class Visit>
  OCCRL_INLINE void each_normed(Visit visit) const {
    int64_t d = 0;
    for (; d + W <= norm_.width; d += W) {
      visit(d, [&](int n) { return load(inputs_[n] + d); }, [](V a, V) { return a; });
    }
    if (d == norm_.width) return;
    const Mask<T> is_normed = channel(kIsNormed, d) != 0;
    visit(d, [&](int n) { return cells(n, d); }, [&](V a, V b) { return is_normed ? a : b; });
  }

  // Each input's mean of `term(input, channel, its cells)` over the normalised channels.
  template <class Term>
  OCCRL_INLINE void average(Term term, T* means) const {
    for (int n = 0; n < kTile; n += W) {
      V sums[W] = {};
      each_normed([&](int64_t d, auto own, auto choose) {
#pragma GCC unroll 16
        for (int i = 0; i < W; ++i) sums[i] += choose(term(n + i, d, own(n + i)), V{});
      });
      store(means + n, sum_each(sums) / static_cast<T>(norm_.width));
    }
  }

  // Two passes, since the mean of the squares would lose a small spread around a large mean. Both
  // measure from each input's first channel, which the norm cannot tell: otherwise the rounding of
  // a large mean would pass for a spread.
  [[gnu::flatten]] void measure() {
    T* const origin = statistics_[kOrigin];
    T mean[kTile], variance[kTile];
    for (int n = 0; n < kTile; ++n) origin[n] = inputs_[n][0];
    average([&](int n, int64_t, V own) { return own - origin[n]; }, mean);
    average(
        [&](int n, int64_t d, V own) {
          prefetch(inputs_[n] + d, kTile * source_.row_stride * sizeof(T));
          const V centred = own - origin[n] - mean[n];
          return centred * centred;
        },
        variance);
    for (int n = 0; n < kTile; n += W) {
      const V inverse = 1 / vsqrt(load(variance + n) + static_cast<T>(norm_.eps));
      const V factor = load(present + n) ? inverse : V{};
      store(statistics_[kFactor] + n, factor);
      store(statistics_[kShift] + n, load(mean + n) * factor);
    }
  }

  const Rows source_;
  const LayerNorm norm_;
  const uint8_t* const mask_;
  Grid<T> channels_;
  const T* inputs_[kTile];
  T statistics_[3][kTile];
};

}  // namespace occrl::OCCRL_ISA
