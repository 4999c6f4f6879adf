#include "assignment/assignment.h"

#include "bindings/convert.h"
#include "transport/transport.h"

namespace occrl::bindings {
namespace {

py::object hungarian(py::handle cost, py::handle num_rows, py::handle num_cols,
                     const py::tuple& settings, int threads, py::handle col_of_row,
                     py::handle row_of_col) {
  const Batch costs = to_matrices(cost);
  const auto *rows = to_pointer<int64_t>(num_rows), *cols = to_pointer<int64_t>(num_cols);
  const Assignment out{to_pointer<int64_t>(col_of_row), to_pointer<int64_t>(row_of_col)};
  const AssignOptions options = to_options(settings);
  FirstFailure failure;
  run_interruptibly([&](Interrupt& interrupt) {
    OCCRL_KERNEL(assign_batch)(costs, rows, cols, out, options, threads, interrupt, failure);
  });
  return to_python(failure);
}

py::tuple hungarian_list(const py::list& sources, const py::tuple& settings, int threads,
                         bool inverse) {
  std::vector<Matrix> costs;
  Assignments results;
  for (const py::handle source : sources) {
    const Matrix& cost = costs.emplace_back(Matrix::of(to_matrices(source), 0));
    results.add(cost.rows, cost.cols, inverse);
  }
  const AssignOptions options = to_options(settings);
  FirstFailure failure;
  run_interruptibly([&](Interrupt& interrupt) {
    OCCRL_KERNEL(assign_list)
    (costs.data(), results.out.data(), costs.size(), options, threads, interrupt, failure);
  });
  return py::make_tuple(results.col_of_row, results.row_of_col, to_python(failure));
}

// `capacities` holds those of each problem's columns, end to end.
py::tuple hungarian_capacities(const py::list& sources, py::handle capacities,
                               const py::tuple& settings, int threads) {
  std::vector<Matrix> costs;
  std::vector<const int64_t*> rooms;
  Assignments results;
  const int64_t* next = to_pointer<int64_t>(capacities);
  for (const py::handle source : sources) {
    const Matrix& cost = costs.emplace_back(Matrix::of(to_matrices(source), 0));
    rooms.push_back(std::exchange(next, next + cost.cols));
    results.add(cost.rows, cost.cols, false);
  }
  const AssignOptions options = to_options(settings);
  FirstFailure failure;
  run_interruptibly([&](Interrupt& interrupt) {
    OCCRL_KERNEL(assign_with_capacities)
    (costs.data(), rooms.data(), results.out.data(), costs.size(), options, threads, interrupt,
     failure);
  });
  return py::make_tuple(results.col_of_row, to_python(failure));
}

py::object assignment_duals(py::handle cost, bool maximize, int threads, py::handle col_of_row,
                            py::handle row_duals, py::handle col_duals) {
  const Batch costs = to_matrices(cost);
  auto* const cols = to_pointer<int64_t>(col_of_row);
  auto *const u = to_pointer<double>(row_duals), *const v = to_pointer<double>(col_duals);
  FirstFailure failure;
  run_interruptibly([&](Interrupt& interrupt) {
    OCCRL_KERNEL(assign_with_duals)(costs, maximize, cols, u, v, threads, interrupt, failure);
  });
  return to_python(failure);
}

py::object k_best(py::handle cost, bool maximize, int64_t k, int threads, py::handle col_of_row,
                  py::handle totals) {
  const Batch costs = to_matrices(cost);
  auto* const cols = to_pointer<int64_t>(col_of_row);
  auto* const sums = to_pointer<double>(totals);
  FirstFailure failure;
  run_interruptibly([&](Interrupt& interrupt) {
    OCCRL_KERNEL(rank_matchings)(costs, maximize, k, cols, sums, threads, interrupt, failure);
  });
  return to_python(failure);
}

}  // namespace

void bind_assignment(py::module_& module) {
  module.def("hungarian", hungarian);
  module.def("hungarian_list", hungarian_list);
  module.def("hungarian_capacities", hungarian_capacities);
  module.def("assignment_duals", assignment_duals);
  module.def("k_best", k_best);
}

}  // namespace occrl::bindings
