// Sinkhorn attention, forward and backward. A thread takes one item at a time, and keeps its kernel
// and its normalised inputs in cache from the first pass over them to the last.
//
// With the kernel K = softmax(logits) + kTrace and the inputs' weights w, let v₀ = w and
//   uᵣ = 1 / (K vᵣ),   vᵣ₊₁ = w / (Kᵀ uᵣ).
// The attention is u K v for r = kScalings. It does not depend on the scale of w.
#include "slot_attention/host.h"
#include "slot_attention/softmax.h"

namespace occrl::OCCRL_ISA {
namespace {

// As in occrl/attention/_problem.py.
constexpr int kScalings = 3;
constexpr double kTrace = 1e-6;

template <class T>
class Plan {
 protected:
  static constexpr int W = kLanes<T>;
  using V = Vec<T>;

  // Each tile has `extra` more rows of products, with directions that the caller sets.
  Plan(const AttentionInputs& inputs, const AttentionQueries& queries, const T* weigh,
       int64_t extra)
      : slots_(queries.queries.rows),
        length_(inputs.keys.rows),
        width_(inputs.keys.width),
        tiles_((length_ + kTile - 1) / kTile),
        products_(slots_ + 1 + extra),
        directions_(products_, width_),
        rows_(tiles_ * kTile, width_),
        cells_(tiles_ * products_, kTile),
        v_(kScalings + 1, tiles_ * kTile),
        u_(kScalings + 1, slots_),
        sums_(slots_, 1),
        tile_(slots_ + 1, kTile),
        queries_(queries),
        keys_(inputs.keys, inputs.norm, inputs.mask) {
    std::copy_n(weigh, width_, directions_[slots_]);
  }

  // Fills `rows_`, `cells_`, `u_` and `v_`, and returns whether any input is present.
  bool solve(int64_t item) {
    const T largest = read(item);
    for (int r = 0; r <= kScalings; ++r) {
      const T* u = u_[std::max(r - 1, 0)];
      sum_for_slots(u_[r], [&](int64_t n, const T* kernel) {
        const V v = r == 0 ? weights(kernel, largest) : load(v_[0] + n) / over_slots(kernel, u);
        store(v_[r] + n, v);
        return v;
      });
      for (int64_t s = 0; s < slots_; ++s) u_[r][s] = u_[r][s] == 0 ? 1 : 1 / u_[r][s];
    }
    return largest > std::numeric_limits<T>::lowest();
  }

  // The first row's cells of some inputs. The other rows follow at steps of kTile.
  T* cells(int64_t n) { return cells_[n / kTile * products_] + n % kTile; }
  Span span(int64_t item, int64_t n) const {
    return {item, n, std::min<int64_t>(kTile, length_ - n)};
  }

  OCCRL_INLINE V over_slots(const T* kernel, const T* factors) const {
    V sum{};
    for (int64_t s = 0; s < slots_; ++s) sum += factors[s] * load(kernel + s * kTile);
    return sum;
  }

  // Writes the product of the kernel with the vector that `factor(n, cells(n))` gives.
  template <class Factor>
  OCCRL_INLINE void sum_for_slots(T* out, Factor factor) {
    sums_.clear();
    T* const sums = sums_[0];
    for (int64_t first = 0; first < length_; first += kTile) {
      const T* kernel = cells(first);
      V factors[kTile / W];
      for (int i = 0; i < kTile / W; ++i) factors[i] = factor(first + i * W, kernel + i * W);
      for (int64_t s = 0; s < slots_; ++s, kernel += kTile) {
        V sum = load(sums + s * W);
        for (int i = 0; i < kTile / W; ++i) sum += factors[i] * load(kernel + i * W);
        store(sums + s * W, sum);
      }
    }
    for (int64_t s = 0; s < slots_; ++s) out[s] = fold_sum(load(sums_[s]))[0];
  }

  // Fills the slots' rows of `tile_` with the attention.
  void attention(int64_t first) {
    const T *kernel = cells(first), *u = u_[kScalings], *v = v_[kScalings] + first;
    T* const out = tile_[0];
    for (int64_t s = 0; s < slots_; ++s) {
      for (int64_t n = 0, i = s * kTile; n < kTile; n += W, i += W) {
        store(out + i, load(kernel + i) * load(v + n) * u[s]);
      }
    }
  }

