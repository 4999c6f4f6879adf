"""Whatever is done to a layer acts as it does in the textbook module."""

import copy
from contextlib import ExitStack

import pytest
import torch
from torch import nn
from torch.nn.modules import module as torch_module
from torch.nn.utils import parametrizations, parametrize, prune

from occrl.attention import SlotAttention, _op, _unchanged
from occrl.attention._layers import is_untouched
from occrl.reference.attention import TextbookSlotAttention

DIM = 6
MLP = nn.LayerNorm, nn.Linear, nn.ReLU, nn.Linear


class Squashed(nn.Linear):
    def forward(self, x):
        return super().forward(x).tanh()


class LowRank(nn.Module):
    """Like the adapters of LoRA libraries, it shows its frozen layer's weight as its own."""

    def __init__(self, base):
        super().__init__()
        self.base = base.requires_grad_(False)
        self.change = nn.Sequential(nn.Linear(DIM, 2), nn.Linear(2, DIM))

    @property
    def weight(self):
        return self.base.weight

    def forward(self, x):
        return self.base(x) + self.change(x)


class Doubling(torch.Tensor):
    """A weight that changes what its layer computes, as a quantised one does."""

    @classmethod
    def __torch_function__(cls, function, types, args=(), kwargs=None):
        if function is torch.Tensor.detach:
            return super().__torch_function__(function, types, args, kwargs)
        with torch._C.DisableTorchFunctionSubclass():
            result = function(*args, **kwargs or {})
        return (
            2 * result if function in (nn.functional.linear, nn.functional.layer_norm) else result
        )


def replaced(**makers):
    def change(module):
        for name, make in makers.items():
            setattr(module, name, make())

    return change


def with_own_forward(layer):
    layer.forward = lambda x: type(layer).forward(layer, x).sin()


def with_doubling_weight(layer):
    layer.weight = nn.Parameter(layer.weight.detach().as_subclass(Doubling))


# The module would read these layers' weights, so each gets every change.
READ = "norm_inputs", "to_k", "to_v", "norm_slots", "to_q", "mlp.0", "mlp.1", "mlp.3"
TO_A_LAYER = {
    "forward hook": lambda m: m.register_forward_hook(lambda _, x, y: y.tanh()),
    "pre-forward hook": lambda m: m.register_forward_pre_hook(lambda _, x: x[0].sin()),
    "backward hook": lambda m: m.register_full_backward_hook(lambda _, g, __: (2 * g[0],)),
    "pre-backward hook": lambda m: m.register_full_backward_pre_hook(lambda _, g: (2 * g[0],)),
    "gradient hook": lambda m: m.weight.register_hook(torch.sin),
    "own forward": with_own_forward,
    "parametrize": lambda m: parametrize.register_parametrization(m, "weight", nn.Tanh()),
    "weight_norm": parametrizations.weight_norm,
    "spectral_norm": parametrizations.spectral_norm,
    "old spectral_norm": nn.utils.spectral_norm,
    "prune": lambda m: prune.l1_unstructured(m, "weight", 0.5),
    "tensor subclass": with_doubling_weight,
    "frozen": lambda m: m.requires_grad_(False),
}
TO_THE_MODULE = {
    "nothing": lambda m: None,
    "keys with a bias": replaced(to_k=lambda: nn.Linear(DIM, DIM)),
    "values with a bias": replaced(to_v=lambda: nn.Linear(DIM, DIM)),
    "subclass": replaced(to_k=lambda: Squashed(DIM, DIM), to_q=lambda: Squashed(DIM, DIM)),
    "no projections": replaced(to_k=nn.Identity, to_v=nn.Identity),
    "dropout": replaced(to_v=lambda: nn.Sequential(nn.Linear(DIM, DIM), nn.Dropout())),
    "narrow keys": replaced(to_k=lambda: nn.Linear(DIM, 3), to_q=lambda: nn.Linear(DIM, 3)),
    "LoRA": lambda m: setattr(m, "to_k", LowRank(m.to_k)),
    "tied": lambda m: setattr(m, "to_v", m.to_k),
    "norm without bias": replaced(norm_inputs=lambda: nn.LayerNorm(DIM, 0.1, bias=False)),
    "norm without gain": replaced(norm_inputs=lambda: nn.LayerNorm(DIM, 0.1, False)),
    "norm of a whole item": replaced(norm_inputs=lambda: nn.LayerNorm((9, DIM))),
    "RMSNorm": replaced(norm_inputs=lambda: nn.RMSNorm(DIM, 1e-5)),
    "no norm": replaced(norm_inputs=nn.Identity, to_k=lambda: nn.Linear(DIM, DIM)),
    "an MLP that mixes slots": replaced(mlp=lambda: nn.Conv1d(3, 3, 1)),
    "another activation": lambda m: m.mlp.__setitem__(2, nn.GELU()),
    "a longer MLP": lambda m: m.mlp.append(nn.Tanh()),
    "a wider MLP": replaced(
        mlp=lambda: nn.Sequential(
            nn.LayerNorm(DIM, 0.3), nn.Linear(DIM, 9), nn.ReLU(), nn.Linear(9, DIM)
        )
    ),
    "other eps": replaced(norm_slots=lambda: nn.LayerNorm(DIM, 0.5)),
    "no eps": replaced(norm_slots=lambda: nn.LayerNorm(DIM, 0)),
    "GRU without bias": replaced(gru=lambda: nn.GRUCell(DIM, DIM, bias=False)),
    "pruned GRU": lambda m: prune.l1_unstructured(m.gru, "weight_hh", 0.5),
    "all frozen": lambda m: m.requires_grad_(False),
    "hooked GRU": lambda m: m.gru.register_forward_hook(lambda _, x, y: 2 * y),
}


