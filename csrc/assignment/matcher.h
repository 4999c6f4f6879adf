// Solves one matrix of any size: as a sparse problem if few of its cells matter, and otherwise as a
// dense one, in the least precision that serves it.
#pragma once

#include "assignment/dense_solver.h"
#include "assignment/sparsification.h"

namespace occrl::OCCRL_ISA {

// Types whose values, and sums of many of them, float holds as well as they do themselves.
inline bool computes_in_float(DType dtype, const AssignOptions& options) {
  return !options.widen && (dtype == DType::kFloat32 || dtype == DType::kFloat16 ||
                            dtype == DType::kBFloat16 || dtype == DType::kBool);
}

// The limit in the working precision. One beyond its range is caught as an unsafe magnitude.
template <class Real>
Real limit_as(double limit) {
  constexpr double kLargest = std::numeric_limits<Real>::max();
  if (limit == kInf<double>) return kInf<Real>;
  return static_cast<Real>(std::clamp(limit, -kLargest, kLargest));
}

// Writes the pairs (row, col_of_row[row]) that the limit admits. `out` holds -1 beforehand.
inline void write_pairs(const Matrix& source, const int32_t* col_of_row, Assignment out,
                        double sign, double limit) {
  const auto write = [&](auto admitted) __attribute__((always_inline)) {
    const auto [cols, rows] = out;
    // Without branches, since which rows are matched cannot be predicted.
    for (int64_t row = 0, count = source.rows; row < count; ++row) {
      const int64_t partner = col_of_row[row], col = partner & ~(partner >> 63);
      const int64_t rejected = partner >> 63 | -int64_t{!admitted(row, col)};
      if (cols) cols[row] = col | rejected;
      if (rows) rows[col] &= row | rejected;
    }
  };
  if (limit == kInf<double>) return write([](int64_t, int64_t) { return true; });
  visit_dtype(source.dtype, [&](auto element) {
    write([&](int64_t row, int64_t col) {
      const double value = read<double, decltype(element)>(source.cell(row, col));
      return std::isfinite(value) & (sign * value <= limit);
    });
  });
}

class Matcher {
 public:
  Matcher(const AssignOptions& options, Interrupt& interrupt)
      : options_(options), check_(interrupt), in_float_(check_), in_double_(check_) {}

  // `out` holds -1 beforehand. `limit` has been negated for `maximize`.
  Status solve(const Matrix& source, Assignment out, double limit) {
    if (source.rows == 0 || source.cols == 0) return Status::kOk;
    limit_ = limit;
    if (source.rows * source.cols > kWorthSparsifying) {
      const bool by_rows = std::abs(source.col_stride) <= std::abs(source.row_stride);
      const Status status = by_rows ? solve_sparsified(source, out)
                                    : solve_sparsified(source.transposed(), out.transposed());
      if (status != Status::kOverBudget) return status;
    }
    return source.rows > source.cols ? solve_dense(source.transposed(), out.transposed())
                                     : solve_dense(source, out);
  }

 private:
  // Sizes in cells, less what sparsification spends on each row. A ceiling saves less than a limit
  // does, unless it is so high that the dense solver would have to rescale it.
  static constexpr int64_t kRowOverhead = 16, kWorthSparsifying = 200, kWorthCeiling = 2400;
  static constexpr int64_t kWorthSampling = 600;
  static_assert(kRowOverhead >= kLanes<float>);

  // Cells at a ceiling act as a limit does: clipping the costs there can only lower the optimum. So
  // if the rows that the limit leaves out can all be matched at the ceiling, the result is optimal.
  // kOverBudget leaves `out` as it was.
  Status solve_sparsified(const Matrix& source, Assignment out) {
    const int64_t cells = source.rows * source.cols, size = cells - kRowOverhead * source.rows;
    if (size <= kWorthSparsifying) return Status::kOverBudget;
    const std::optional<double> ceiling = visit_dtype(source.dtype, [&](auto element) {
      return guess_ceiling<decltype(element)>(source, options_, limit_);
    });
    if (!ceiling && limit_ == kInf<double>) return Status::kOverBudget;
    const bool filled = ceiling && *ceiling < kInf<double>;
    if (limit_ == kInf<double> && size < kWorthCeiling &&
        (!filled || *ceiling < kPrecisionLossRatio<float>)) {
      return Status::kOverBudget;
    }
    // A pair at the limit saves nothing, so it need not be listed either.
    const double top = filled ? *ceiling : limit_;
    const double bound = top < kInf<double> ? std::nextafter(top, -kInf<double>) : top;
    Reused<Graph> graph;
    Reused<Array<int32_t>> partners;
    Status status = computes_in_float(source.dtype, {})
                        ? Sparsifier<float>(options_, bound, graph).run(source, check_)
                        : Sparsifier<double>(options_, bound, graph).run(source, check_);
    if (status != Status::kOk) return status;
    graph.limit = top;
    const GraphOptions options{options_.partial, 2 * cells + 4096};
    status = match_graph(graph, options, check_, partners);
    if (status == Status::kOk && filled) status = fill_at(*ceiling, source, partners);
    if (status == Status::kOk) write_pairs(source, partners.data(), out, 1, kInf<double>);
    return status;
  }