  // Adds the inputs of a tile to `out`, weighted by the first rows of `tile_`.
  void add_inputs(int64_t first, int64_t rows, Grid<T>& out) {
    multiply(Scalars<T>{tile_[0], rows, kTile, kTile, 1}, rows_[first], Into::kAdd, out);
  }

  const int64_t slots_, length_, width_, tiles_, products_;
  // The directions are the scaled queries, `weigh` and the extra ones. The cells hold each tile's
  // products with them, with the kernel in place of the slots' logits.
  Grid<T> directions_, rows_, cells_, v_, u_, sums_, tile_;
  const AttentionQueries queries_;

 private:
  // Returns the largest logit of the weights. Those of absent inputs are minus infinity.
  T read(int64_t item) {
    const T scale = static_cast<T>(queries_.scale);
    for (int64_t s = 0; s < slots_; ++s) {
      const T* query = queries_.queries.template row<T>(item, s);
      for (int64_t d = 0; d < width_; ++d) directions_[s][d] = scale * query[d];
    }
    const Scalars<T> left{directions_[0], products_, width_, directions_.stride, 1};
    const T* bias = static_cast<const T*>(queries_.logit_bias);
    V largest = splat(std::numeric_limits<T>::lowest());
    for (int64_t first = 0; first < length_; first += kTile) {
      keys_.select(span(item, first));
      keys_.normalize_and_transpose(rows_[first]);
      T *const logits = cells(first), *const own = logits + slots_ * kTile;
      multiply(left, keys_.columns[0], Into::kReplace, logits, kTile);
      for (int64_t i = 0; bias && i < slots_ * kTile; i += W) {
        store(logits + i, load(logits + i) + bias[item * slots_ + i / kTile]);
      }
      softmax_over_slots(logits, slots_, keys_.present, static_cast<T>(kTrace));
      for (int n = 0; n < kTile; n += W) {
        const V logit = load(keys_.present + n) ? load(own + n) : splat(-kInf<T>);
        store(own + n, logit);
        largest = vmax(logit, largest);
      }
    }
    return fold_max(largest)[0];
  }

  OCCRL_INLINE V weights(const T* kernel, T largest) const {
    return exp_nonpositive(load(kernel + slots_ * kTile) - largest);
  }

  Tile<T> keys_;
};

template <class T>
class Forward : Plan<T> {
  using Plan<T>::slots_, Plan<T>::length_, Plan<T>::width_;

 public:
  Forward(const AttentionInputs& inputs, const AttentionQueries& queries, const T* weigh,
          const AttentionResults& results)
      : Plan<T>(inputs, queries, weigh, 0), results_(results), means_(slots_, width_) {}

  void take(int64_t item) {
    std::fill_n(static_cast<T*>(results_.totals) + item * slots_, slots_, T(this->solve(item)));
    means_.clear();
    for (int64_t first = 0; first < length_; first += kTile) {
      this->attention(first);
      this->add_inputs(first, slots_, means_);
      if (T* maps = static_cast<T*>(results_.attention)) {
        copy_rows(this->tile_, slots_, this->span(item, first).count,
                  maps + item * slots_ * length_ + first, length_);
      }
    }
    T* updates = static_cast<T*>(results_.updates) + item * slots_ * width_;
    copy_rows(means_, slots_, width_, updates, width_);
  }

 private:
  const AttentionResults results_;
  Grid<T> means_;
};

// The extra rows of a tile are the gradient G of its attention.
template <class T>
class Backward : Plan<T> {
  using Plan<T>::W, Plan<T>::slots_, Plan<T>::length_, Plan<T>::width_, Plan<T>::directions_;
  using Plan<T>::u_, Plan<T>::v_, Plan<T>::tile_, Plan<T>::sums_;
  using V = Vec<T>;

 public:
  Backward(const AttentionInputs& inputs, const AttentionQueries& queries, const T* weigh,
           const AttentionGradients& gradients, T* grad_weigh)
      : Plan<T>(inputs, queries, weigh, queries.queries.rows),
        gradients_(gradients),
        grad_weigh_(grad_weigh),
        grad_kv_(kScalings + 1, slots_),
        grad_ku_(kScalings, this->tiles_ * kTile),
        grad_log_weights_(1, this->tiles_ * kTile),
        grad_directions_(slots_ + 1, width_) {}