def built(change, device, **options):
    """Ours and the textbook's, with the same weights and the same change."""
    ours = SlotAttention(3, DIM, iters=2, hidden_dim=4, **options)
    textbook = TextbookSlotAttention(DIM, iters=2, hidden_dim=4, bias=options.get("bias", False))
    for parameter in ours.parameters():
        parameter.data += 0.2 * torch.randn_like(parameter)
    textbook.load_state_dict(ours.state_dict())
    for module in ours, textbook:
        torch.manual_seed(1)
        change(module.to(device))
    return ours.to(device), textbook.to(device)


def outcome(module, inputs, start):
    """The results, gradients and buffers after one step."""
    inputs, start = (x.clone().requires_grad_() for x in (inputs, start))
    torch.manual_seed(2)
    if isinstance(module, TextbookSlotAttention):
        slots, attention = module(inputs, start)
    else:
        slots, attention = module(inputs, slots=start, return_attention=True)
    (slots.sin().sum() + attention.square().sum()).backward()
    gradients = {name: parameter.grad for name, parameter in module.named_parameters()}
    return slots, attention, inputs.grad, start.grad, gradients, dict(module.named_buffers())


def assert_same(ours, textbook, device="cpu", width=DIM):
    inputs, start = torch.randn(2, 9, width, device=device), torch.randn(2, 3, DIM, device=device)
    found, expected = outcome(ours, inputs, start), outcome(textbook, inputs, start)
    torch.testing.assert_close(found, expected, rtol=1e-4, atol=1e-4)


@pytest.mark.parametrize("name", TO_A_LAYER)
def test_a_change_to_a_layer_acts(device, name):
    for layer in READ:
        for fused in True, False:
            pair = built(
                lambda m, own=layer: TO_A_LAYER[name](m.get_submodule(own)), device, fused=fused
            )
            assert_same(*pair, device)


@pytest.mark.parametrize("name", TO_THE_MODULE)
def test_another_layer_acts(device, name):
    for fused in True, False:
        assert_same(*built(TO_THE_MODULE[name], device, fused=fused), device)


@pytest.mark.parametrize("triton", ["float32"], indirect=True)
@pytest.mark.parametrize(
    "name", ["subclass", "no norm", "norm without gain", "a wider MLP", "other eps"]
)
def test_another_layer_acts_with_the_triton_kernels(triton, name):
    assert_same(*built(TO_THE_MODULE[name], triton.device), triton.device)


