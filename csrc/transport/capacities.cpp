// Brings a problem with capacities into the form that the search needs, and finds it good prices.
#include <numeric>
#include <tuple>

#include "assignment/assignment.h"
#include "assignment/magnitudes.h"
#include "transport/column_paths.h"
#include "transport/transport.h"

namespace occrl::OCCRL_ISA {
namespace {

using V = Vec<double>;
constexpr int W = kLanes<double>;

class Transport {
 public:
  Transport(const AssignOptions& options, Interrupt& interrupt)
      : options_(options), interrupt_(interrupt), check_(interrupt) {}

  // The rows that stay unmatched go to one more column, so that the search seats them all.
  Status solve(const Matrix& source, const int64_t* capacity, double limit, int64_t* col_of_row) {
    const int rows = static_cast<int>(source.rows);
    std::fill_n(col_of_row, rows, -1);
    open_.clear(), capacity_.clear();
    int64_t room = 0;
    for (int col = 0; col < source.cols; ++col) {
      if (capacity[col] == 0) continue;
      open_.push_back(col), capacity_.push_back(static_cast<int32_t>(capacity[col]));
      room += capacity[col];
    }
    if (rows == 0 || room == 0) return Status::kOk;
    if (room <= kWorthRepeating * static_cast<int64_t>(open_.size()))
      return solve_repeated(source, limit, col_of_row);
    const auto solve_leaving = [&](int64_t most, double cost, bool counting = false) {
      capacity_.resize(open_.size());
      if (most > 0) capacity_.push_back(static_cast<int32_t>(most));
      OwnedDense<double> costs(rows, static_cast<int>(capacity_.size()), memory_);
      const Status status = read_costs(source, cost, counting, costs);
      return status == Status::kOk ? seat_all(costs, col_of_row) : status;
    };
    if (limit < kInf<double>)
      return solve_leaving(rows, std::max(limit, std::numeric_limits<double>::lowest()));
    Status status = solve_leaving(rows - room, 0);
    if (status != Status::kInfeasible || !options_.partial) return status;
    // First find how many rows can be matched, and then the cheapest way to match so many.
    if ((status = solve_leaving(rows, 1, true)) != Status::kOk) return status;
    return solve_leaving(std::count(col_of_row, col_of_row + rows, -1), 0);
  }

 private:
  static constexpr int kThinning = 3, kWorthRepeating = 3;

  // With few rows to a column, samples say little of the prices, and the dense solver is quicker.
  Status solve_repeated(const Matrix& source, double limit, int64_t* col_of_row) {
    std::vector<int32_t> col_of_place;
    for (size_t k = 0; k < open_.size(); ++k)
      col_of_place.insert(col_of_place.end(), capacity_[k], open_[k]);
    const int64_t rows = source.rows, places = col_of_place.size();
    double* const cells = memory_.hold<double>(rows * places);
    visit_dtype(source.dtype, [&](auto element) {
      for (int64_t row = 0; row < rows && !check_.interrupted_after(places); ++row) {
        for (int64_t k = 0; k < places; ++k)
          cells[row * places + k] =
              read<double, decltype(element)>(source.cell(row, col_of_place[k]));
      }
    });
    if (check_.interrupted()) return Status::kInterrupted;
    AssignOptions options = options_;
    options.limit = limit;
    const Matrix cost{
        reinterpret_cast<const char*>(cells), DType::kFloat64, rows, places, 8 * places, 8};
    const Status status = assign_one(cost, {col_of_row, nullptr}, options, interrupt_);
    for (int64_t row = 0; row < rows; ++row) {
      if (col_of_row[row] >= 0) col_of_row[row] = col_of_place[col_of_row[row]];
    }
    return status;
  }

