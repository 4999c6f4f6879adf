"""`DetrMatcher.padded`."""

import pytest
import torch

from occrl.detection import DetrMatcher
from occrl.matching.launching import core


def as_rows(pairs, queries):
    rows = torch.full((len(pairs), queries), -1)
    for row, (own_queries, targets) in zip(rows, pairs, strict=True):
        row[own_queries] = targets
    return rows


@pytest.mark.parametrize("groups", [1, 2])
@pytest.mark.parametrize("focal", [False, True])
def test_each_layer_is_matched_as_a_list_would_be(anywhere, batch, pad, focal, groups):
    counts, matcher = [3, 0, 25], DetrMatcher(focal=focal)
    layers = [batch(counts, device=anywhere, seed=seed)[0] for seed in range(4)]
    targets = batch(counts, device=anywhere)[1]
    stacked = {k: torch.stack([o[k] for o in layers]).unflatten(0, (2, 2)) for k in layers[0]}
    result = matcher.padded(*pad(stacked, targets), groups=groups)
    assert (result.shape, result.dtype) == ((2, 2, 3, 20), torch.int64)
    assert result.device == stacked["logits"].device
    expected = torch.stack([as_rows(matcher(o, targets, groups), 20) for o in layers])
    assert torch.equal(result.flatten(0, 1).cpu(), expected)


def test_counts_of_any_kind_are_clamped(anywhere, batch, pad):
    *arguments, counts = pad(*batch([4, 4, 4], device=anywhere))
    for given in [2, -5, 99], torch.tensor([2, -5, 99], dtype=torch.int16), counts.new([2, 0, 4]):
        matched = DetrMatcher().padded(*arguments, given) >= 0
        assert matched.sum(-1).tolist() == [2, 0, 4]


def test_what_is_invalid_is_left_out(anywhere, batch, pad):
    logits, boxes, labels, target_boxes, counts = pad(*batch([5, 5, 5], 6, device=anywhere))
    logits[0, 1] = target_boxes[1, 2] = torch.nan
    labels[2, 4] = 7
    result = DetrMatcher().padded(logits, boxes, labels, target_boxes, counts)
    assert result[0, 1] == -1
    found = [sorted(row[row >= 0].tolist()) for row in result]
    assert found == [[0, 1, 2, 3, 4], [0, 1, 3, 4], [0, 1, 2, 3]]


@pytest.mark.parametrize(("counts", "queries"), [([0, 0], 5), ([2], 0)])
def test_nothing_to_match(anywhere, batch, pad, counts, queries):
    result = DetrMatcher().padded(*pad(*batch(counts, queries, device=anywhere)))
    assert result.tolist() == [[-1] * queries] * len(counts)


def test_autocast_changes_nothing(anywhere, batch, pad):
    arguments = pad(*batch([20, 20], device=anywhere))
    with torch.autocast(anywhere.type, torch.bfloat16):
        result = DetrMatcher().padded(*arguments)
    assert torch.equal(result, DetrMatcher().padded(*arguments))


def test_the_cuda_kernels_do_the_work(device, batch, pad, monkeypatch):
    monkeypatch.delattr(core, "match_detections")
    outputs, targets = batch([3, 9], device=device)
    matcher = DetrMatcher()
    assert torch.equal(
        matcher.padded(*pad(outputs, targets)).cpu(), as_rows(matcher(outputs, targets), 20)
    )


def test_a_loss_compiles_into_one_graph(batch, pad):
    matcher = DetrMatcher(focal=True)

    def loss(logits, boxes, labels, target_boxes, counts):
        with torch.autocast("cpu", torch.bfloat16):
            own = matcher.padded(logits, boxes, labels, target_boxes, counts)
        wanted = target_boxes.gather(1, own.clamp(min=0)[..., None].expand(-1, -1, 4))
        return torch.where(own[..., None] >= 0, boxes - wanted, 0).square().sum()

    compiled = torch.compile(loss, fullgraph=True, backend="aot_eager")
    for counts in [3, 1], [2, 6, 4]:
        arguments = pad(*batch(counts))
        boxes = arguments[1].requires_grad_()
        ours, plain = (torch.autograd.grad(f(*arguments), boxes)[0] for f in (compiled, loss))
        assert ours.count_nonzero() == 4 * sum(counts)
        torch.testing.assert_close(ours, plain)


def test_the_op_is_well_formed(batch, pad):
    arguments = *pad(*batch([3, 1])), 1, 1.0, 5.0, 2.0, False, 0.25, 2.0
    assert set(torch.library.opcheck(torch.ops.occrl.detr_match, arguments).values()) == {"SUCCESS"}


def test_meta_tensors_give_the_shape(batch, pad):
    result = DetrMatcher().padded(*(tensor.to("meta") for tensor in pad(*batch([3, 1]))))
    assert (result.shape, result.device.type) == ((2, 20), "meta")


@pytest.mark.parametrize("position", range(5))
def test_shapes_must_agree(batch, pad, position):
    arguments = list(pad(*batch([3, 1])))
    arguments[position] = arguments[position][:1]
    with pytest.raises(ValueError, match=r"expected .* got \["):
        DetrMatcher().padded(*arguments)


@pytest.mark.gpu
@pytest.mark.filterwarnings("ignore:Synchronization debug mode")
@pytest.mark.parametrize("host_counts", [False, True])
def test_it_never_waits(batch, pad, host_counts):
    *arguments, counts = pad(*batch([3, 9], device="cuda"))
    arguments.append(counts.tolist() if host_counts else counts)
    DetrMatcher().padded(*arguments)
    torch.cuda.synchronize()
    torch.cuda._sleep(500_000_000)
    DetrMatcher().padded(*arguments)
    assert not torch.cuda.current_stream().query()


@pytest.mark.gpu
def test_a_graph_replays_on_new_values(batch, pad):
    arguments, matcher = pad(*batch([3, 9], device="cuda")), DetrMatcher()
    graph = torch.cuda.CUDAGraph()
    matcher.padded(*arguments)
    with torch.cuda.graph(graph):
        result = matcher.padded(*arguments)
    fresh = pad(*batch([9, 5], device="cuda", seed=1))
    for argument, values in zip(arguments, fresh, strict=True):
        argument.copy_(values)
    graph.replay()
    assert torch.equal(result, matcher.padded(*fresh))
