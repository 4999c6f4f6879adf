// Takes a block of slots through the layers. Each lane holds one slot, so the weights are only
// broadcast: they are read where they lie, transposed or not, and no sum crosses lanes.
#include "slot_attention/slots.h"

#include "common/elementary.h"
#include "slot_attention/grid.h"
#include "slot_attention/host.h"

namespace occrl::OCCRL_ISA {
namespace {

template <class V>
OCCRL_INLINE V sigmoid(V x) {
  const V odds = exp_nonpositive(-vabs(x));
  return (x < 0 ? odds : V{} + 1) / (1 + odds);
}

template <class V>
OCCRL_INLINE V tanh(V x) {
  const V odds = exp_nonpositive(-2 * vabs(x)), size = (1 - odds) / (1 + odds);
  return x < 0 ? -size : size;
}

// Grids of channels by the slots of one block, and what moves them to and from memory.
template <class T>
class Block {
 protected:
  using V = Vec<T>;
  static constexpr int W = kLanes<T>;

  explicit Block(const Slots& call)
      : call_(call),
        at_(call.layout),
        dim_(at_.dim),
        stride_(call.tape_stride),
        weights_(static_cast<const T*>(call.weights)) {}

  Grid<T> grid(int64_t channels) const { return Grid<T>(channels, kSlotBlock); }

  void select(int64_t block) {
    first_ = block * kSlotBlock;
    count_ = std::min<int64_t>(kSlotBlock, call_.count - first_);
  }

  // Calls `visit(channel, cell)` for each vector of a grid, where `cell` counts its elements.
  template <class Visit>
  static OCCRL_INLINE void each(int64_t channels, Visit visit) {
    for (int64_t c = 0; c < channels; ++c) {
      for (int lane = 0; lane < kSlotBlock; lane += W) visit(c, c * kSlotBlock + lane);
    }
  }

  // From this block's part of round `round` of an array [R, B * S, width]. Padding gets zeros.
  void gather(const void* array, int64_t round, int64_t width, T* target) const {
    const T* rows = static_cast<const T*>(array) + (round * call_.count + first_) * width;
    if (count_ < kSlotBlock) std::fill_n(target, width * kSlotBlock, T{});
    for (int64_t s = 0; s < count_; ++s) {
      for (int64_t c = 0; c < width; ++c) target[c * kSlotBlock + s] = rows[s * width + c];
    }
  }
  void scatter(const T* source, void* array, int64_t round, int64_t width) const {
    T* rows = static_cast<T*>(array) + (round * call_.count + first_) * width;
    for (int64_t s = 0; s < count_; ++s) {
      for (int64_t c = 0; c < width; ++c) rows[s * width + c] = source[c * kSlotBlock + s];
    }
  }

  void write(const T* source, int64_t channels, void* tape, int64_t row, int64_t round) const {
    T* target = static_cast<T*>(tape) + place(row, round);
    for (int64_t c = 0; c < channels; ++c) {
      copy_padded(source + c * kSlotBlock, kSlotBlock, target + c * stride_);
    }
  }
  void read(int64_t row, int64_t round, int64_t channels, T* target) const {
    const T* source = static_cast<const T*>(call_.tape) + place(row, round);
    for (int64_t c = 0; c < channels; ++c) {
      copy_padded(source + c * stride_, kSlotBlock, target + c * kSlotBlock);
    }
  }

  // Gives a slot that attended to nothing zeros.
  void clear_idle(int64_t round, T* cells) const {
    T totals[kSlotBlock];
    gather(call_.totals, round, 1, totals);
    each(dim_, [&](int64_t, int64_t i) {
      store(cells + i, load(totals + i % kSlotBlock) == 0 ? V{} : load(cells + i));
    });
  }

  // out = matrix @ in + bias, for a matrix of `rows` by `depth`.
  void linear(int64_t matrix, int64_t bias, int64_t rows, int64_t depth, const Grid<T>& in,
              Grid<T>& out) const {
    each(rows, [&](int64_t c, int64_t i) { store(out[0] + i, splat(weights_[bias + c])); });
    multiply(Scalars<T>{weights_ + matrix, rows, depth, depth, 1}, in, Into::kAdd, out);
  }

  // out = matrix.T @ in. A few of the matrix's rows at a time, or they would evict each other.
  void transposed(int64_t matrix, int64_t rows, int64_t depth, const Grid<T>& in, Into into,
                  Grid<T>& out) const {
    const int64_t step = std::max<int64_t>(32, 4096 / depth);
    for (int64_t row = 0; row < rows; row += step, into = Into::kAdd) {
      const Scalars<T> part{weights_ + matrix + row * depth, depth, std::min(step, rows - row), 1,
                            depth};
      multiply(part, in[row], into, out);
    }
  }

