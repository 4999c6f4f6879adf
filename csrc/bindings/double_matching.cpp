#include "double_matching/double_matching.h"

#include "bindings/convert.h"

namespace occrl::bindings {
namespace {

py::object relax(py::handle cost, bool wide, py::handle weights, py::handle total, bool avoid,
                 int threads) {
  const RelaxationCall call{to_batch(cost, 3), wide,  to_address(weights),
                            to_address(total), avoid, threads};
  FirstFailure failure;
  run_interruptibly(
      [&](Interrupt& interrupt) { OCCRL_KERNEL(relax_batch)(call, failure, interrupt); });
  return to_python(failure);
}

py::tuple match(py::handle cost, bool wide, py::handle source, py::handle target, py::handle total,
                py::handle lower_bound, bool exact, int64_t max_nodes, bool avoid, int threads) {
  const DoubleMatchingCall call{to_batch(cost, 3),
                                wide,
                                to_pointer<int64_t>(source),
                                to_pointer<int64_t>(target),
                                to_address(total),
                                to_address(lower_bound),
                                exact,
                                max_nodes,
                                avoid,
                                threads};
  DoubleMatchingReport report;
  run_interruptibly(
      [&](Interrupt& interrupt) { OCCRL_KERNEL(double_match_batch)(call, report, interrupt); });
  return py::make_tuple(to_python(report.failure), report.unproved.load());
}

}  // namespace

void bind_double_matching(py::module_& module) {
  module.attr("MAX_SLOTS") = kMaxSlots;
  module.def("relaxed_double_matching", relax);
  module.def("double_matching", match);
}

}  // namespace occrl::bindings
