#include "decoder/decoder.h"

#include "bindings/convert.h"

namespace occrl::bindings {
namespace {

// The layouts of these tuples are given in _core.pyi.
void run_decoder(bool wide, const py::tuple& sizes, const py::tuple& operands, double bound,
                 const py::tuple& addresses, int threads) {
  const auto size = [&](int index) { return sizes[index].cast<int64_t>(); };
  const auto in = [&](int index) { return to_address(operands[index]); };
  const auto at = [&](int index) { return to_address(addresses[index]); };
  const Decoding decoding{wide,  size(0), size(1), size(2), size(3), size(4), size(5),
                          in(0), in(1),   in(2),   in(3),   bound,   threads};
  const DecoderArrays arrays{at(0), at(1), at(2), at(3), at(4), at(5), at(6), at(7), at(8)};
  run_interruptibly(
      [&](Interrupt& interrupt) { OCCRL_WIDE_KERNEL(decode)(decoding, arrays, interrupt); });
}

}  // namespace

void bind_decoder(py::module_& module) { module.def("decode", run_decoder); }

}  // namespace occrl::bindings
