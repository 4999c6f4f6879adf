// Matches two whole clouds of points, through the matrix of their squared distances.
#include <cmath>

#include "assignment/assignment.h"
#include "assignment/dense.h"
#include "transport/transport.h"

namespace occrl::OCCRL_ISA {
namespace {

using V = Vec<double>;
constexpr int W = kLanes<double>, kTileRows = 4, kTileVectors = 2, kTileCols = kTileVectors * W;

// The points in groups of kGroup, each group coordinate by coordinate. The last point fills the
// last group.
template <int kGroup>
bool read_points(const Matrix& source, Array<double>& groups, InterruptCheck& check) {
  const int64_t count = (source.rows + kGroup - 1) / kGroup * kGroup, dims = source.cols;
  groups.resize(count * dims);
  bool finite = true;
  visit_dtype(source.dtype, [&](auto element) {
    for (int64_t point = 0; point < count && !check.interrupted_after(dims); ++point) {
      double* const own = groups.data() + point / kGroup * kGroup * dims + point % kGroup;
      for (int64_t k = 0; k < dims; ++k) {
        const char* const cell = source.cell(std::min(point, source.rows - 1), k);
        finite &= std::isfinite(own[k * kGroup] = read<double, decltype(element)>(cell));
      }
    }
  });
  return finite;
}

// Scales both clouds by one power of two, if squares would otherwise overflow or vanish.
void bring_into_range(Array<double>& first, Array<double>& second) {
  constexpr int kSafeExponent = 400;
  double largest = 0;
  for (const Array<double>* cloud : {&first, &second}) {
    for (const double value : *cloud) largest = std::max(largest, std::abs(value));
  }
  if (largest == 0 || std::abs(std::ilogb(largest)) <= kSafeExponent) return;
  const int shift = kSafeExponent - std::ilogb(largest);
  for (Array<double>* cloud : {&first, &second}) {
    for (double& value : *cloud) value = std::ldexp(value, shift);
  }
}

// From differences, since a product of coordinates would round small distances away.
OCCRL_INLINE void measure_tile(const double* down, const double* across, int64_t dims, double* to,
                               int64_t stride) {
  V sums[kTileRows][kTileVectors] = {};
  for (int64_t k = 0; k < dims; ++k, down += kTileRows, across += kTileCols) {
    for (int row = 0; row < kTileRows; ++row) {
      for (int v = 0; v < kTileVectors; ++v) {
        const V difference = load(across + v * W) - down[row];
        sums[row][v] += difference * difference;
      }
    }
  }
  for (int row = 0; row < kTileRows; ++row) {
    for (int v = 0; v < kTileVectors; ++v) store(to + row * stride + v * W, sums[row][v]);
  }
}

}  // namespace

Status assign_clouds(const Matrix& first, const Matrix& second, Assignment out,
                     Interrupt& interrupt) {
  if (first.rows > second.rows) return assign_clouds(second, first, out.transposed(), interrupt);
  constexpr int64_t kMaxCells = int64_t{1} << 29, kCachedValues = 1 << 15;
  const int64_t rows = first.rows, cols = second.rows, dims = first.cols;
  if (rows * cols > kMaxCells) return Status::kTooManyPoints;
  InterruptCheck check(interrupt);
  Array<double> down, across;
  const bool finite =
      read_points<kTileRows>(first, down, check) && read_points<kTileCols>(second, across, check);
  if (!finite || rows == 0) return finite ? Status::kOk : Status::kInvalid;
  bring_into_range(down, across);
  // The solver reads rows that lie end to end in place, so a tile at the edge goes through a copy.
  Arena memory;
  double* const cells = memory.hold<double>(rows * cols);
  const int64_t panel = (kCachedValues / (dims + 1) / kTileCols + 1) * kTileCols;
  for (int64_t left = 0; left < cols; left += panel) {
    const int64_t right = std::min(left + panel, cols);
    for (int64_t row = 0; row < rows; row += kTileRows) {
      if (check.interrupted_after((right - left) * (dims + 4))) return Status::kInterrupted;
      for (int64_t col = left; col < right; col += kTileCols) {
        const bool whole = row + kTileRows <= rows && col + kTileCols <= cols;
        double edge[kTileRows * kTileCols], *const to = cells + row * cols + col;
        measure_tile(down.data() + row * dims, across.data() + col * dims, dims, whole ? to : edge,
                     whole ? cols : kTileCols);
        for (int64_t k = 0; !whole && k < std::min<int64_t>(kTileRows, rows - row); ++k)
          std::copy_n(edge + k * kTileCols, std::min<int64_t>(kTileCols, cols - col),
                      to + k * cols);
      }
    }
  }
  const Matrix cost{reinterpret_cast<const char*>(cells), DType::kFloat64, rows, cols, 8 * cols, 8};
  return assign_one(cost, out, {}, interrupt);
}

}  // namespace occrl::OCCRL_ISA
