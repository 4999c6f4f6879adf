// Tiny problems, one in each vector lane, by a dynamic program over sets of columns:
//
//   best[set] = min over col in set of best[set without col] + cost[size of set - 1][col].
//
// It does more arithmetic than a search, but has no branch that depends on the costs, and at these
// sizes mispredicted branches are most of a search's time.
#pragma once

#include <vector>

#include "assignment/matcher.h"

namespace occrl::OCCRL_ISA {

// The program's steps for one shape, with rows <= cols. Sets are numbered by size, then by value.
struct SubsetPlan {
  static constexpr int kMaxCols = 12;

  struct Move {
    uint32_t from, cost;  // the smaller set and the column, in bytes of vectors
    int32_t packed;       // smaller set << 16 | column
  };

  int rows, cols;
  std::vector<int> first_of_size;  // rows + 2 entries
  std::vector<Move> moves;         // for each set and each of its columns

  static int count_moves(int rows, int cols) {
    int total = 0;
    for (int size = 1, sets = 1; size <= rows; ++size) {
      sets = sets * (cols - size + 1) / size;
      total += sets * size;
    }
    return total;
  }

  SubsetPlan(int rows, int cols) : rows(rows), cols(cols), first_of_size{0, 1} {
    std::vector<int32_t> number(size_t{1} << cols);
    moves.reserve(count_moves(rows, cols));
    for (int size = 1, next = 1; size <= rows; ++size) {
      for (uint32_t set = (1u << size) - 1; set < 1u << cols; set = next_of_same_size(set)) {
        number[set] = next++;
        for (uint32_t rest = set; rest; rest &= rest - 1) {
          const int col = __builtin_ctz(rest);
          const int32_t smaller = number[set ^ 1u << col];
          moves.push_back({uint32_t(smaller) * kVectorBytes, uint32_t(col) * kVectorBytes,
                           smaller << 16 | col});
        }
      }
      first_of_size.push_back(next);
    }
  }

 private:
  static uint32_t next_of_same_size(uint32_t set) {
    const uint32_t carried = set + (set & -set);
    return carried | (set ^ carried) >> (__builtin_ctz(set) + 2);
  }
};

template <class Real>
class SubsetLanes {
 public:
  static constexpr int W = kLanes<Real>;

  SubsetLanes(const SubsetPlan& plan, const Batch& costs, const AssignOptions& options)
      : plan_(plan), costs_(costs), options_(options), cells_(plan.rows * plan.cols) {
    const int sets = plan.first_of_size.back();
    best_ = arena_.hold<V>(2 * sets);
    last_move_ = reinterpret_cast<Mask<Real>*>(best_ + sets);
    const auto rows = static_cast<int>(costs.shape[0]), cols = static_cast<int>(costs.shape[1]);
    for (int row = 0; row < rows; ++row) {
      for (int col = 0; col < cols; ++col) {
        place_[row * cols + col] = rows > cols ? col * rows + row : row * cols + col;
      }
    }
    std::fill_n(place_ + cells_, W, cells_);
  }

  // Solves the `count` <= W problems from `first` on. The result has a bit for each lane that it
  // solved; the others have invalid or infeasible costs, or ones so far apart that rounding may
  // have decided.
  uint32_t solve(int64_t first, int count) {
    const char* problems[W];
    for (int lane = 0; lane < W; ++lane) {
      problems[lane] = costs_.problem(first + std::min(lane, count - 1));
    }
    visit_dtype(costs_.dtype, [&](auto element) { gather<decltype(element)>(problems); });
    const Survey survey = condition(first, count);
    const V scale = run() + survey.offset;
    return bits(survey.valid & (scale < kSafeMagnitude<Real>)&(
                                   scale < survey.finest * (2 * kPrecisionLossRatio<Real>)));
  }

  // A matching for each lane, with rows and columns as in the plan. The lanes take turns, so that
  // their chains of dependent loads overlap.
  OCCRL_INLINE void trace(int32_t (*col_of_row)[SubsetPlan::kMaxCols]) const {
    const auto* const moves = reinterpret_cast<const IntOf<Real>*>(last_move_);
    int32_t set[W];
    for (int lane = 0; lane < W; ++lane) set[lane] = static_cast<int32_t>(final_set_[lane]);
    for (int row = plan_.rows; row-- > 0;) {
      for (int lane = 0; lane < W; ++lane) {
        const auto move = static_cast<int32_t>(moves[set[lane] * W + lane]);
        col_of_row[lane][row] = move & 0xffff;
        set[lane] = move >> 16;
      }
    }
  }

 private:
  using V = Vec<Real>;
  static constexpr int kMaxCells = SubsetPlan::kMaxCols * SubsetPlan::kMaxCols + W;

