// Takes a tile of pixels through every slot, the softmax, the error and the whole backward pass.
//
// A hidden layer has a row for each pixel, so that all three of its products broadcast one side and
// none sums across lanes. The outputs have a lane for each pixel, as the softmax needs.
#include "decoder/decoder.h"

#include <array>

#include "decoder/products.h"
#include "slot_attention/segments.h"
#include "slot_attention/softmax.h"

namespace occrl::OCCRL_ISA {
namespace {

// The rows of a grid that holds the weights, or their gradients. Each row is H long.
struct WeightRows {
  explicit WeightRows(const Decoding& decoding)
      : hidden(decoding.hidden),
        outputs(decoding.channels + 1),
        output(matrix(decoding.layers)),
        count(output + outputs) {}

  // Of a hidden layer but the first, whose two slopes are rows 0 and 1.
  int64_t matrix(int64_t layer) const { return 2 + (layer - 1) * (hidden + 1); }
  int64_t bias(int64_t layer) const { return matrix(layer) + hidden; }
  // Where a cell is in `Decoding::weights`. The outputs' biases follow the last.
  int64_t index(int64_t row, int64_t unit) const {
    return row < 2 ? 2 * unit + row : row * hidden + unit;
  }

  const int64_t hidden, outputs, output, count;
};

template <class T>
struct Weights {
  explicit Weights(const Decoding& decoding)
      : at(decoding),
        rows(at.count, at.hidden),
        transposed(at.output, at.hidden),
        output_bias(static_cast<const T*>(decoding.weights) + at.count * at.hidden) {
    const T* flat = static_cast<const T*>(decoding.weights);
    for (int64_t row = 0; row < at.count; ++row) {
      for (int64_t unit = 0; unit < at.hidden; ++unit) rows[row][unit] = flat[at.index(row, unit)];
    }
    for (int64_t layer = 1; layer < decoding.layers; ++layer) {
      const int64_t first = at.matrix(layer);
      for (int64_t i = 0; i < at.hidden; ++i) {
        for (int64_t j = 0; j < at.hidden; ++j) transposed[first + i][j] = rows[first + j][i];
      }
    }
  }

  const WeightRows at;
  Grid<T> rows, transposed;
  const T* const output_bias;
};

// Where each sum is among those that a segment leaves. The error is first, and the gradients of the
// weights' rows, of the outputs' biases, of the origins and of the background follow.
struct Partials {
  Partials(const Decoding& decoding, const WeightRows& at)
      : biases(kRows + at.count * at.hidden),
        origins(biases + at.outputs),
        background(origins + decoding.slots * at.hidden),
        size(background + decoding.channels) {}

  static constexpr int64_t kRows = 1;
  const int64_t biases, origins, background, size;
};

template <class T>
class Pass {
  static constexpr int W = kLanes<T>;
  using V = Vec<T>;

 public:
  Pass(const Decoding& decoding, const DecoderArrays& arrays, const Weights<T>& weights)
      : d_(decoding),
        arrays_(arrays),
        weights_(weights),
        at_(weights.at),
        width_(weights.rows.stride),
        masks_(d_.slots + (d_.background != nullptr)),
        origins_(d_.slots, d_.hidden),
        basis_(3, kTile),
        hidden_((arrays.grad_weights ? d_.slots : 1) * d_.layers * kTile, d_.hidden),
        outputs_(at_.outputs * masks_, kTile),
        grad_outputs_(at_.outputs * masks_, kTile),
        image_(d_.channels, kTile),
        grad_image_(d_.channels, kTile),
        grad_hidden_(2 * kTile, d_.hidden),
        grad_rows_(at_.count + d_.slots, d_.hidden),
        lane_sums_(1 + at_.outputs + d_.channels, 1) {
    std::fill_n(basis_[2], kTile, T{1});
  }

  void begin(int64_t item, bool) {
    const T* origins = static_cast<const T*>(d_.origins) + item * d_.slots * d_.hidden;
    for (int64_t s = 0; s < d_.slots; ++s) {
      copy_padded(origins + s * d_.hidden, d_.hidden, origins_[s]);
    }
    for (int64_t c = 0; d_.background && c < d_.channels; ++c) {
      const T value = static_cast<const T*>(d_.background)[item * d_.channels + c];
      std::fill_n(outputs_[c * masks_ + d_.slots], kTile, value);
    }
    grad_rows_.clear();
    lane_sums_.clear();
  }

