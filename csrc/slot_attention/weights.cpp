// The gradients of small weights. Both factors have their sums along their rows, so nothing is
// packed.
#include "common/simd.h"
#include "slot_attention/host.h"
#include "slot_attention/slots.h"

namespace occrl::OCCRL_ISA {
namespace {

// Twelve sums and four operands fill the sixteen registers of x86.
constexpr int kRows = 4, kColumns = 3;
// A task is this many rows of one product.
constexpr int64_t kStrip = 4 * kRows;

template <class T>
struct Strip {
  const TapeProduct& product;
  int64_t first, last, stride;

  void sum_rows(int64_t depth) const {
    for (int64_t row = first; row < last; ++row) {
      const T* const cells = static_cast<const T*>(product.left) + row * stride;
      Vec<T> even{}, odd{};
      for (int64_t k = 0; k < depth; k += 2 * kLanes<T>) {
        even += load(cells + k), odd += load(cells + k + kLanes<T>);
      }
      static_cast<T*>(product.out)[row] = fold_sum(even + odd)[0];
    }
  }

  // Beyond the last row or column, a block repeats it.
  void fill_block(int64_t row, int64_t column, int64_t depth) const {
    const T *left[kRows], *right[kColumns];
    for (int r = 0; r < kRows; ++r) {
      left[r] = static_cast<const T*>(product.left) + std::min(row + r, last - 1) * stride;
    }
    for (int c = 0; c < kColumns; ++c) {
      right[c] =
          static_cast<const T*>(product.right) + std::min(column + c, product.columns - 1) * stride;
    }
    Vec<T> sums[kRows][kColumns] = {};
    for (int64_t k = 0; k < depth; k += kLanes<T>) {
      const Vec<T> others[kColumns] = {load(right[0] + k), load(right[1] + k), load(right[2] + k)};
#pragma GCC unroll 4
      for (int r = 0; r < kRows; ++r) {
        const Vec<T> own = load(left[r] + k);
#pragma GCC unroll 4
        for (int c = 0; c < kColumns; ++c) sums[r][c] += own * others[c];
      }
    }
    T* const out = static_cast<T*>(product.out) + row * product.columns + column;
#pragma GCC unroll 4
    for (int r = 0; r < kRows; ++r) {
#pragma GCC unroll 4
      for (int c = 0; c < kColumns; ++c) {
        if (row + r < last && column + c < product.columns) {
          out[r * product.columns + c] = fold_sum(sums[r][c])[0];
        }
      }
    }
  }

  void run(int64_t depth) const {
    if (!product.right) return sum_rows(depth);
    for (int64_t row = first; row < last; row += kRows) {
      for (int64_t column = 0; column < product.columns; column += kColumns)
        fill_block(row, column, depth);
    }
  }
};

}  // namespace

void multiply_tapes(const TapeProducts& call, Interrupt& interrupt) {
  std::vector<std::pair<const TapeProduct*, int64_t>> strips;
  for (const TapeProduct& product : call.products) {
    for (int64_t row = 0; row < product.rows; row += kStrip) strips.emplace_back(&product, row);
  }
  Chunks chunks(strips.size(), 1, interrupt);
  run_on_torch_threads(call.threads, interrupt, [&] {
    [[maybe_unused]] const FlushSubnormals flush;
    for (Range range; chunks.next(range);) {
      const auto [product, first] = strips[range.begin];
      const int64_t last = std::min(first + kStrip, product->rows);
      if (call.wide) {
        Strip<double>{*product, first, last, call.stride}.run(call.depth);
      } else {
        Strip<float>{*product, first, last, call.stride}.run(call.depth);
      }
    }
  });
}

}  // namespace occrl::OCCRL_ISA
