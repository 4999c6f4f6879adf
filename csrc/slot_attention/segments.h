// Shares the inputs between threads in a way that leaves every sum the same for any thread count.
#pragma once

#include "slot_attention/host.h"
#include "slot_attention/tile.h"

namespace occrl::OCCRL_ISA {

struct Extent {
  int64_t items, length;
  int threads;
};

// Cuts each item's inputs into segments by their number alone. Each segment leaves `size` partial
// sums, which are added in order afterwards.
template <class T>
class Segments {
  static constexpr int64_t kLength = 32 * kTile;

 public:
  Segments(Extent extent, int64_t size)
      : extent_(extent),
        per_item_(std::max<int64_t>((extent.length + kLength - 1) / kLength, 1)),
        partials_(extent.items * per_item_, size) {}

  // Each thread makes one `Worker(arguments...)`, and takes it through segment after segment.
  template <class Worker, class... Arguments>
  void run(Interrupt& interrupt, const Arguments&... arguments) {
    const int64_t length = extent_.length;
    const int64_t chunk = kLength / std::clamp<int64_t>(length, kTile, kLength);
    const int64_t count = extent_.items * per_item_;
    Chunks chunks(count, chunk, interrupt);
    run_on_torch_threads(count > chunk ? extent_.threads : 1, interrupt, [&] {
      [[maybe_unused]] const FlushSubnormals flush;
      Worker worker(arguments...);
      for (Range range; chunks.next(range);) {
        for (int64_t index = range.begin; index < range.end; ++index) {
          const int64_t item = index / per_item_, first = index % per_item_ * kLength;
          const int64_t end = std::min(first + kLength, length);
          worker.begin(item, first == 0);
          for (int64_t n = first; n < end; n += kTile) {
            worker.add(Span{item, n, std::min<int64_t>(kTile, end - n)});
          }
          worker.end(partials_[index]);
        }
      }
    });
  }

  // The sums over `count` items from `item` on. Call it once for each item.
  const T* sum(int64_t item, int64_t count = 1) {
    T* sums = partials_[item * per_item_];
    for (int64_t later = 1; later < count * per_item_; ++later) {
      const T* partial = partials_[item * per_item_ + later];
      for (int64_t i = 0; i < partials_.stride; ++i) sums[i] += partial[i];
    }
    return sums;
  }

 private:
  const Extent extent_;
  const int64_t per_item_;
  Grid<T> partials_;
};

}  // namespace occrl::OCCRL_ISA
