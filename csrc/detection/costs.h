// The cost of giving a target to a query, for the CPU's vectors and for a GPU's numbers alike.
//
// `Math` has the type of a `Value`, the `Real` of its lanes, and the functions on it.
#pragma once

#include "detection/problem.h"

#ifdef __CUDACC__
#define OCCRL_FORMULA __device__ __forceinline__
#else
#define OCCRL_FORMULA inline
#endif

namespace occrl {

template <class Math>
struct DetectionBox {
  using Value = typename Math::Value;
  using Real = typename Math::Real;
  Value x, y, width, height, left, top, right, bottom, area;

  // A negative size counts as zero, except in the L1 distance.
  static OCCRL_FORMULA DetectionBox centred(Value x, Value y, Value width, Value height) {
    const Value across = Math::max(width, Value{}) * Real{0.5};
    const Value down = Math::max(height, Value{}) * Real{0.5};
    const Value left = x - across, top = y - down, right = x + across, bottom = y + down;
    return {x, y, width, height, left, top, right, bottom, (right - left) * (bottom - top)};
  }

  // These two hold for no box that has a NaN or an infinity.
  OCCRL_FORMULA auto has_area() const { return (area > Real{0}) & is_finite(); }
  OCCRL_FORMULA auto is_box() const {
    return (width >= Real{0}) & (height >= Real{0}) & is_finite();
  }

  OCCRL_FORMULA Value l1(const DetectionBox& other) const {
    return Math::abs(x - other.x) + Math::abs(y - other.y) + Math::abs(width - other.width) +
           Math::abs(height - other.height);
  }

  // Generalised IoU (Rezatofighi et al., 2019). Where a ratio would be 0 / 0, it is 0.
  OCCRL_FORMULA Value giou(const DetectionBox& other) const {
    const Value overlap =
        Math::max(Math::min(right, other.right) - Math::max(left, other.left), Value{}) *
        Math::max(Math::min(bottom, other.bottom) - Math::max(top, other.top), Value{});
    const Value hull = (Math::max(right, other.right) - Math::min(left, other.left)) *
                       (Math::max(bottom, other.bottom) - Math::min(top, other.top));
    const Value either = area + other.area - overlap, tiny = Value{} + Math::kTiny;
    return overlap / Math::max(either, tiny) - (hull - either) / Math::max(hull, tiny);
  }

 private:
  OCCRL_FORMULA auto is_finite() const { return (x + y + width + height) * Real{0} == Real{0}; }
};

template <class Math>
class PairCost {
  using Value = typename Math::Value;
  using Real = typename Math::Real;

 public:
  OCCRL_FORMULA explicit PairCost(const DetectionCosts& costs)
      : class_weight_(costs.class_weight),
        box_weight_(costs.box_weight),
        giou_weight_(costs.giou_weight),
        alpha_(costs.alpha),
        gamma_(costs.gamma) {}

  // `largest` is the query's greatest logit, and `sum` that of exp(logit - largest).
  static OCCRL_FORMULA Value softmax(Value logit, Value largest, Value sum) {
    return -Math::exp_nonpositive(logit - largest) / sum;
  }

  // The focal loss if the class is present, less that if it is absent. The probability is rounded
  // before it is taken from 1, as in Deformable DETR, which caps the cost of a confident query.
  OCCRL_FORMULA Value focal(Value logit) const {
    constexpr Real kGuard = static_cast<Real>(1e-8);
    const Value odds = Math::exp_nonpositive(-Math::abs(logit));
    const Value yes = (logit < Real{0} ? odds : Value{} + Real{1}) / (Real{1} + odds);
    const Value no = Real{1} - yes;
    return (Real{1} - alpha_) * focus(yes) * Math::log(no + kGuard) -
           alpha_ * focus(no) * Math::log(yes + kGuard);
  }

  OCCRL_FORMULA Value operator()(Value class_cost, const DetectionBox<Math>& query,
                                 const DetectionBox<Math>& target) const {
    return box_weight_ * query.l1(target) + class_weight_ * class_cost -
           giou_weight_ * query.giou(target);
  }

 private:
  // share ^ gamma, for a share from 0 to 1. A NaN stays one.
  OCCRL_FORMULA Value focus(Value share) const {
    if (gamma_ == 2) return share * share;
    if (gamma_ == 0) return share * Real{0} + Real{1};
    return share >= Math::kTiny ? Math::exp_nonpositive(gamma_ * Math::log(share)) : share;
  }

  Real class_weight_, box_weight_, giou_weight_, alpha_, gamma_;
};

}  // namespace occrl
