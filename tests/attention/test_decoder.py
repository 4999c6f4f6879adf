import pytest
import torch

from occrl.attention import BroadcastDecoder, _decoding
from occrl.reference.decoder import broadcast_decoder


def build(backend, channels, hidden, layers, **options):
    decoder = BroadcastDecoder(5, channels, hidden, layers, **options)
    if backend.dtype.itemsize == 2:
        # Near the ReLU's corner, rounding would change a gradient by far more than itself.
        for index, layer in enumerate([decoder.from_slot, *decoder.layers[:-1]]):
            layer.weight.detach().mul_(0.3)
            layer.bias.detach().copy_((-1) ** (torch.arange(hidden) + index) * 3)
    return decoder.to(backend.device, backend.dtype)


def check(backend, slots, pixels, channels, hidden, layers, flat, fused=True):
    bound = 0.7 if flat else None
    decoder = build(backend, channels, hidden, layers, fused=fused, bound=bound)
    if fused:
        decoder._by_layers = None
    # None of these is contiguous.
    leaves = {"slots": backend.randn(2, 5, slots).mT}
    leaves |= {"background": backend.randn(channels, 2).T} if flat else {}
    positions = backend.randn(2, pixels).detach().T.tanh()
    target = backend.randn(pixels, channels, 2).detach().permute(2, 1, 0)
    weights = dict(decoder.named_parameters())
    own, shared = (
        {name: x.detach().cpu().double().requires_grad_() for name, x in each.items()}
        for each in (leaves, weights)
    )
    actual = dict(zip(("image", "masks"), decoder(positions=positions, **leaves), strict=True))
    actual["error"] = decoder.squared_error(positions=positions, target=target, **leaves)
    for names in ("image", "masks"), ("image",), ("masks",), ("error",):
        image, masks = broadcast_decoder(shared, positions=positions.cpu(), bound=bound, **own)
        error = (image - target.cpu()).square().mean()
        expected = {"image": image, "masks": masks, "error": error}
        if len(names) == 1 and names != ("error",):
            again = decoder(positions=positions, **leaves)
            actual |= dict(zip(("image", "masks"), again, strict=True))
        backend.assert_close(
            backend.with_gradients({name: actual[name] for name in names}, leaves | weights),
            backend.with_gradients({name: expected[name] for name in names}, own | shared),
            slack=3,
        )


SHAPES = [
    (4, 100, 3, 32, 2, False),
    (3, 1100, 3, 16, 1, True),
    (7, 33, 1, 13, 3, False),
    (2, 7, 17, 70, 2, True),
    (1, 1, 2, 1, 2, True),
]


@pytest.mark.parametrize("shape", SHAPES)
def test_cpp_is_the_oracle(cpp, shape):
    check(cpp, *shape)


@pytest.mark.parametrize("wide_isa", ["scalar"], indirect=True)
@pytest.mark.parametrize("shape", SHAPES[::3])
def test_the_plain_twin_is_the_oracle(cpp, shape):
    check(cpp, *shape, fused=False)


@pytest.mark.parametrize("shape", [(3, 70, 3, 32, 2, False), (2, 40, 15, 13, 3, True)])
def test_triton_is_the_oracle(triton, shape):
    check(triton, *shape)


def problem(device="cpu", items=2, slots=3, pixels=50, **options):
    decoder = BroadcastDecoder(5, 3, **options).to(device)
    shapes = (items, slots, 5), (pixels, 2), (items, 3, pixels)
    return decoder, *(torch.randn(shape, device=device) for shape in shapes)


def twin_of(decoder):
    twin = BroadcastDecoder(5, 3, decoder.from_slot.out_features, fused=False)
    twin.load_state_dict(decoder.state_dict())
    return twin.to(decoder.from_position.device)


def gradients(loss, decoder):
    return loss, *torch.autograd.grad(loss, list(decoder.parameters()))


def test_results_do_not_depend_on_the_thread_count(wide_isa, on_threads):
    decoder, *operands = problem(items=3, pixels=2500)
    one, three = (
        on_threads(n, lambda: gradients(decoder.squared_error(*operands), decoder)) for n in (1, 3)
    )
    assert all(map(torch.equal, one, three))


def test_nothing_is_saved_for_each_pixel_but_its_position(device):
    decoder, slots, positions, target = problem(device, pixels=1009)
    saved = []
    with torch.autograd.graph.saved_tensors_hooks(lambda t: saved.append(t) or t, lambda t: t):
        decoder(slots, positions)
        decoder.squared_error(slots, positions, target)
    assert [t.shape for t in saved if t.numel() and t.numel() % 1009 == 0] == [(1009, 2)]


@pytest.mark.parametrize("index", [1, 2])
def test_positions_and_the_target_have_gradients_too(device, index):
    decoder, *operands = problem(device)
    leaf = operands[index].requires_grad_()
    ours, plain = (
        torch.autograd.grad(each.squared_error(*operands), leaf)
        for each in (decoder, twin_of(decoder))
    )
    torch.testing.assert_close(ours, plain)


