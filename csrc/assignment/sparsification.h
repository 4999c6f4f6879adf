// Turns dense costs into a sparse problem, where only a few cells can matter.
#pragma once

#include <cmath>
#include <optional>

#include "assignment/dense.h"
#include "sparse/graph.h"

namespace occrl::OCCRL_ISA {

// Multiples of two irrational numbers spread evenly, whatever pattern the matrix has.
inline const char* sampled_cell(const Matrix& source, uint32_t k) {
  const uint32_t down = k * 0xc13fa9a9u, across = k * 0x91e10da5u;
  return source.cell(down * source.rows >> 32, across * source.cols >> 32);
}

// Of a sample of the cells, those that cost less than the limit.
inline double share_under(const Matrix& source, double sign, double limit) {
  constexpr int kSample = 32;
  return visit_dtype(source.dtype, [&](auto element) {
    int under = 0;
    for (uint32_t k = 1; k <= kSample; ++k)
      under += sign * read<double, decltype(element)>(sampled_cell(source, k)) < limit;
    return under / double{kSample};
  });
}

// Of a sample of the cells, the highest cost, if nearly all share it and the limit admits it: the 1
// of boxes that do not overlap, a gate, or infinity. It is only a guess, which the solve proves or
// gives up.
template <class Stored>
std::optional<double> guess_ceiling(const Matrix& source, const AssignOptions& options,
                                    double limit) {
  constexpr int kSample = 32, kExceptions = 3;
  double ceiling = -kInf<double>;
  int at_ceiling = 0;
  for (uint32_t k = 1; k <= kSample; ++k) {
    double value = options.sign() * read<double, Stored>(sampled_cell(source, k));
    if (options.avoid && !(value > -kInf<double>)) value = kInf<double>;
    at_ceiling = (value > ceiling ? 0 : at_ceiling) + (value >= ceiling);
    ceiling = std::max(ceiling, value);
    if (static_cast<int>(k) - at_ceiling > kExceptions || ceiling > limit) return {};
  }
  return ceiling > -kInf<double> ? std::optional(ceiling) : std::nullopt;
}

// Lists the cells that cost a limit or less, in one pass. Where they lie cannot be predicted, so no
// branch depends on it: cells are first noted as bits, and then taken in batches.
template <class Real>
class Sparsifier {
 public:
  Sparsifier(const AssignOptions& options, double limit, Graph& graph)
      : options_(options), graph_(graph) {
    constexpr double kLargest = std::numeric_limits<Real>::max();
    bound_ = static_cast<Real>(std::clamp(limit, -kLargest, kLargest));
    if (bound_ > limit) bound_ = std::nextafter(bound_, -kInf<Real>);
  }

  // kOverBudget if the dense solver would be quicker for so many cells. A row fills a vector.
  Status run(const Matrix& source, InterruptCheck& check) {
    // NaN is listed, so that it is reported, unless it is to be avoided.
    const V bound = splat(bound_);
    if (options_.maximize) {
      if (options_.avoid) return list(source, check, [=](V v) { return bits(v >= -bound); });
      return list(source, check, [=](V v) { return bits(not_less(v, -bound)); });
    }
    if (options_.avoid) return list(source, check, [=](V v) { return bits(v <= bound); });
    return list(source, check, [=](V v) { return bits(not_less(bound, v)); });
  }

 private:
  using V = Vec<Real>;
  static constexpr int W = kLanes<Real>, kSpan = 64, kNotes = 32, kCellsPerEdge = 20;

  struct Note {
    uint64_t found;  // a bit for each cell of a span
    const Real* values;
    int32_t row, first;  // The latter is the span's first column.
  };

  template <class Wanted>
  Status list(const Matrix& source, InterruptCheck& check, Wanted wanted) {
    const int rows = static_cast<int>(source.rows), cols = static_cast<int>(source.cols);
    // With no limit, a large and nearly empty matrix can take the dense solver very long.
    const bool risky = bound_ == std::numeric_limits<Real>::max() && std::min(rows, cols) > 1024;
    const int64_t per_row = 2 + cols / (risky ? 8 : kCellsPerEdge),
                  allowance = 4 * per_row + cols / 2;
    graph_.reset(rows, cols, int64_t{4} * rows);
    const bool in_place = source.dtype == kDTypeOf<Real> && source.col_stride == sizeof(Real);
    Arena memory;
    const OwnedDense<Real> buffer(1, in_place ? 1 : cols, memory);
    Note notes[kNotes + 1], *next = notes;
    int64_t total = 0;
    bool valid = true;
    for (int row = 0; row < rows; ++row) {
      if (!in_place) copy_dense(source.band(row, 1), {}, buffer);
      const Real* const values =
          in_place ? reinterpret_cast<const Real*>(source.cell(row, 0)) : buffer.data;
      const auto note = [&](int first, uint64_t found) __attribute__((always_inline)) {
        *next = {found, values, row, first};
        next += found != 0;
        total += __builtin_popcountll(found);
        if (next == notes + kNotes) valid &= take(notes, std::exchange(next, notes), total);
      };
      int first = 0;
      for (; first + kSpan <= cols; first += kSpan) {
        uint64_t found = 0;
        prefetch_stream<kSpan>(values + first);
#pragma GCC unroll 32
        for (int k = 0; k < kSpan; k += W) found |= uint64_t{wanted(load(values + first + k))} << k;
        note(first, found);
      }
      if (first < cols) {
        // The last vector overlaps the one before it.
        const int last = cols - W - first;
        uint64_t found = wanted(load(values + cols - W));
        found = last < 0 ? found >> -last : found << last;
        prefetch_stream<1>(values + cols);
        for (int k = 0; k < last; k += W) {
          prefetch_stream<1>(values + first + k);
          found |= uint64_t{wanted(load(values + first + k))} << k;
        }
        note(first, found);
      }
      graph_.start[row + 1] = total;
      if (total > row * per_row + allowance) return Status::kOverBudget;
      if (!in_place || row == rows - 1) valid &= take(notes, std::exchange(next, notes), total);
      if (!valid) return options_.avoid ? Status::kOverBudget : Status::kInvalid;
      if (check.interrupted_after(cols)) return Status::kInterrupted;
    }
    return Status::kOk;
  }

  // Adds the noted cells, which bring the graph to `total` edges. False if one is NaN or -inf.
  bool take(const Note* note, Note* end, int64_t total) {
    const size_t before = graph_.edges.size();
    graph_.edges.resize(total);
    const double sign = options_.sign();
    bool valid = true;
    end->found = 0;
    uint64_t found = note->found;
    for (Edge *edge = graph_.edges.data() + before, *last = graph_.edges.data() + total;
         edge < last; ++edge) {
      const int64_t col = note->first + __builtin_ctzll(found);
      *edge = {sign * note->values[col], note->row, static_cast<int32_t>(col)};
      valid &= edge->cost > -kInf<double>;
      found &= found - 1;
      const uint64_t used_up = found == 0;
      found |= note[1].found & -used_up;
      note += used_up;
    }
    return valid;
  }

  const AssignOptions& options_;
  Graph& graph_;
  Real bound_;
};

}  // namespace occrl::OCCRL_ISA
