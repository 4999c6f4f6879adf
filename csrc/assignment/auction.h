// Estimates the column prices of a square problem by auction with epsilon scaling (Bertsekas 1988).
//
// When most rows want the same columns, as between two point clouds that lie apart, every shortest
// path visits most of the matching and the search takes cubic time. From these prices its paths are
// short. Any prices are a valid start for a square problem, so they affect only its speed.
#pragma once

#include <vector>

#include "assignment/dense.h"

namespace occrl::OCCRL_ISA {

template <class Real>
class Auction {
 public:
  // `cost` is finite and its width is whole blocks. `price` is -inf beyond its columns.
  Auction(const Dense<Real>& cost, Real* price)
      : cost_(cost), price_(price), owner_(cost.width), bidders_(cost.rows) {}

  void run(Interrupt& interrupt) {
    const auto [spread, magnitude] = measure();
    const Real rows = static_cast<Real>(cost_.rows);
    const Real resolution = 16 * std::numeric_limits<Real>::epsilon() * magnitude;
    const Real last = std::max(
        {kLastIncrement * spread / (rows * rows), resolution, std::numeric_limits<Real>::min()});
    for (Real increment = kFirstIncrement * spread; increment > last; increment /= kScaling) {
      if (!hold_round(increment, interrupt)) return;
    }
  }

 private:
  using V = Vec<Real>;
  static constexpr int W = kLanes<Real>;
  static constexpr Real kFirstIncrement = Real(0.15), kLastIncrement = 40, kScaling = 6;
  static constexpr int kBidsPerRow = 64;

  // The mean distance of a reduced cost from its row's least, and the largest magnitude of a cost,
  // over a sample of rows.
  std::pair<Real, Real> measure() const {
    constexpr int kSample = 8;
    Real spread = 0, magnitude = 0;
    for (int k = 0; k < kSample; ++k) {
      const Real* values = cost_.row(k * (cost_.rows / kSample));
      Real sum = 0, least = kInf<Real>;
      for (int col = 0; col < cost_.cols; ++col) {
        sum += values[col] - price_[col];
        least = std::min(least, values[col] - price_[col]);
        magnitude = std::max(magnitude, std::abs(values[col]));
      }
      spread += (sum / cost_.cols - least) / kSample;
    }
    return {spread, magnitude};
  }

  // Rows outbid each other until nearly all have a column; the last few would take the longest.
  // False if that took too long, or the user interrupted.
  bool hold_round(Real increment, Interrupt& interrupt) {
    std::fill(owner_.begin(), owner_.end(), -1);
    int waiting = cost_.rows;
    for (int k = 0; k < waiting; ++k) bidders_[k] = waiting - 1 - k;
    for (int64_t bids = 1; waiting > cost_.rows / 32; ++bids) {
      if (bids > int64_t{kBidsPerRow} * cost_.rows) return false;
      if (bids % 1024 == 0 && interrupt.requested()) return false;
      int32_t& bidder = bidders_[waiting - 1];
      std::swap(bidder, owner_[bid(cost_.row(bidder), increment)]);
      waiting -= bidder < 0;
    }
    return true;
  }

  // Makes the row's best column worse than its second best by `increment`, and gives that column.
  int bid(const Real* values, Real increment) {
    const Real* const prices = price_;
    V best = splat(kInf<Real>), runner_up = best;
    Mask<Real> best_block{};
    for (int start = 0; start < cost_.width; start += kBlock * W) {
      V reduced[kBlock];
      for (int k = 0; k < kBlock; ++k) {
        reduced[k] = load(values + start + k * W) - load(prices + start + k * W);
      }
      const V least = lowest<kBlock>(reduced);
      runner_up = vmin(runner_up, vmax(least, best));
      best_block = least < best ? splat<IntOf<Real>>(start) : best_block;
      best = vmin(least, best);
    }
    const V first = fold_min(best);
    const int lane = __builtin_ctz(bits(best == first) | 1u << (W - 1));
    Real second = fold_min(iota<IntOf<Real>>() == lane ? runner_up : best)[0];

    // The winning lane of the winning block stands for kBlock columns.
    const int base = static_cast<int>(best_block[lane]) + lane;
    Real reduced[kBlock];
    int winner = 0;
    for (int k = 0; k < kBlock; ++k) {
      reduced[k] = values[base + k * W] - prices[base + k * W];
      winner = reduced[k] == first[0] ? k : winner;
    }
    reduced[winner] = kInf<Real>;
    for (const Real other : reduced) second = std::min(second, other);
    const int col = base + winner * W;
    price_[col] -= second - first[0] + increment;
    return col;
  }

  const Dense<Real> cost_;
  Real* const price_;
  std::vector<int32_t> owner_, bidders_;
};

}  // namespace occrl::OCCRL_ISA
