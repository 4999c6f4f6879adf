// Reads each problem of a batch, chooses its solver, and writes the answer.
#include "double_matching/double_matching.h"
#include "double_matching/search.h"
#include "double_matching/subset_dp.h"

namespace occrl::OCCRL_ISA {
namespace double_matching {
namespace {

// Enough work to be worth handing to a thread.
constexpr int kCellsPerChunk = 12288;

Shape shape_of(const Batch& batch) {
  return {int(batch.shape[0]), int(batch.shape[1]), int(batch.shape[2])};
}

// Copies one problem into contiguous memory.
template <class Real>
void read_problem(const Batch& batch, int64_t index, Real* __restrict out) {
  visit_dtype(batch.dtype, [&](auto element) {
    using Stored = decltype(element);
    constexpr int64_t kSize = sizeof(Stored);
    const char* data = batch.problem(index);
    const auto [m, sources, targets] = batch.shape;
    const auto [by_i, by_j, by_k] = batch.strides;
    if (by_k == kSize && by_j == targets * kSize && by_i == sources * by_j) {
      for (int64_t n = 0; n < m * sources * targets; ++n)
        out[n] = read<Real, Stored>(data + n * kSize);
      return;
    }
    for (int64_t i = 0; i < m; ++i)
      for (int64_t j = 0; j < sources; ++j)
        for (int64_t k = 0; k < targets; ++k)
          *out++ = read<Real, Stored>(data + i * by_i + j * by_j + k * by_k);
  });
}

// Problems after one that failed cannot change the error.
bool follows_failure(const FirstFailure& failure, int64_t index) {
  return failure.any() && failure.index() < index;
}

template <class Real>
class Relaxer {
 public:
  Relaxer(const RelaxationCall& call, FirstFailure& failure)
      : call_(call), failure_(failure), problem_(shape_of(call.cost)) {}

  void solve(Range range) {
    for (int64_t index = range.begin; index < range.end && !follows_failure(failure_, index);
         ++index) {
      Real* weights = static_cast<Real*>(call_.weights) + index * problem_.cells();
      std::fill_n(weights, problem_.cells(), Real{0});
      read_problem(call_.cost, index, problem_.costs());
      double total = kInfinity;
      const Status status = relax(weights, total);
      static_cast<Real*>(call_.total)[index] = static_cast<Real>(total);
      if (status != Status::kOk && !call_.avoid) failure_.record(index, status);
    }
  }

 private:
  Status relax(Real* weights, double& total) {
    if (const Status status = problem_.prepare(); status != Status::kOk) return status;
    Matching cells;
    if (problem_.cheapest_cells(cells)) {
      for (int i = 0; i < problem_.mechanisms; ++i)
        weights[problem_.index_of(i, cells.source[i], cells.target[i])] = 1;
      total = problem_.cost(cells);
      return Status::kOk;
    }
    const auto outcome = lp_.relax(problem_, cells);
    if (outcome == DualSimplex::Outcome::kInfeasible) return Status::kInfeasible;
    if (outcome != DualSimplex::Outcome::kOptimal) return Status::kOutOfNodes;
    const Support support(lp_.basis());
    for (const auto& [cell, weight] : support)
      weights[problem_.index_of(cell)] = static_cast<Real>(weight);
    total = problem_.weighted_cost(support);
    return Status::kOk;
  }

  const RelaxationCall& call_;
  FirstFailure& failure_;
  Problem problem_;
  DualSimplex lp_;
};

template <class Real>
class Matcher {
 public:
  Matcher(const DoubleMatchingCall& call, DoubleMatchingReport& report, Interrupt& interrupt)
      : call_(call),
        report_(report),
        problem_(shape_of(call.cost)),
        search_(problem_, call.exact ? Search::Goal::kOptimum : Search::Goal::kFirstMatching,
                call.max_nodes, interrupt) {}

  void search(Range range) {
    for (int64_t index = range.begin; index < range.end; ++index) search(index);
  }