def test_inputs_may_have_another_width_than_the_slots():
    projections = {"to_k": lambda: nn.Linear(10, DIM), "to_v": lambda: nn.Linear(10, DIM)}
    assert_same(
        *built(replaced(norm_inputs=lambda: nn.LayerNorm(10), **projections), "cpu"), width=10
    )


def test_a_lazy_layer_is_made_on_the_first_call():
    assert_same(*built(replaced(to_k=lambda: nn.LazyLinear(DIM)), "cpu"))


def on_linear(hook):
    return lambda layer, *rest: hook(*rest) if isinstance(layer, nn.Linear) else None


@pytest.mark.parametrize(
    ("register", "hook"),
    [
        (torch_module.register_module_forward_hook, lambda x, y: y.tanh()),
        (torch_module.register_module_forward_pre_hook, lambda x: x[0].sin()),
        (torch_module.register_module_full_backward_hook, lambda g, _: (2 * g[0],)),
        (torch_module.register_module_full_backward_pre_hook, lambda g: (2 * g[0],)),
    ],
)
def test_global_hooks_act(register, hook, monkeypatch):
    # Torch would otherwise remember which kind of backward hook was registered.
    monkeypatch.setattr(torch_module, "_global_is_full_backward_hook", None)
    with register(on_linear(hook)):
        assert_same(*built(lambda m: None, "cpu"))


def test_a_patched_class_acts(monkeypatch):
    forward = nn.Linear.forward
    monkeypatch.setattr(nn.Linear, "forward", lambda layer, x: forward(layer, x).tanh())
    assert_same(*built(lambda m: None, "cpu"))


@pytest.mark.filterwarnings("ignore:(?s).*quantiz.*deprecated")
def test_dynamic_quantization():
    quantize = torch.ao.quantization.quantize_dynamic
    ours, textbook = built(lambda m: quantize(m, {nn.Linear, nn.GRUCell}, inplace=True), "cpu")
    inputs, start = torch.randn(2, 9, DIM), torch.randn(2, 3, DIM)
    with torch.no_grad():
        torch.testing.assert_close(ours(inputs, slots=start), textbook(inputs, start)[0])


@pytest.mark.filterwarnings("ignore:FSDP2-wrapped module.*view tensor")
def test_each_linear_layer_may_be_sharded():
    from torch.distributed import HashStore, destroy_process_group, init_process_group
    from torch.distributed.device_mesh import init_device_mesh
    from torch.distributed.fsdp import fully_shard

    def shard(module):
        for layer in [m for m in module.modules() if isinstance(m, nn.Linear)]:
            fully_shard(layer, mesh=mesh)
        fully_shard(module, mesh=mesh)

    with ExitStack() as stack:
        init_process_group("gloo", store=HashStore(), rank=0, world_size=1)
        stack.callback(destroy_process_group)
        mesh = init_device_mesh("cpu", (1,))
        inputs, start = torch.randn(2, 9, DIM), torch.randn(2, 3, DIM)
        results = [outcome(module, inputs, start) for module in built(shard, "cpu", bias=True)]
        for *_, gradients, _ in results:
            del gradients["slots_mu"], gradients["slots_log_sigma"]
            gradients |= {name: g.full_tensor() for name, g in gradients.items() if g is not None}
    torch.testing.assert_close(*results, rtol=1e-4, atol=1e-4)


def watch(layer):
    return layer.register_forward_hook(lambda *_: None)


class WithPositions(SlotAttention):
    def __init__(self, **options):
        super().__init__(3, DIM, bias=True, **options)
        self.to_v = nn.Linear(DIM + 2, DIM)

    def _features(self, inputs):
        return torch.cat([inputs, inputs[..., :2]], dim=-1)

    def _queries(self, slots):
        return torch.cat([super()._queries(slots), slots[..., :2]], dim=-1)


