// The passes over the inputs: measuring them, forward, backward to the queries, and backward to the
// inputs.
#include "slot_attention/segments.h"
#include "slot_attention/softmax.h"

namespace occrl::OCCRL_ISA {
namespace {

int64_t value_width(const AttentionInputs& inputs) {
  return inputs.values.value_or(inputs.keys).width;
}

Extent extent(const AttentionInputs& inputs) {
  return {inputs.items, inputs.keys.rows, inputs.threads};
}

template <class T>
class Measure {
 public:
  explicit Measure(const AttentionInputs& inputs) : keys_(inputs.keys, inputs.norm, inputs.mask) {}

  void begin(int64_t, bool) {}
  void add(Span span) { keys_.save_statistics(span); }
  void end(T*) {}

 private:
  Tile<T> keys_;
};

// What forward and backward both compute for a tile: its attention, and the weights of its values.
template <class T>
class Round {
 protected:
  Round(const AttentionInputs& inputs, const AttentionQueries& queries)
      : slots_(queries.queries.rows),
        length_(inputs.keys.rows),
        key_width_(inputs.keys.width),
        value_width_(value_width(inputs)),
        keys_(inputs.keys, inputs.norm, inputs.mask),
        scaled_queries_(slots_, key_width_),
        attention_(slots_, kTile),
        weights_(slots_, kTile),
        queries_(queries) {
    if (inputs.values) own_values_.emplace(*inputs.values, LayerNorm{}, inputs.mask);
  }

  void read_queries(int64_t item) {
    const T scale = static_cast<T>(queries_.scale);
    for (int64_t s = 0; s < slots_; ++s) {
      const T* query = queries_.queries.template row<T>(item, s);
      for (int64_t d = 0; d < key_width_; ++d) scaled_queries_[s][d] = scale * query[d];
    }
  }

  void attend_to(Span span) {
    keys_.select(span);
    keys_.normalize_and_transpose();
    if (own_values_) own_values_->select(span);
    const T* bias = static_cast<const T*>(queries_.logit_bias);
    for (int64_t s = 0; bias && s < slots_; ++s) {
      std::fill_n(attention_[s], kTile, T{bias[span.item * slots_ + s]});
    }
    multiply(per_slot(scaled_queries_, key_width_), keys_.columns,
             bias ? Into::kAdd : Into::kReplace, attention_);
    softmax_over_slots(attention_[0], slots_, keys_.present);
    for (int n = 0; n < kTile; n += kLanes<T>) {
      const Vec<T> eps = load(keys_.present + n) ? splat(static_cast<T>(queries_.eps)) : Vec<T>{};
      for (int64_t s = 0; s < slots_; ++s) store(weights_[s] + n, load(attention_[s] + n) + eps);
    }
  }

  Scalars<T> per_slot(const Grid<T>& grid, int64_t depth) const {
    return {grid[0], slots_, depth, grid.stride, 1};
  }
  Tile<T>& values() { return own_values_ ? *own_values_ : keys_; }

  const int64_t slots_, length_, key_width_, value_width_;
  Tile<T> keys_;
  std::optional<Tile<T>> own_values_;
  Grid<T> scaled_queries_, attention_, weights_;

 private:
  const AttentionQueries queries_;
};

// Leaves, for each slot, the weighted sum of the values and then the sum of the weights.
template <class T>
class Forward : Round<T> {
  using Round<T>::slots_, Round<T>::length_, Round<T>::value_width_, Round<T>::weights_;

 public:
  Forward(const AttentionInputs& inputs, const AttentionQueries& queries, T* maps)
      : Round<T>(inputs, queries), maps_(maps), sums_(slots_, value_width_), totals_(slots_, 1) {}

  void begin(int64_t item, bool) {
    this->read_queries(item);
    sums_.clear();
    totals_.clear();
  }

  void add(Span span) {
    this->attend_to(span);
    if (this->own_values_) this->own_values_->copy();
    multiply(this->per_slot(weights_, span.count), this->values().rows, Into::kAdd, sums_);
    add_row_sums(weights_, slots_, totals_);
    if (maps_) {
      T* maps = maps_ + span.item * slots_ * length_ + span.first;
      copy_rows(this->attention_, slots_, span.count, maps, length_);
    }
  }

  void end(T* partial) {
    copy_rows(sums_, slots_, value_width_, partial, value_width_ + 1);
    for (int64_t s = 0; s < slots_; ++s) {
      partial[s * (value_width_ + 1) + value_width_] = fold_sum(load(totals_[s]))[0];
    }
  }

 private:
  T* const maps_;
  Grid<T> sums_, totals_;
};

// Leaves the gradient of the scaled queries, and then that of the logits' bias.
template <class T>
class Backward : Round<T> {
  using Round<T>::slots_, Round<T>::length_, Round<T>::key_width_, Round<T>::value_width_;

