#include "sparse/sparse.h"

#include "bindings/convert.h"

namespace occrl::bindings {
namespace {

// Each source is an _entries.Entries.
py::tuple hungarian_sparse(const py::list& sources, const py::tuple& settings, int threads,
                           bool inverse) {
  std::vector<SparseMatrix> costs;
  Assignments results;
  for (const py::handle source : sources) {
    const auto field = [&](const char* name) { return source.attr(name); };
    const auto major = field("major").cast<py::array>(), minor = field("minor").cast<py::array>(),
               values = field("values").cast<py::array>();
    auto [rows, cols] = field("shape").cast<std::pair<int64_t, int64_t>>();
    auto [used_rows, used_cols] = field("used").cast<std::pair<int64_t, int64_t>>();
    check_sides(rows, cols);
    results.add(rows, cols, inverse);
    if (field("by_columns").cast<bool>()) {
      std::swap(rows, cols), std::swap(used_rows, used_cols);
      results.out.back() = results.out.back().transposed();
    }
    const bool compressed = field("compressed").cast<bool>();
    if (minor.size() != values.size() || major.size() != (compressed ? rows + 1 : values.size())) {
      throw py::value_error("the sparse matrix is malformed: its arrays differ in length");
    }
    costs.push_back({rows, cols, used_rows, used_cols, values.size(), to_address(major),
                     to_address(minor), to_address(values), compressed, minor.itemsize() == 8,
                     values.itemsize() == 8});
  }
  const AssignOptions options = to_options(settings);
  FirstFailure failure;
  run_interruptibly([&](Interrupt& interrupt) {
    assign_sparse(costs.data(), results.out.data(), costs.size(), options, threads, interrupt,
                  failure);
  });
  return py::make_tuple(results.col_of_row, results.row_of_col, to_python(failure));
}

py::tuple match_nearby(const py::list& first, const py::list& second, bool boxes,
                       const py::tuple& settings, int threads, bool inverse) {
  std::vector<Frames> frames;
  Assignments results;
  for (size_t index = 0; index < first.size(); ++index) {
    frames.push_back(
        {Matrix::of(to_matrices(first[index]), 0), Matrix::of(to_matrices(second[index]), 0)});
    results.add(frames.back().first.rows, frames.back().second.rows, inverse);
  }
  const AssignOptions options = to_options(settings);
  FirstFailure failure;
  run_interruptibly([&](Interrupt& interrupt) {
    assign_nearby(frames.data(), boxes, results.out.data(), frames.size(), options, threads,
                  interrupt, failure);
  });
  return py::make_tuple(results.col_of_row, results.row_of_col, to_python(failure));
}

}  // namespace

void bind_sparse(py::module_& module) {
  module.def("hungarian_sparse", hungarian_sparse);
  module.def("match_nearby", match_nearby);
}

}  // namespace occrl::bindings
