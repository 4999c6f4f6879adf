#include "assignment/assignment.h"

#include <pybind11/stl.h>

#include <numeric>
#include <vector>

#include "bindings/convert.h"

namespace occrl::bindings {
namespace {

using Indices = py::array_t<int64_t>;
// maximize, avoid, cost_limit
using Settings = std::tuple<bool, bool, std::optional<double>>;

AssignOptions to_options(const Settings& settings) {
  const auto [maximize, avoid, limit] = settings;
  AssignOptions options;
  options.maximize = maximize;
  options.avoid = avoid;
  options.partial = avoid || limit;
  if (limit) options.limit = maximize ? -*limit : *limit;
  return options;
}

Batch to_matrices(py::handle source) {
  const Batch batch = to_batch(source, 2);
  if (std::max(batch.shape[0], batch.shape[1]) > Matrix::kMaxSide) {
    throw py::value_error("a cost matrix may have at most 2**28 rows or columns");
  }
  return batch;
}

py::object hungarian(py::handle cost, py::handle num_rows, py::handle num_cols,
                     const Settings& settings, int threads, py::handle col_of_row,
                     py::handle row_of_col) {
  const Batch costs = to_matrices(cost);
  const auto *rows = to_pointer<int64_t>(num_rows), *cols = to_pointer<int64_t>(num_cols);
  const Assignment out{to_pointer<int64_t>(col_of_row), to_pointer<int64_t>(row_of_col)};
  FirstFailure failure;
  run_interruptibly([&](Interrupt& interrupt) {
    OCCRL_KERNEL(assign_batch)
    (costs, rows, cols, out, to_options(settings), threads, interrupt, failure);
  });
  return to_python(failure);
}

py::tuple hungarian_list(const py::list& sources, const Settings& settings, int threads,
                         bool inverse) {
  std::vector<Matrix> costs;
  std::vector<Assignment> out;
  py::list col_of_row, row_of_col;
  const auto append = [](py::list& results, int64_t size) {
    Indices indices(size);
    results.append(indices);
    return indices.mutable_data();
  };
  for (const py::handle source : sources) {
    const Matrix& cost = costs.emplace_back(Matrix::of(to_matrices(source), 0));
    out.push_back(
        {append(col_of_row, cost.rows), inverse ? append(row_of_col, cost.cols) : nullptr});
  }
  FirstFailure failure;
  run_interruptibly([&](Interrupt& interrupt) {
    OCCRL_KERNEL(assign_list)
    (costs.data(), out.data(), costs.size(), to_options(settings), threads, interrupt, failure);
  });
  return py::make_tuple(col_of_row, row_of_col, to_python(failure));
}

// Quicker than py::array_t's constructor, which builds vectors for the shape and the strides.
Indices new_indices(Py_intptr_t size) {
  const auto& numpy = py::detail::npy_api::get();
  PyObject* array =
      numpy.PyArray_NewFromDescr_(numpy.PyArray_Type_, py::dtype::of<int64_t>().release().ptr(), 1,
                                  &size, nullptr, nullptr, 0, nullptr);
  if (!array) throw py::error_already_set();
  return py::reinterpret_steal<Indices>(array);
}

py::object solve_matrix(const Matrix& cost, bool maximize) {
  // Below this, giving up the GIL and taking it back could take longer than the solve.
  constexpr int64_t kCellsWorthReleasing = 1024;
  AssignOptions options;
  options.maximize = maximize;
  options.widen = true;
  const int64_t pairs = std::min(cost.rows, cost.cols);
  Indices rows = new_indices(pairs), cols = new_indices(pairs);
  int64_t *row = rows.mutable_data(), *col = cols.mutable_data();
  std::vector<int64_t> tall(cost.rows > pairs && pairs > 0 ? cost.rows : 0);
  Status status = Status::kOk;
  const auto solve = [&](Interrupt& interrupt) {
    const Assignment out{tall.empty() ? col : tall.data(), nullptr};
    if (pairs > 0) status = OCCRL_KERNEL(assign_one)(cost, out, options, interrupt);
  };
  if (cost.rows * cost.cols < kCellsWorthReleasing) {
    Interrupt never;
    solve(never);
  } else {
    run_interruptibly(solve);
  }
  if (status != Status::kOk) return py::cast(status);
  if (tall.empty()) std::iota(row, row + pairs, 0);
  for (size_t k = 0; k < tall.size(); ++k) {
    if (tall[k] >= 0) *row++ = k, *col++ = tall[k];
  }
  return py::make_tuple(std::move(rows), std::move(cols));
}

// pybind11's dispatch takes longer than scipy's whole call on a small matrix, so this function has
// CPython's own convention. It gives None for anything but a nested list or a readable array of two
// dimensions.
PyObject* linear_sum_assignment(PyObject*, PyObject* const* arguments, Py_ssize_t count) {
  try {
    if (count != 2) throw py::type_error("expected a cost matrix and maximize");
    const py::handle source = arguments[0];
    if (!py::isinstance<py::array>(source) && !py::isinstance<py::list>(source)) Py_RETURN_NONE;
    const py::array array =
        py::isinstance<py::list>(source)
            ? py::array(py::array_t<double, 0>(py::reinterpret_borrow<py::object>(source)))
            : py::reinterpret_borrow<py::array>(source);
    if (array.ndim() != 2 || !dtype_of(array)) Py_RETURN_NONE;
    const int maximize = PyObject_IsTrue(arguments[1]);
    if (maximize < 0) return nullptr;
    return solve_matrix(Matrix::of(to_matrices(array), 0), maximize).release().ptr();
  } catch (py::error_already_set& error) {
    error.restore();
  } catch (const py::builtin_exception& error) {
    error.set_error();
  } catch (const std::bad_alloc&) {
    PyErr_NoMemory();
  }
  return nullptr;
}

}  // namespace

void bind_assignment(py::module_& module) {
  module.def("hungarian", hungarian);
  module.def("hungarian_list", hungarian_list);
  static PyMethodDef methods[] = {
      {"linear_sum_assignment",
       reinterpret_cast<PyCFunction>(reinterpret_cast<void (*)()>(linear_sum_assignment)),
       METH_FASTCALL, nullptr},
      {}};
  if (PyModule_AddFunctions(module.ptr(), methods) != 0) throw py::error_already_set();
}

}  // namespace occrl::bindings
