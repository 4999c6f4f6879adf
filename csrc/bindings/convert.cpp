#include "bindings/convert.h"

namespace occrl::bindings {
namespace {

template <class Size, class Stride>
Batch make_batch(const void* data, DType dtype, int ndim, int rank, Size size, Stride stride) {
  if (ndim < rank) throw py::value_error("the array has too few dimensions");
  Batch batch;
  batch.data = static_cast<const char*>(data);
  batch.dtype = dtype;
  for (int axis = 0; axis < rank; ++axis) {
    batch.shape[axis] = size(ndim - rank + axis);
    batch.strides[axis] = stride(ndim - rank + axis);
  }
  batch.count = 1;
  int last = 0;
  batch.leading_shape[0] = 1;
  batch.leading_strides[0] = 0;
  for (int axis = 0; axis < ndim - rank && batch.count > 0; ++axis) {
    const int64_t length = size(axis), step = stride(axis);
    if (length == 1) continue;
    if (batch.count > 1 && batch.leading_strides[last] != length * step) {
      if (++last == Batch::kMaxLeading) {
        throw py::value_error("the array has over 16 strided leading dimensions; copy it first");
      }
      batch.leading_shape[last] = 1;
    }
    batch.leading_shape[last] *= length;
    batch.leading_strides[last] = step;
    batch.count *= length;
  }
  batch.leading = last + 1;
  return batch;
}

}  // namespace

std::optional<DType> dtype_of(const py::array& array) {
  const py::dtype dtype = array.dtype();
  const bool native = dtype.byteorder() == '=' || dtype.byteorder() == '|' ||
                      dtype.byteorder() == (PY_LITTLE_ENDIAN ? '<' : '>');
  if (!native || !(array.flags() & py::detail::npy_api::NPY_ARRAY_ALIGNED_)) return {};
  const auto size = dtype.itemsize();
  switch (dtype.kind()) {
    case 'f':
      if (size < 2 || size > 8) return {};
      return size == 8 ? DType::kFloat64 : size == 4 ? DType::kFloat32 : DType::kFloat16;
    case 'i':
      if (size <= 2) return size == 2 ? DType::kInt16 : DType::kInt8;
      return size == 8 ? DType::kInt64 : DType::kInt32;
    case 'u':
      if (size <= 2) return size == 2 ? DType::kUInt16 : DType::kUInt8;
      return size == 8 ? DType::kUInt64 : DType::kUInt32;
    case 'b':
      return DType::kBool;
    default:
      return {};
  }
}

Batch to_batch(py::handle source, int rank) {
  if (py::isinstance<py::array>(source)) {
    const auto array = py::reinterpret_borrow<py::array>(source);
    const auto dtype = dtype_of(array);
    if (!dtype) throw py::type_error("expected an aligned, real array in native byte order");
    return make_batch(
        array.data(), *dtype, static_cast<int>(array.ndim()), rank,
        [&](int axis) { return array.shape()[axis]; },
        [&](int axis) { return array.strides()[axis]; });
  }
  const auto view = source.cast<py::tuple>();
  const auto dtype = view[1].cast<DType>();
  const auto shape = view[2].cast<py::tuple>(), strides = view[3].cast<py::tuple>();
  const int64_t bytes = visit_dtype(dtype, [](auto element) { return sizeof element; });
  return make_batch(
      to_address(view[0]), dtype, static_cast<int>(shape.size()), rank,
      [&](int axis) { return shape[axis].cast<int64_t>(); },
      [&](int axis) { return strides[axis].cast<int64_t>() * bytes; });
}

void check_sides(int64_t rows, int64_t cols) {
  if (std::max(rows, cols) > Matrix::kMaxSide) {
    throw py::value_error("a cost matrix may have at most 2**28 rows or columns");
  }
}

Batch to_matrices(py::handle source) {
  const Batch batch = to_batch(source, 2);
  check_sides(batch.shape[0], batch.shape[1]);
  return batch;
}

AssignOptions to_options(const py::tuple& settings) {
  const py::handle maximize = settings[0], avoid = settings[1], limit = settings[2];
  AssignOptions options;
  options.maximize = maximize.cast<bool>();
  options.avoid = avoid.cast<bool>();
  options.partial = options.avoid || !limit.is_none();
  if (py::isinstance<py::array>(limit)) {
    options.limits = to_pointer<double>(limit);
  } else if (!limit.is_none()) {
    options.limit = options.sign() * limit.cast<double>();
  }
  return options;
}

void Assignments::add(int64_t rows, int64_t cols, bool inverse) {
  const auto append = [](py::list& results, int64_t size) {
    Indices indices = new_indices(size);
    results.append(indices);
    return indices.mutable_data();
  };
  out.push_back({append(col_of_row, rows), inverse ? append(row_of_col, cols) : nullptr});
}

void* to_address(py::handle target) {
  if (target.is_none()) return nullptr;
  if (!py::isinstance<py::array>(target)) return reinterpret_cast<void*>(target.cast<uintptr_t>());
  const auto array = py::reinterpret_borrow<py::array>(target);
  if (!(array.flags() & py::array::c_style)) throw py::value_error("expected a contiguous array");
  return const_cast<void*>(array.data());
}

py::object to_python(const FirstFailure& failure) {
  if (!failure.any()) return py::none();
  return py::make_tuple(failure.status(), failure.index());
}

bool signal_handler_raised() {
  const py::gil_scoped_acquire acquire;
  return PyErr_CheckSignals() != 0;
}

}  // namespace occrl::bindings
