// Estimates the column prices of a square problem by auction with epsilon scaling (Bertsekas 1988).
//
// When most rows want the same columns, as between two point clouds that lie apart, every shortest
// path visits most of the matching and the search takes cubic time. From these prices its paths are
// short. Any prices are a valid start for a square problem, so they affect only its speed.
#pragma once

#include <vector>

#include "assignment/bids.h"

namespace occrl::OCCRL_ISA {

template <class Real>
class Auction {
 public:
  // The assignment is square and wide. Only its prices change.
  explicit Auction(PartialAssignment<Real>& assignment)
      : assignment_(assignment),
        cost_(assignment.cost),
        price_(assignment.price),
        owner_(cost_.width) {}

  void run(InterruptCheck& check) {
    const auto [spread, magnitude, grid] = measure();
    if (!(magnitude < kSafeMagnitude<Real>)) return;
    const Real rows = static_cast<Real>(assignment_.rows);
    const Real resolution = 16 * std::numeric_limits<Real>::epsilon() * magnitude;
    const Real last = std::max(
        {kLastIncrement * spread / (rows * rows), resolution, std::numeric_limits<Real>::min()});
    largest_gain_ = 4 * spread;
    // The rounds end at `last` exactly, so that the precision of the prices is not left to chance.
    const Real first = kFirstIncrement * spread;
    const int rounds =
        first > last ? 2 + static_cast<int>(std::log(first / last) / std::log(kScaling)) : 0;
    for (int round = 0; round < rounds; ++round) {
      if (!hold_round(first * std::pow(last / first, Real(round) / (rounds - 1)), check)) break;
    }
    if (grid > last) snap_to(grid);
  }

 private:
  using V = Vec<Real>;
  static constexpr int W = kLanes<Real>;
  static constexpr Real kFirstIncrement = Real(0.3), kLastIncrement = 30, kScaling = 6;
  static constexpr int kBidsPerRow = 64;

  struct Sample {
    Real spread;     // the typical distance of a reduced cost from its row's least
    Real magnitude;  // of a typical cost
    Real grid;       // the costs of a row differ by multiples of this
  };

  // Medians, without each row's highest cost, so that gates and outliers do not set the scale.
  Sample measure() const {
    constexpr int kRows = 8, kCols = 8;
    std::vector<Real> gaps, magnitudes;
    gaps.reserve(kRows * (kCols + 1)), magnitudes.reserve(gaps.capacity());
    double grid = 0;
    for (int k = 0; k < kRows; ++k) {
      const Real* values = cost_.row(k * (cost_.rows / kRows));
      V least = splat(kInf<Real>), highest = -least;
      for (int col = 0; col + W <= cost_.cols; col += W) {
        least = vmin(least, load(values + col) - load(price_ + col));
        highest = vmax(highest, load(values + col));
      }
      least = fold_min(least), highest = fold_max(highest);
      for (int col = k * cost_.cols / (kRows * kCols); col < cost_.cols;
           col += cost_.cols / kCols) {
        if (values[col] >= highest[0]) continue;
        gaps.push_back(values[col] - price_[col] - least[0]);
        magnitudes.push_back(std::abs(values[col]));
      }
    }
    // Neighbouring cells, since evenly spaced ones can share a factor that the others lack.
    for (int k = 0; k < kRows * kRows; ++k) {
      const Real* values = cost_.row(cost_.rows / 2 + k / kRows) + k;
      const double step = std::abs(double{values[1]} - values[0]);
      if (step < kInf<double>) grid = common_unit(std::max(grid, step), std::min(grid, step));
      if (grid > 0 && grid < step * 0x1p-20) break;
    }
    if (gaps.empty()) return {};
    const auto median = [](std::vector<Real>& values) {
      std::nth_element(values.begin(), values.begin() + values.size() / 2, values.end());
      return values[values.size() / 2];
    };
    const Real spread = median(gaps);
    return {spread, std::max(median(magnitudes), spread), static_cast<Real>(grid)};
  }

  // Costs on a grid, such as whole numbers, have optimal prices on it too. Prices beside it would
  // break the ties that let a search end early.
  void snap_to(Real grid) {
    double across = 0, along = 0;
    constexpr double kTurn = 6.283185307179586;
    for (int col = 0; col < cost_.cols; col += 1 + cost_.cols / 64) {
      across += std::sin(kTurn * price_[col] / grid), along += std::cos(kTurn * price_[col] / grid);
    }
    const auto phase = static_cast<Real>(std::atan2(across, along) / kTurn);
    for (int col = 0; col < cost_.cols; ++col) {
      price_[col] = std::nearbyint(price_[col] / grid - phase) * grid;
    }
  }

  // Rows bid until nearly all have a column; the last few would take the longest.
  // False if that took too long, or the user interrupted.
  bool hold_round(Real increment, InterruptCheck& check) {
    std::fill(owner_.begin(), owner_.end(), -1);
    bidders_.clear();
    for (int row = assignment_.rows; row-- > 0;) {
      if (assignment_.row_least[row] < kInf<Real>) bidders_.push_back(row);
    }
    int unassigned = static_cast<int>(bidders_.size());
    for (int64_t bids = 1; unassigned > assignment_.rows / 32; ++bids) {
      if (bids > int64_t{kBidsPerRow} * assignment_.rows) return false;
      if (check.interrupted_after(cost_.width)) return false;
      int32_t& bidder = bidders_[unassigned - 1];
      std::swap(bidder, owner_[bid(assignment_.values(bidder), increment)]);
      unassigned -= bidder < 0;
    }
    return true;
  }

  // Makes the row's best column worse than its second best by `increment`, and gives that column.
  int bid(const Real* values, Real increment) {
    const auto [col, margin] = find_bid<false, Real>(values, 0, price_, cost_);
    // The second best may be forbidden, or a gate.
    price_[col] -= std::min(largest_gain_, margin) + increment;
    return col;
  }

  const PartialAssignment<Real>& assignment_;
  const Dense<Real> cost_;
  Real* const price_;
  Real largest_gain_ = 0;
  std::vector<int32_t> owner_, bidders_;
};

}  // namespace occrl::OCCRL_ISA