  // Gives each slot zero mean and unit variance, and leaves what its deviations were multiplied by.
  void standardize(const T* in, double eps, T* unit, T* factors) const {
    for (int lane = 0; lane < kSlotBlock; lane += W) {
      const int64_t end = dim_ * kSlotBlock;
      const V origin = load(in + lane);
      V mean{}, variance{};
      for (int64_t i = lane; i < end; i += kSlotBlock) mean += load(in + i) - origin;
      mean /= static_cast<T>(dim_);
      for (int64_t i = lane; i < end; i += kSlotBlock) {
        const V centred = load(in + i) - origin - mean;
        store(unit + i, centred);
        variance += centred * centred;
      }
      const V factor = 1 / vsqrt(variance / static_cast<T>(dim_) + static_cast<T>(eps));
      for (int64_t i = lane; i < end; i += kSlotBlock) store(unit + i, load(unit + i) * factor);
      store(factors + lane, factor);
    }
  }

  const Slots& call_;
  const Layout at_;
  const int64_t dim_, stride_;
  const T* const weights_;

 private:
  int64_t place(int64_t row, int64_t round) const {
    return row * stride_ + round * call_.blocks() * kSlotBlock + first_;
  }

  int64_t first_ = 0, count_ = 0;
};

template <class T>
class Update : Block<T> {
  using Base = Block<T>;
  using Base::at_, Base::call_, Base::dim_, Base::weights_, Base::each, Base::grid, Base::linear;
  using V = Vec<T>;

 public:
  Update(const Slots& call, int64_t round, const SlotValues& values)
      : Base(call), round_(round), values_(values) {}

  void run(int64_t block) {
    this->select(block);
    this->gather(values_.slots, 0, dim_, slots_[0]);
    if (round_ > 0) {
      gru(round_ - 1);
      mlp(round_ - 1);
      this->scatter(slots_[0], values_.slots, 0, dim_);
    }
    if (round_ < call_.rounds) query();
  }

 private:
  void keep(const Grid<T>& values, int64_t channels, int64_t row, int64_t round) {
    this->write(values[0], channels, call_.tape, row, round);
  }

  void normalize_slots(int64_t gain, int64_t shift, double eps, Grid<T>& out) {
    T factors[kSlotBlock], *cells = out[0];
    this->standardize(slots_[0], eps, cells, factors);
    each(dim_, [&](int64_t c, int64_t i) {
      store(cells + i, load(cells + i) * weights_[gain + c] + weights_[shift + c]);
    });
  }

  void gru(int64_t round) {
    Grid<T>&mean = first_, &update = second_;
    this->gather(values_.means, round, dim_, mean[0]);
    keep(mean, dim_, at_.mean, round);
    linear(at_.to_value, at_.value_bias, dim_, dim_, mean, update);
    this->clear_idle(round, update[0]);
    keep(update, dim_, at_.update, round);

    linear(at_.from_update, at_.update_bias, 3 * dim_, dim_, update, gates_);
    linear(at_.from_state, at_.state_bias, 3 * dim_, dim_, slots_, of_state_);
    const int64_t third = dim_ * kSlotBlock;
    T *gates = gates_[0], *of_state = of_state_[0], *slots = slots_[0];
    each(2 * dim_, [&](int64_t, int64_t i) {
      store(gates + i, sigmoid(load(gates + i) + load(of_state + i)));
    });
    each(dim_, [&](int64_t, int64_t i) {
      const V recurrent = load(of_state + 2 * third + i);
      const V candidate = tanh(load(gates + 2 * third + i) + load(gates + i) * recurrent);
      store(gates + 2 * third + i, candidate);
      store(gates + 3 * third + i, recurrent);
      store(slots + i, candidate + load(gates + third + i) * (load(slots + i) - candidate));
    });
    keep(gates_, 4 * dim_, at_.gates, round);
    keep(slots_, dim_, at_.mixed, round);
  }

  void mlp(int64_t round) {
    Grid<T>&normed = first_, &output = second_;
    normalize_slots(at_.mlp_gain, at_.mlp_shift, call_.mlp_eps, normed);
    keep(normed, dim_, at_.normed_mixed, round);
    linear(at_.to_hidden, at_.hidden_bias, at_.hidden_dim, dim_, normed, hidden_);
    T *hidden = hidden_[0], *slots = slots_[0];
    each(at_.hidden_dim,
         [&](int64_t, int64_t i) { store(hidden + i, vmax(V{}, load(hidden + i))); });
    keep(hidden_, at_.hidden_dim, at_.hidden, round);
    linear(at_.to_output, at_.output_bias, dim_, at_.hidden_dim, hidden_, output);
    each(dim_,
         [&](int64_t, int64_t i) { store(slots + i, load(slots + i) + load(output[0] + i)); });
  }

