// A simplex basis with its explicit inverse. With at most 96 constraints, updating a dense inverse
// a vector at a time beats any factorisation, and makes exact steepest-edge norms cheap.
#pragma once

#include <vector>

#include "double_matching/problem.h"

namespace occrl::OCCRL_ISA::double_matching {

// A basic value this close to one of its bounds is on it.
constexpr double kFeasibilityTolerance = 1e-9;

class Basis {
 public:
  // Starts from one cell for each mechanism and the slack of every slot.
  void reset(const Problem& problem, const Matching& cells) {
    size_ = problem.constraints();
    stride_ = round_up(size_ + 1, kWidth);
    set_identity();
    for (int r = problem.mechanisms; r < size_; ++r) variables_[r] = problem.slack(r);
    for (int i = 0; i < problem.mechanisms; ++i) {
      const Variable cell = variables_[i] = problem.cell(i, cells.source[i], cells.target[i]);
      for (int slot : {cell.second, cell.third}) {
        row(slot)[i] = -1;
        values_[slot] -= 1;
      }
    }
    banned_.fill(false);
  }

  int size() const { return size_; }
  int stride() const { return stride_; }
  Variable variable(int r) const { return variables_[r]; }
  double value(int r) const { return values_[r]; }
  const double* row(int r) const { return &inverse_[r * stride_]; }

  // Requires the variable in row `r` to be zero. Later pivots drive it out if it is not.
  void ban(int r) { banned_[r] = true; }

  // The row whose violation is largest for the length of its edge, or -1 when the basis is
  // feasible.
  int leaving_row() const {
    std::array<uint8_t, kMaxConstraints> violated;
    int count = 0;
    for (int r = 0; r < size_; ++r) {
      violated[count] = uint8_t(r);
      count += (values_[r] < -kFeasibilityTolerance) |
               (banned_[r] & (values_[r] > kFeasibilityTolerance));
    }
    int best_row = -1;
    double best_score = 0;
    for (int n = 0; n < count; ++n) {
      const int r = violated[n];
      Doubles squares{};
      for (int c = 0; c < stride_; c += kWidth) squares += load(row(r) + c) * load(row(r) + c);
      const double score = values_[r] * values_[r] / fold_sum(squares)[0];
      best_row = score > best_score ? r : best_row;
      best_score = std::max(best_score, score);
    }
    return best_row;
  }

  void replace(int r, Variable entering) {
    eliminate(r, entering);
    variables_[r] = entering;
    banned_[r] = false;
    if (++updates_ % kUpdatesPerCheck == 0 && residual() > kMaxResidual) invert();
  }

 private:
  static constexpr unsigned kUpdatesPerCheck = 16;
  static constexpr double kMaxResidual = 2e-12;
  static constexpr double kNoise = 1e-13;

  double* row(int r) { return &inverse_[r * stride_]; }

  void set_identity() {
    inverse_.assign(size_t(size_) * stride_, 0.0);
    for (int r = 0; r < size_; ++r) row(r)[r] = values_[r] = 1;
    updates_ = 0;
  }

  // One Gauss-Jordan step, which turns the column of `entering` into the unit vector of row
  // `pivot`.
  void eliminate(int pivot, Variable entering) {
    std::array<double, kMaxConstraints> factors;
    std::array<uint8_t, kMaxConstraints> rows;
    int count = 0;
    for (int r = 0; r < size_; ++r) {
      const double factor = factors[count] = entering.dot(row(r));
      rows[count] = uint8_t(r);
      count += (std::fabs(factor) > kNoise) & (r != pivot);
    }
    const int stride = stride_;
    double* pivot_row = row(pivot);
    const double scale = 1 / entering.dot(pivot_row);
    for (int c = 0; c < stride; c += kWidth) store(pivot_row + c, load(pivot_row + c) * scale);
    const double step = values_[pivot] *= scale;
    for (int n = 0; n < count; ++n) {
      double* other = row(rows[n]);
      const double factor = factors[n];
      for (int c = 0; c < stride; c += kWidth)
        store(other + c, load(other + c) - factor * load(pivot_row + c));
      values_[rows[n]] -= factor * step;
    }
  }

  // How far rounding has moved the basic values from satisfying the constraints.
  double residual() const {
    PerConstraint sums{};
    for (int r = 0; r < size_; ++r)
      for (int c : {variables_[r].first, variables_[r].second, variables_[r].third})
        sums[c] += values_[r];
    double worst = 0;
    for (int c = 0; c < size_; ++c) worst = std::max(worst, std::fabs(sums[c] - 1));
    return worst;
  }

  // Rebuilds the inverse from nothing, with partial pivoting.
  void invert() {
    set_identity();
    for (int r = 0; r < size_; ++r) {
      const Variable variable = variables_[r];
      int best = r;
      for (int other = r + 1; other < size_; ++other)
        if (std::fabs(variable.dot(row(other))) > std::fabs(variable.dot(row(best)))) best = other;
      if (best != r) {
        std::swap_ranges(row(r), row(r) + stride_, row(best));
        std::swap(values_[r], values_[best]);
      }
      eliminate(r, variable);
    }
  }

  int size_ = 0;
  int stride_ = 0;  // Above `size_`, so that each row has the zero entry which slacks point to.
  unsigned updates_ = 0;
  std::vector<double> inverse_;
  std::array<double, kMaxConstraints> values_{};
  std::array<Variable, kMaxConstraints> variables_{};
  std::array<bool, kMaxConstraints> banned_{};
};

}  // namespace occrl::OCCRL_ISA::double_matching
