"""Slot attention among torch's own machinery: ops, the compiler, autocast and autograd."""

import pytest
import torch
from torch.autograd import forward_ad
from torch.autograd.functional import jacobian
from torch.utils.checkpoint import checkpoint

from occrl.attention import SlotAttention, slot_attention
from occrl.attention._layout import layout_for

ops = torch.ops.occrl
# Its advice to turn TF32 on, and what it imports.
inductors_warnings = pytest.mark.filterwarnings(
    "ignore:TensorFloat32 tensor cores", "ignore:.*torch.jit.script.*deprecated"
)


def randn(device, *shape):
    return torch.randn(shape, device=device, requires_grad=True)


@pytest.mark.parametrize("plain", [True, False])
def test_opcheck(device, plain):
    q, k = randn(device, 2, 3, 4), randn(device, 2, 9, 4)
    v, mask = (None, None) if plain else (randn(device, 2, 9, 6), k[..., 0] > 0)
    torch.library.opcheck(ops.slot_attention, (q, k, v, mask, 0.5, 1e-8, not plain))


def test_opcheck_with_a_logit_bias_and_of_the_backward_op(device):
    q, k, v = randn(device, 2, 3, 4), randn(device, 2, 9, 4), randn(device, 2, 9, 6)
    bias = randn(device, 2, 3)
    torch.library.opcheck(ops.slot_attention, (q, k, v, None, 0.5, 1e-8, True, bias))
    q, k, v, bias = (x.detach() for x in (q, k, v, bias))
    updates, maps, totals = ops.slot_attention(q, k, v, None, 0.5, 1e-8, True, bias)
    saved = q, k, v, None, bias, updates, totals, 0.5, 1e-8
    torch.library.opcheck(ops._slot_attention_backward, (True, True, *saved, updates, maps))


def test_the_op_refuses_what_would_mislead_a_kernel():
    q, k = torch.zeros(2, 3, 4), torch.zeros(2, 9, 4)
    with pytest.raises(ValueError, match="expected q"):
        ops.slot_attention(q, k[:1], None, None, 1.0, 0.0, False)
    with pytest.raises(ValueError, match=r"no kernel takes.*float16"):
        ops.slot_attention(q, k.half(), None, None, 1.0, 0.0, False)
    with pytest.raises(ValueError, match=r"logit_bias of shape \[2, 3\]"):
        ops.slot_attention(q, k, None, None, 1.0, 0.0, False, torch.zeros(2))


def test_opcheck_of_the_whole_module(device):
    x, start = randn(device, 2, 9, 4), randn(device, 2, 3, 4)
    weights = randn(device, layout_for(4, 5).weight_count)
    settings = True, 2, 5, torch.float32, torch.float32, 2, True, 1e-8, [1e-5] * 3
    torch.library.opcheck(ops._bind_slots, (x, start, weights, x[..., 0] > 0, *settings))
    with pytest.raises(ValueError, match="no kernel takes"):
        ops._bind_slots(x, start, weights[1:], None, *settings)


@inductors_warnings
@pytest.mark.parametrize(("implicit", "changed"), [(False, False), (True, False), (True, True)])
def test_module_and_function_compile_into_one_graph(device, implicit, changed):
    torch.compiler.reset()
    module = SlotAttention(3, 8, iters=2, implicit=implicit).to(device)
    if changed:
        module.mlp[2] = torch.nn.GELU()

    def loss(inputs, start, mask):
        slots, attention = module(inputs, slots=start, mask=mask, return_attention=True)
        return slot_attention(slots, inputs, inputs).square().sum() + attention.square().sum()

    # Inductor would need a C++ compiler and a minute for the CPU.
    backend = "aot_eager" if device == "cpu" else "inductor"
    compiled = torch.compile(loss, fullgraph=True, dynamic=True, backend=backend)
    for length in (20, 45):
        inputs, start = randn(device, 2, length, 8), randn(device, 2, 3, 8)
        leaves = [inputs, start, *module.norm_inputs.parameters(), module.to_k.weight]
        values = [run(inputs, start, inputs[..., 0] > -1) for run in (compiled, loss)]
        found, expected = ((value, *torch.autograd.grad(value, leaves)) for value in values)
        torch.testing.assert_close(found, expected, rtol=1e-4, atol=1e-4)


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16])
def test_autocast_takes_mixed_operands(device, dtype):
    q, k = randn(device, 2, 3, 8), randn(device, 2, 30, 8).to(dtype)
    with torch.autocast(device, dtype):
        updates, attention = slot_attention(q, k, k, return_attention=True)
        direct, _, _ = ops.slot_attention(q, k, None, None, 8**-0.5, 1e-8, False)
        assert slot_attention(q.double(), k.double(), k.double()).dtype == torch.float64
    assert updates.dtype == attention.dtype == dtype
    assert direct.to(dtype).equal(updates)
    torch.testing.assert_close(updates.float(), slot_attention(q, k, k), rtol=0.03, atol=0.03)
    assert torch.autograd.grad(updates.sum(), q)[0].dtype == torch.float32


