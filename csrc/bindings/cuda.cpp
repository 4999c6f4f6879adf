// Built with or without nvcc. The GIL stays held, since these calls only queue work.
#include <pybind11/stl.h>

#include "bindings/convert.h"
#include "bindings/queue.h"

namespace occrl::bindings {
namespace {

using cuda::FailureWord;
using cuda::Kernels;

// `settings` is a _settings.Settings. Its limit is None, a number, or a view of floats on the
// device.
cuda::AssignmentCall to_call(py::handle settings, py::handle col_of_row, py::handle row_of_col,
                             py::handle failure) {
  constexpr double kInfinity = std::numeric_limits<double>::infinity();
  const py::object limit = settings.attr("limit");
  cuda::AssignmentCall call{};
  call.maximize = settings.attr("maximize").cast<bool>();
  call.partial = settings.attr("avoid").cast<bool>() || !limit.is_none();
  call.limit = call.maximize ? -kInfinity : kInfinity;
  if (py::isinstance<py::tuple>(limit)) {
    call.limits = to_batch(limit, 0);
  } else if (!limit.is_none()) {
    call.limit = limit.cast<double>();
  }
  call.col_of_row = to_pointer<int64_t>(col_of_row);
  call.row_of_col = to_pointer<int64_t>(row_of_col);
  call.failure = to_pointer<FailureWord>(failure);
  return call;
}

cuda::DoubleMatchingCall to_call(py::handle cost, py::handle total, py::handle failure) {
  cuda::DoubleMatchingCall call{};
  call.costs = to_batch(cost, 3);
  call.total = to_address(total);
  call.failure = to_pointer<FailureWord>(failure);
  return call;
}

uintptr_t upload(const Kernels& kernels, py::handle queue, const py::array_t<int64_t>& words) {
  const char* copy = kernels.upload(to_queue(queue), to_address(words), words.nbytes());
  return reinterpret_cast<uintptr_t>(copy);
}

void queue_hungarian(const Kernels& kernels, py::handle queue, py::handle cost, py::handle num_rows,
                     py::handle num_cols, py::handle settings, py::handle col_of_row,
                     py::handle row_of_col, py::handle failure) {
  const auto counts = [](py::handle given) {
    return given.is_none() ? Batch{} : to_batch(given, 0);
  };
  kernels.assign_batch(to_queue(queue), to_batch(cost, 2), counts(num_rows), counts(num_cols),
                       to_call(settings, col_of_row, row_of_col, failure));
}

void queue_hungarian_list(const Kernels& kernels, py::handle queue, const py::list& sources,
                          py::handle settings, py::handle col_of_row, py::handle row_of_col,
                          py::handle failure) {
  std::vector<cuda::Matrix> costs;
  for (const py::handle source : sources) {
    const Batch cost = to_batch(source, 2);
    costs.push_back({cost.data, cost.strides[0], cost.strides[1], static_cast<int>(cost.shape[0]),
                     static_cast<int>(cost.shape[1]), cost.dtype});
  }
  kernels.assign_list(to_queue(queue), costs, to_call(settings, col_of_row, row_of_col, failure));
}

void double_matching(const Kernels& kernels, py::handle queue, py::handle cost, py::handle source,
                     py::handle target, py::handle total, py::handle lower_bound, bool exact,
                     int max_nodes, py::handle failure) {
  cuda::DoubleMatchingCall call = to_call(cost, total, failure);
  call.source = to_pointer<int64_t>(source);
  call.target = to_pointer<int64_t>(target);
  call.lower_bound = to_address(lower_bound);
  call.max_nodes = max_nodes;
  kernels.double_match(to_queue(queue), call, exact);
}

void queue_relax(const Kernels& kernels, py::handle queue, py::handle cost, py::handle weights,
                 py::handle total, py::handle failure) {
  cuda::DoubleMatchingCall call = to_call(cost, total, failure);
  call.weights = to_address(weights);
  kernels.double_match(to_queue(queue), call, false);
}

}  // namespace

void bind_cuda(py::module_& module) {
  py::class_<Kernels> kernels(module, "CudaKernels", py::module_local());
  kernels.def(py::init([](uintptr_t table) { return *reinterpret_cast<const Kernels*>(table); }))
      .def("unsupported_reason",
           [](const Kernels& self, int device) { return self.unsupported_reason(device); })
      .def("steps_taken", [](const Kernels& self) { return self.steps_taken(); })
      .def("upload", upload)
      .def("hungarian", queue_hungarian)
      .def("hungarian_list", queue_hungarian_list)
      .def("double_matching", double_matching)
      .def("relaxed_double_matching", queue_relax);
  kernels.attr("STATUSES") = kStatuses;
  kernels.attr("MAX_SHORT_SIDE") = cuda::kMaxShortSide;
  kernels.attr("MAX_LONG_SIDE") = cuda::kMaxLongSide;
  kernels.attr("MAX_EXACT_SLOTS") = cuda::kMaxExactSlots;
#ifdef OCCRL_CUDA_BUILD
  module.attr("cuda") = Kernels(*occrl_cuda_kernels());
  module.attr("CUDA_BUILD") = OCCRL_CUDA_BUILD;
#else
  module.attr("cuda") = py::none();
  module.attr("CUDA_BUILD") = py::none();
#endif
}

}  // namespace occrl::bindings
