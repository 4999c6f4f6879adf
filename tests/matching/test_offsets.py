import numpy as np
import pytest
import torch

from occrl.matching import match_offsets
from occrl.reference import double_matching as reference

each_method = pytest.mark.parametrize("method", ["hungarian", "lp", "exact"])


def scenes(shuffled, count=12, slots=5, moved=4):
    """Returns the latents and offsets, and the slots that each offset truly joins."""
    rng = np.random.default_rng(0)
    before, offsets = rng.random((count, slots, 3)), rng.uniform(-0.2, 0.2, (count, moved, 3))
    orders = rng.permuted(np.tile(np.arange(slots), (2, count, 1)), axis=-1)
    source, target = orders[0, :, :moved], orders[int(shuffled), :, :moved]
    after, scene = rng.random(before.shape), np.arange(count)[:, None]
    after[scene, target] = before[scene, source] + offsets
    return (before, after, offsets), (source, target)


@each_method
@pytest.mark.parametrize("convert", [np.asarray, np.ndarray.tolist, torch.from_numpy])
def test_recovers_the_true_slots(method, convert):
    latents, truth = scenes(shuffled=method != "hungarian")
    match = match_offsets(*map(convert, latents), method=method)
    assert all(torch.is_tensor(field) == (convert is torch.from_numpy) for field in match)
    np.testing.assert_array_equal([match.source.tolist(), match.target.tolist()], truth)
    np.testing.assert_allclose([match.cost.tolist(), match.lower_bound.tolist()], 0, atol=1e-20)


@pytest.mark.parametrize("method", ["hungarian", "exact"])
@pytest.mark.parametrize("convert", [np.asarray, torch.from_numpy])
def test_minimises_the_papers_cost_plus_the_extra(method, convert):
    rng = np.random.default_rng(1)
    before, after, offsets = rng.random((4, 2)), rng.random((4, 2)), rng.random((3, 2))
    extra, cost = rng.random(4), np.full((3, 4, 4), np.inf)
    for i, j, k in np.ndindex(cost.shape):
        if method == "exact" or j == k:
            cost[i, j, k] = np.sum((before[j] + offsets[i] - after[k]) ** 2) + extra[k]
    total, source, target = reference.double_matching(cost)
    match = match_offsets(convert(before), convert(after), offsets, method=method, extra_cost=extra)
    assert (tuple(match.source.tolist()), tuple(match.target.tolist())) == (source, target)
    assert match.cost.item() == match.lower_bound.item() == pytest.approx(total)


@each_method
def test_half_precision_does_not_overflow_and_carries_no_gradient(method):
    latents = [torch.from_numpy(x * 3000).half().requires_grad_() for x in scenes(True)[0]]
    match = match_offsets(*latents, method=method)
    assert match.cost.dtype == torch.float32
    assert not match.cost.requires_grad
    torch.testing.assert_close(match, match_offsets(*(x.float() for x in latents), method=method))


@each_method
def test_unsigned_latents_do_not_wrap(method):
    before, after, offsets = np.uint8([[0], [9]]), np.uint8([[200], [250]]), np.uint8([[100]])
    assert match_offsets(before, after, offsets, method=method).cost == (
        100**2 if method == "hungarian" else 91**2
    )


@each_method
@pytest.mark.parametrize("convert", [np.asarray, torch.from_numpy])
def test_diverged_latents(method, convert):
    latents, (source, _) = scenes(shuffled=False)
    latents[0][3] = np.nan
    latents = [convert(x) for x in latents]
    with pytest.raises(ValueError, match=r"invalid numeric entries \(problem 3\)"):
        match_offsets(*latents, method=method)
    match = match_offsets(*latents, method=method, on_invalid="avoid")
    source[3] = -1
    assert match.source.tolist() == source.tolist()
    assert match.cost[3] == np.inf


@each_method
def test_compiles_and_vmaps(method):
    def solve(before, after, offsets):
        return match_offsets(
            before, after, offsets, method=method, extra_cost=offsets.sum() * 0 + 1
        )

    latents = [torch.from_numpy(x) for x in scenes(shuffled=True)[0]]
    for transformed in (torch.vmap(solve), torch.compile(solve, fullgraph=True, backend="eager")):
        torch.testing.assert_close(transformed(*latents), solve(*latents))


@pytest.mark.parametrize(
    ("shapes", "method", "text"),
    [
        ([(3, 2), (3, 2), (2, 1)], "exact", "expected before"),
        ([(3, 2), (3, 2), (2,)], "exact", "expected before"),
        ([(3, 2), (3, 2), (4, 2)], "hungarian", "a slot of its own"),
        ([(3, 2), (4, 2), (2, 2)], "hungarian", "the same slots"),
        ([(3, 2), (3, 2), (2, 2)], "greedy", "method must be"),
    ],
)
def test_bad_arguments_are_explained(shapes, method, text):
    with pytest.raises(ValueError, match=text):
        match_offsets(*map(np.zeros, shapes), method=method)