  void take(int64_t item) {
    const T* grad_means = static_cast<const T*>(gradients_.updates) + item * slots_ * width_;
    for (int64_t s = 0; s < slots_; ++s) {
      std::copy_n(grad_means + s * width_, width_, directions_[slots_ + 1 + s]);
    }
    this->solve(item);
    back_to_products(item);
    back_through_scalings();
    back_to_directions(item);
  }

 private:
  T* own(int64_t n) { return this->cells(n) + (slots_ + 1) * kTile; }

  // Replaces G by the gradient of the products K v, before their rows are normalised.
  void back_to_products(int64_t item) {
    sums_.clear();
    for (int64_t first = 0; first < length_; first += kTile) {
      this->attention(first);
      for (int64_t s = 0; s < slots_; ++s) {
        T* grad = own(first) + s * kTile;
        if (const T* maps = static_cast<const T*>(gradients_.attention)) {
          maps += (item * slots_ + s) * length_ + first;
          for (int64_t n = 0; n < this->span(item, first).count; ++n) grad[n] += maps[n];
        }
        V sum = load(sums_[s]);
        for (int n = 0; n < kTile; n += W) sum += load(grad + n) * load(tile_[s] + n);
        store(sums_[s], sum);
      }
    }
    for (int64_t s = 0; s < slots_; ++s) {
      const V mean = fold_sum(load(sums_[s]));
      const T u = u_[kScalings][s];
      for (int64_t n = 0; n < this->tiles_ * kTile; n += W) {
        T* grad = own(n) + s * kTile;
        store(grad, (load(grad) - mean) * u);
      }
    }
  }

  // Finds the gradients of each K vᵣ and Kᵀ uᵣ, and most of that of log w.
  void back_through_scalings() {
    for (int r = kScalings - 1; r >= 0; --r) {
      this->sum_for_slots(grad_kv_[r], [&](int64_t n, const T* kernel) {
        V grad_v{}, so_far{};
        if (r == kScalings - 1) {
          const T* grad = own(n);
          for (int64_t i = 0; i < slots_ * kTile; i += kTile) {
            grad_v += load(kernel + i) * load(grad + i);
          }
        } else {
          grad_v = this->over_slots(kernel, grad_kv_[r + 1]);
          so_far = load(grad_log_weights_[0] + n);
        }
        const V grad_log_v = grad_v * load(v_[r + 1] + n);
        store(grad_log_weights_[0] + n, so_far + grad_log_v);
        const V grad_ku = -grad_log_v / this->over_slots(kernel, u_[r]);
        store(grad_ku_[r] + n, grad_ku);
        return grad_ku;
      });
      for (int64_t s = 0; s < slots_; ++s) grad_kv_[r][s] = -grad_kv_[r][s] * u_[r][s] * u_[r][s];
    }
  }

  // Fills `tile_` with the gradients of the slots' logits, and then of the weights'.
  void back_to_logits(int64_t first) {
    for (int64_t lane = 0, n = first; lane < kTile; lane += W, n += W) {
      const T *kernel = this->cells(n), *grad_products = own(n);
      V v[kScalings + 1], grad_ku[kScalings], expected{};
      for (int r = 0; r <= kScalings; ++r) v[r] = load(v_[r] + n);
      for (int r = 0; r < kScalings; ++r) grad_ku[r] = load(grad_ku_[r] + n);
      const auto share = [&](int64_t s) { return load(kernel + s * kTile) - T(kTrace); };
      for (int64_t s = 0; s < slots_; ++s) {
        V grad = load(grad_products + s * kTile) * v[kScalings];
        for (int r = 0; r < kScalings; ++r) grad += u_[r][s] * grad_ku[r] + grad_kv_[r][s] * v[r];
        store(tile_[s] + lane, grad);
        expected += grad * share(s);
      }
      for (int64_t s = 0; s < slots_; ++s) {
        store(tile_[s] + lane, share(s) * (load(tile_[s] + lane) - expected));
      }
      const V through_first = v[0] * this->over_slots(kernel, grad_kv_[0]);
      store(tile_[slots_] + lane, load(grad_log_weights_[0] + n) + through_first);
    }
  }