@pytest.mark.parametrize("layer", ["norm_inputs", "to_k"])
@pytest.mark.parametrize("options", [{}, {"fused": False}, {"implicit": True}], ids=str)
def test_a_hook_that_only_watches_changes_nothing(device, layer, options):
    """With padding, an item that is all padding, and a subclass's channels."""
    module = WithPositions(**options).to(device)
    watched = copy.deepcopy(module)
    watch(getattr(watched, layer))
    mask = torch.arange(9, device=device) < torch.tensor([[0], [5]], device=device)
    inputs = torch.randn(2, 9, DIM, device=device).where(mask[..., None], torch.nan)

    def run(module):
        torch.manual_seed(1)
        x = inputs.clone().requires_grad_()
        slots = module(x, mask=mask)
        gradients = torch.autograd.grad(slots.sin().sum(), [x, *module.parameters()])
        return slots, gradients, module(x[:, :0])

    torch.testing.assert_close(run(watched), run(module), rtol=1e-4, atol=1e-4)


def test_called_layers_take_inputs_of_any_precision_and_autocast(device):
    module = SlotAttention(3, DIM, bias=True).to(device)
    inputs, start = torch.randn(2, 9, DIM, device=device).half(), torch.randn(2, 3, DIM).to(device)
    expected = module(inputs.float(), slots=start)
    watch(module.to_v)
    torch.testing.assert_close(module(inputs, slots=start), expected)
    with torch.autocast(device, torch.bfloat16):
        rough = module(inputs.float(), slots=start)
    torch.testing.assert_close(rough.float(), expected, rtol=0.05, atol=0.05)


@pytest.mark.parametrize(
    ("name", "copies"),
    [
        ("nothing", 0),
        ("keys with a bias", 0),
        ("norm without gain", 1),
        ("hooked GRU", 1),
        ("LoRA", 3),
    ],
)
def test_folded_projections_save_no_keys_or_values(name, copies):
    module, _ = built(TO_THE_MODULE[name], "cpu", bias=True)
    watch(module.to_k).remove()
    inputs, saved = torch.randn(2, 101, DIM, requires_grad=True), []
    with torch.autograd.graph.saved_tensors_hooks(lambda t: saved.append(t) or t, lambda t: t):
        module(inputs)
    assert len({t.data_ptr() for t in saved if t.numel() == inputs.numel()}) == 1 + copies


def test_a_misshapen_norm_never_reaches_a_kernel(monkeypatch):
    monkeypatch.delattr(_unchanged, "bind_slots")
    module = SlotAttention(3, DIM)
    module.norm_inputs.bias = nn.Parameter(torch.zeros(2))
    with pytest.raises(RuntimeError, match="normalized_shape"):
        module(torch.randn(2, 9, DIM))


@pytest.mark.parametrize("compiled", [False, True])
def test_untouched_layers_are_told_from_others(compiled):
    def answers(module):
        kinds = (module.gru, nn.GRUCell), (module.mlp, MLP), (module.mlp, MLP[:3])
        return torch.tensor([is_untouched(layer, kind) for layer, kind in kinds])

    if compiled:
        answers = torch.compile(answers, fullgraph=True, backend="eager")
    module = SlotAttention(3, DIM)
    assert answers(module).tolist() == [True, True, False]
    module.gru.bias_hh = nn.Parameter(torch.zeros(3 * DIM).as_subclass(Doubling))
    with_own_forward(module.mlp[2])
    assert answers(module).tolist() == [False, False, False]


@pytest.mark.parametrize(
    ("name", "op"),
    [("nothing", "_bind_slots"), ("a longer MLP", "slot_attention"), ("LoRA", "slot_attention")],
)
def test_the_compiler_makes_the_same_choice(name, op):
    ours, textbook = built(TO_THE_MODULE[name], "cpu", bias=True)
    ops = set()

    def backend(graph, _):
        ops.update(str(node.target) for node in graph.graph.nodes)
        return graph

    ours.compile(fullgraph=True, backend=backend)
    assert_same(ours, textbook)
    assert {name for name in ops if name.startswith("occrl.")} == {f"occrl.{op}.default"}


def test_a_round_is_hidden_from_autocast(monkeypatch):
    """Autocast would round the op's operands, and appended channels may be positions."""
    states, fused_round = [], _op.fused_round

    def record(*operands):
        states.append((operands[1].dtype, torch.is_autocast_enabled("cpu")))
        return fused_round(*operands)

    monkeypatch.setattr(_op, "fused_round", record)
    with torch.autocast("cpu", torch.bfloat16):
        WithPositions()(torch.randn(2, 9, DIM))
    assert states == [(torch.float32, False)] * 3
