#include "detection/detection.h"

#include "bindings/convert.h"
#include "bindings/queue.h"

namespace occrl::bindings {
namespace {

// `call` is a detection._kernels.Call.
Detections to_detections(py::handle call) {
  Detections result{};
  result.logits = to_batch(call.attr("logits"), 2);
  result.boxes = to_batch(call.attr("boxes"), 2);
  result.images = call.attr("images").cast<int64_t>();
  result.groups = call.attr("groups").cast<int64_t>();
  const Batch boxes = to_batch(call.attr("target_boxes"), 1);
  result.targets = {to_pointer<int64_t>(call.attr("labels")),
                    boxes.data,
                    boxes.dtype,
                    to_pointer<int64_t>(call.attr("starts")),
                    to_pointer<int64_t>(call.attr("counts")),
                    call.attr("max_count").cast<int64_t>()};
  const py::object costs = call.attr("costs");
  const auto number = [&](const char* name) { return costs.attr(name).cast<double>(); };
  result.costs = {number("class_cost"), number("bbox_cost"),
                  number("giou_cost"),  costs.attr("focal").cast<bool>(),
                  number("alpha"),      number("gamma")};
  result.on_invalid = call.attr("on_invalid").cast<OnInvalid>();
  check_sides(result.queries(), result.targets.max_count);

  const bool has_targets = result.targets.max_count > 0;
  if (!result.boxes.data || !result.logits.data ||
      (has_targets && !(result.targets.labels && result.targets.boxes)) ||
      !(result.targets.starts || result.targets.counts)) {
    throw py::type_error("DetrMatcher needs tensors that hold their values in memory");
  }
  return result;
}

py::object match_on_host(py::handle call, int threads, py::handle target_of_query) {
  Detections detections = to_detections(call);
  detections.target_of_query = to_pointer<int64_t>(target_of_query);
  FirstFailure failure;
  run_interruptibly([&](Interrupt& interrupt) {
    OCCRL_KERNEL(match_detections)(detections, threads, interrupt, failure);
  });
  return to_python(failure);
}

void match_on_device(py::handle queue, py::handle call, py::handle target_of_query,
                     py::handle failure) {
  Detections detections = to_detections(call);
  detections.target_of_query = to_pointer<int64_t>(target_of_query);
  const auto& kernels = queue.attr("kernels").cast<const cuda::Kernels&>();
  kernels.match_detections(to_queue(queue), detections, to_pointer<cuda::FailureWord>(failure));
}

// Each image's matched queries and then their targets, all in one array, and the size of each run.
py::tuple pair_runs(const py::array_t<int64_t, py::array::c_style>& target_of_query) {
  const auto targets = target_of_query.unchecked<2>();
  const auto is_matched = [](int64_t target) { return target >= 0; };
  const int64_t* const first = target_of_query.data();
  Indices runs = new_indices(2 * std::count_if(first, first + targets.size(), is_matched));
  int64_t* next = runs.mutable_data();
  py::list sizes;
  for (int64_t image = 0; image < targets.shape(0); ++image) {
    int64_t* const queries = next;
    for (int64_t query = 0; query < targets.shape(1); ++query) {
      if (is_matched(targets(image, query))) *next++ = query;
    }
    const py::int_ size(next - queries);
    next = std::transform(queries, next, next, [&](int64_t q) { return targets(image, q); });
    sizes.append(size), sizes.append(size);
  }
  return py::make_tuple(std::move(runs), sizes);
}

}  // namespace

void bind_detection(py::module_& module) {
  py::enum_<OnInvalid>(module, "OnInvalid", py::module_local())
      .value("avoid", OnInvalid::kAvoid)
      .value("fail", OnInvalid::kRaise)
      .value("strict", OnInvalid::kStrict);
  module.def("match_detections", match_on_host);
  module.def("queue_detections", match_on_device);
  module.def("pair_runs", pair_runs);
}

}  // namespace occrl::bindings