  template <class Stored>
  void gather(const char* const* problems) {
    const int64_t rows = costs_.shape[0], cols = costs_.shape[1];
    if constexpr (!std::is_integral_v<Stored> && sizeof(Stored) <= sizeof(Real)) {
      constexpr int64_t kBytes = sizeof(Stored);
      if (costs_.strides[1] == kBytes && costs_.strides[0] == cols * kBytes) {
        for (int cell = 0; cell < cells_; cell += W) {
          const int count = std::min(W, cells_ - cell);
          V tile[W];
          for (int lane = 0; lane < W; ++lane) {
            tile[lane] = read_vector<Real, Stored>(problems[lane] + cell * kBytes, count);
          }
          transpose(tile);
          for (int k = 0; k < W; ++k) cost_[place_[cell + k]] = tile[k];
        }
        return;
      }
    }
    for (int64_t row = 0; row < rows; ++row) {
      for (int64_t col = 0; col < cols; ++col) {
        const int64_t offset = row * costs_.strides[0] + col * costs_.strides[1];
        V v{};
        for (int lane = 0; lane < W; ++lane) v[lane] = read<Real, Stored>(problems[lane] + offset);
        cost_[place_[row * cols + col]] = v;
      }
    }
  }

  struct Survey {
    Mask<Real> valid;
    V finest;  // the least magnitude of a cost that is not zero
    V offset;  // the largest magnitude of a row's minimum
  };

  // Applies the options. Then it takes each row's minimum from the row, so that an offset common to
  // the costs does not grow in the sums.
  Survey condition(int64_t first, int count) {
    const int rows = plan_.rows, cols = plan_.cols;
    Reading<Real> reading{static_cast<Real>(options_.sign()), limit_as<Real>(options_.limit)};
    if (options_.limits || !reading.changes_nothing()) {
      V limit = splat(reading.limit);
      for (int lane = 0; options_.limits && lane < count; ++lane) {
        limit[lane] = limit_as<Real>(options_.limit_of(first + lane));
      }
      for (int cell = 0; cell < cells_; ++cell)
        cost_[cell] = vmin(limit, reading.sign * cost_[cell]);
    }
    Survey survey{~Mask<Real>{}, splat(kInf<Real>), V{}};
    for (int row = 0; row < rows; ++row) {
      V* const own = cost_ + row * cols;
      V low = splat(kInf<Real>), finest = low;
      for (int col = 0; col < cols; ++col) {
        survey.valid &= own[col] == own[col];
        low = vmin(low, own[col]);
        // A mask of all ones is NaN, which vmin passes over.
        finest = vmin((V)((Mask<Real>)vabs(own[col]) | (own[col] == 0)), finest);
      }
      for (int col = 0; col < cols; ++col) own[col] -= low;
      survey.finest = vmin(survey.finest, finest);
      survey.offset = vmax(survey.offset, vabs(low));
    }
    return survey;
  }

  // Gives the least total. Ties go to the highest column for each row and to the lowest set at the
  // end, which makes a constant matrix give the identity.
  V run() {
    V* const best = best_;
    Mask<Real>* const last_move = last_move_;
    const SubsetPlan::Move* move = plan_.moves.data();
    const auto at = [](const V* vectors, uint32_t bytes) {
      return *reinterpret_cast<const V*>(reinterpret_cast<const char*>(vectors) + bytes);
    };
    best[0] = V{};
    const auto add_row = [&](auto row) __attribute__((always_inline)) {
      const V* cost = cost_ + row * plan_.cols;
      const int end = row < plan_.rows ? plan_.first_of_size[row + 2] : 0;
      for (int set = end ? plan_.first_of_size[row + 1] : 0; set < end; ++set) {
        V least = at(best, move->from) + at(cost, move->cost);
        Mask<Real> winner = (Mask<Real>)splat(move++->packed);
        for (int k = 0; k < row; ++k, ++move) {
          const V total = at(best, move->from) + at(cost, move->cost);
          winner = total <= least ? (Mask<Real>)splat(move->packed) : winner;
          least = vmin(total, least);
        }
        best[set] = least;
        last_move[set] = winner;
      }
    };
    // The loops of the first rows are too short to be left as loops.
    add_row(std::integral_constant<int, 0>{}), add_row(std::integral_constant<int, 1>{});
    add_row(std::integral_constant<int, 2>{}), add_row(std::integral_constant<int, 3>{});
    add_row(std::integral_constant<int, 4>{}), add_row(std::integral_constant<int, 5>{});
    for (int row = 6; row < plan_.rows; ++row) add_row(row);
    V least = splat(kInf<Real>);
    final_set_ = splat<IntOf<Real>>(plan_.first_of_size[plan_.rows]);
    for (int set = plan_.first_of_size[plan_.rows]; set < plan_.first_of_size.back(); ++set) {
      final_set_ = best[set] < least ? splat<IntOf<Real>>(set) : final_set_;
      least = vmin(best[set], least);
    }
    return least;
  }

  const SubsetPlan& plan_;
  const Batch& costs_;
  const AssignOptions options_;
  const int cells_;
  int place_[kMaxCells];  // where in `cost_` each cell of the source goes
  V cost_[kMaxCells];
  Mask<Real> final_set_;
  Arena arena_;
  V* best_;
  Mask<Real>* last_move_;
};

}  // namespace occrl::OCCRL_ISA
