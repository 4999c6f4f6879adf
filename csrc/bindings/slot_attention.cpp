#include "slot_attention/slot_attention.h"

#include <pybind11/stl.h>

#include <cstring>

#include "bindings/convert.h"
#include "slot_attention/slots.h"

namespace occrl::bindings {
namespace {

int64_t integer(const py::tuple& fields, int index) { return fields[index].cast<int64_t>(); }

// The layouts of these tuples are given in _core.pyi.
Rows to_rows(const py::tuple& rows) {
  return {to_address(rows[0]), integer(rows, 1), integer(rows, 2), integer(rows, 3),
          integer(rows, 4)};
}

LayerNorm to_norm(const py::tuple& norm) {
  return {to_address(norm[0]), to_address(norm[1]), integer(norm, 2), norm[3].cast<double>(),
          to_address(norm[4])};
}

AttentionInputs to_inputs(const py::tuple& inputs) {
  return {inputs[0].cast<bool>(),
          integer(inputs, 1),
          to_rows(inputs[2]),
          inputs[3].is_none() ? std::nullopt : std::optional(to_rows(inputs[3])),
          inputs[4].is_none() ? LayerNorm{} : to_norm(inputs[4]),
          to_pointer<uint8_t>(inputs[5]),
          inputs[6].cast<int>()};
}

AttentionQueries to_queries(const py::tuple& queries) {
  return {to_rows(queries[0]), queries[1].cast<double>(), queries[2].cast<double>(),
          to_address(queries[3])};
}

Slots to_slots(const py::tuple& fields) {
  Layout layout;
  const auto starts = fields[4].cast<std::array<int64_t, sizeof layout / sizeof(int64_t)>>();
  std::memcpy(&layout, starts.data(), sizeof layout);
  const auto number = [&](int index) { return fields[index].cast<double>(); };
  return {fields[0].cast<bool>(),
          integer(fields, 1),
          integer(fields, 2),
          integer(fields, 3),
          layout,
          to_address(fields[5]),
          to_address(fields[6]),
          to_address(fields[7]),
          number(8),
          number(9),
          number(10),
          fields[11].cast<int>()};
}

void measure(const py::tuple& input_fields) {
  const AttentionInputs inputs = to_inputs(input_fields);
  run_interruptibly(
      [&](Interrupt& interrupt) { OCCRL_WIDE_KERNEL(measure_inputs)(inputs, interrupt); });
}

void forward(const py::tuple& input_fields, const py::tuple& query_fields, py::handle updates,
             py::handle totals, py::handle attention) {
  const AttentionInputs inputs = to_inputs(input_fields);
  const AttentionQueries queries = to_queries(query_fields);
  const AttentionResults results{to_address(updates), to_address(totals), to_address(attention)};
  run_interruptibly([&](Interrupt& interrupt) {
    OCCRL_WIDE_KERNEL(attend)(inputs, queries, results, interrupt);
  });
}

void backward(const py::tuple& input_fields, const py::tuple& query_fields, py::handle updates,
              py::handle totals, py::handle grad_updates, py::handle grad_attention,
              py::handle grad_queries, py::handle grad_logit_bias, py::handle coefficients,
              py::handle directions) {
  const AttentionInputs inputs = to_inputs(input_fields);
  const AttentionQueries queries = to_queries(query_fields);
  const AttentionResults results{to_address(updates), to_address(totals), nullptr};
  const AttentionGradients gradients{to_address(grad_updates), to_address(grad_attention),
                                     to_address(grad_queries), to_address(grad_logit_bias),
                                     to_address(coefficients), to_address(directions)};
  run_interruptibly([&](Interrupt& interrupt) {
    OCCRL_WIDE_KERNEL(attend_backward)(inputs, queries, results, gradients, interrupt);
  });
}

void sinkhorn(const py::tuple& input_fields, const py::tuple& query_fields, py::handle weigh,
              py::handle updates, py::handle totals, py::handle attention) {
  const AttentionInputs inputs = to_inputs(input_fields);
  const AttentionQueries queries = to_queries(query_fields);
  const AttentionResults results{to_address(updates), to_address(totals), to_address(attention)};
  const void* direction = to_address(weigh);
  run_interruptibly([&](Interrupt& interrupt) {
    OCCRL_WIDE_KERNEL(transport)(inputs, queries, direction, results, interrupt);
  });
}

void sinkhorn_backward(const py::tuple& input_fields, const py::tuple& query_fields,
                       py::handle weigh, py::handle grad_updates, py::handle grad_attention,
                       py::handle grad_queries, py::handle grad_logit_bias, py::handle grad_weigh,
                       py::handle coefficients, py::handle directions) {
  const AttentionInputs inputs = to_inputs(input_fields);
  const AttentionQueries queries = to_queries(query_fields);
  const AttentionGradients gradients{to_address(grad_updates), to_address(grad_attention),
                                     to_address(grad_queries), to_address(grad_logit_bias),
                                     to_address(coefficients), to_address(directions)};
  void *direction = to_address(weigh), *grad = to_address(grad_weigh);
  run_interruptibly([&](Interrupt& interrupt) {
    OCCRL_WIDE_KERNEL(transport_backward)(inputs, queries, direction, gradients, grad, interrupt);
  });
}

void backward_to_inputs(const py::tuple& input_fields, const py::list& pairs, py::handle grad_keys,
                        py::handle grad_norm) {
  const AttentionInputs inputs = to_inputs(input_fields);
  std::vector<GradientFactors> factors;
  for (const py::handle item : pairs) {
    const auto pair = item.cast<py::tuple>();
    factors.push_back({to_rows(pair[0]), to_rows(pair[1])});
  }
  void *keys = to_address(grad_keys), *norm = to_address(grad_norm);
  run_interruptibly([&](Interrupt& interrupt) {
    OCCRL_WIDE_KERNEL(input_gradient)(inputs, factors, keys, norm, interrupt);
  });
}

void update(const py::tuple& fields, int64_t round, py::handle current, py::handle means,
            py::handle queries, py::handle logit_bias) {
  const Slots slots = to_slots(fields);
  const SlotValues values{to_address(current), to_address(means), to_address(queries),
                          to_address(logit_bias)};
  run_interruptibly([&](Interrupt& interrupt) {
    OCCRL_WIDE_KERNEL(update_slots)(slots, round, values, interrupt);
  });
}

void update_backward(const py::tuple& fields, int64_t round, int64_t first, py::handle current,
                     py::handle means, py::handle queries, py::handle logit_bias, py::handle tape) {
  const Slots slots = to_slots(fields);
  const SlotGradients gradients{to_address(current), to_address(means), to_address(queries),
                                to_address(logit_bias), to_address(tape)};
  run_interruptibly([&](Interrupt& interrupt) {
    OCCRL_WIDE_KERNEL(update_slots_backward)(slots, round, first, gradients, interrupt);
  });
}

void tape_products(bool wide, const py::list& products, int64_t depth, int64_t stride,
                   int threads) {
  TapeProducts call{wide, {}, depth, stride, threads};
  for (const py::handle item : products) {
    const auto fields = item.cast<py::tuple>();
    call.products.push_back({to_address(fields[0]), to_address(fields[1]), to_address(fields[2]),
                             integer(fields, 3), integer(fields, 4)});
  }
  run_interruptibly([&](Interrupt& interrupt) { OCCRL_KERNEL(multiply_tapes)(call, interrupt); });
}

}  // namespace

void bind_slot_attention(py::module_& module) {
  module.def("measure_inputs", measure);
  module.def("attend", forward);
  module.def("attend_backward", backward);
  module.def("transport", sinkhorn);
  module.def("transport_backward", sinkhorn_backward);
  module.def("input_gradient", backward_to_inputs);
  module.def("update_slots", update);
  module.def("update_slots_backward", update_backward);
  module.def("multiply_tapes", tape_products);
}

}  // namespace occrl::bindings
