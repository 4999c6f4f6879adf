// Shares sparse problems between threads, and sends each to the sparse or the dense solver.
#include "sparse/sparse.h"

#include "assignment/assignment.h"
#include "sparse/entries.h"
#include "sparse/nearby.h"
#include "transport/transport.h"

namespace occrl {
namespace {

// `pair(row, col)` is called for each match.
template <class Pair>
Status solve_graph(Graph& graph, double limit, bool partial, Interrupt& interrupt, Pair pair) {
  // From an eighth of the cells, a matrix is quicker to search.
  constexpr int kCellsPerEdge = 8, kEdgesPerRow = 16;
  const int64_t rows = graph.rows, cols = graph.cols, edges = graph.edges.size();
  const bool long_rows = edges > kEdgesPerRow * std::min(rows, cols);
  InterruptCheck check(interrupt);
  graph.limit = limit;
  if (!long_rows || rows * cols > kCellsPerEdge * edges) {
    Array<int32_t> col_of_row;
    const Status status = match_graph(graph, {partial}, check, col_of_row);
    for (int32_t row = 0; status == Status::kOk && row < rows; ++row) {
      if (col_of_row[row] >= 0) pair(row, col_of_row[row]);
    }
    return status;
  }
  Array<double> cells(rows * cols);
  for (int64_t row = 0; row < rows; ++row) {
    double* const own = cells.data() + row * cols;
    std::fill_n(own, cols, std::numeric_limits<double>::infinity());
    for (int64_t k = graph.start[row]; k < graph.start[row + 1]; ++k) {
      own[graph.edges[k].col] = graph.edges[k].cost;
    }
    if (check.interrupted_after(cols)) return Status::kInterrupted;
  }
  AssignOptions options;
  options.partial = partial, options.limit = graph.limit;
  graph = {};
  const auto* data = reinterpret_cast<const char*>(cells.data());
  const Matrix cost{data, DType::kFloat64, rows, cols, 8 * cols, 8};
  Array<int64_t> col_of_row(rows);
  const Status status =
      OCCRL_KERNEL(assign_one)(cost, {col_of_row.data(), nullptr}, options, interrupt);
  for (int32_t row = 0; status == Status::kOk && row < rows; ++row) {
    if (col_of_row[row] >= 0) pair(row, static_cast<int32_t>(col_of_row[row]));
  }
  return status;
}

template <class Measure>
Status solve_frames(const Frames& frames, Measure measure, double limit, Assignment out,
                    Interrupt& interrupt) {
  InterruptCheck check(interrupt);
  typename Measure::Tree first, second;
  const auto build_tree = [&](auto& tree, const Matrix& source) {
    bool valid = source.rows == 0 || tree.build(source, check);
    if (check.interrupted()) return false;
    for (int32_t place = 0; place < tree.size(); ++place)
      valid &= measure.is_valid(tree.point(place));
    return valid;
  };
  if (!build_tree(first, frames.first) || !build_tree(second, frames.second))
    return Status::kInvalid;
  Graph graph;
  const Status status = list_pairs(first, second, measure, limit, graph, check);
  if (status != Status::kOk) return status;
  return solve_graph(graph, limit, true, interrupt, [&](int32_t row, int32_t col) {
    out.pair(first.index(row), second.index(col));
  });
}

// `size(index)` is a problem's number of entries or points.
template <class Size, class Solve>
void solve_each(int64_t count, int threads, Interrupt& interrupt, FirstFailure& failure, Size size,
                Solve solve) {
  int64_t largest = 0;
  for (int64_t index = 0; index < count; ++index) largest = std::max(largest, size(index));
  parallel_problems(count, 2048 / (largest + 16), threads, interrupt, failure,
                    [&] { return solve; });
}

}  // namespace

void assign_sparse(const SparseMatrix* costs, const Assignment* out, int64_t count,
                   const AssignOptions& options, int threads, Interrupt& interrupt,
                   FirstFailure& failure) {
  const auto size = [&](int64_t index) { return costs[index].size + costs[index].rows; };
  solve_each(count, threads, interrupt, failure, size, [&](int64_t index) {
    out[index].clear(costs[index].rows, costs[index].cols);
    const double limit = options.limit_of(index);
    InterruptCheck check(interrupt);
    Graph graph;
    const Status status = read_entries(costs[index], options, limit, graph, check);
    if (status != Status::kOk) return status;
    return solve_graph(graph, limit, options.partial, interrupt,
                       [&](int32_t row, int32_t col) { out[index].pair(row, col); });
  });
}

void assign_nearby(const Frames* frames, bool boxes, const Assignment* out, int64_t count,
                   const AssignOptions& options, int threads, Interrupt& interrupt,
                   FirstFailure& failure) {
  const auto size = [&](int64_t index) {
    return 4 * (frames[index].first.rows + frames[index].second.rows);
  };
  solve_each(count, threads, interrupt, failure, size, [&](int64_t index) {
    const Frames& own = frames[index];
    out[index].clear(own.first.rows, own.second.rows);
    const auto by = [&](auto measure) {
      return solve_frames(own, measure, options.limit_of(index), out[index], interrupt);
    };
    const int64_t dims = own.first.cols;
    if (boxes) return by(BoxDistance{});
    if (options.limit_of(index) == std::numeric_limits<double>::infinity())
      return OCCRL_KERNEL(assign_clouds)(own.first, own.second, out[index], interrupt);
    if (dims == 2) return by(SquaredDistance<2>{dims});
    return dims == 3 ? by(SquaredDistance<3>{dims}) : by(SquaredDistance<0>{dims});
  });
}

}  // namespace occrl