 public:
  Backward(const AttentionInputs& inputs, const AttentionQueries& queries,
           const AttentionResults& results, const AttentionGradients& gradients)
      : Round<T>(inputs, queries),
        results_(results),
        gradients_(gradients),
        grad_sums_(slots_, value_width_),
        grad_totals_(slots_, 1),
        grad_logits_(slots_, kTile),
        grad_queries_(slots_, key_width_),
        grad_bias_(slots_, 1) {}

  // An update is a sum divided by a total; this takes its gradient to those two.
  void begin(int64_t item, bool is_first) {
    this->read_queries(item);
    grad_queries_.clear();
    grad_bias_.clear();
    for (int64_t s = 0; s < slots_; ++s) {
      const int64_t slot = item * slots_ + s;
      const T total = static_cast<const T*>(results_.totals)[slot];
      const T* update = static_cast<const T*>(results_.updates) + slot * value_width_;
      const T* grad = static_cast<const T*>(gradients_.updates) + slot * value_width_;
      const T inverse = total == 0 ? 0 : 1 / total;
      T grad_total = 0;
      for (int64_t e = 0; e < value_width_; ++e) {
        grad_sums_[s][e] = grad[e] * inverse;
        grad_total -= grad_sums_[s][e] * update[e];
      }
      grad_totals_[s][0] = grad_total;
    }
    if (is_first && gradients_.directions) {
      const int64_t width = std::max(key_width_, value_width_);
      T* directions = static_cast<T*>(gradients_.directions) + item * 2 * slots_ * width;
      std::fill_n(directions, 2 * slots_ * width, T{});
      copy_rows(this->scaled_queries_, slots_, key_width_, directions, width);
      copy_rows(grad_sums_, slots_, value_width_, directions + slots_ * width, width);
    }
  }

  void add(Span span) {
    this->attend_to(span);
    if (this->own_values_) this->own_values_->normalize_and_transpose();
    const int64_t offset = span.item * slots_ * length_;
    for (int64_t s = 0; s < slots_; ++s) {
      T* grad = grad_logits_[s];
      std::fill_n(grad, kTile, T{grad_totals_[s][0]});
      if (gradients_.attention) {
        const T* own = static_cast<const T*>(gradients_.attention) + offset + s * length_;
        for (int64_t n = 0; n < span.count; ++n) grad[n] += own[span.first + n];
      }
    }
    multiply(this->per_slot(grad_sums_, value_width_), this->values().columns, Into::kAdd,
             grad_logits_);
    softmax_backward(this->attention_[0], grad_logits_[0], slots_, this->keys_.present);
    multiply(this->per_slot(grad_logits_, span.count), this->keys_.rows, Into::kAdd, grad_queries_);
    if (gradients_.logit_bias) add_row_sums(grad_logits_, slots_, grad_bias_);
    if (gradients_.coefficients) {
      T* coefficients = static_cast<T*>(gradients_.coefficients) + 2 * offset + span.first;
      copy_rows(grad_logits_, slots_, span.count, coefficients, length_);
      copy_rows(this->weights_, slots_, span.count, coefficients + slots_ * length_, length_);
    }
  }

  void end(T* partial) {
    copy_rows(grad_queries_, slots_, key_width_, partial, key_width_);
    for (int64_t s = 0; s < slots_; ++s) {
      partial[slots_ * key_width_ + s] = fold_sum(load(grad_bias_[s]))[0];
    }
  }

 private:
  const AttentionResults results_;
  const AttentionGradients gradients_;
  Grid<T> grad_sums_, grad_totals_, grad_logits_, grad_queries_, grad_bias_;
};

// Writes the gradient of the keys, and leaves those of the layer norm's weight and bias.
template <class T>
class InputGradient {
 public:
  InputGradient(const AttentionInputs& inputs, const std::vector<GradientFactors>& factors,
                int64_t rank, T* grad_keys)
      : inputs_(inputs),
        factors_(factors),
        rank_(rank),
        grad_keys_(grad_keys),
        keys_(inputs.keys, inputs.norm, inputs.mask),
        coefficients_(rank, kTile),
        directions_(rank, inputs.keys.width),
        grad_(kTile, inputs.keys.width),
        grad_norm_(2, inputs.norm.width) {}

  void begin(int64_t item, bool) {
    stack(&GradientFactors::directions, {item, 0, inputs_.keys.width}, directions_);
    grad_norm_.clear();
  }

  void add(Span span) {
    if (span.count < kTile) coefficients_.clear();
    stack(&GradientFactors::coefficients, span, coefficients_);
    multiply(Scalars<T>{coefficients_[0], kTile, rank_, 1, kTile}, directions_, Into::kReplace,
             grad_);
    if (inputs_.norm.width > 0) {
      keys_.select(span);
      keys_.normalize_backward(grad_, grad_norm_);
    }
    const int64_t width = inputs_.keys.width, first = span.item * inputs_.keys.rows + span.first;
    if (grad_keys_) copy_rows(grad_, span.count, width, grad_keys_ + first * width, width);
  }

