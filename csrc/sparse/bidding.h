// One side of a graph bids for the other, until each of its members has a partner or gives up.
//
// The duals of two partners add up to the cost of their arc, and no other arc would save a member
// more than the increment. All of this only estimates prices, so costs are rounded to float.
#pragma once

#include <cmath>
#include <utility>

#include "sparse/graph.h"

namespace occrl {

struct Arc {
  float cost;
  int32_t to;
};

struct Bidder {
  const Arc* arcs = nullptr;
  int32_t degree = 0, index = -1;
};

// The rows or the columns. Its last member stands for no partner, and has a dual of zero. Whoever
// may stay unmatched has an arc to that one, after its others.
struct Side {
  Array<Arc> arcs;  // The columns' are listed only when they are needed.
  Array<int64_t> start;
  Array<double> dual;
  Array<Bidder> partner;

  explicit Side(int32_t count) : dual(count + 1, 0), partner(count + 1, Bidder{}) {}
  int32_t nobody() const { return static_cast<int32_t>(dual.size() - 1); }
  Bidder bidder(int32_t index) const {
    if (start.empty()) return {nullptr, 0, index};
    return {arcs.data() + start[index], int32_t(start[index + 1] - start[index]), index};
  }
};

class Bidding {
 public:
  // Those of `own` bid that have no partner and are `eager`.
  template <class Eager>
  Bidding(Side& own, Side& other, Eager eager, InterruptCheck& check)
      : own_(own), other_(other), check_(check) {
    for (int32_t k = 0; k < own.nobody(); ++k) {
      if (own.partner[k].index < 0 && eager(k)) waiting_.push_back(own.bidder(k));
    }
  }

  size_t waiting() const { return waiting_.size(); }

  // Takes about `most` bids. Each makes its arc worse than the second best by `increment`.
  void bid(int64_t most, double increment) {
    constexpr size_t kAhead = 4;
    const double largest_gain = 4 * std::max(1.0, increment);  // The second best may be a gate.
    double* const duals = other_.dual.data();
    Bidder *const holders = other_.partner.data(), *const queue = waiting_.data();
    const int32_t nobody = other_.nobody();
    size_t count = waiting_.size();
    for (size_t left; count > 0 && most > 0; most -= std::exchange(count, left)) {
      for (size_t k = left = 0; k < count; ++k) {
        if (k + kAhead < count) fetch(queue[k + kAhead]);
        const Bidder bidder = queue[k];
        if (check_.interrupted_after(bidder.degree + 16)) return waiting_.clear();
        const auto [arc, best, second] = choose(bidder, duals);
        // At huge duals the increment would be rounded away.
        const double step = std::max(increment, std::abs(best - arc.cost) * 0x1p-44);
        const double gain = std::min(second - best, largest_gain) + step;
        own_.dual[bidder.index] = best + (arc.to == nobody ? 0 : gain);
        if (arc.to == nobody) continue;
        duals[arc.to] -= gain;
        queue[left] = std::exchange(holders[arc.to], bidder);
        if (count <= kAhead) fetch(queue[left]);
        left += queue[left].index >= 0;
      }
    }
    waiting_.resize(count);
  }

  // Bids change only the other side's partners.
  void note_partners() {
    std::fill(own_.partner.begin(), own_.partner.end(), Bidder{});
    for (int32_t k = 0; k < other_.nobody(); ++k) {
      const int32_t holder = other_.partner[k].index;
      if (holder >= 0) own_.partner[holder] = other_.bidder(k);
    }
  }

