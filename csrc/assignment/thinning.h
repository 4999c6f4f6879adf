// Turns dense costs into a sparse problem, where only a few cells can matter.
#pragma once

#include <cmath>
#include <optional>

#include "assignment/dense.h"
#include "sparse/graph.h"

namespace occrl::OCCRL_ISA {

// Of a sample of the cells, the highest cost, if nearly all share it: the 1 of boxes that do not
// overlap, a gate, or infinity. It is only a guess, which the solve proves or gives up.
inline std::optional<double> guess_ceiling(const Matrix& source, double sign, bool avoid) {
  constexpr int kSample = 32, kExceptions = 3;
  double ceiling = -kInf<double>;
  int at_ceiling = 0;
  for (uint32_t k = 1; k <= kSample; ++k) {
    // Multiples of two irrational numbers spread evenly, whatever pattern the matrix has.
    const uint32_t down = k * 0xc13fa9a9u, across = k * 0x91e10da5u;
    double value = sign * source.value(down * source.rows >> 32, across * source.cols >> 32);
    if (avoid && !(value > -kInf<double>)) value = kInf<double>;
    if (value > ceiling) ceiling = value, at_ceiling = 0;
    at_ceiling += value == ceiling;
    if (static_cast<int>(k) - at_ceiling > kExceptions) return {};
  }
  return ceiling > -kInf<double> ? std::optional(ceiling) : std::nullopt;
}

// Lists the cells that cost `limit` or less, in one pass. kOverBudget if the dense solver would be
// quicker for so many.
template <class Real, bool kNegate>
Status thin_out(const Matrix& source, double limit, bool avoid, Pulse& pulse, Graph& graph) {
  constexpr int W = kLanes<Real>, kSpan = 32;
  constexpr int kCellsPerEdge = 8;
  const int rows = static_cast<int>(source.rows), cols = static_cast<int>(source.cols);
  const int64_t per_row = 2 + cols / kCellsPerEdge, allowance = 8 * per_row + cols;
  constexpr double kLargest = std::numeric_limits<Real>::max();
  Real bound = static_cast<Real>(std::clamp(limit, -kLargest, kLargest));
  if (bound > limit) bound = std::nextafter(bound, -kInf<Real>);

  graph.reset(rows, cols, std::min<int64_t>(rows * per_row, int64_t{16} * rows));
  const bool in_place = source.dtype == kDTypeOf<Real> && source.col_stride == sizeof(Real);
  Arena memory;
  const OwnedDense<Real> buffer(1, in_place ? 1 : cols, memory);
  // NaN is never above the bound, and so is looked at too.
  const auto above = [bound](Vec<Real> v) { return kNegate ? v < -bound : v > bound; };
  for (int row = 0; row < rows; ++row) {
    if (!in_place) copy_dense(source.band(row, 1), {}, buffer);
    const Real* const values =
        in_place ? reinterpret_cast<const Real*>(source.cell(row, 0)) : buffer.data;
    bool valid = true;
    const auto keep = [&](int first, uint32_t found) {
      for (; found; found &= found - 1) {
        const int col = first + __builtin_ctz(found);
        const Real value = kNegate ? -values[col] : values[col];
        if (value > -kInf<Real>) {
          graph.edges.push_back({value, col});
        } else {
          valid = avoid;
        }
      }
    };
    int col = 0;
    for (; col + kSpan <= cols; col += kSpan) {
      Mask<Real> each[kSpan / W], all = ~Mask<Real>{};
      for (int k = 0; k < kSpan / W; ++k) all &= each[k] = above(load(values + col + k * W));
      if (bits(all) == (1u << W) - 1) continue;
      uint32_t skipped = 0;
      for (int k = 0; k < kSpan / W; ++k) skipped |= bits(each[k]) << k * W;
      keep(col, ~skipped);
    }
    uint32_t skipped = ~0u << (cols - col);
    for (int k = 0; col + k < cols; k += W) {
      const int count = std::min(W, cols - col - k);
      const auto* address = reinterpret_cast<const char*>(values + col + k);
      skipped |= bits(above(read_vector<Real, Real>(address, count))) << k;
    }
    keep(col, ~skipped);
    graph.end_row(row);
    if (!valid) return Status::kInvalid;
    if (graph.start[row + 1] > row * per_row + allowance) return Status::kOverBudget;
    if (pulse.interrupted_after(cols)) return Status::kInterrupted;
  }
  return Status::kOk;
}

}  // namespace occrl::OCCRL_ISA