@pytest.mark.filterwarnings("ignore:::torch")
def test_a_recording_refuses_a_gradient_that_it_was_not_made_for():
    decoder, slots, positions, _ = problem()
    recorded = torch.export.export(decoder, (slots, positions)).module()
    with pytest.raises(RuntimeError, match="recorded for positions"):
        recorded(slots, positions.requires_grad_())[0].sum().backward()


def test_the_error_is_the_same_with_no_gradient(device):
    decoder, *operands = problem(device)
    tracked = decoder.squared_error(*operands)
    with torch.inference_mode():
        torch.testing.assert_close(decoder.squared_error(*operands), tracked)


def test_autocast_gives_the_twins_dtypes(device):
    decoder, slots, positions, target = problem(device)
    results = []
    for each in decoder, twin_of(decoder):
        with torch.autocast(device, torch.bfloat16):
            results.append((*each(slots, positions), each.squared_error(slots, positions, target)))
        results[-1][2].backward()
    assert [x.dtype for x in results[0]] == [torch.bfloat16, torch.bfloat16, torch.float32]
    torch.testing.assert_close(*results, atol=0.03, rtol=0.03)


@pytest.mark.filterwarnings("ignore:::torch")
@pytest.mark.parametrize("dynamic", [False, True])
def test_it_compiles_to_one_graph(device, dynamic):
    decoder, slots, positions, target = problem(device)

    def loss(slots, positions, target):
        image, masks = decoder(slots, positions, background=slots[:, 0, :3])
        return decoder.squared_error(slots, positions, target) + (image[:, :1] * masks**2).mean()

    compiled = torch.compile(loss, fullgraph=True, backend="aot_eager", dynamic=dynamic)
    ours, theirs = (gradients(f(slots, positions, target), decoder) for f in (loss, compiled))
    torch.testing.assert_close(ours, theirs)


@pytest.mark.gpu
def test_a_cuda_graph_captures_the_error_and_its_gradients():
    decoder, slots, positions, target = problem("cuda")
    side = torch.cuda.Stream()
    side.wait_stream(torch.cuda.current_stream())
    with torch.cuda.stream(side):
        gradients(decoder.squared_error(slots, positions, target), decoder)
    with torch.cuda.graph(graph := torch.cuda.CUDAGraph(), stream=side):
        captured = gradients(decoder.squared_error(slots, positions, target), decoder)
    slots.normal_()
    graph.replay()
    expected = gradients(decoder.squared_error(slots, positions, target), decoder)
    torch.testing.assert_close(captured, expected)


def test_extreme_logits_give_hard_masks_and_a_nan_stays_in_its_item(wide_isa):
    decoder, slots, positions, _ = problem(items=3)
    decoder.layers[-1].weight.detach()[-1] *= 1e6
    slots[1, 0, 0] = torch.nan
    image, masks = decoder(slots, positions)
    assert image.isnan().all(dim=(1, 2)).tolist() == [False, True, False]
    assert (masks[::2].amax(dim=1) == 1).all()


@pytest.mark.parametrize("sizes", [{"items": 0}, {"slots": 0}, {"pixels": 0}])
def test_empty_dimensions(sizes):
    decoder, slots, positions, target = problem(**sizes)
    image, masks = decoder(slots, positions)
    assert image.equal(torch.zeros_like(target))
    assert masks.shape == (*slots.shape[:2], len(positions))


def test_a_wide_decoder_and_a_hooked_one_call_their_layers(monkeypatch):
    wide, *operands = problem(hidden_dim=_decoding.MAX_HIDDEN + 1)
    hooked, calls = problem()[0], []
    hooked.layers[0].register_forward_hook(lambda *_: calls.append(1))
    monkeypatch.delattr(_decoding, "_run")
    assert (wide.squared_error(*operands) + hooked.squared_error(*operands)).isfinite()
    assert calls == [1]


def test_only_the_twin_has_second_derivatives():
    decoder, slots, *rest = problem()
    slots.requires_grad_()
    torch.autograd.grad(twin_of(decoder).squared_error(slots, *rest), slots, create_graph=True)
    with pytest.raises(RuntimeError, match=r"no second derivative.*fused=False"):
        torch.autograd.grad(decoder.squared_error(slots, *rest), slots, create_graph=True)


@pytest.mark.parametrize(
    ("index", "bad", "words"),
    [
        (0, torch.zeros(2, 5), r"slots \[B, S, 5\], got \[2, 5\]"),
        (1, torch.zeros(2, 50), r"positions \[N, 2\], got \[2, 50\]"),
        (2, torch.zeros(2, 50, 3), r"a target \[2, 3, 50\], got \[2, 50, 3\]"),
        (2, torch.zeros(2, 3, 50, dtype=torch.uint8), "floating point, got torch.uint8"),
        (1, torch.zeros(50, 2, device="meta"), "positions on cpu, got meta"),
    ],
)
def test_bad_operands_are_named(index, bad, words):
    decoder, *operands = problem()
    operands[index] = bad
    with pytest.raises((ValueError, TypeError), match=words):
        decoder.squared_error(*operands)


def test_the_op_refuses_weights_of_another_size():
    with pytest.raises(ValueError, match="no kernel takes"):
        torch.ops.occrl._decode(*map(torch.zeros, [(2, 3, 8), 9, (4, 2)]), None, 3, 2, 0.0)
