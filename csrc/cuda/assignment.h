// Linear assignment: finds each problem of a batch or list, and picks the group that solves it.
#pragma once

#include "cuda/reading.h"
#include "cuda/shortest_paths.h"
#include "cuda/upload.h"

namespace occrl::cuda {

struct AssignmentProblem {
  Matrix cost;
  int64_t first_row, first_col;  // Where its results start.
};

// A list if `list` is set, and otherwise a batch.
struct AssignmentProblems {
  const AssignmentProblem* list;
  Batch costs, num_rows, num_cols;

  // At its padded size.
  OCCRL_DEVICE AssignmentProblem operator[](int64_t index) const {
    if (list) return list[index];
    const int rows = static_cast<int>(costs.shape[0]), cols = static_cast<int>(costs.shape[1]);
    return {{costs.problem(index), costs.strides[0], costs.strides[1], rows, cols, costs.dtype},
            index * rows,
            index * cols};
  }
};

// Cuts `size` to the problem's count, and returns whether that was in range.
OCCRL_DEVICE bool apply_count(const Batch& counts, int64_t index, int& size) {
  if (!counts.data) return true;
  const char* address = counts.problem(index);
  const int64_t asked = counts.dtype == DType::kInt32 ? *reinterpret_cast<const int32_t*>(address)
                                                      : *reinterpret_cast<const int64_t*>(address);
  size = static_cast<int>(greater<int64_t>(lesser<int64_t>(asked, size), 0));
  return size == asked;
}

enum class Placement { kInPlace, kStaged };

template <class Stored, class Shape, Placement kPlacement = Placement::kInPlace>
struct Assigner {
  AssignmentProblems problems;
  AssignmentCall call;

  static size_t bytes(int rows, int cols, int lanes) {
    Arena memory;
    Partners{memory, rows, cols};
    if (kPlacement == Placement::kStaged) StagedMatrix::take(memory, rows, cols);
    memory.take<Levels>(1);
    SearchState<double, Shape>{memory, cols, lanes};
    return memory.used;
  }

  template <class Group>
  OCCRL_DEVICE void solve(Group& group, Arena memory, int64_t index) const {
    const AssignmentProblem padded = problems[index];
    Matrix cost = padded.cost;
    const bool rows_fit = apply_count(problems.num_rows, index, cost.rows);
    const bool cols_fit = apply_count(problems.num_cols, index, cost.cols);
    if (call.failure && !(rows_fit && cols_fit)) {
      return report(group, call.failure, index, Status::kBadCount);
    }
    const double limit = limit_of(index);
    const bool tall = cost.rows > cost.cols;
    const Matrix wide = tall ? cost.transposed() : cost;
    const Partners partners(memory, wide.rows, wide.cols);
    partners.clear(group);
    if (limit != limit) {
      report(group, call.failure, index, Status::kBadLimit);
    } else if (wide.rows > 0) {
      report(group, call.failure, index, match(group, memory, wide, limit, partners));
    }
    write(group, cost, limit, tall ? partners.row_of_col : partners.col_of_row,
          call.col_of_row + padded.first_row, padded.cost.rows);
    if (call.row_of_col) {
      write(group, cost.transposed(), limit, tall ? partners.col_of_row : partners.row_of_col,
            call.row_of_col + padded.first_col, padded.cost.cols);
    }
  }

 private:
  // After negation for `maximize`.
  OCCRL_DEVICE double limit_of(int64_t index) const {
    const Batch& limits = call.limits;
    const double limit = limits.data ? load_any(limits.dtype, limits.problem(index)) : call.limit;
    return call.maximize ? -limit : limit;
  }

  // A limit beyond the range of Real is caught as an unsafe magnitude.
  template <class Real>
  OCCRL_DEVICE PlainReading<Real> reading(double limit) const {
    constexpr double kLargest = std::numeric_limits<Real>::max();
    if (limit < kInf<double>) limit = greater(lesser(limit, kLargest), -kLargest);
    return {call.maximize ? Real{-1} : Real{1}, static_cast<Real>(limit)};
  }

  template <class Group>
  OCCRL_DEVICE Status match(Group& group, Arena memory, const Matrix& cost, double limit,
                            Partners partners) const {
    const auto solve_as = [&](auto costs, auto read, auto ceiling) {
      ShortestPaths<decltype(ceiling), Stored, Shape, Group, decltype(costs), decltype(read)> paths(
          group, memory, costs, read, ceiling, partners);
      return paths.solve(call.partial) ? Status::kOk : Status::kInfeasible;
    };
    const PlainReading<Stored> plain = reading<Stored>(limit);
    if constexpr (kPlacement == Placement::kStaged) {
      const StagedMatrix staged = StagedMatrix::take(memory, cost.rows, cost.cols);
      const Survey<float> survey =
          Surveyor<float, 8, Group>(group, cost).survey(plain, [&](int row, int col, float value) {
            staged.values.set(staged.cell(row, col), value);
          });
      if (survey.invalid && call.failure) return Status::kInvalid;
      if (!survey.binades.need_rescaling())
        return solve_as(staged, StagedReading{}, survey.ceiling);
    } else {
      const Survey<Stored> survey =
          Surveyor<Stored, 2 * Shape::kLoads, Group>(group, cost).survey(plain);
      if (survey.invalid && call.failure) return Status::kInvalid;
      if (!survey.binades.need_rescaling()) return solve_as(cost, plain, survey.ceiling);
    }
    // Float may not have held the limit.
    const Surveyor<Stored, Shape::kLoads, Group> wide_surveyor(group, cost);
    const Survey<double> wide = wide_surveyor.survey(reading<double>(limit));
    const RescaledReading rescaled =
        wide_surveyor.rescale_big_m(reading<double>(limit), wide.binades.finest, memory);
    return solve_as(cost, rescaled, rescaled.levels[0](wide.ceiling));
  }