  // With `counting`, every allowed cell costs 0.
  Status read_costs(const Matrix& source, double unmatched, bool counting,
                    OwnedDense<double>& costs) {
    const int open = static_cast<int>(open_.size());
    const bool gather = open < source.cols;
    Arena memory;
    const OwnedDense<double> whole(1, gather ? static_cast<int>(source.cols) : 1, memory);
    const int band = gather ? 1 : 1 + 2048 / costs.width;
    V finest = splat(kInf<double>), largest{};
    Mask<double> invalid{};
    for (int first = 0; first < costs.rows; first += band) {
      OwnedDense<double> part = costs.band(first, std::min(band, costs.rows - first));
      part.cols = open;
      copy_dense<double>(source.band(first, part.rows), {}, gather ? whole : part);
      for (int col = 0; gather && col < open; ++col) *part.at(0, col) = whole.data[open_[col]];
      for (int row = 0; row < part.rows; ++row) {
        for (int col = 0; col < costs.width; col += W) {
          const Mask<double> index = iota<int64_t>() + col;
          V v = index < open ? options_.sign() * load(part.at(row, col)) : splat(kInf<double>);
          invalid |= ~(v > -kInf<double>);
          v = v > -kInf<double> ? v : splat(kInf<double>);
          if (counting) v = v < kInf<double> ? V{} : v;
          v = (index == open) & (index < costs.cols) ? splat(unmatched) : v;
          store(part.at(row, col), v);
          const V magnitude = vabs(v);
          finest = vmin(finest, magnitude > 0 ? magnitude : finest);
          largest = vmax(largest, magnitude < kInf<double> ? magnitude : largest);
        }
      }
      if (check_.interrupted_after(part.size())) return Status::kInterrupted;
    }
    if (bits(invalid) && !options_.avoid) return Status::kInvalid;
    if (fold_max(largest)[0] >= harmless_magnitude(fold_min(finest)[0]))
      rescale_big_m(costs, check_);
    // A row of huge costs must take no precision from the prices.
    for (int row = 0; row < costs.rows; ++row) {
      double* const own = costs.at(row, 0);
      V least = splat(kInf<double>);
      for (int col = 0; col < costs.width; col += W) least = vmin(least, load(own + col));
      least = fold_min(least);
      if (least[0] == kInf<double>) return Status::kInfeasible;
      for (int col = 0; col < costs.width; col += W) store(own + col, load(own + col) - least);
      if (check_.interrupted_after(costs.width)) return Status::kInterrupted;
    }
    return Status::kOk;
  }

  Status seat_all(const Dense<double>& costs, int64_t* col_of_row) {
    std::vector<double> prices = estimate_prices(costs);
    for (;;) {
      ColumnPaths paths(costs, capacity_, prices, check_);
      paths.seat(nullptr, costs.rows);
      if (const Status status = paths.settle(); status != Status::kOk) return status;
      double total = 0;
      for (int col = 0; col < costs.cols; ++col) {
        const int given = col < static_cast<int>(open_.size()) ? open_[col] : -1;
        for (const int row : paths.rows_of(col))
          col_of_row[row] = given, total += costs.row(row)[col];
      }
      // A sample can need huge costs that the whole does not. From zero, no price passes the total.
      const double dearest = *std::max_element(prices.begin(), prices.end());
      if (total == 0 || dearest <= 1024 * total) return Status::kOk;
      std::fill(prices.begin(), prices.end(), 0);
    }
  }

  // Solves ever larger samples of the rows. Each leaves the next with about the square root of a
  // column's rows to move.
  std::vector<double> estimate_prices(const Dense<double>& costs) {
    std::vector<double> prices(costs.width);
    int64_t step = 1;
    while (costs.rows / (step * kThinning) >= std::max(costs.cols, 8)) step *= kThinning;
    std::vector<int32_t> rows, capacity(costs.cols);
    for (; step > 1 && !check_.interrupted(); step /= kThinning) {
      rows.resize(costs.rows / step);
      for (size_t k = 0; k < rows.size(); ++k)
        rows[k] = static_cast<int32_t>(k * step + (uint32_t(k * 0x9e3779b9u) * step >> 32));
      for (int64_t col = 0, room = 0; col < costs.cols; room += capacity_[col++])
        capacity[col] = static_cast<int32_t>((room + capacity_[col]) / step - room / step);
      ColumnPaths paths(costs, capacity, prices, check_);
      paths.seat(rows.data(), static_cast<int>(rows.size()));
      paths.settle();  // Even a sample that is infeasible leaves valid prices.
      prices = paths.prices();
    }
    return prices;
  }

  const AssignOptions& options_;
  Interrupt& interrupt_;
  InterruptCheck check_;
  Arena memory_;
  std::vector<int32_t> open_, capacity_;  // of the columns that take any rows
};

}  // namespace

void assign_with_capacities(const Matrix* costs, const int64_t* const* capacities,
                            const Assignment* out, int64_t count, const AssignOptions& options,
                            int threads, Interrupt& interrupt, FirstFailure& failure) {
  int64_t largest = 0;
  for (int64_t k = 0; k < count; ++k) largest = std::max(largest, costs[k].rows * costs[k].cols);
  parallel_problems(count, 8192 / (largest + 256), threads, interrupt, failure, [&] {
    return [&, transport = Transport(options, interrupt)](int64_t k) mutable {
      return transport.solve(costs[k], capacities[k], options.limit_of(k), out[k].col_of_row);
    };
  });
}

}  // namespace occrl::OCCRL_ISA