def test_second_derivatives_fail_clearly_when_fused_and_work_when_not():
    q, k = (randn("cpu", 1, n, 3).double() for n in (2, 4))
    for result in slot_attention(q, k, k), SlotAttention(2, 3).double()(k):
        with pytest.raises(RuntimeError, match="pass fused=False"):
            torch.autograd.grad(result.sum(), k, create_graph=True)
    assert torch.autograd.gradgradcheck(lambda q, k: slot_attention(q, k, k, fused=False), (q, k))
    module = SlotAttention(2, 3, iters=2, hidden_dim=4, fused=False).double()
    assert torch.autograd.gradgradcheck(lambda q, k: module(k, slots=q), (q, k))


def channels_first(tensor):
    return tensor.mT.contiguous().mT if tensor.ndim > 1 else tensor


def test_checkpoints_repeated_backward_and_functional_transforms_agree(device):
    module = SlotAttention(3, 8).to(device)
    inputs, start = randn(device, 2, 40, 8), randn(device, 2, 3, 8)

    def loss(x):
        return slot_attention(module(x, slots=start), x, x).square().sum()

    value = loss(inputs)
    (expected,) = torch.autograd.grad(value, inputs, retain_graph=True)
    assert torch.autograd.grad(value, inputs)[0].equal(expected)
    again = checkpoint(loss, inputs, use_reentrant=False)
    assert torch.autograd.grad(again, inputs)[0].equal(expected)
    with torch.autograd.graph.saved_tensors_hooks(channels_first, lambda saved: saved):
        value = loss(inputs)
    torch.testing.assert_close(torch.autograd.grad(value, inputs)[0], expected)
    torch.testing.assert_close(torch.func.grad(loss)(inputs), expected)


def test_a_gradient_with_no_memory_behind_it():
    q, k = randn("cpu", 2, 3, 4), randn("cpu", 2, 9, 4)
    updates, attention = slot_attention(q, k, k, return_attention=True)
    (updates.sgn().sum() + attention.sgn().sum()).backward()
    assert not q.grad.any()
    assert not k.grad.any()


@pytest.mark.filterwarnings("ignore:.*torch.jit.script.*deprecated")
def test_forward_mode_gives_the_derivative():
    module, inputs, start = SlotAttention(3, 8), torch.randn(2, 10, 8), randn("cpu", 2, 3, 8)

    def run(x):
        return slot_attention(module(x, slots=start), x, x).sum()

    tangent = torch.randn_like(inputs)
    with torch.no_grad(), forward_ad.dual_level():
        slope = forward_ad.unpack_dual(run(forward_ad.make_dual(inputs, tangent))).tangent
    value = run(inputs.requires_grad_())
    with forward_ad.dual_level(), pytest.raises(RuntimeError, match=r"dual.*pass fused=False"):
        value.backward(forward_ad.make_dual(torch.ones(()), torch.ones(())), retain_graph=True)
    torch.testing.assert_close(slope, (torch.autograd.grad(value, inputs)[0] * tangent).sum())


@pytest.mark.parametrize("through", ["function", "module"])
def test_batched_gradients_fail_clearly_when_fused_and_work_when_not(through):
    module, q, k = SlotAttention(2, 3), randn("cpu", 1, 2, 3), randn("cpu", 1, 4, 3)

    def run(k):
        if through == "module":
            return module(k, slots=q)
        return slot_attention(q, k, k, fused=module.fused)

    expected, result = jacobian(run, k), run(k)
    with pytest.raises(RuntimeError, match=r"vectorize=True.*pass fused=False"):
        jacobian(run, k, vectorize=True)
    with pytest.raises(RuntimeError, match=r"vmap.*pass fused=False"):
        torch.vmap(lambda v: torch.autograd.grad(result, k, v))(torch.ones(2, *result.shape))
    module.fused = False
    torch.testing.assert_close(jacobian(run, k, vectorize=True), expected)


def test_results_may_be_changed_in_place_before_backward(device):
    module, q, k = SlotAttention(3, 4).to(device), randn(device, 2, 3, 4), randn(device, 2, 9, 4)

    def gradients(add):
        results = *slot_attention(q, k, k, return_attention=True), module(k, slots=q)
        return torch.autograd.grad(sum(add(x, 1).square().sum() for x in results), [q, k])

    torch.testing.assert_close(gradients(torch.Tensor.add_), gradients(torch.add))