  void add(Span span) {
    const T* positions = static_cast<const T*>(d_.positions) + 2 * span.first;
    for (int n = 0; n < kTile; ++n) {
      present_[n] = n < span.count ? -1 : 0;
      for (int axis = 0; axis < 2; ++axis)
        basis_[axis][n] = positions[(2 * n & present_[n]) + axis];
    }
    for (int64_t s = 0; s < d_.slots; ++s) draw(s);
    mix();
    write(image_[0], d_.channels, span, arrays_.image);
    write(logits(outputs_), masks_, span, arrays_.masks);
    if (!arrays_.target && !arrays_.grad_weights) return;
    read(arrays_.target ? arrays_.target : arrays_.grad_image, d_.channels, span, grad_image_[0]);
    if (arrays_.target) compare();
    if (!arrays_.grad_weights) return;
    read(arrays_.grad_masks, masks_, span, logits(grad_outputs_));
    mix_backward();
    for (int64_t s = 0; s < d_.slots; ++s) draw_backward(s);
  }

  void end(T* partial) {
    const auto total = [&](int64_t row) { return fold_sum(load(lane_sums_[row]))[0]; };
    partial[0] = total(0);
    if (!arrays_.grad_weights) return;
    const Partials to(d_, at_);
    copy_rows(grad_rows_, at_.count, d_.hidden, partial + to.kRows, d_.hidden);
    for (int64_t s = 0; s < d_.slots; ++s) {
      std::copy_n(grad_rows_[at_.count + s], d_.hidden, partial + to.origins + s * d_.hidden);
    }
    for (int64_t c = 0; c < at_.outputs; ++c) partial[to.biases + c] = total(1 + c);
    for (int64_t c = 0; c < d_.channels; ++c)
      partial[to.background + c] = total(1 + at_.outputs + c);
  }

 private:
  T* hidden(int64_t slot, int64_t layer) {
    return hidden_[((arrays_.grad_weights ? slot : 0) * d_.layers + layer) * kTile];
  }
  T* logits(Grid<T>& outputs) { return outputs[d_.channels * masks_]; }
  static OCCRL_INLINE V relu(V v) { return v < 0 ? V{} : v; }
  static OCCRL_INLINE void add_to(T* cells, V v) { store(cells, load(cells) + v); }

  // Each takes a tile of an array [B, rows, N]. A null one reads as zeros.
  void write(const T* tile, int64_t rows, Span span, void* array) const {
    for (int64_t row = 0; array && row < rows; ++row) {
      T* cells = static_cast<T*>(array) + (span.item * rows + row) * d_.pixels + span.first;
      copy_exactly(tile + row * kTile, span.count, cells);
    }
  }
  void read(const void* array, int64_t rows, Span span, T* tile) const {
    if (!array || span.count < kTile) std::fill_n(tile, rows * kTile, T{});
    for (int64_t row = 0; array && row < rows; ++row) {
      const T* cells = static_cast<const T*>(array) + (span.item * rows + row) * d_.pixels;
      copy_exactly(cells + span.first, span.count, tile + row * kTile);
    }
  }

  void draw(int64_t slot) {
    const int64_t width = width_;
    T* in = hidden(slot, 0);
    for (int64_t unit = 0; unit < width; unit += W) {
      const V origin = load(origins_[slot] + unit);
      const V across = load(weights_.rows[0] + unit), down = load(weights_.rows[1] + unit);
      const T *x = basis_[0], *y = basis_[1];
      for (int n = 0; n < kTile; ++n) {
        store(in + n * width + unit, relu(origin + across * x[n] + down * y[n]));
      }
    }
    for (int64_t layer = 1; layer < d_.layers; ++layer) {
      T* out = hidden(slot, layer);
      const T* bias = weights_.rows[at_.bias(layer)];
      product(
          kTile, d_.hidden, width, [=](int64_t n, int64_t k) { return in[n * width + k]; },
          weights_.transposed[at_.matrix(layer)],
          [=](int64_t n, int64_t unit, V sum) {
            store(out + n * width + unit, relu(sum + load(bias + unit)));
          });
      in = out;
    }
    for (int64_t c = 0; c < at_.outputs; ++c) {
      dot_each(weights_.rows[at_.output + c], in, kTile, width, weights_.output_bias[c],
               outputs_[c * masks_ + slot]);
      if (d_.bound != 0 && c < d_.channels) limit(outputs_[c * masks_ + slot]);
    }
  }

