// One double-matching problem's costs [mechanisms, sources, targets], and where its answer goes.
#pragma once

#include "cuda/magnitudes.h"

namespace occrl::cuda {

struct Cell {
  int mechanism, source, target;

  // Tags sort as cells do in C order, and leave the top byte free.
  OCCRL_DEVICE uint32_t tag() const { return mechanism << 16 | source << 8 | target; }
  static OCCRL_DEVICE Cell of(uint32_t tag) {
    return {int(tag >> 16 & 255), int(tag >> 8 & 255), int(tag & 255)};
  }
};

struct CubeShape {
  int mechanisms, sources, targets;

  static constexpr CubeShape of(const Batch& costs) {
    return {int(costs.shape[0]), int(costs.shape[1]), int(costs.shape[2])};
  }
  constexpr int pairs() const { return sources * targets; }
  constexpr int cells() const { return mechanisms * pairs(); }
  constexpr int index_of(Cell cell) const {
    return (cell.mechanism * sources + cell.source) * targets + cell.target;
  }
  constexpr Cell cell_at(int index) const {
    return {index / pairs(), index % pairs() / targets, index % targets};
  }
};

class Cube : public CubeShape {
 public:
  OCCRL_DEVICE Cube(const DoubleMatchingCall& call, int64_t index)
      : CubeShape(of(call.costs)), call_(call), index_(index), data_(call.costs.problem(index)) {}

  OCCRL_DEVICE double cost(Cell cell) const {
    const int64_t* strides = call_.costs.strides;
    const char* address =
        data_ + cell.mechanism * strides[0] + cell.source * strides[1] + cell.target * strides[2];
    return load_any(call_.costs.dtype, address);
  }

  // Copies the costs, each by the lane that for_each gives it to, and gathers their magnitudes.
  // False if there is NaN or -inf.
  template <class Group, class Real>
  OCCRL_DEVICE bool copy_to(Group& group, Span<Real> costs, Binades<Real>& binades) const {
    bool invalid = false;
    binades = binades_across<Real>(group, [&](auto visit) {
      for_each(group, cells(), [&](int index) {
        const Real value = static_cast<Real>(cost(cell_at(index)));
        costs.set(index, value);
        invalid |= !(value > -kInf<Real>);
        visit(value);
      });
    });
    return !group.any(invalid);
  }

  // Copies the costs with their huge values shrunk, for solutions of this many pairs.
  template <class Group>
  OCCRL_DEVICE void rescale_big_m(Group& group, Span<double> costs, double pairs,
                                  double finest) const {
    for_each(group, cells(), [&](int index) { costs.set(index, cost(cell_at(index))); });
    const auto each = [&](auto visit) {
      for_each(group, cells(), [&](int index) { visit(costs[index]); });
    };
    const Levels levels = levels_across(group, each, pairs, finest);
    for_each(group, cells(), [&](int index) { costs.set(index, levels(costs[index])); });
  }

  OCCRL_DEVICE void write_slots(Cell cell) const {
    call_.source[index_ * mechanisms + cell.mechanism] = cell.source;
    call_.target[index_ * mechanisms + cell.mechanism] = cell.target;
  }
  OCCRL_DEVICE void write_weight(int cell, double weight) const {
    write_real(call_.weights, index_ * cells() + cell, weight);
  }
  template <class Group>
  OCCRL_DEVICE void write_totals(const Group& group, double total, double lower_bound) const {
    if (group.lane() != 0) return;
    write_real(call_.total, index_, total);
    if (call_.lower_bound) write_real(call_.lower_bound, index_, lower_bound);
  }
  template <class Group>
  OCCRL_DEVICE void fail(const Group& group, Status status) const {
    if (call_.source) for_each(group, mechanisms, [&](int i) { write_slots({i, -1, -1}); });
    write_totals(group, kInf<double>, kInf<double>);
    report(group, call_.failure, index_, status);
  }

 private:
  OCCRL_DEVICE bool wide() const { return call_.costs.dtype == DType::kFloat64; }
  OCCRL_DEVICE void write_real(void* array, int64_t index, double value) const {
    if (wide()) {
      static_cast<double*>(array)[index] = value;
    } else {
      static_cast<float*>(array)[index] = static_cast<float>(value);
    }
  }

  const DoubleMatchingCall& call_;
  const int64_t index_;
  const char* const data_;
};

}  // namespace occrl::cuda