  // Pairs the rows and columns that are left, in order.
  Status fill_at(double ceiling, const Matrix& source, Array<int32_t>& partners) const {
    std::vector<char> taken(source.cols + 1);
    int64_t missing = std::min(source.rows, source.cols), tries = 4 * (source.rows + source.cols);
    for (const int32_t col : partners) {
      if (col >= 0) taken[col] = true, --missing;
    }
    for (int32_t row = 0, first = 0; missing > 0 && row < source.rows; ++row) {
      while (taken[first]) ++first;
      for (int32_t col = first; partners[row] < 0 && col < source.cols && tries-- > 0; ++col) {
        if (taken[col] || options_.sign() * source.value(row, col) != ceiling) continue;
        partners[row] = col, taken[col] = true, --missing;
      }
    }
    return missing > 0 ? Status::kOverBudget : Status::kOk;
  }

  Status solve_dense(const Matrix& source, Assignment out) {
    const bool fits = limit_ == kInf<double> || limit_ <= std::numeric_limits<float>::max();
    const Status status = fits && computes_in_float(source.dtype, options_)
                              ? solve_as_it_is(in_float_, source, out)
                              : solve_as_it_is(in_double_, source, out);
    if (status != Status::kPrecisionLoss) return status;
    // Any invalid entry has been reported, or is to be avoided.
    OwnedDense<double> cost = copy_dense(source, reading<double>(), costs_, check_);
    if (options_.avoid) replace_invalid(cost, limit_as<double>(limit_));
    rescale_big_m(cost, check_);
    return run(in_double_, cost, ScalingMode::kRescaled, source, out);
  }

  template <class Real>
  Status solve_as_it_is(DenseSolver<Real>& solver, const Matrix& source, Assignment out) {
    if (can_borrow<Real>(source) && reading<Real>().changes_nothing()) {
      const Status status =
          run(solver, borrow_dense<Real>(source, costs_), ScalingMode::kNone, source, out);
      if (status != Status::kInvalid || !options_.avoid) return status;
    }
    const bool wide = source.cols > kNarrow * kLanes<Real>;
    const bool limited =
        limit_ < kInf<double> && (wide || source.rows * source.cols > kWorthSampling);
    const bool loose = limited && share_under(source, options_.sign(), limit_) > 0.45;
    const auto under_limit = [&](const Dense<Real>& cost) {
      if (!solver.solve_under_limit(cost, limit_as<Real>(limit_), loose)) return false;
      write_pairs(source, solver.result().col_of_row, out, options_.sign(), limit_);
      return true;
    };
    const bool in_place = limited && wide && can_borrow<Real>(source) && !options_.maximize;
    if (in_place && under_limit(borrow_dense<Real>(source, costs_))) return Status::kOk;
    OwnedDense<Real> cost = copy_dense(source, reading<Real>(), costs_, check_);
    if (limited && !loose && !in_place && !check_.interrupted() && under_limit(cost))
      return Status::kOk;
    const Status status = run(solver, cost, ScalingMode::kNone, source, out);
    if (status != Status::kInvalid || !options_.avoid) return status;
    replace_invalid(cost, limit_as<Real>(limit_));
    return run(solver, cost, ScalingMode::kNone, source, out);
  }

  template <class Real>
  Status run(DenseSolver<Real>& solver, const Dense<Real>& cost, ScalingMode scaling,
             const Matrix& source, Assignment out) {
    const Status status =
        solver.solve(cost, scaling, options_.partial ? Goal::kMaxCardinality : Goal::kAllRows);
    if (status == Status::kOk) {
      write_pairs(source, solver.result().col_of_row, out, options_.sign(), limit_);
    }
    return status;
  }

  template <class Real>
  Reading<Real> reading() const {
    return {static_cast<Real>(options_.sign()), limit_as<Real>(limit_)};
  }

  const AssignOptions options_;
  InterruptCheck check_;
  double limit_ = kInf<double>;
  Arena costs_;
  DenseSolver<float> in_float_;
  DenseSolver<double> in_double_;
};

}  // namespace occrl::OCCRL_ISA