  void solve_in_lanes(SubsetDp<Real>& dp, Range range) {
    for (int64_t first = range.begin; first < range.end; first += kLanes<Real>) {
      const int count = int(std::min<int64_t>(kLanes<Real>, range.end - first));
      for (int lane = 0; lane < count; ++lane)
        read_problem(call_.cost, first + lane, dp.costs(lane));
      const uint32_t solved = dp.solve();
      for (int lane = 0; lane < count; ++lane) {
        if (solved >> lane & 1) {
          Matching matching;
          const double total = dp.retrace(lane, matching);
          write(first + lane, matching, total, total);
        } else {
          search(first + lane);
        }
      }
    }
  }

 private:
  void search(int64_t index) {
    if (follows_failure(report_.failure, index)) return;
    read_problem(call_.cost, index, problem_.costs());
    if (const Status status = problem_.prepare(); status != Status::kOk) return fail(index, status);
    const Search::Result result = search_.run();
    if (result.excess == kInfinity)
      return fail(index, result.out_of_nodes ? Status::kOutOfNodes : Status::kInfeasible);
    const double total = problem_.cost(result.matching);
    write(index, result.matching, total, std::min(result.bound, total));
    if (result.out_of_nodes) ++report_.unproved;
  }

  void write(int64_t index, const Matching& matching, double total, double bound) {
    const int m = problem_.mechanisms;
    std::copy_n(matching.source.begin(), m, call_.source + index * m);
    std::copy_n(matching.target.begin(), m, call_.target + index * m);
    static_cast<Real*>(call_.total)[index] = static_cast<Real>(total);
    static_cast<Real*>(call_.lower_bound)[index] = static_cast<Real>(bound);
  }

  void fail(int64_t index, Status status) {
    const int m = problem_.mechanisms;
    std::fill_n(call_.source + index * m, m, -1);
    std::fill_n(call_.target + index * m, m, -1);
    static_cast<Real*>(call_.total)[index] = static_cast<Real*>(call_.lower_bound)[index] =
        kInf<Real>;
    if (!call_.avoid) report_.failure.record(index, status);
  }

  const DoubleMatchingCall& call_;
  DoubleMatchingReport& report_;
  Problem problem_;
  Search search_;
};

int chunk_size(Shape shape) { return std::max(1, kCellsPerChunk / std::max(1, shape.cells())); }

template <class Real>
void relax_all(const RelaxationCall& call, FirstFailure& failure, Interrupt& interrupt) {
  const int size = chunk_size(shape_of(call.cost));
  parallel_chunks(call.cost.count, size, call.threads, interrupt, [&](Chunks& chunks) {
    Relaxer<Real> relaxer(call, failure);
    for (Range range; chunks.next(range);) relaxer.solve(range);
  });
}

template <class Real>
void match_all(const DoubleMatchingCall& call, DoubleMatchingReport& report, Interrupt& interrupt) {
  const Shape shape = shape_of(call.cost);
  const bool in_lanes = call.exact && SubsetDp<Real>::suits(shape);
  const int size = in_lanes ? round_up(chunk_size(shape), kLanes<Real>) : chunk_size(shape);
  parallel_chunks(call.cost.count, size, call.threads, interrupt, [&](Chunks& chunks) {
    Matcher<Real> matcher(call, report, interrupt);
    if (in_lanes) {
      SubsetDp<Real> dp(shape);
      for (Range range; chunks.next(range);) matcher.solve_in_lanes(dp, range);
    } else {
      for (Range range; chunks.next(range);) matcher.search(range);
    }
  });
}

}  // namespace
}  // namespace double_matching

void relax_batch(const RelaxationCall& call, FirstFailure& failure, Interrupt& interrupt) {
  using double_matching::relax_all;
  (call.wide ? relax_all<double> : relax_all<float>)(call, failure, interrupt);
}

void double_match_batch(const DoubleMatchingCall& call, DoubleMatchingReport& report,
                        Interrupt& interrupt) {
  using double_matching::match_all;
  (call.wide ? match_all<double> : match_all<float>)(call, report, interrupt);
}

}  // namespace occrl::OCCRL_ISA