class Encoder(torch.nn.Module):
    def __init__(self, changed=False, **options):
        super().__init__()
        self.before = torch.nn.Linear(4, 4)
        self.attention = SlotAttention(3, 4, iters=2, hidden_dim=4, **options)
        if changed:
            self.attention.mlp[2] = torch.nn.GELU()

    def forward(self, inputs, start):
        slots = self.attention(self.before(inputs), slots=start)
        return slot_attention(slots, inputs, inputs)


@pytest.mark.filterwarnings(
    "ignore:.*torch.jit.trace.*deprecated", "ignore::torch.jit.TracerWarning"
)
@pytest.mark.parametrize(
    ("record", "options"),
    [
        (lambda *what: torch.export.export(*what).module(), {}),
        (lambda *what: torch.export.export(*what).module(), {"bias": True, "implicit": True}),
        (lambda *what: torch.export.export(*what).module(), {"bias": True, "changed": True}),
        (lambda *what: torch.jit.trace(*what, check_trace=False), {}),
    ],
    ids=["export", "export with options", "export with another layer", "trace"],
)
def test_a_graph_recorded_without_gradients_can_be_run_with_them(record, options):
    model, example = Encoder(**options), (torch.randn(2, 9, 4), torch.randn(2, 3, 4))
    with torch.no_grad():
        recorded = record(model, example)
    graph = str(getattr(recorded, "inlined_graph", recorded.graph))
    assert ("_bind_slots" in graph) == ("changed" not in options)
    assert "softmax" not in graph

    def gradients(module):
        module.zero_grad()
        module(*example).square().sum().backward()
        return {name: parameter.grad for name, parameter in module.named_parameters()}

    torch.testing.assert_close(gradients(recorded), gradients(model))


def test_an_exported_batch_may_have_any_size():
    model, items = Encoder(), {0: torch.export.Dim("items")}
    example = torch.randn(3, 9, 4), torch.randn(3, 3, 4)
    exported = torch.export.export(model, example, dynamic_shapes=(items, items)).module()
    for count in (2, 6, 11, 17):
        example = torch.randn(count, 9, 4), torch.randn(count, 3, 4)
        torch.testing.assert_close(exported(*example), model(*example))


def test_the_onnx_exporter_sees_plain_torch(monkeypatch):
    monkeypatch.setattr(torch.onnx, "is_in_onnx_export", lambda: True)
    model, example = Encoder(), (torch.randn(2, 9, 4), torch.randn(2, 3, 4))
    program = torch.export.export(model, example)
    assert not any("occrl" in str(node.target) for node in program.graph.nodes)
    torch.testing.assert_close(program.module()(*example), model(*example))


def test_changing_the_inputs_before_backward_is_noticed():
    inputs = torch.randn(2, 10, 8)
    slots = SlotAttention(3, 8)(inputs)
    inputs += 1
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        slots.sum().backward()


def test_meta_tensors_and_inference_mode():
    with torch.device("meta"):
        assert SlotAttention(3, 8)(torch.empty(2, 10, 8)).shape == (2, 3, 8)
    module, inputs, start = SlotAttention(3, 8), torch.randn(2, 10, 8), torch.randn(2, 3, 8)
    with torch.inference_mode():
        slots = module(inputs, slots=start)
    assert slots.equal(module(inputs, slots=start))


@pytest.mark.skipif(not torch.cuda.is_available(), reason="no CUDA device")
def test_forward_and_backward_replay_in_a_cuda_graph():
    module = SlotAttention(3, 16).cuda()
    inputs, start = randn("cuda", 2, 500, 16), randn("cuda", 2, 3, 16)

    def step():
        return torch.autograd.grad(module(inputs, slots=start).square().sum(), inputs)[0]

    graph, stream = torch.cuda.CUDAGraph(), torch.cuda.Stream()
    stream.wait_stream(torch.cuda.current_stream())
    with torch.cuda.stream(stream):
        step()
    with torch.cuda.graph(graph, stream=stream):
        captured = step()
    inputs.data.normal_()
    graph.replay()
    torch.testing.assert_close(captured, step())


@pytest.mark.gpu
@inductors_warnings
@pytest.mark.parametrize("changed", [False, True])
def test_reduce_overhead_replays_graphs(changed):
    from torch._dynamo.utils import counters

    torch.compiler.reset()
    counters.clear()
    model = Encoder(changed).cuda()
    compiled = torch.compile(model, mode="reduce-overhead", fullgraph=True)

    def step(run, *example):
        model.zero_grad()
        run(*example).square().sum().backward()
        return [p.grad.clone() for p in model.parameters() if p.grad is not None]

    # The first call warms up, the second records, and the others replay.
    for _ in range(4):
        example = torch.randn(2, 90, 4, device="cuda"), torch.randn(2, 3, 4, device="cuda")
        torch.compiler.cudagraph_mark_step_begin()
        found = step(compiled, *example)
        torch.testing.assert_close(found, step(model, *example), rtol=1e-4, atol=1e-4)
    assert not counters["inductor"]["cudagraph_skips"]