  // q·(x Wᵀ + b) = (q W)·x + q·b
  void query() {
    Grid<T>&normed = first_, &query = second_, &folded = first_;
    keep(slots_, dim_, at_.state, round_);
    normalize_slots(at_.query_gain, at_.query_shift, call_.query_eps, normed);
    keep(normed, dim_, at_.normed_state, round_);
    linear(at_.to_query, at_.query_bias, dim_, dim_, normed, query);
    keep(query, dim_, at_.query, round_);
    this->transposed(at_.to_key, dim_, dim_, query, Into::kReplace, folded);
    this->scatter(folded[0], values_.queries, round_, dim_);
    this->transposed(at_.key_bias, dim_, 1, query, Into::kReplace, folded);
    for (int s = 0; s < kSlotBlock; ++s) folded[0][s] *= static_cast<T>(call_.scale);
    this->scatter(folded[0], values_.logit_bias, round_, 1);
  }

  const int64_t round_;
  const SlotValues values_;
  Grid<T> slots_ = grid(dim_), first_ = grid(dim_), second_ = grid(dim_);
  Grid<T> gates_ = grid(4 * dim_), of_state_ = grid(3 * dim_), hidden_ = grid(at_.hidden_dim);
};

template <class T>
class UpdateBackward : Block<T> {
  using Base = Block<T>;
  using Base::at_, Base::call_, Base::dim_, Base::weights_, Base::each, Base::grid, Base::read;
  using Base::transposed;
  using V = Vec<T>;

 public:
  UpdateBackward(const Slots& call, int64_t round, int64_t first, const SlotGradients& gradients)
      : Base(call), round_(round), first_round_(first), gradients_(gradients) {}

  void run(int64_t block) {
    this->select(block);
    this->gather(gradients_.slots, 0, dim_, grad_[0]);
    if (round_ < call_.rounds) query();
    if (round_ > first_round_) {
      mlp(round_ - 1);
      gru(round_ - 1);
    }
    this->scatter(grad_[0], gradients_.slots, 0, dim_);
  }

 private:
  void keep(const Grid<T>& values, int64_t channels, int64_t row, int64_t round) {
    this->write(values[0], channels, gradients_.tape, row, round);
  }

  // Takes the gradient in `first_` back through the norm of the tape's `row`, into that of the
  // slots.
  void add_through_norm(int64_t row, int64_t round, int64_t gain, int64_t shift, double eps) {
    T factors[kSlotBlock], *normed = first_[0], *unit = second_[0], *grad = grad_[0];
    keep(first_, dim_, shift, round);
    read(row, round, dim_, unit);
    this->standardize(unit, eps, unit, factors);
    T mean[kSlotBlock] = {}, tilt[kSlotBlock] = {};
    each(dim_, [&](int64_t c, int64_t i) {
      const int lane = i % kSlotBlock;
      const V own = load(normed + i) * (weights_[gain + c] / dim_);
      store(mean + lane, load(mean + lane) + own);
      store(tilt + lane, load(tilt + lane) + own * load(unit + i));
    });
    each(dim_, [&](int64_t c, int64_t i) {
      const int lane = i % kSlotBlock;
      const V inner = load(normed + i) * weights_[gain + c] - load(mean + lane) -
                      load(tilt + lane) * load(unit + i);
      store(grad + i, load(grad + i) + inner * load(factors + lane));
      store(normed + i, load(normed + i) * load(unit + i));
    });
    keep(first_, dim_, gain, round);
  }

  void query() {
    Grid<T>&folded = first_, &query = second_;
    T logits[kSlotBlock] = {}, *cells = query[0];
    if (gradients_.logit_bias) this->gather(gradients_.logit_bias, 0, 1, logits);
    for (T& logit : logits) logit *= static_cast<T>(call_.scale);
    read(at_.query, round_, dim_, cells);
    each(dim_, [&](int64_t, int64_t i) {
      store(cells + i, load(cells + i) * load(logits + i % kSlotBlock));
    });
    keep(query, dim_, at_.key_bias, round_);

    this->gather(gradients_.queries, 0, dim_, folded[0]);
    keep(folded, dim_, at_.input_norm, round_);
    each(dim_, [&](int64_t c, int64_t i) {
      store(cells + i, weights_[at_.key_bias + c] * load(logits + i % kSlotBlock));
    });
    multiply(Scalars<T>{weights_ + at_.to_key, dim_, dim_, dim_, 1}, folded, Into::kAdd, query);
    keep(query, dim_, at_.query_bias, round_);
    transposed(at_.to_query, dim_, dim_, query, Into::kReplace, first_);
    add_through_norm(at_.state, round_, at_.query_gain, at_.query_shift, call_.query_eps);
  }