  void back_to_directions(int64_t item) {
    const int64_t rank = 2 * slots_ + 1;
    grad_directions_.clear();
    sums_.clear();
    for (int64_t first = 0; first < length_; first += kTile) {
      back_to_logits(first);
      this->add_inputs(first, slots_ + 1, grad_directions_);
      if (gradients_.logit_bias) add_row_sums(tile_, slots_, sums_);
      if (T* coefficients = static_cast<T*>(gradients_.coefficients)) {
        const int64_t count = this->span(item, first).count;
        coefficients += item * rank * length_ + first;
        copy_rows(tile_, slots_ + 1, count, coefficients, length_);
        this->attention(first);
        copy_rows(tile_, slots_, count, coefficients + (slots_ + 1) * length_, length_);
      }
    }
    if (T* directions = static_cast<T*>(gradients_.directions)) {
      copy_rows(directions_, rank, width_, directions + item * rank * width_, width_);
    }
    const T scale = static_cast<T>(this->queries_.scale);
    for (int64_t s = 0, slot = item * slots_; s < slots_; ++s, ++slot) {
      T* grad = static_cast<T*>(gradients_.queries) + slot * width_;
      for (int64_t d = 0; d < width_; ++d) grad[d] = scale * grad_directions_[s][d];
      if (T* bias = static_cast<T*>(gradients_.logit_bias))
        bias[slot] = fold_sum(load(sums_[s]))[0];
    }
    std::copy_n(grad_directions_[slots_], width_, grad_weigh_ + item * width_);
  }

  const AttentionGradients gradients_;
  T* const grad_weigh_;
  Grid<T> grad_kv_, grad_ku_, grad_log_weights_, grad_directions_;
};

template <class Worker, class... Arguments>
void each_item(Interrupt& interrupt, const AttentionInputs& inputs, const Arguments&... arguments) {
  const int64_t chunk = 1 + 1024 / (inputs.keys.rows + kTile);
  Chunks chunks(inputs.items, chunk, interrupt);
  run_on_torch_threads(inputs.items > chunk ? inputs.threads : 1, interrupt, [&] {
    [[maybe_unused]] const FlushSubnormals flush;
    // Its scratch is as large as an item, so a thread that gets none should not make it.
    std::optional<Worker> worker;
    for (Range range; chunks.next(range);) {
      if (!worker) worker.emplace(inputs, arguments...);
      for (int64_t item = range.begin; item < range.end; ++item) worker->take(item);
    }
  });
}

template <class T>
void transport_as(const AttentionInputs& inputs, const AttentionQueries& queries, const void* weigh,
                  const AttentionResults& results, Interrupt& interrupt) {
  each_item<Forward<T>>(interrupt, inputs, queries, static_cast<const T*>(weigh), results);
}

template <class T>
void transport_backward_as(const AttentionInputs& inputs, const AttentionQueries& queries,
                           const void* weigh, const AttentionGradients& gradients, void* grad_weigh,
                           Interrupt& interrupt) {
  const int64_t rank = 2 * queries.queries.rows + 1;
  prefer_huge_pages(gradients.coefficients, inputs.items * rank * inputs.keys.rows * sizeof(T));
  each_item<Backward<T>>(interrupt, inputs, queries, static_cast<const T*>(weigh), gradients,
                         static_cast<T*>(grad_weigh));
}

}  // namespace

void transport(const AttentionInputs& inputs, const AttentionQueries& queries, const void* weigh,
               const AttentionResults& results, Interrupt& interrupt) {
  const auto pass = inputs.wide ? transport_as<double> : transport_as<float>;
  pass(inputs, queries, weigh, results, interrupt);
}

void transport_backward(const AttentionInputs& inputs, const AttentionQueries& queries,
                        const void* weigh, const AttentionGradients& gradients, void* grad_weigh,
                        Interrupt& interrupt) {
  const auto pass = inputs.wide ? transport_backward_as<double> : transport_backward_as<float>;
  pass(inputs, queries, weigh, gradients, grad_weigh, interrupt);
}

}  // namespace occrl::OCCRL_ISA