  void limit(T* values) const {
    const T bound = static_cast<T>(d_.bound);
    for (int n = 0; n < kTile; n += W) {
      const V value = load(values + n), small = exp_nonpositive(vabs(value) * (-2 / bound));
      const V size = bound * (1 - small) / (1 + small);
      store(values + n, value < 0 ? -size : size);
    }
  }

  // Turns the logits into masks.
  void mix() {
    T* masks = logits(outputs_);
    if (d_.background) std::fill_n(masks + d_.slots * kTile, kTile, T{});
    softmax_over_slots(masks, masks_, present_);
    for (int64_t c = 0; c < d_.channels; ++c) {
      const T* values = outputs_[c * masks_];
      for (int n = 0; n < kTile; n += W) {
        V sum{};
        for (int64_t i = n; i < masks_ * kTile; i += kTile)
          sum += load(masks + i) * load(values + i);
        store(image_[c] + n, sum);
      }
    }
  }

  // Turns the target, in `grad_image_`, into the gradient of the error.
  void compare() {
    const T factor = static_cast<T>(2.0 / (d_.items * d_.channels * d_.pixels));
    V squares{};
    for (int64_t i = 0; i < d_.channels * kTile; i += W) {
      const V difference = load(image_[0] + i) - load(grad_image_[0] + i);
      squares += difference * difference;
      store(grad_image_[0] + i, difference * factor);
    }
    add_to(lane_sums_[0], squares);
  }

  void mix_backward() {
    T *masks = logits(outputs_), *grad_masks = logits(grad_outputs_);
    const T inverse_bound = static_cast<T>(d_.bound == 0 ? 0 : 1 / d_.bound);
    for (int64_t c = 0; c < d_.channels; ++c) {
      T *values = outputs_[c * masks_], *grad_values = grad_outputs_[c * masks_];
      for (int64_t i = 0; i < masks_ * kTile; i += W) {
        const V grad = load(grad_image_[c] + i % kTile), value = load(values + i);
        const V share = i < d_.slots * kTile ? value * inverse_bound : V{};
        store(grad_values + i, grad * load(masks + i) * (1 - share * share));
        add_to(grad_masks + i, grad * value);
      }
    }
    softmax_backward(masks, grad_masks, masks_, present_);
    const auto sum_into = [&](int64_t row, const T* cells, int64_t count) {
      V sum{};
      for (int64_t i = 0; i < count; i += W) sum += load(cells + i);
      add_to(lane_sums_[row], sum);
    };
    for (int64_t c = 0; c < at_.outputs; ++c) {
      sum_into(1 + c, grad_outputs_[c * masks_], d_.slots * kTile);
      if (d_.background && c < d_.channels) {
        sum_into(1 + at_.outputs + c, grad_outputs_[c * masks_ + d_.slots], kTile);
      }
    }
  }

