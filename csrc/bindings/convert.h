// What every binding needs: Python arrays as raw views, and native calls that Ctrl-C can end.
#pragma once

#include <pybind11/numpy.h>
#include <pybind11/pybind11.h>

#include <optional>
#include <vector>

#include "assignment/problem.h"
#include "common/batch.h"
#include "common/threads.h"

namespace occrl::bindings {

namespace py = pybind11;

// Empty for types that Python must convert first: strings, complex, swapped bytes, long double.
std::optional<DType> dtype_of(const py::array& array);

// `source` is a numpy array, or a tensor's (address, DType, shape, strides in elements).
// Its last `rank` dimensions are one problem.
Batch to_batch(py::handle source, int rank);

void check_sides(int64_t rows, int64_t cols);
// `to_batch` for cost matrices, with their sides checked.
Batch to_matrices(py::handle source);

// `settings` is a spread _settings.Settings, which must outlive the result.
AssignOptions to_options(const py::tuple& settings);

using Indices = py::array_t<int64_t>;
// Quicker than py::array_t's constructor, which builds vectors for the shape and the strides.
template <class Index = int64_t>
py::array_t<Index> new_indices(Py_intptr_t size) {
  const auto& numpy = py::detail::npy_api::get();
  PyObject* array =
      numpy.PyArray_NewFromDescr_(numpy.PyArray_Type_, py::dtype::of<Index>().release().ptr(), 1,
                                  &size, nullptr, nullptr, 0, nullptr);
  if (!array) throw py::error_already_set();
  return py::reinterpret_steal<py::array_t<Index>>(array);
}

// The results of a list of problems.
struct Assignments {
  py::list col_of_row, row_of_col;
  std::vector<Assignment> out;

  void add(int64_t rows, int64_t cols, bool inverse);
};

// `target` is a C-contiguous numpy array, a tensor's address, or None for a null pointer.
void* to_address(py::handle target);
template <class T>
T* to_pointer(py::handle target) {
  return static_cast<T*>(to_address(target));
}

// None, or (status, index of the problem).
py::object to_python(const FirstFailure& failure);

bool signal_handler_raised();

// Runs `call(interrupt)` without the GIL. If a signal handler raises meanwhile, so does this.
template <class Call>
void run_interruptibly(Call&& call) {
  Interrupt interrupt(signal_handler_raised);
  {
    const py::gil_scoped_release release;
    call(interrupt);
  }
  if (interrupt.seen()) throw py::error_already_set();
}

}  // namespace occrl::bindings
