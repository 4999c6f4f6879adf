// A detector's whole matcher: one launch builds every image's costs, and the next solves them.
#pragma once

#include "cuda/assignment.h"
#include "detection/costs.h"

namespace occrl::cuda {

template <class T>
struct NumberMath {
  using Real = T;
  using Value = T;
  static constexpr T kTiny = std::numeric_limits<T>::min();

  static OCCRL_DEVICE T min(T a, T b) { return lesser(a, b); }
  static OCCRL_DEVICE T max(T a, T b) { return greater(a, b); }
  static OCCRL_DEVICE T abs(T x) { return std::fabs(x); }
  static OCCRL_DEVICE T exp_nonpositive(T x) { return std::exp(x); }
  static OCCRL_DEVICE T log(T x) { return std::log(x); }
};

// A block takes a tile of one problem's queries. Each warp has a lane for every one of them, so
// that it writes adjacent costs, and the warps share out the targets.
template <class Real>
struct CostBuilder {
  using Math = NumberMath<Real>;
  using Box = DetectionBox<Math>;
  static constexpr int kTile = 32, kThreads = 128, kLanesPerQuery = 8;
  static constexpr size_t kBytes = 2 * kTile * sizeof(Real);

  Detections call;
  Real* costs;      // [problems, targets.max_count, queries]
  int32_t* counts;  // of each problem's targets
  FailureWord* failure;

  constexpr int64_t tiles() const { return divide_up<int64_t>(call.queries(), kTile); }

  OCCRL_DEVICE void solve(Block& block, Arena memory, int64_t index) const {
    const int64_t problem = index / tiles(), first_target = call.first_target(problem);
    const int first = static_cast<int>(index % tiles()) * kTile;
    const int count = static_cast<int>(call.target_count(problem));
    if (first == 0 && block.lane() == 0) counts[problem] = count;

    const Span<Real> largest = memory.take<Real>(kTile), sum = memory.take<Real>(kTile);
    if (!call.costs.focal && count > 0) normalise(block, problem, first, largest, sum);
    const int own = block.lane() % kTile, query = first + own;
    if (query >= call.queries()) return;

    const char* const logits = row(call.logits, problem, query);
    const Box box =
        box_at(call.boxes.dtype, row(call.boxes, problem, query), call.boxes.strides[1]);
    const bool strict = call.on_invalid == OnInvalid::kStrict;
    bool valid = !strict || box.has_area();
    const PairCost<Math> cost_of(call.costs);
    const DType dtype = call.targets.box_dtype;
    const int bytes = dtype == DType::kFloat64 ? 8 : dtype == DType::kFloat32 ? 4 : 2;
    for (int t = block.lane() / kTile; t < count; t += kThreads / kTile) {
      const int64_t label = call.targets.labels[first_target + t];
      const Box target = box_at(dtype, call.targets.boxes + (first_target + t) * 4 * bytes, bytes);
      Real cost = kInf<Real>;
      if (call.is_class(label)) {
        const Real logit = logit_at(logits, label);
        const Real class_cost = call.costs.focal ? cost_of.focal(logit)
                                                 : cost_of.softmax(logit, largest[own], sum[own]);
        cost = cost_of(class_cost, box, target);
        valid &= Math::abs(cost) < kInf<Real> && (!strict || target.is_box());
      } else if (query == 0) {
        fail(problem, Status::kBadIndex);
      }
      costs[(problem * call.targets.max_count + t) * call.queries() + query] = cost;
    }
    if (!valid && call.on_invalid != OnInvalid::kAvoid) fail(problem, Status::kInvalid);
  }

 private:
  static OCCRL_DEVICE const char* row(const Batch& batch, int64_t problem, int query) {
    return batch.problem(problem) + query * batch.strides[0];
  }

  OCCRL_DEVICE Real logit_at(const char* logits, int64_t label) const {
    return load_one<Real>(call.logits.dtype, logits + label * call.logits.strides[1]);
  }

  static OCCRL_DEVICE Box box_at(DType dtype, const char* start, int64_t stride) {
    const auto at = [&](int axis) {
      return static_cast<Real>(load_any(dtype, start + axis * stride));
    };
    return Box::centred(at(0), at(1), at(2), at(3));
  }

  OCCRL_DEVICE void fail(int64_t problem, Status status) const {
    if (failure) atomic_min(failure, problem * kStatuses + static_cast<int>(status));
  }

  // Each query's greatest logit, and its sum of exp(logit - greatest).
  OCCRL_DEVICE void normalise(Block& block, int64_t problem, int first, Span<Real> largest,
                              Span<Real> sum) const {
    const Warp<kLanesPerQuery> lanes;
    const int classes = static_cast<int>(call.classes());
    const int queries = static_cast<int>(lesser<int64_t>(kTile, call.queries() - first));
    for (int own = lanes.index_in_block(); own < queries; own += kThreads / kLanesPerQuery) {
      const char* const logits = row(call.logits, problem, first + own);
      Real top = -kInf<Real>, total = 0;
      for_each(lanes, classes, [&](int c) { top = greater(top, logit_at(logits, c)); });
      top = lanes.fold(top, [](Real a, Real b) { return greater(a, b); });
      for_each(lanes, classes, [&](int c) { total += std::exp(logit_at(logits, c) - top); });
      total = lanes.fold(total, std::plus<Real>());
      if (lanes.lane() == 0) largest.set(own, top), sum.set(own, total);
    }
    block.barrier();
  }
};

template <class Real>
void match_detections_in(const Queue& queue, const Detections& call, FailureWord* failure) {
  using Builder = CostBuilder<Real>;
  constexpr int64_t kBytes = sizeof(Real);
  const int64_t problems = call.logits.count, queries = call.queries(),
                max_count = call.targets.max_count;
  const int64_t each = max_count * queries * kBytes;
  char* const memory = queue.allocate(problems * (each + sizeof(int32_t)));
  char* const counts = memory + problems * each;
  const Builder builder{call, reinterpret_cast<Real*>(memory), reinterpret_cast<int32_t*>(counts),
                        failure};
  solve_each<Block, Memory::kShared>(queue, builder, problems * builder.tiles(), Builder::kThreads,
                                     Builder::kBytes);

  const DType dtype = kBytes == 8 ? DType::kFloat64 : DType::kFloat32;
  const Batch costs{memory, dtype,      problems, {queries, max_count}, {kBytes, queries * kBytes},
                    1,      {problems}, {each}};
  const Batch sizes{counts, DType::kInt32, problems, {}, {}, 1, {problems}, {sizeof(int32_t)}};
  AssignmentCall assignment{};
  assignment.partial = true;
  assignment.limit = kInf<double>;
  assignment.col_of_row = call.target_of_query;
  assign_batch(queue, costs, Batch{}, sizes, assignment);
}

inline void match_detections(const Queue& queue, const Detections& call, FailureWord* failure) {
  if (call.logits.dtype == DType::kFloat64) {
    match_detections_in<double>(queue, call, failure);
  } else {
    match_detections_in<float>(queue, call, failure);
  }
}

}  // namespace occrl::cuda
