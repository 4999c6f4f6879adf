// The stream and the allocator that a call on a GPU borrows from torch.
#pragma once

#include "bindings/convert.h"
#include "cuda/kernels.h"

namespace occrl::bindings {

// `queue` is a _cuda.Queue.
inline cuda::Queue to_queue(py::handle queue) {
  return {queue.attr("index").cast<int>(), to_address(queue.attr("stream")),
          [queue](size_t bytes) { return to_pointer<char>(queue.attr("allocate")(bytes)); }};
}

}  // namespace occrl::bindings
