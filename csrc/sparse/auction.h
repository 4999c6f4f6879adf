// Estimates the prices of a graph by auction with epsilon scaling (Bertsekas 1988).
//
// When nearly every row must be matched, the last shortest paths each search most of the graph.
// From these prices they are short. Where columns may stay unmatched, those that do bid in turn for
// the rows, until their prices are back at zero (Bertsekas and Castañon 1992).
#pragma once

#include <optional>

#include "common/levels.h"
#include "sparse/bidding.h"
#include "sparse/transpose.h"

namespace occrl {

struct CostScale {
  double gap;   // the typical distance from a row's least cost to its others, as a power of two
  double unit;  // Those distances are multiples of this.
};

// From a sample. Empty where prices of the typical size would round many rows' costs away.
inline std::optional<CostScale> measure_costs(const Graph& graph) {
  constexpr int kRows = 128, kEdges = 64;
  std::vector<double> gaps, costs;
  double unit = 0;
  for (int64_t k = 0, edges = graph.edges.size(); k < kRows; ++k) {
    const int32_t row = graph.edges[k * edges / kRows].row;
    costs.clear();
    for (int64_t at = graph.start[row]; at < graph.start[row + 1] && costs.size() < kEdges; ++at)
      costs.push_back(graph.edges[at].cost);
    std::sort(costs.begin(), costs.end());
    costs.erase(std::unique(costs.begin(), costs.end()), costs.end());
    if (costs.size() < 2) continue;
    gaps.push_back(costs[std::max<size_t>(1, (costs.size() - 1) / 2)] - costs[0]);
    unit = common_unit(std::max(unit, gaps.back()), std::min(unit, gaps.back()));
  }
  if (gaps.empty()) return CostScale{1, 1};
  std::sort(gaps.begin(), gaps.end());
  const double median = gaps[gaps.size() / 2];
  if (gaps[gaps.size() / 8] * 0x1p32 < median || median < 0x1p-900) return {};
  return CostScale{std::ldexp(1.0, std::ilogb(median)), unit};
}

class SparseAuction {
 public:
  // Costs are measured in `gap`s, from each row's least.
  SparseAuction(const Graph& graph, CostScale scale, InterruptCheck& check)
      : graph_(graph),
        gap_(scale.gap),
        unit_(scale.unit),
        check_(check),
        rows_(graph.rows),
        cols_(graph.cols) {
    least_.resize(graph.rows);
    list_arcs(
        graph, rows_,
        [&](int32_t row, const Edge* edge, const Edge* end) {
          for (least_[row] = graph.limit; edge < end; ++edge)
            least_[row] = std::min(least_[row], edge->cost);
        },
        [](const Edge& edge) { return edge.row; });
  }

  // False if some rows cannot all be matched. Unless `partial`, it stops as soon as that is known.
  bool run(bool partial) {
    spare_ = partial || std::isfinite(graph_.limit) || graph_.cols > graph_.rows;
    for (bool first = true; !check_.interrupted(); first = false, increment_ /= kScaling) {
      for (Side* side : {&rows_, &cols_})
        std::fill(side->partner.begin(), side->partner.end(), Bidder{});
      const auto has_arcs = [&](int32_t row) { return rows_.start[row] < rows_.start[row + 1]; };
      hold_round(Bidding(rows_, cols_, has_arcs, check_), first, partial);
      if (!contested_.empty()) return false;
      const auto is_dear = [&](int32_t col) { return cols_.dual[col] < 0; };
      if (spare_ && list_columns())
        hold_round(Bidding(cols_, rows_, is_dear, check_), false, false);
      if (check_.interrupted() || is_fine_enough()) break;
    }
    return true;
  }

  bool has_spare_columns() const { return spare_; }
  // Costs on a grid have optimal prices on it too, and ties there let a search end early. Any other
  // price gets few digits, so that its sums with whole numbers stay exact.
  double price(int32_t col) const {
    const double fine = increment_ * gap_ / 1024, grid = unit_ > 8192 * fine ? unit_ : fine;
    return std::floor(std::min(cols_.dual[col], 0.0) * gap_ / grid + 0.5) * grid;
  }
  int32_t col_of(int32_t row) const { return rows_.partner[row].index; }
  // After a run that gave false: every largest matching gives these rows all of their columns.
  bool is_contested_row(int32_t row) const { return contested_[row]; }
  bool is_contested_col(int32_t col) const { return std::isinf(cols_.dual[col]); }