  void draw_backward(int64_t slot) {
    const int64_t width = width_, stride = masks_ * kTile;
    const auto added_to = [=](T* rows) {
      return [=](int64_t row, int64_t unit, V sum) { add_to(rows + row * width + unit, sum); };
    };
    const auto through_relu = [=](const T* values, T* grad) {
      return [=](int64_t n, int64_t unit, V sum) {
        store(grad + n * width + unit, load(values + n * width + unit) > 0 ? sum : V{});
      };
    };
    const T *outputs = grad_outputs_[slot], *values = hidden(slot, d_.layers - 1);
    T *grad = grad_hidden_[0], *earlier = grad_hidden_[kTile];
    product(
        at_.outputs, kTile, width, [=](int64_t c, int64_t n) { return outputs[c * stride + n]; },
        values, added_to(grad_rows_[at_.output]));
    product(
        kTile, at_.outputs, width, [=](int64_t n, int64_t c) { return outputs[c * stride + n]; },
        weights_.rows[at_.output], through_relu(values, grad));
    for (int64_t layer = d_.layers - 1; layer > 0; --layer) {
      values = hidden(slot, layer - 1);
      sum_pixels<1>(grad, {grad_rows_[at_.bias(layer)]});
      product(
          d_.hidden, kTile, width, [=](int64_t i, int64_t n) { return grad[n * width + i]; },
          values, added_to(grad_rows_[at_.matrix(layer)]));
      product(
          kTile, d_.hidden, width, [=](int64_t n, int64_t i) { return grad[n * width + i]; },
          weights_.rows[at_.matrix(layer)], through_relu(values, earlier));
      std::swap(grad, earlier);
    }
    sum_pixels<3>(grad, {grad_rows_[0], grad_rows_[1], grad_rows_[at_.count + slot]});
  }

  // Adds up a layer's rows, weighted by each of the last rows of the basis, which are x, y and 1.
  template <int kCount>
  void sum_pixels(const T* layer, const std::array<T*, kCount>& targets) {
    const T* basis = basis_[3 - kCount];
    const int64_t width = width_;
    for (int64_t unit = 0; unit < width; unit += W) {
      // Four sums at a time hide each other's latency.
      V sums[kCount][4] = {};
      for (int n = 0; n < kTile; n += 4) {
#pragma GCC unroll 12
        for (int i = 0; i < 4 * kCount; ++i) {
          const V cells = load(layer + (n + i % 4) * width + unit);
          sums[i / 4][i % 4] +=
              i / 4 == kCount - 1 ? cells : cells * basis[i / 4 * kTile + n + i % 4];
        }
      }
      for (int k = 0; k < kCount; ++k) {
        add_to(targets[k] + unit, (sums[k][0] + sums[k][1]) + (sums[k][2] + sums[k][3]));
      }
    }
  }

  const Decoding d_;
  const DecoderArrays arrays_;
  const Weights<T>& weights_;
  const WeightRows at_;
  const int64_t width_, masks_;
  // The outputs are [C + 1, M, kTile]. The origins' gradients follow the weights' rows.
  Grid<T> origins_, basis_, hidden_, outputs_, grad_outputs_, image_, grad_image_, grad_hidden_;
  Grid<T> grad_rows_, lane_sums_;
  IntOf<T> present_[kTile];
};

template <class T>
void decode_as(const Decoding& d, const DecoderArrays& arrays, Interrupt& interrupt) {
  const Weights<T> weights(d);
  const WeightRows& at = weights.at;
  const Partials from(d, at);
  const int64_t shared = arrays.grad_weights ? from.origins : 1;
  Segments<T> segments({d.items, d.pixels, d.threads}, arrays.grad_weights ? from.size : 1);
  segments.template run<Pass<T>>(interrupt, d, arrays, weights);
  std::vector<double> totals(shared);
  for (int64_t item = 0; item < d.items; ++item) {
    const T* sums = segments.sum(item);
    for (int64_t i = 0; i < shared; ++i) totals[i] += sums[i];
    const auto keep = [&](void* array, int64_t first, int64_t count) {
      if (array) std::copy_n(sums + first, count, static_cast<T*>(array) + item * count);
    };
    keep(arrays.grad_origins, from.origins, d.slots * d.hidden);
    keep(arrays.grad_background, from.background, d.channels);
  }
  if (arrays.error) *static_cast<T*>(arrays.error) = totals[0] / (d.items * d.channels * d.pixels);
  if (T* grad = static_cast<T*>(arrays.grad_weights)) {
    std::copy(totals.begin() + from.kRows, totals.end(), grad);
    for (int64_t i = 0; i < 2 * d.hidden; ++i) {
      grad[at.index(i / d.hidden, i % d.hidden)] = totals[from.kRows + i];
    }
  }
}

}  // namespace

void decode(const Decoding& decoding, const DecoderArrays& arrays, Interrupt& interrupt) {
  (decoding.wide ? decode_as<double> : decode_as<float>)(decoding, arrays, interrupt);
}

}  // namespace occrl::OCCRL_ISA
