// Calls on one problem. pybind11's dispatch takes longer than scipy's whole call on a small matrix,
// so these have CPython's own convention. Each gives None for arguments that Python must look at
// first, and a Status for a problem that it cannot solve.
#include <cmath>
#include <numeric>

#include "assignment/assignment.h"
#include "assignment/lap_rules.h"
#include "bindings/convert.h"

namespace occrl::bindings {
namespace {

// Sums of integers beyond this are not exact in double.
constexpr int64_t kLargeInteger = int64_t{1} << 32;

bool is_true(py::handle value) {
  const int truth = PyObject_IsTrue(value.ptr());
  if (truth < 0) throw py::error_already_set();
  return truth;
}

bool read_matrix(const py::array& array, Matrix& matrix) {
  const std::optional<DType> dtype = dtype_of(array);
  if (array.ndim() != 2 || !dtype) return false;
  const auto *shape = array.shape(), *strides = array.strides();
  check_sides(shape[0], shape[1]);
  matrix = {
      static_cast<const char*>(array.data()), *dtype, shape[0], shape[1], strides[0], strides[1]};
  return true;
}

Status solve(const Matrix& cost, Assignment out, const AssignOptions& options) {
  // Below this, giving up the GIL and taking it back could take longer than the solve.
  constexpr int64_t kCellsWorthReleasing = 1024;
  Status status;
  const auto run = [&](Interrupt& interrupt) {
    status = OCCRL_KERNEL(assign_one)(cost, out, options, interrupt);
  };
  if (cost.rows * cost.cols < kCellsWorthReleasing) {
    Interrupt never;
    run(never);
  } else {
    run_interruptibly(run);
  }
  return status;
}

// `col_of_row` steps by `stride` bytes.
py::object pairs_of(const void* col_of_row, int64_t rows, int64_t stride) {
  const auto col_of = [&](int64_t row) {
    return read<int64_t, int64_t>(static_cast<const char*>(col_of_row) + row * stride);
  };
  int64_t pairs = 0;
  for (int64_t k = 0; k < rows; ++k) pairs += col_of(k) >= 0;
  Indices matched = new_indices(pairs), partners = new_indices(pairs);
  int64_t *const row = matched.mutable_data(), *const col = partners.mutable_data();
  for (int64_t k = 0, found = 0; found < pairs && k < rows; ++k) {
    row[found] = k, col[found] = col_of(k);
    found += col[found] >= 0;
  }
  return py::make_tuple(std::move(matched), std::move(partners));
}

// (cols)
py::object matched_pairs(PyObject* const* arguments) {
  if (!py::isinstance<py::array>(arguments[0])) return py::none();
  const auto cols = py::reinterpret_borrow<py::array>(arguments[0]);
  if (cols.ndim() != 1 || dtype_of(cols) != DType::kInt64) return py::none();
  return pairs_of(cols.data(), cols.shape()[0], cols.strides()[0]);
}

// (cost, maximize)
py::object linear_sum_assignment(PyObject* const* arguments) {
  const py::handle source = arguments[0];
  if (!py::isinstance<py::array>(source) && !py::isinstance<py::list>(source)) return py::none();
  const py::array array =
      py::isinstance<py::list>(source)
          ? py::array(py::array_t<double, 0>(py::reinterpret_borrow<py::object>(source)))
          : py::reinterpret_borrow<py::array>(source);
  Matrix cost;
  if (!read_matrix(array, cost)) return py::none();
  AssignOptions options;
  options.maximize = is_true(arguments[1]);
  options.widen = true;
  if (cost.rows > cost.cols) {
    std::vector<int64_t> col_of_row(cost.cols > 0 ? cost.rows : 0);
    const Status status =
        cost.cols > 0 ? solve(cost, {col_of_row.data(), nullptr}, options) : Status::kOk;
    if (status != Status::kOk) return py::cast(status);
    return pairs_of(col_of_row.data(), col_of_row.size(), sizeof(int64_t));
  }
  Indices rows = new_indices(cost.rows), cols = new_indices(cost.rows);
  const Status status = solve(cost, {cols.mutable_data(), nullptr}, options);
  if (status != Status::kOk) return py::cast(status);
  std::iota(rows.mutable_data(), rows.mutable_data() + cost.rows, 0);
  return py::make_tuple(std::move(rows), std::move(cols));
}

// (cost, maximize, cost_limit, on_invalid, return_inverse, threads)
py::object hungarian_matrix(PyObject* const* arguments) {
  const py::handle source = arguments[0], limit = arguments[2], on_invalid = arguments[3],
                   threads = arguments[5];
  if (!py::isinstance<py::array>(source) || !PyUnicode_Check(on_invalid.ptr())) return py::none();
  Matrix cost;
  if (!read_matrix(py::reinterpret_borrow<py::array>(source), cost)) return py::none();
  int overflow;
  if (!threads.is_none() &&
      !(PyLong_Check(threads.ptr()) && PyLong_AsLongAndOverflow(threads.ptr(), &overflow) > 0)) {
    return py::none();
  }
  AssignOptions options;
  options.maximize = is_true(arguments[1]);
  const auto asks = [&](const char* word) {
    return PyUnicode_CompareWithASCIIString(on_invalid.ptr(), word) == 0;
  };
  options.partial = options.avoid = !asks("raise");
  if (options.avoid && !asks("avoid")) return py::none();
  if (!limit.is_none()) {
    if (!PyFloat_Check(limit.ptr()) && !PyLong_Check(limit.ptr())) return py::none();
    options.limit = options.sign() * PyFloat_AsDouble(limit.ptr());
    if (PyErr_Occurred()) throw py::error_already_set();
    if (std::isnan(options.limit)) return py::none();
    options.partial = true;
  }
  if ((cost.dtype == DType::kInt64 || cost.dtype == DType::kUInt64) && cost.rows * cost.cols > 0 &&
      std::abs(cost.value(0, 0)) > kLargeInteger) {
    return py::none();
  }
  Indices cols = new_indices(cost.rows);
  std::optional<Indices> rows;
  if (is_true(arguments[4])) rows = new_indices(cost.cols);
  const Status status =
      solve(cost, {cols.mutable_data(), rows ? rows->mutable_data() : nullptr}, options);
  if (status != Status::kOk) return py::cast(status);
  if (rows) return py::make_tuple(std::move(cols), std::move(*rows));
  return std::move(cols);
}

bool lap_flag(py::handle value, const char* name) {
  if (PyNumber_Check(value.ptr())) return is_true(value);
  throw py::type_error(std::string("an integer is required, or a bool, for ") + name);
}

py::array_t<int32_t> narrowed(const int64_t* indices, int64_t size) {
  auto result = new_indices<int32_t>(size);
  std::copy_n(indices, size, result.mutable_data());
  return result;
}

// (cost, extend_cost, cost_limit, return_cost). No problem is unsolvable here.
py::object lapjv(PyObject* const* arguments) {
  const bool extend = lap_flag(arguments[1], "extend_cost");
  const double limit = PyFloat_AsDouble(arguments[2]);
  if (PyErr_Occurred()) throw py::error_already_set();
  const bool with_total = lap_flag(arguments[3], "return_cost");
  if (!py::isinstance<py::array>(arguments[0])) return py::none();
  Matrix cost;
  if (!read_matrix(py::reinterpret_borrow<py::array>(arguments[0]), cost)) return py::none();
  if (cost.rows != cost.cols && !extend) {
    throw py::value_error(
        "Square cost array expected. If cost is intentionally non-square, pass extend_cost=True.");
  }
  AssignOptions options;
  options.widen = true;
  const bool limited = limit < options.limit;  // as in lap, NaN is no limit
  if (limited) options.partial = true, options.limit = limit;
  std::vector<int64_t> partners(cost.rows + cost.cols);
  const Assignment out{partners.data(), partners.data() + cost.rows};
  if (solve(cost, out, options) != Status::kOk) {
    std::vector<double> cells;
    options.partial = options.avoid = true;
    solve(lap::bounded_below(cost, cells), out, options);
  }
  // lap nearly always takes a pair that ties with the limit, and takes any pair if there is none.
  lap::pair_the_rest(cost, out, [&](double value) { return !limited || value == limit; });
  auto x = narrowed(out.col_of_row, cost.rows), y = narrowed(out.row_of_col, cost.cols);
  if (!with_total) return py::make_tuple(std::move(x), std::move(y));
  return py::make_tuple(lap::total(cost, out.col_of_row), std::move(x), std::move(y));
}

template <py::object (*kFunction)(PyObject* const*), int kArguments>
PyObject* call(PyObject*, PyObject* const* arguments, Py_ssize_t count) {
  try {
    if (count != kArguments) throw py::type_error("wrong number of arguments");
    return kFunction(arguments).release().ptr();
  } catch (py::error_already_set& error) {
    error.restore();
  } catch (const py::builtin_exception& error) {
    error.set_error();
  } catch (const std::bad_alloc&) {
    PyErr_NoMemory();
  }
  return nullptr;
}

template <py::object (*kFunction)(PyObject* const*), int kArguments>
PyMethodDef method(const char* name) {
  const auto function = reinterpret_cast<void (*)()>(call<kFunction, kArguments>);
  return {name, reinterpret_cast<PyCFunction>(function), METH_FASTCALL, nullptr};
}

}  // namespace

void bind_direct(py::module_& module) {
  static PyMethodDef methods[] = {method<linear_sum_assignment, 2>("linear_sum_assignment"),
                                  method<hungarian_matrix, 6>("hungarian_matrix"),
                                  method<lapjv, 4>("lapjv"),
                                  method<matched_pairs, 1>("matched_pairs"),
                                  {}};
  if (PyModule_AddFunctions(module.ptr(), methods) != 0) throw py::error_already_set();
  module.attr("LARGE_INTEGER") = kLargeInteger;
}

}  // namespace occrl::bindings
