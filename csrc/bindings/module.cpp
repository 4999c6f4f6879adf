// occrl._core. The Python layer checks all arguments before they arrive here.
#include "bindings/convert.h"
#include "common/isa.h"

namespace occrl::bindings {

void bind_assignment(py::module_& module);
void bind_direct(py::module_& module);
void bind_sparse(py::module_& module);
void bind_double_matching(py::module_& module);
void bind_slot_attention(py::module_& module);
void bind_decoder(py::module_& module);
void bind_cuda(py::module_& module);
void bind_detection(py::module_& module);

// No call needs the GIL: the pool has a lock, and each thread keeps scratch memory of its own.
PYBIND11_MODULE(_core, module, py::mod_gil_not_used()) {
  py::enum_<DType>(module, "DType", py::module_local())
      .value("float64", DType::kFloat64)
      .value("float32", DType::kFloat32)
      .value("float16", DType::kFloat16)
      .value("bfloat16", DType::kBFloat16)
      .value("int64", DType::kInt64)
      .value("int32", DType::kInt32)
      .value("int16", DType::kInt16)
      .value("int8", DType::kInt8)
      .value("uint64", DType::kUInt64)
      .value("uint32", DType::kUInt32)
      .value("uint16", DType::kUInt16)
      .value("uint8", DType::kUInt8)
      .value("bool", DType::kBool);
  py::enum_<Status>(module, "Status", py::module_local())
      .value("invalid", Status::kInvalid)
      .value("infeasible", Status::kInfeasible)
      .value("bad_count", Status::kBadCount)
      .value("out_of_nodes", Status::kOutOfNodes)
      .value("bad_limit", Status::kBadLimit)
      .value("bad_index", Status::kBadIndex)
      .value("too_many_pairs", Status::kTooManyPairs)
      .value("too_many_points", Status::kTooManyPoints);
  py::enum_<Isa>(module, "Isa", py::module_local())
      .value("scalar", Isa::kPortable)
      .value("avx2", Isa::kAvx2)
      .value("avx512", Isa::kAvx512);

  module.def("supports", supports);
  module.def("active_isa", active_isa);
  module.def("select_isa", select_isa);
  module.def("available_processors", available_processors);
  module.def("is_readable", [](const py::array& array) { return dtype_of(array).has_value(); });
  bind_assignment(module);
  bind_direct(module);
  bind_sparse(module);
  bind_double_matching(module);
  bind_cuda(module);
  bind_detection(module);
#ifndef OCCRL_MATCHERS_ONLY
  bind_slot_attention(module);
  bind_decoder(module);
#endif
}

}  // namespace occrl::bindings