  const Graph& turned() {
    if (!turned_) turned_ = transpose(graph_, every_row, check_), turned_->limit = 0;
    return *turned_;
  }

 private:
  static constexpr double kScaling = 4, kLargestIncrement = 1024, kLeastIncrement = 0x1p-26;

  template <class Prepare, class RowOf>
  void list_arcs(const Graph& graph, Side& side, Prepare prepare, RowOf row_of) {
    const bool optional = std::isfinite(graph.limit);
    const auto scaled = [scale = 1 / gap_](double cost) {
      return static_cast<float>(std::min(cost * scale, 0x1p100));
    };
    side.start.assign(graph.rows + 1, 0);
    side.arcs.resize(graph.edges.size() + graph.rows);
    Arc* next = side.arcs.data();
    for (int32_t k = 0; k < graph.rows; ++k) {
      const Edge *edge = graph.edges.data() + graph.start[k], *const end = graph.edges.data() +
                                                                           graph.start[k + 1];
      if (check_.interrupted_after(end - edge + 1)) return;
      prepare(k, edge, end);
      for (; edge < end; ++edge) *next++ = {scaled(edge->cost - least_[row_of(*edge)]), edge->col};
      if (optional) *next++ = {&side == &rows_ ? scaled(graph.limit - least_[k]) : 0, graph.cols};
      side.start[k + 1] = next - side.arcs.data();
    }
  }

  // The searches are short once few rows have three choices within about an increment.
  bool is_fine_enough() const {
    constexpr int kSample = 256;
    if (32 * increment_ * gap_ <= unit_ || increment_ <= kLeastIncrement) return true;
    int undecided = 0;
    for (int64_t k = 0; k < kSample; ++k) {
      const Bidder row = rows_.bidder(static_cast<int32_t>(k * graph_.rows / kSample));
      undecided += 2 < std::count_if(row.arcs, row.arcs + row.degree, [&](const Arc& arc) {
                     return arc.cost - cols_.dual[arc.to] < rows_.dual[row.index] + increment_;
                   });
    }
    return increment_ < 0.005 && undecided < kSample / 16;
  }

  // False if the user interrupted.
  bool list_columns() {
    if (cols_.start.empty() && !check_.interrupted())
      list_arcs(turned(), cols_, [](auto...) {}, [](const Edge& edge) { return edge.col; });
    return !check_.interrupted();
  }

  // Bids stall where prices must move far. The first round then raises its increment, and when that
  // is not enough the prices leap.
  void hold_round(Bidding bidding, bool first, bool partial) {
    constexpr int kStalledPercent = 70, kFewBidders = 8, kTurnsToLeap = 24, kTurnsBetweenLeaps = 4;
    int turns = 0;
    for (size_t before; (before = bidding.waiting()) > 0 && (partial || contested_.empty());) {
      bidding.bid(int64_t{first ? 1 : 2} * graph_.rows, increment_), ++turns;
      if (100 * bidding.waiting() <= kStalledPercent * before) continue;
      if (first && bidding.waiting() > kFewBidders && increment_ < kLargestIncrement) {
        increment_ *= kScaling;
      } else if (turns >= kTurnsToLeap && list_columns()) {
        bidding.leap(increment_,
                     [&](int32_t row) { contested_.resize(graph_.rows), contested_[row] = true; });
        turns = kTurnsToLeap - kTurnsBetweenLeaps;
      }
    }
    bidding.note_partners();
  }

  const Graph& graph_;
  const double gap_, unit_;
  InterruptCheck& check_;
  Side rows_, cols_;
  Array<double> least_;
  std::optional<Graph> turned_;
  std::vector<bool> contested_;
  double increment_ = 0.25;
  bool spare_ = false;
};

}  // namespace occrl
