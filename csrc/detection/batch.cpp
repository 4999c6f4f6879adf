// Builds each image's costs, a vector of queries at a time, and solves them while they are cached.
#include <vector>

#include "assignment/assignment.h"
#include "assignment/dense.h"
#include "common/elementary.h"
#include "detection/costs.h"
#include "detection/detection.h"

namespace occrl::OCCRL_ISA {
namespace {

template <class T>
struct VectorMath {
  using Real = T;
  using Value = Vec<T>;
  static constexpr T kTiny = std::numeric_limits<T>::min();

  static Value min(Value a, Value b) { return vmin(a, b); }
  static Value max(Value a, Value b) { return vmax(a, b); }
  static Value abs(Value x) { return vabs(x); }
  static Value exp_nonpositive(Value x) { return OCCRL_ISA::exp_nonpositive(x); }
  static Value log(Value x) { return log_normal(x); }
};

template <class Visit>
auto visit_float(DType dtype, Visit visit) {
  if (dtype == DType::kFloat32) return visit(float{});
  if (dtype == DType::kFloat64) return visit(double{});
  return dtype == DType::kFloat16 ? visit(Float16{}) : visit(BFloat16{});
}

template <class Real>
class ImageMatcher {
  using Math = VectorMath<Real>;
  using Box = DetectionBox<Math>;
  using V = Vec<Real>;
  static constexpr int W = kLanes<Real>;

 public:
  ImageMatcher(const Detections& call, Interrupt& interrupt)
      : call_(call), cost_of_(call.costs), interrupt_(interrupt) {}

  Status solve(int64_t problem) {
    const int64_t queries = call_.queries(), width = padded_width<Real>(queries);
    const Assignment out{nullptr, call_.target_of_query + problem * queries};
    out.clear(0, queries);
    const Status of_targets = read_targets(problem);
    const bool avoid = call_.on_invalid == OnInvalid::kAvoid;
    if (of_targets != Status::kOk && !avoid) return of_targets;
    if (count_ == 0 && call_.on_invalid != OnInvalid::kStrict) return Status::kOk;

    Real* const costs = memory_.hold<Real>(count_ * width + W * padded_classes());
    converted_ = costs + count_ * width;
    InterruptCheck check(interrupt_);
    bool valid = true;
    for (int64_t first = 0; first < width; first += W) {
      valid &= fill(problem, first, costs + first, width);
      if (check.interrupted_after(W * (count_ + call_.classes()))) return Status::kInterrupted;
    }
    if (!valid && !avoid) return Status::kInvalid;

    constexpr int64_t kBytes = sizeof(Real);
    const Matrix matrix{
        reinterpret_cast<char*>(costs), kDTypeOf<Real>, count_, queries, width * kBytes, kBytes};
    AssignOptions options;
    options.avoid = options.partial = !valid;
    const Status status = assign_one(matrix, out, options, interrupt_);
    return status == Status::kOk ? of_targets : status;
  }

 private:
  struct Target {
    Box box;
    int64_t label, row;
  };

  // The rows of a vector's queries. Lanes beyond the last query repeat it.
  struct Rows {
    const char* of[W];
    int64_t stride;

    Rows(const Batch& batch, int64_t problem, int64_t first) : stride(batch.strides[1]) {
      const char* const start = batch.problem(problem);
      for (int lane = 0; lane < W; ++lane) {
        of[lane] = start + std::min(first + lane, batch.shape[0] - 1) * batch.strides[0];
      }
    }
    template <class Stored>
    V column(int64_t index) const {
      V v{};
      for (int lane = 0; lane < W; ++lane) v[lane] = read<Real, Stored>(of[lane] + index * stride);
      return v;
    }
  };

  static bool all(Mask<Real> mask) { return bits(~mask) == 0; }
  int64_t padded_classes() const { return (call_.classes() + W - 1) / W * W; }

  // They are sorted by label, so that each class's cost is worked out once.
  Status read_targets(int64_t problem) {
    const int64_t first = call_.first_target(problem);
    count_ = call_.target_count(problem);
    order_.clear();
    for (int64_t row = 0; row < count_; ++row) {
      order_.emplace_back(call_.targets.labels[first + row], row);
    }
    std::sort(order_.begin(), order_.end());
    targets_ = target_memory_.hold<Target>(count_);
    Status status = Status::kOk;
    visit_float(call_.targets.box_dtype, [&](auto element) {
      for (int64_t k = 0; k < count_; ++k) {
        const auto [label, row] = order_[k];
        const char* const box = call_.targets.boxes + (first + row) * 4 * sizeof element;
        const auto at = [&](int axis) {
          return splat(read<Real, decltype(element)>(box + axis * sizeof element));
        };
        targets_[k] = {Box::centred(at(0), at(1), at(2), at(3)), label, row};
        if (!call_.is_class(label)) {
          status = Status::kBadIndex;
        } else if (call_.on_invalid == OnInvalid::kStrict && !all(targets_[k].box.is_box())) {
          status = Status::kInvalid;
        }
      }
    });
    return status;
  }