  void end(T* partial) {
    copy_rows(grad_norm_, 2, inputs_.norm.width, partial, inputs_.norm.width);
  }

 private:
  // Gathers the same columns from one side of every pair of factors.
  void stack(Rows GradientFactors::* side, Span columns, Grid<T>& target) {
    int64_t next = 0;
    for (const GradientFactors& pair : factors_) {
      const Rows source = pair.*side;
      for (int64_t row = 0; row < source.rows; ++row) {
        copy_padded(source.row<T>(columns.item, row) + columns.first, columns.count,
                    target[next++]);
      }
    }
  }

  const AttentionInputs& inputs_;
  const std::vector<GradientFactors>& factors_;
  const int64_t rank_;
  T* const grad_keys_;
  Tile<T> keys_;
  Grid<T> coefficients_, directions_, grad_, grad_norm_;
};

template <class T>
void attend_as(const AttentionInputs& inputs, const AttentionQueries& queries,
               const AttentionResults& results, Interrupt& interrupt) {
  const int64_t slots = queries.queries.rows, width = value_width(inputs);
  Segments<T> segments(extent(inputs), slots * (width + 1));
  segments.template run<Forward<T>>(interrupt, inputs, queries, static_cast<T*>(results.attention));
  T *update = static_cast<T*>(results.updates), *totals = static_cast<T*>(results.totals);
  for (int64_t item = 0; item < inputs.items; ++item) {
    const T* sums = segments.sum(item);
    for (int64_t s = 0; s < slots; ++s, sums += width + 1, update += width) {
      const T total = *totals++ = sums[width], divisor = total == 0 ? 1 : total;
      for (int64_t e = 0; e < width; ++e) update[e] = sums[e] / divisor;
    }
  }
}

template <class T>
void attend_backward_as(const AttentionInputs& inputs, const AttentionQueries& queries,
                        const AttentionResults& results, const AttentionGradients& gradients,
                        Interrupt& interrupt) {
  const int64_t slots = queries.queries.rows, size = slots * inputs.keys.width;
  const int64_t coefficients = inputs.items * 2 * slots * inputs.keys.rows;
  prefer_huge_pages(gradients.coefficients, coefficients * sizeof(T));
  Segments<T> segments(extent(inputs), size + slots);
  segments.template run<Backward<T>>(interrupt, inputs, queries, results, gradients);
  const T scale = static_cast<T>(queries.scale);
  for (int64_t item = 0; item < inputs.items; ++item) {
    const T* sums = segments.sum(item);
    T* grad = static_cast<T*>(gradients.queries) + item * size;
    for (int64_t i = 0; i < size; ++i) grad[i] = scale * sums[i];
    if (gradients.logit_bias) {
      std::copy_n(sums + size, slots, static_cast<T*>(gradients.logit_bias) + item * slots);
    }
  }
}

template <class T>
void input_gradient_as(const AttentionInputs& inputs, const std::vector<GradientFactors>& factors,
                       void* grad_keys, void* grad_norm, Interrupt& interrupt) {
  int64_t rank = 0;
  for (const GradientFactors& pair : factors) rank += pair.coefficients.rows;
  prefer_huge_pages(grad_keys, inputs.items * inputs.keys.rows * inputs.keys.width * sizeof(T));
  const int64_t size = 2 * inputs.norm.width;
  Segments<T> segments(extent(inputs), size);
  segments.template run<InputGradient<T>>(interrupt, inputs, factors, rank,
                                          static_cast<T*>(grad_keys));
  if (inputs.items == 0) return void(std::fill_n(static_cast<T*>(grad_norm), size, T{}));
  std::copy_n(segments.sum(0, inputs.items), size, static_cast<T*>(grad_norm));
}

}  // namespace

void measure_inputs(const AttentionInputs& inputs, Interrupt& interrupt) {
  if (inputs.wide)
    return Segments<double>(extent(inputs), 0).run<Measure<double>>(interrupt, inputs);
  Segments<float>(extent(inputs), 0).run<Measure<float>>(interrupt, inputs);
}

void attend(const AttentionInputs& inputs, const AttentionQueries& queries,
            const AttentionResults& results, Interrupt& interrupt) {
  (inputs.wide ? attend_as<double> : attend_as<float>)(inputs, queries, results, interrupt);
}

void attend_backward(const AttentionInputs& inputs, const AttentionQueries& queries,
                     const AttentionResults& results, const AttentionGradients& gradients,
                     Interrupt& interrupt) {
  const auto pass = inputs.wide ? attend_backward_as<double> : attend_backward_as<float>;
  pass(inputs, queries, results, gradients, interrupt);
}

void input_gradient(const AttentionInputs& inputs, const std::vector<GradientFactors>& factors,
                    void* grad_keys, void* grad_norm, Interrupt& interrupt) {
  const auto pass = inputs.wide ? input_gradient_as<double> : input_gradient_as<float>;
  pass(inputs, factors, grad_keys, grad_norm, interrupt);
}

}  // namespace occrl::OCCRL_ISA