  // Gives each row its partner if the limit admits the pair, and -1 otherwise.
  template <class Group>
  OCCRL_DEVICE void write(const Group& group, const Matrix& cost, double limit,
                          Span<int> col_of_row, int64_t* out, int padded_rows) const {
    for_each(group, padded_rows, [&](int row) {
      int col = row < cost.rows ? greater(col_of_row[row], kFree) : kFree;
      if (col >= 0 && limit < kInf<double>) {
        const double value = load_one<Stored>(cost.dtype, cost.cell(row, col));
        const bool finite = fabs(value) < kInf<double>;
        if (!finite || (call.maximize ? -value : value) > limit) col = kFree;
      }
      out[row] = col;
    });
  }
};

// No problem has a side longer than `cols`, or two longer than `rows`.
struct AssignmentLaunch {
  const Queue& queue;
  AssignmentProblems problems;
  AssignmentCall call;
  int64_t count;
  int rows, cols;
  bool wide;

  void run() const {
    if (wide) {
      choose_group<double>();
    } else if (!start_staged()) {
      choose_group<float>();
    }
  }

 private:
  // Staging shortens the first pass, which is most of a rectangle's work but little of a square's.
  // It also leaves room for fewer blocks at once, so it is not for batches that would queue long.
  bool start_staged() const {
    using Two = LaneShape<2, true>;
    using Solver = Assigner<float, Two, Placement::kStaged>;
    constexpr int kProblemsPerMultiprocessor = 4;
    if (cols <= 4 * 32 || cols > 2 * Block::kMaxThreads || 2 * rows > cols) return false;
    const int threads = lesser(divide_up(cols, 32) * 32, Block::kMaxThreads);
    const size_t bytes = Solver::bytes(rows, cols, threads);
    const Capacity capacity =
        capacity_for<EachProblem<Solver, Block, Memory::kShared>>(queue.device);
    if (Block::kSharedBytes + bytes > capacity.shared_bytes ||
        count > kProblemsPerMultiprocessor * capacity.multiprocessors) {
      return false;
    }
    solve_each<Block, Memory::kShared>(queue, Solver{problems, call}, count, threads, bytes);
    return true;
  }

  template <class Stored>
  void choose_group() const {
    using One = LaneShape<1, true>;
    using Four = LaneShape<4, true>;
    constexpr int kThreads = Warp<32>::kMaxThreads;
    if (cols <= 8) {
      start<Stored, Warp<8>, One>(kThreads);
    } else if (cols <= 32) {
      start<Stored, Warp<32>, One>(kThreads);
    } else if (cols <= 4 * 32) {
      // A block for each warp, so that a small batch still spreads over the multiprocessors.
      start<Stored, Warp<32>, Four>(count < 1024 ? 32 : kThreads);
    } else if (cols <= 4 * Block::kMaxThreads) {
      start<Stored, Block, Four>(divide_up(cols, 4 * 32) * 32);
    } else {
      start<Stored, Block, LaneShape<4, false>>(Block::kMaxThreads);
    }
  }

  template <class Stored, class Group, class Shape>
  void start(int threads) const {
    using Solver = Assigner<Stored, Shape>;
    constexpr Memory kMemory = Shape::kInRegisters ? Memory::kShared : Memory::kGlobal;
    const size_t bytes = Solver::bytes(rows, cols, threads / Group::per_block(threads));
    solve_each<Group, kMemory>(queue, Solver{problems, call}, count, threads, bytes);
  }
};

inline void assign_batch(const Queue& queue, const Batch& costs, const Batch& num_rows,
                         const Batch& num_cols, const AssignmentCall& call) {
  const int rows = static_cast<int>(std::min(costs.shape[0], costs.shape[1]));
  const int cols = static_cast<int>(std::max(costs.shape[0], costs.shape[1]));
  const bool wide = costs.dtype == DType::kFloat64;
  AssignmentLaunch{queue, {nullptr, costs, num_rows, num_cols}, call, costs.count, rows, cols, wide}
      .run();
}

inline void assign_list(const Queue& queue, const std::vector<Matrix>& costs,
                        const AssignmentCall& call) {
  if (costs.empty()) return;
  const auto count = static_cast<int64_t>(costs.size());
  AssignmentLaunch job{queue, {}, call, count, 0, 0, costs[0].dtype == DType::kFloat64};
  std::vector<AssignmentProblem> list;
  int64_t first_row = 0, first_col = 0;
  for (const Matrix& cost : costs) {
    list.push_back({cost, first_row, first_col});
    first_row += cost.rows, first_col += cost.cols;
    job.rows = std::max(job.rows, std::min(cost.rows, cost.cols));
    job.cols = std::max({job.cols, cost.rows, cost.cols});
  }
  const size_t bytes = list.size() * sizeof list[0];
  job.problems.list = reinterpret_cast<const AssignmentProblem*>(upload(queue, list.data(), bytes));
  job.run();
}

}  // namespace occrl::cuda