  // Moves the duals at once as far as the bids would have to, by Dijkstra's search back from where
  // they can end (Goldberg's global update). Both sides have arcs. Calls `hopeless` with each
  // member that can reach no end, if some bidder is among them, and such bidders give up.
  template <class Hopeless>
  void leap(double increment, Hopeless hopeless) {
    note_partners();
    const int32_t count = own_.nobody();
    rise_.assign(count + 1, -kInfinity), heap_.clear();
    const auto enter = [&](Bidder bidder) {
      rise_[bidder.index] = kInfinity;
      const Arc& last = bidder.arcs[bidder.degree - 1];
      if (last.to == other_.nobody())
        offer(bidder.index, std::max(0.0, last.cost - own_.dual[bidder.index]));
    };
    for (const Bidder& bidder : waiting_)
      own_.dual[bidder.index] = choose(bidder, other_.dual.data()).best, enter(bidder);
    for (int32_t k = 0; k < count && !check_.interrupted_after(32); ++k) {
      if (own_.partner[k].index >= 0) enter(own_.bidder(k));
    }
    const auto scan = [&](Bidder from, double level) {
      const double base = level + increment - other_.dual[from.index];
      for (const Arc* arc = from.arcs; arc < from.arcs + from.degree; ++arc)
        offer(arc->to, std::max(level, (arc->cost - own_.dual[arc->to]) + base));
      return !check_.interrupted_after(from.degree + 32);
    };
    for (int32_t k = 0; k < other_.nobody(); ++k) {
      if (other_.partner[k].index < 0 && !scan(other_.bidder(k), 0)) return;
    }
    double level = 0;
    size_t unreached = waiting_.size();
    while (unreached > 0 && !heap_.empty()) {
      const Entry nearest = heap_[0];
      std::pop_heap(heap_.begin(), heap_.end()), heap_.pop_back();
      if (nearest.rise != rise_[nearest.index]) continue;
      level = nearest.rise;
      const Bidder& held = own_.partner[nearest.index];
      if (held.index >= 0 && !scan(held, level)) return;
      unreached -= held.index < 0;
    }
    for (int32_t k = 0; k < count; ++k) {
      const bool lost = unreached > 0 && rise_[k] == kInfinity;
      if (lost) hopeless(k);
      if (const int32_t held = own_.partner[k].index; held >= 0) {
        const double rise = std::min(rise_[k], level);
        own_.dual[k] += rise, other_.dual[held] -= lost ? kInfinity : rise;
        if (lost) own_.dual[k] = -kInfinity;
      }
    }
    const auto is_lost = [&](const Bidder& bidder) { return rise_[bidder.index] == kInfinity; };
    waiting_.erase(std::remove_if(waiting_.begin(), waiting_.end(), is_lost), waiting_.end());
  }

 private:
  static constexpr double kInfinity = std::numeric_limits<double>::infinity();

  struct Choice {
    Arc arc;
    double best, second;
  };
  struct Entry {
    double rise;
    int32_t index;
    bool operator<(const Entry& other) const { return rise > other.rise; }
  };

  static void fetch(const Bidder& bidder) {
    for (uintptr_t line = 0; line < 3; ++line)
      __builtin_prefetch(
          reinterpret_cast<char*>(reinterpret_cast<uintptr_t>(bidder.arcs) + 64 * line));
  }

  // Without branches, since which arc is best cannot be predicted. Odd and even arcs are compared
  // side by side.
  static Choice choose(const Bidder& bidder, const double* duals) {
    typedef double Two __attribute__((vector_size(16)));
    const Arc* const arcs = bidder.arcs;
    const auto lesser = [](Two a, Two b) { return a < b ? a : b; };
    const auto greater = [](Two a, Two b) { return a > b ? a : b; };
    Two second = {kInfinity, kInfinity}, chosen = {0, 0};
    const int32_t odd = bidder.degree % 2;
    Two best = {odd ? arcs->cost - duals[arcs->to] : kInfinity, kInfinity};
    Two place = Two{0, 1} + double(odd);
    for (int32_t k = odd; k < bidder.degree; k += 2, place += 2) {
      const Two value =
          Two{arcs[k].cost, arcs[k + 1].cost} - Two{duals[arcs[k].to], duals[arcs[k + 1].to]};
      chosen = greater(chosen, value < best ? place : Two{});
      second = lesser(second, greater(value, best));
      best = lesser(best, value);
    }
    const Two other = {best[1], best[0]};
    const Two winner = best <= other ? chosen : Two{};
    return {arcs[int32_t(std::max(winner[0], winner[1]))], lesser(best, other)[0],
            std::min({second[0], second[1], greater(best, other)[0]})};
  }

  void offer(int32_t index, double rise) {
    if (!(rise < rise_[index])) return;
    heap_.push_back({rise_[index] = rise, index}), std::push_heap(heap_.begin(), heap_.end());
  }

  Side &own_, &other_;
  InterruptCheck& check_;
  Array<Bidder> waiting_;
  Array<double> rise_;
  Array<Entry> heap_;
};

}  // namespace occrl