  void mlp(int64_t round) {
    const int64_t width = at_.hidden_dim;
    keep(grad_, dim_, at_.output_bias, round);
    transposed(at_.to_output, dim_, width, grad_, Into::kReplace, wide_);
    read(at_.hidden, round, width, saved_[0]);
    T *grad = wide_[0], *hidden = saved_[0];
    each(width, [&](int64_t, int64_t i) {
      store(grad + i, load(hidden + i) <= 0 ? V{} : load(grad + i));
    });
    keep(wide_, width, at_.hidden_bias, round);
    transposed(at_.to_hidden, width, dim_, wide_, Into::kReplace, first_);
    add_through_norm(at_.mixed, round, at_.mlp_gain, at_.mlp_shift, call_.mlp_eps);
  }

  void gru(int64_t round) {
    const int64_t third = dim_ * kSlotBlock;
    T *gates = saved_[0], *state = first_[0], *grad = grad_[0], *inner = wide_[0];
    read(at_.gates, round, 4 * dim_, gates);
    read(at_.state, round, dim_, state);
    each(dim_, [&](int64_t, int64_t i) {
      const V reset = load(gates + i), kept = load(gates + third + i), own = load(grad + i);
      const V candidate = load(gates + 2 * third + i), recurrent = load(gates + 3 * third + i);
      const V of_candidate = own * (1 - kept) * (1 - candidate * candidate);
      store(inner + i, of_candidate * recurrent * reset * (1 - reset));
      store(inner + third + i, own * (load(state + i) - candidate) * kept * (1 - kept));
      store(inner + 2 * third + i, of_candidate);
      store(grad + i, own * kept);
    });
    keep(wide_, 3 * dim_, at_.update_bias, round);
    Grid<T>&update = first_, &mean = second_;
    transposed(at_.from_update, 3 * dim_, dim_, wide_, Into::kReplace, update);
    this->clear_idle(round, update[0]);
    keep(update, dim_, at_.value_bias, round);
    transposed(at_.to_value, dim_, dim_, update, Into::kReplace, mean);
    this->scatter(mean[0], gradients_.means, 0, dim_);

    each(dim_, [&](int64_t, int64_t i) {
      store(inner + 2 * third + i, load(inner + 2 * third + i) * load(gates + i));
    });
    keep(wide_, 3 * dim_, at_.state_bias, round);
    transposed(at_.from_state, 3 * dim_, dim_, wide_, Into::kAdd, grad_);
  }

  const int64_t round_, first_round_;
  const SlotGradients gradients_;
  Grid<T> grad_ = grid(dim_), first_ = grid(dim_), second_ = grid(dim_);
  Grid<T> wide_ = grid(std::max(3 * dim_, at_.hidden_dim));
  Grid<T> saved_ = grid(std::max(4 * dim_, at_.hidden_dim));
};

template <template <class> class Worker, class... Arguments>
void run_blocks(const Slots& slots, Interrupt& interrupt, const Arguments&... arguments) {
  // Adjacent blocks share pages and prefetched lines of the tape, so a thread takes several.
  const int64_t chunk =
      1 + std::max(16384 / slots.layout.weight_count, slots.blocks() / (8 * slots.threads));
  Chunks chunks(slots.blocks(), chunk, interrupt);
  const auto work = [&](auto&& worker) {
    for (Range range; chunks.next(range);) {
      for (int64_t block = range.begin; block < range.end; ++block) worker.run(block);
    }
  };
  run_on_torch_threads(slots.blocks() > chunk ? slots.threads : 1, interrupt, [&] {
    [[maybe_unused]] const FlushSubnormals flush;
    if (slots.wide) return work(Worker<double>(slots, arguments...));
    work(Worker<float>(slots, arguments...));
  });
}

}  // namespace

void update_slots(const Slots& slots, int64_t round, const SlotValues& values,
                  Interrupt& interrupt) {
  if (round == 0) prefer_huge_pages(slots.tape, slots.bytes(slots.layout.tape_rows));
  run_blocks<Update>(slots, interrupt, round, values);
}

void update_slots_backward(const Slots& slots, int64_t round, int64_t first,
                           const SlotGradients& gradients, Interrupt& interrupt) {
  const int64_t rows = slots.layout.input_norm + slots.layout.dim;
  if (round == slots.rounds) prefer_huge_pages(gradients.tape, slots.bytes(rows));
  run_blocks<UpdateBackward>(slots, interrupt, round, first, gradients);
}

}  // namespace occrl::OCCRL_ISA
