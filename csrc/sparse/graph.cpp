// Prepares a graph for the search: its magnitudes, its size, and which side does the searching.
#include "sparse/graph.h"

#include <numeric>

#include "common/levels.h"
#include "sparse/auction.h"
#include "sparse/paths.h"

namespace occrl {
namespace {

constexpr double kInfinity = SparsePaths::kInfinity;

// Shrinks huge costs, the limit among them.
Levels rescale_big_m(Graph& graph, InterruptCheck& check) {
  const auto each_cost = [&](auto visit) {
    if (check.interrupted_after(graph.edges.size())) return;
    for (const Edge& edge : graph.edges) visit(edge.cost);
    if (graph.limit < kInfinity) visit(graph.limit);
  };
  // Magnitudes are ordered as their bits are, and integers compare sooner. Zero wraps around.
  uint64_t finest = bit_cast<uint64_t>(kInfinity), largest = 0;
  each_cost([&](double cost) {
    const auto magnitude = bit_cast<uint64_t>(std::fabs(cost));
    finest = std::min(finest, magnitude - 1), largest = std::max(largest, magnitude);
  });
  if (bit_cast<double>(largest) < harmless_magnitude(bit_cast<double>(finest))) return {};
  const Levels levels = levels_of(each_cost, std::min(graph.rows, graph.cols));
  if (levels.changes_nothing()) return levels;
  for (Edge& edge : graph.edges) edge.cost = levels(edge.cost);
  graph.limit = levels(graph.limit);
  return levels;
}

// Numbers the columns that have edges, and gives the old number of each.
Array<int32_t> drop_empty_columns(Graph& graph, InterruptCheck& check) {
  Array<int32_t> kept;
  int bits = 1;
  while (size_t{1} << bits < 2 * graph.edges.size()) ++bits;
  Array<int32_t> table(size_t{1} << bits, -1);  // of new numbers, hashed by the old ones
  for (Edge& edge : graph.edges) {
    if (check.interrupted_after(16)) break;
    size_t slot = edge.col * uint64_t{0x9e3779b97f4a7c15} >> (64 - bits);
    while (table[slot] >= 0 && kept[table[slot]] != edge.col)
      slot = (slot + 1) & (table.size() - 1);
    if (table[slot] < 0) table[slot] = static_cast<int32_t>(kept.size()), kept.push_back(edge.col);
    edge.col = table[slot];
  }
  graph.cols = static_cast<int32_t>(kept.size());
  return kept;
}

Status search(Graph& graph, const GraphOptions& options, bool turned, InterruptCheck& check,
              Array<int32_t>& col_of_row);

// Lets the columns choose among some of the rows.
template <class Wanted>
Status search_from_columns(const Graph& graph, Wanted wanted, const GraphOptions& options,
                           InterruptCheck& check, Array<int32_t>& col_of_row) {
  Graph turned = transpose(graph, wanted, check);
  if (check.interrupted()) return Status::kInterrupted;
  Array<int32_t> row_of_col;
  const Status status = search(turned, options, true, check, row_of_col);
  if (status != Status::kOk) return status;
  for (int32_t row = 0; row < graph.rows; ++row) {
    if (wanted(row)) col_of_row[row] = -1;
  }
  for (int32_t col = 0; col < graph.cols; ++col) {
    if (row_of_col[col] >= 0) col_of_row[row_of_col[col]] = col;
  }
  return status;
}

// Mends what the auction left inexact: first the rows' choices, and then the columns that are
// unmatched though their price is not zero, which search for a row in their turn.
Status finish_auction(const Graph& graph, SparseAuction& auction, bool partial,
                      InterruptCheck& check, Array<int32_t>& col_of_row) {
  const auto never = [](auto...) { return false; };
  SparsePaths paths(graph, col_of_row.data());
  paths.start_from([&](int32_t col) { return auction.price(col); },
                   [&](int32_t row) { return auction.col_of(row); }, never, check);
  Status status = paths.match_rows(partial, never, check);
  if (status != Status::kOk || !auction.has_spare_columns()) return status;
  Array<int32_t> row_of_col(graph.cols, -1);
  SparsePaths back(auction.turned(), row_of_col.data());
  back.start_from(
      [&](int32_t row) { return paths.dual(row); }, [&](int32_t col) { return paths.row_of(col); },
      [&](int32_t col) { return paths.row_of(col) >= 0 || paths.price(col) >= 0; }, check);
  status = back.match_rows(false, never, check);
  for (int32_t row = 0; row < graph.rows; ++row) col_of_row[row] = back.row_of(row);
  return status;
}

Status search_by_auction(const Graph& graph, CostScale scale, const GraphOptions& options,
                         InterruptCheck& check, Array<int32_t>& col_of_row) {
  col_of_row.assign(graph.rows, -1);
  SparseAuction auction(graph, scale, check);
  const bool feasible = auction.run(options.partial);
  if (check.interrupted()) return Status::kInterrupted;
  if (feasible) return finish_auction(graph, auction, options.partial, check, col_of_row);
  if (!options.partial) return Status::kInfeasible;
  const auto contested = [&](int32_t row) { return auction.is_contested_row(row); };
  const auto is_open = [&](int32_t col) { return !auction.is_contested_col(col); };
  Graph rest = transpose(auction.turned(), is_open, check);
  if (check.interrupted()) return Status::kInterrupted;
  rest.limit = graph.limit;
  const Status status = search(rest, options, true, check, col_of_row);
  if (status != Status::kOk) return status;
  return search_from_columns(graph, contested, options, check, col_of_row);
}

// Contested columns choose their rows, as in settle_contested of assignment/dense_solver.h.
Status search(Graph& graph, const GraphOptions& options, bool turned, InterruptCheck& check,
              Array<int32_t>& col_of_row) {
  col_of_row.assign(graph.rows, -1);
  SparsePaths paths(graph, col_of_row.data());
  const bool any_free_row = paths.claim_cheapest(check);
  // Under a limit either side may search. Where many rows want a few columns, those columns do.
  if (!turned && graph.limit < kInfinity && paths.is_lopsided()) {
    return search_from_columns(graph, every_row, options, check, col_of_row);
  }
  if (any_free_row) paths.reread(rescale_big_m(graph, check));
  if (graph.rows == graph.cols && graph.limit == kInfinity && !options.partial)
    paths.estimate_prices(check);
  // An auction takes as long as searching the whole graph some ten times. Searches lengthen as they
  // go. Only a limit stops that, so until they meet one they give way at a much lower forecast.
  const int64_t size = graph.edges.size() + int64_t{16} * graph.rows + 8192;
  const auto too_long = [&] {
    return paths.work() > size / 2 && paths.forecast() > (paths.met_limit() ? 10.0 : 1.0) * size;
  };
  const auto over_budget = [&] { return paths.work() > options.budget; };
  Status status = Status::kOverBudget;
  if (options.budget > 16 * size) {
    status = paths.match_rows(options.partial, too_long, check);
    if (const auto scale = status == Status::kOverBudget ? measure_costs(graph) : std::nullopt)
      return search_by_auction(graph, *scale, options, check, col_of_row);
  }
  if (status == Status::kOverBudget) status = paths.match_rows(options.partial, over_budget, check);
  if (status != Status::kOk || paths.complete()) return status;
  bool any_contested = false;
  for (int32_t col = 0; col < graph.cols; ++col) any_contested |= paths.is_contested(col);
  if (!any_contested) return status;
  const auto wanted = [&](int32_t row) {
    return col_of_row[row] < 0 || paths.is_contested(col_of_row[row]);
  };
  return search_from_columns(graph, wanted, options, check, col_of_row);
}

}  // namespace

Status match_graph(Graph& graph, const GraphOptions& options, InterruptCheck& check,
                   Array<int32_t>& col_of_row) {
  const bool tall = graph.rows > graph.cols;
  const auto edges = static_cast<int64_t>(graph.edges.size());
  const bool full = graph.limit == kInfinity && !options.partial;
  if (full && edges < std::min(graph.rows, graph.cols)) return Status::kInfeasible;
  Array<int32_t> kept;
  if (graph.cols > 16 * edges + 4096) kept = drop_empty_columns(graph, check);
  if (check.interrupted()) return Status::kInterrupted;
  col_of_row.resize(graph.rows);
  const Status status = tall && graph.limit == kInfinity
                            ? search_from_columns(graph, every_row, options, check, col_of_row)
                            : search(graph, options, false, check, col_of_row);
  if (status != Status::kOk || kept.empty()) return status;
  for (int32_t& col : col_of_row) col = col < 0 ? col : kept[col];
  return status;
}

}  // namespace occrl