  // Writes a vector of costs in each target's row, and returns whether all was in order.
  [[gnu::flatten]] bool fill(int64_t problem, int64_t first, Real* costs, int64_t width) const {
    if (first >= call_.queries()) {
      for (int64_t row = 0; row < count_; ++row) store(costs + row * width, V{});
      return true;
    }
    const Rows boxes(call_.boxes, problem, first), logits(call_.logits, problem, first);
    const Box query = visit_float(call_.boxes.dtype, [&](auto element) {
      const auto at = [&](int axis) { return boxes.template column<decltype(element)>(axis); };
      return Box::centred(at(0), at(1), at(2), at(3));
    });
    if (call_.on_invalid == OnInvalid::kStrict && !all(query.has_area())) return false;

    V largest{}, sum{}, class_cost{};
    if (!call_.costs.focal && count_ > 0) normalise(logits, largest, sum);
    Mask<Real> finite = V{} == V{};
    const PairCost<Math> cost_of = cost_of_;
    for (const Target *target = targets_, *end = target + count_; target < end; ++target) {
      if (!call_.is_class(target->label)) {
        class_cost = splat(std::numeric_limits<Real>::quiet_NaN());
      } else if (target == targets_ || target->label != target[-1].label) {
        const V logit = visit_float(call_.logits.dtype, [&](auto element) {
          return logits.template column<decltype(element)>(target->label);
        });
        class_cost =
            call_.costs.focal ? cost_of.focal(logit) : cost_of.softmax(logit, largest, sum);
      }
      const V cost = cost_of(class_cost, query, target->box);
      finite &= vabs(cost) < kInf<Real>;
      store(costs + target->row * width, cost);
    }
    return all(finite);
  }

  // Each query's greatest logit, and its sum of exp(logit - greatest). The queries go side by side,
  // so that their long chains of arithmetic overlap.
  void normalise(const Rows& logits, V& largest, V& sum) const {
    const int64_t classes = call_.classes();
    const Real* rows[W];
    for (int lane = 0; lane < W; ++lane) rows[lane] = readable(logits, lane);
    // The last vector of a row overlaps the one before, and only its new lanes count.
    const int64_t whole = (classes - 1) / W * W, last = std::max<int64_t>(classes - W, 0);
    const Mask<Real> is_new = iota<IntOf<Real>>() >= static_cast<IntOf<Real>>(whole - last);

    V parts[W];
    for (int lane = 0; lane < W; ++lane) parts[lane] = load(rows[lane] + last);
    for (int64_t c = 0; c < whole; c += W) {
      for (int lane = 0; lane < W; ++lane) parts[lane] = vmax(parts[lane], load(rows[lane] + c));
    }
    transpose(parts);
    largest = parts[0];
    for (int lane = 1; lane < W; ++lane) largest = vmax(largest, parts[lane]);

    for (int lane = 0; lane < W; ++lane) {
      const Real* const row = rows[lane];
      const V top = splat(largest[lane]);
      V total = is_new ? exp_term(load(row + last) - top) : V{};
      for (int64_t c = 0; c < whole; c += W) {
        prefetch(logits.of[lane], W * call_.logits.strides[0] + c * logits.stride);
        total += exp_term(load(row + c) - top);
      }
      parts[lane] = total;
    }
    transpose(parts);
    for (const V& part : parts) sum += part;
  }

  // A query's logits as adjacent Reals that fill at least a vector.
  const Real* readable(const Rows& logits, int lane) const {
    const int64_t classes = call_.classes();
    const char* const source = logits.of[lane];
    if (call_.logits.dtype == kDTypeOf<Real> && logits.stride == sizeof(Real) && classes >= W) {
      return reinterpret_cast<const Real*>(source);
    }
    Real* const row = converted_ + lane * padded_classes();
    store(row, splat(-kInf<Real>));
    visit_float(call_.logits.dtype, [&](auto element) {
      using Stored = decltype(element);
      int64_t c = 0;
      for (; logits.stride == sizeof element && c + W <= classes; c += W) {
        store(row + c, read_vector<Real, Stored>(source + c * sizeof element));
      }
      for (; c < classes; ++c) row[c] = read<Real, Stored>(source + c * logits.stride);
    });
    return row;
  }

  const Detections& call_;
  const PairCost<Math> cost_of_;
  Interrupt& interrupt_;
  Arena memory_, target_memory_;
  std::vector<std::pair<int64_t, int64_t>> order_;
  Target* targets_ = nullptr;
  int64_t count_ = 0;
  Real* converted_ = nullptr;
};

template <class Real>
void match_in(const Detections& call, int threads, Interrupt& interrupt, FirstFailure& failure) {
  const int64_t per_query =
      4 * call.targets.max_count + (call.costs.focal ? 0 : call.classes()) + 8;
  const int64_t chunk = 65536 / (call.queries() * per_query + 256);
  parallel_chunks(call.logits.count, chunk, threads, interrupt, [&](Chunks& chunks) {
    ImageMatcher<Real> matcher(call, interrupt);
    for (Range range; chunks.next(range);) {
      for (int64_t problem = range.begin; problem < range.end; ++problem) {
        const Status status = matcher.solve(problem);
        if (status != Status::kOk) failure.record(problem, status);
      }
    }
  });
}

}  // namespace

void match_detections(const Detections& call, int threads, Interrupt& interrupt,
                      FirstFailure& failure) {
  if (call.logits.dtype == DType::kFloat64) {
    match_in<double>(call, threads, interrupt, failure);
  } else {
    match_in<float>(call, threads, interrupt, failure);
  }
}

}  // namespace occrl::OCCRL_ISA
