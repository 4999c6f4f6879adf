"""Each term of learned objectness on a small case, and how a step combines them."""

import math
from types import SimpleNamespace

import numpy as np
import pytest
import torch
from torch.distributions import StudentT

from occrl.config import override
from occrl.objects import ObjectEncoding
from occrl.objects.networks._geometry import position_basis
from occrl.objects.objectness import _losses as terms
from occrl.objects.objectness._following import follow
from occrl.objects.objectness._network import Candidates, positional_share, with_background
from occrl.objects.objectness._unet import CELL
from occrl.runs import PRESETS, build

# No two weights are equal and none is 1, so a weight that is dropped or misplaced shows.
TINY = {
    "data.image_size": 16,
    "model": {"width": 8, "patch_channels": 2, "decoder_width": 4},
    "train": {"batch_size": 4},
    "loss": {
        "reconstruction_weight": 7.0,
        "foreground_weight": 0.6,
        "latent_weight": 0.4,
        "latent_start": 2,
        "total_offset": 1.5,
        "robust_scale": 0.2,
        "pixel_stride": 2,
    },
}


def candidates(**fields):
    return Candidates(**dict.fromkeys(Candidates._fields) | fields)


def randn(*shape):
    return torch.randn(shape, generator=torch.Generator().manual_seed(0))


def assert_same(loss, plain, inputs):
    """They have one value, and one gradient."""
    torch.testing.assert_close(loss, plain)
    ours, theirs = (
        torch.cat([x.flatten() for x in torch.autograd.grad(y, inputs, materialize_grads=True)])
        for y in (loss, plain)
    )
    assert (ours - theirs).norm() < 1e-4 * theirs.norm()


def test_the_matte_loss_is_the_likelihood_of_what_changed_and_what_did_not():
    (logits, other), (change, comparison) = randn(2, 2, 2, 5, 5) - 1
    logits, compared = logits.clone().requires_grad_(), comparison < 0
    changed, p, q = (change > -0.5) & compared, logits.sigmoid(), other.sigmoid()
    filled = (p + q).detach().mean(dim=(1, 2), keepdim=True)
    in_some = 1 - (1 - p) * (1 - q)
    in_both_or_none = 0.75 * (1 - filled**2) * p * q + (1 - p) * (1 - q)
    surprise = -(torch.where(changed, 2 * in_some.log(), in_both_or_none.log()) * compared).mean()
    plain = surprise / (changed.float().mean() + 0.01)
    assert_same(terms.matte_loss(logits, other, changed, compared), plain, [logits])


def test_a_changed_cell_counts_less_where_the_other_frame_shows_an_object_or_nothing():
    other = torch.tensor([-30.0, 30]).view(2, 1, 1).expand(2, CELL, 3 * CELL)
    changed, compared = ((torch.arange(3 * CELL) < n * CELL).expand(2, CELL, -1) for n in (1, 2))
    expected = torch.tensor([[1, 0, 0.5], [0.25, 0, 0.5]])
    torch.testing.assert_close(terms.moved_cells(other, changed, compared), expected)


def test_each_changed_objects_votes_are_pulled_together_and_its_radius_is_measured():
    cells = position_basis(8)[:2].flatten(1)
    objects = [(cells < -0.5).all(dim=0), (cells > 0).all(dim=0)]
    votes = (0.75 * cells.sign() + 0.03 * randn(2, 2, 64)).requires_grad_()
    logits = torch.zeros(2, 8 * CELL, 8 * CELL, requires_grad=True)
    moved, rows = sum(objects).float().expand(2, -1), torch.tensor([[True, True, False]])
    found = candidates(votes=votes, logits=logits)
    loss, radius = terms.vote_loss(found, moved, rows, cells, torch.tensor(0.2))

    def scatter(points):
        return (points - points.mean(dim=-1, keepdim=True)).square().sum(dim=-2)

    distances = torch.cat([scatter(votes[..., each]) for each in objects], dim=1)
    # Forty cells weigh a quarter each, and a thousandth keeps the sum from zero.
    plain = (distances / (0.3 * 0.2) ** 2).log1p().sum() / 4 / (10 + 1e-3)
    assert_same(loss, plain, [votes, logits])
    small, large = (scatter(cells[:, each]).mean().sqrt().item() for each in objects)
    assert radius.item() == pytest.approx(small ** (4 / 20) * large ** (16 / 20), rel=0.01)


@pytest.mark.parametrize(
    ("matcher", "cue", "spread", "targets"),
    [
        ("exact", 0, 1, [3, 1]),
        ("lp", 0, 1, [3, 1]),
        ("exact", 100, 1, [1, 3]),
        ("exact", 100, 0.01, [3, 1]),
        ("hungarian", 0.01, 1, [1, 3]),
    ],
)
def test_offsets_go_to_the_changed_slots_by_their_latents_or_while_unsure_by_place(
    matcher, cue, spread, targets
):
    # Slots 0 and 2 fit the offsets best, but one is large and still, and the other is absent.
    found = candidates(
        attention=torch.eye(4).expand(2, 4, 4),
        presence=torch.tensor([9.0, 0, -9, 1]).expand(2, 4),
        sizes=torch.tensor([1e4, 1, 1, 1]).expand(2, 4),
        latents=torch.tensor([[9.0, 0, 20, 1], [14, 0.1, 19, 5.1]])[..., None],
        centres=torch.tensor([0.0, -0.5, 0, 0.5]).view(1, 4, 1).expand(2, 4, 2),
        spreads=torch.full((2, 4, 1), float(spread)),
    )
    moved, rows = torch.tensor([0.0, 1, 1, 1]).expand(2, 4), torch.ones(1, 2, dtype=torch.bool)
    offsets = torch.tensor([[[5.0], [-1.0]]])
    assignment = terms.assign(found, moved, offsets, rows, rows, matcher, cue)
    sources = [1, 3] if targets == [3, 1] else [3, 1]
    assert assignment.slots.tolist() == [sources, [3, 1]]
    torch.testing.assert_close(assignment.changed, moved)


@pytest.mark.parametrize("matcher", ["exact", "hungarian"])
def test_the_cue_pairs_each_slot_with_the_one_at_its_place_in_the_second_frame(matcher):
    places = torch.tensor([[-0.5, 0, 0.5], [0.5, -0.5, 0]])
    found = candidates(
        attention=torch.eye(3).expand(2, 3, 3),
        presence=torch.tensor([3.0, 2, 1]).expand(2, 3),
        sizes=torch.ones(2, 3),
        latents=torch.zeros(2, 3, 1),
        centres=places[..., None].expand(2, 3, 2),
        spreads=torch.ones(2, 3, 1),
    )
    rows, offsets = torch.ones(1, 3, dtype=torch.bool), torch.ones(1, 3, 1)
    slots = terms.assign(found, torch.ones(2, 3), offsets, rows, rows, matcher, 5).slots
    assert sorted(slots.T.tolist()) == [[0, 1], [1, 2], [2, 0]]


@pytest.mark.parametrize("second_is_real", [False, True])
def test_an_unknown_offset_takes_what_is_left_and_padding_only_the_least_likely(second_is_real):
    # Slot 0 is the likelier. Slot 1 fits the known offset a little better, and a zero far better.
    found = candidates(
        attention=torch.eye(2).expand(2, 2, 2),
        presence=torch.tensor([2.0, 1]).expand(2, 2),
        sizes=torch.ones(2, 2),
        latents=torch.tensor([[0.0, 50], [3, 51.5]])[..., None],
        centres=torch.zeros(2, 2, 2),
        spreads=torch.ones(2, 2, 1),
    )
    rows, known = torch.tensor([[[True, second_is_real]], [[True, False]]])
    offsets = torch.tensor([[[2.0], [0]]])
    assignment = terms.assign(found, torch.ones(2, 2), offsets, rows, known, "exact", 0)
    assert assignment.slots.tolist() == 2 * [[1, 0] if second_is_real else [0, 1]]


def test_a_slot_with_an_offset_is_present_and_another_is_absent_as_far_as_it_changed():
    presence, changed = randn(2, 5).requires_grad_(), torch.tensor([1, 1, 0.5, 0, 1]).expand(2, 5)
    found = candidates(presence=presence, sizes=torch.tensor([1, 1, 1, 1, 0.001]).expand(2, 5))
    # Slot 0 has an offset, 1 an unknown one, 2 a row of padding, and 4 an offset but no pixels.
    assignment = terms.Assignment(torch.tensor([0, 4, 1, 2]).expand(2, 4), changed)
    rows, known = torch.tensor([[[1, 1, 1, 0]], [[1, 1, 0, 0]]]).bool()
    absent = (1 - presence.sigmoid()).log() * (changed + 0.02)
    plain = -(presence[:, 0].sigmoid().log().sum() + absent[:, 2:].sum()) / 4
    assert_same(terms.presence_loss(found, assignment, rows, known), plain, [presence])


def test_a_propertys_changes_weigh_as_much_as_its_rests_however_few_they_are():
    offsets = torch.zeros(200, 2, 4)
    # The second row is padding. A table's jitter is no change.
    offsets[:, 0, 0], offsets[:, 0, 2] = 1000, 1e-4
    offsets[:40, 0, 1], offsets[:20, 0, 2], offsets[0, 0, 3] = -3, 0.01, 1
    weights = terms.Balance(offsets)(offsets)[:, 0]
    assert weights[0].tolist() == pytest.approx([1, 2.5, 5, 100])
    assert weights[-1].tolist() == pytest.approx([1, 0.5 / 0.8, 0.5 / 0.9, 0.5 / 0.995])


def test_errors_are_students_and_each_property_weighs_as_its_typical_spread():
    errors, spreads = randn(3, 2, 2).requires_grad_(), randn(6, 2, 2).exp().requires_grad_()
    known, balance = (
        torch.tensor([[True, True], [True, False], [False, False]]),
        errors.detach().abs(),
    )
    scale = torch.hypot(*spreads.chunk(2))[known]
    surprise = StudentT(4).log_prob(torch.zeros(())) - StudentT(4, 0, scale).log_prob(errors[known])
    typical = scale.detach().prod(dim=0) ** (1 / 3)
    plain = (balance[known] * surprise).mean(dim=0) @ typical / typical.sum()
    assert_same(terms.spread_loss(errors, spreads, balance, known), plain, [errors, spreads])


def test_a_property_is_positional_as_far_as_the_moves_explain_its_offsets():
    here, moves, other = randn(3, 4000, 1, 2)
    offsets = torch.cat([moves @ torch.tensor([[2.0], [-1]]), other[..., :1], moves + other], dim=2)
    known = torch.arange(4000)[:, None] % 4 > 0
    offsets[~known] = 50
    centres, slots = torch.cat([here, here + moves]), torch.zeros(8000, 1).long()
    moments = terms.change_moments(centres, slots, offsets, known)
    assert (moments[:2, 2] / 3000).tolist() == pytest.approx([2, -1], abs=0.15)
    assert positional_share(moments).tolist() == pytest.approx([1, 0, 0.5, 0.5], abs=0.04)


def test_the_anchor_holds_a_centre_to_its_centroid_and_positional_corrections_to_zero():
    centres = torch.tensor([[[9.0, 9.0], [0.8, 0.4]]], requires_grad=True)
    corrections = torch.tensor([[[9.0, 9.0, 9.0], [2.0, 3.0, 4.0]]], requires_grad=True)
    cells = torch.tensor([[0.0, 1.0], [0.0, 0.0]])
    found = candidates(
        centres=centres, corrections=corrections, attention=torch.ones(1, 2, 2), votes=cells[None]
    )
    positional = torch.tensor([1, 0.5, 0])
    loss = terms.anchor_loss(found, torch.tensor([[1]]), cells, torch.tensor(0.25), positional)
    expected = math.log(1 + (0.5 / 0.25) ** 2) + (math.log(1 + 2**2) + math.log(1 + 3**2) / 4) / 3
    assert loss.item() == pytest.approx(expected, rel=1e-4)
    pulls = torch.autograd.grad(loss, [centres, corrections])
    assert [each.sign().tolist() for each in pulls] == [[[[0, 0], [1, 1]]], [[[0] * 3, [1, 1, 0]]]]


def test_only_a_property_that_is_no_position_is_kept_from_following_the_centre():
    placement = torch.tensor([[3.0, 1, 2], [4, 2, 0]])
    loss = terms.placement_loss(placement, torch.tensor([1, 0, 0.5]))
    assert loss.item() == pytest.approx((math.log(6) + math.log(5) / 16) / 3)


def tiny(settings=()):
    """Two squares move in each pair, by the offsets' pixels."""
    rng, frames = np.random.default_rng(0), np.full((2, 30, 16, 16, 3), 100, np.uint8)
    places = rng.integers(12, size=(2, 30, 2, 2))
    for frame, pair, square in np.ndindex(2, 30, 2):
        x, y = places[frame, pair, square]
        frames[frame, pair, y : y + 4, x : x + 4, square] = 200
    data = {"before": frames[0], "after": frames[1], "offsets": places[1] - places[0] + 0.0}
    return build("pairs", override(override(PRESETS["pairs"], TINY), dict(settings)), data)


def test_a_speck_apart_from_an_object_is_not_in_its_mask():
    network, logits = tiny().module, torch.full((1, 16, 16), -9.0)
    logits[0, 2:8, 2:8] = logits[0, 12, 12] = 9
    found = candidates(logits=logits, votes=torch.zeros(1, 2, 64))
    for drops, area in ((True, 36), (False, 37)):
        network.drops_strays.fill_(drops)
        masks = network._masks(found, torch.zeros(1, 1, 2), torch.ones(1, 1))
        assert (masks[0] > 0.5).sum(dim=(1, 2)).tolist() == [area, 256 - area]


def test_known_offsets_come_first_then_unknown_ones_and_then_padding():
    offsets = torch.tensor([[[0.0, 0], [0, 2], [0, 0], [3, 0]]]).repeat(2, 1, 1)
    frames = torch.zeros(2, 2, 16, 16, 3)
    pairs = {"frames": frames, "offsets": offsets, "unknown": torch.tensor([0, 1])}
    ready = tiny().prepare(pairs, np.random.default_rng(0))
    assert ready["offsets"].tolist() == 2 * [[[0, 2], [3, 0], [0, 0], [0, 0]]]
    assert ready["known"].tolist() == [[1, 1, 0, 0], [1, 1, 0, 0]]
    assert ready["real"].tolist() == [[1, 1, 0, 0], [1, 1, 1, 0]]


def plain_step(method, drawn, left_out):
    """Return the terms, and this batch's running means. The camera moves a pixel to the left."""
    network, config, pairs = method.module, method.config.loss, method.pairs.show(drawn)
    images, rows, known = torch.cat([pairs.before, pairs.after]), drawn["real"], drawn["known"]
    maps, changed = network.look(images), (pairs.before != pairs.after).any(dim=1).repeat(2, 1, 1)
    first, second = maps.logits.detach().chunk(2)
    other = torch.cat([second[..., [*range(1, 16), 15]], first[..., [0, *range(15)]]])
    moved = terms.moved_cells(other, changed, drawn["compared"])
    found = network.candidates(images, maps, 2 + 4, moved + 0.1)
    shift = torch.tensor([[2 / 16, 0], [0, 0]]).repeat_interleave(4, dim=0)[:, None]
    latents = found.latents + left_out * shift @ network.linear * (4 * network.log_gain).exp()
    carried = found._replace(centres=found.centres + shift, latents=latents)
    offsets = pairs.offsets.sign() if config.sign_only else pairs.offsets / network.offset_unit
    assignment = terms.assign(carried, moved, offsets, rows, known, config.matcher, config.slot_cue)
    chosen = torch.arange(8)[:, None], assignment.slots

    before, after = latents[chosen].chunk(2)
    errors, sure = offsets - (after - before), known & drawn["aligned"][:, None]
    used, weights = sure if left_out else known, method.balance(pairs.offsets)
    totals = [
        0.4 * ((errors[i, used[i]].sum(dim=0).square() + 0.2**2).sqrt() - 0.2).sum() / used[i].sum()
        for i in range(4)
        if torch.equal(rows[i], used[i])
    ]
    latent = terms.spread_loss(errors, found.spreads[chosen], weights, used)
    latent = latent + 1.5 * sum(totals) / len(totals)

    matte = maps.logits.detach().sigmoid()[:, None]
    wanted = matte * images + (1 - matte) * network.background
    pixels = network.gain * (network.decode(with_background(found.vectors))[0] - wanted)
    cells, radius = position_basis(16 // CELL)[:2].flatten(1), network.radius.clone()
    votes, measured = terms.vote_loss(found, moved, rows, cells, radius)
    positional = positional_share(network.scene_moments if left_out else network.moments)
    anchors = terms.anchor_loss(found, assignment.slots, cells, radius, positional)
    anchors = anchors + terms.placement_loss(network.placement, positional)
    losses = {
        "reconstruction": pixels[..., drawn["rows"], :][..., drawn["columns"]].square().mean(),
        "latent": latent,
        "foreground": terms.matte_loss(maps.logits, other, changed, drawn["compared"]),
        "votes": votes,
        "presence": terms.presence_loss(found, assignment, rows, known),
        "anchor": anchors[torch.cat([known, known])].mean(),
    }
    moments = {
        name: terms.change_moments(each.centres, assignment.slots, offsets, sure)
        for name, each in {"moments": found, "scene_moments": carried}.items()
    }
    return losses, {"radius": measured, **moments}


@pytest.mark.parametrize(
    ("index", "settings", "left_out"),
    [
        (1, {}, False),
        (2, {"loss.slot_cue": 0.0}, False),
        (2, {}, True),
        (2, {"loss.sign_only": True, "loss.matcher": "hungarian"}, False),
    ],
    ids=["before the latent loss", "with it", "offsets leave out the camera", "signs"],
)
def test_a_step_goes_down_the_weighted_sum_and_then_moves_its_running_means(
    index, settings, left_out
):
    method, asked = tiny(settings), []
    network, batch = method.module, method.draw(index, np.random.default_rng(0))
    drawn = batch.tensors
    # The first pair has an unknown offset, the second a row of padding, and the last is unaligned.
    drawn["known"][:2, 1] = drawn["real"][1, 1] = drawn["aligned"][3] = False
    drawn["offsets"][:2, 1], drawn["compared"][:, 0, 0] = 0, drawn["changed"][:, 0, 0]
    drawn["warps"][:4, 0, 2], drawn["warps"][4:, 0, 2] = 2 / 16, -2 / 16
    closer, looser = (randn(4, 4) @ randn(4, 4).T + each * torch.eye(4) for each in (0, 1))
    network.moments.copy_(looser if left_out else closer)
    network.scene_moments.copy_(closer if left_out else looser)
    network.head[-1].weight.data *= 100
    plain, means = plain_step(method, drawn, left_out)
    means = {name: 0.98 * network.get_buffer(name) + 0.02 * each for name, each in means.items()}
    weights = {"reconstruction": 7, "foreground": 2 * 0.6, "latent": 0.4 * (index >= 2)}
    weights |= {"votes": 0.5, "presence": 0.3, "anchor": 0.3}
    total = sum(weight * plain[name] for name, weight in weights.items())

    def update(name, loss):
        asked.append(name)
        assert_same(loss, total, list(network.parameters()))

    torch.testing.assert_close(method.step(batch, update), plain)
    assert asked == ["model"]
    torch.testing.assert_close({name: network.get_buffer(name) for name in means}, means)


def test_the_test_losses_are_means_over_the_pairs_and_scoring_changes_no_state():
    method = tiny({"data.test_fraction": 0.2})
    before = {name: each.clone() for name, each in method.module.state_dict().items()}
    measure, data = method.losses, method.pairs.data
    method.losses = lambda drawn: measure(drawn) | {"level": drawn["frames"].float().mean()}
    assert len(data.test) % 4
    level = np.mean(data.frames(data.test))
    assert method.evaluate()["losses"]["level"] == pytest.approx(level, rel=1e-5)
    torch.testing.assert_close(method.module.state_dict(), before, rtol=0, atol=0)


@pytest.mark.parametrize(("objects", "slots"), [(0, 3), (5, 6)])
def test_slots_are_added_until_the_objects_and_the_background_have_one_each(objects, slots):
    method = tiny()
    method.model.find = lambda x: [SimpleNamespace(is_object=np.ones((len(x), objects), bool))]
    method._count_objects(10)
    assert method.module.num_slots == slots


@pytest.mark.parametrize("objects", [20, 50])
def test_exact_latents_follow_their_offsets_however_many_objects_there_are(objects):
    model, rng = tiny().model, np.random.default_rng(0)
    places, moves = rng.uniform(0, 128, (2, objects, 2)), rng.normal(0, 2, (2, objects, 2))
    first, second = (
        ObjectEncoding(x, None, x[..., 0] < 999, rng.random((2, objects)), x, x, x)
        for x in (places, places + moves)
    )
    model.find = lambda _: [second]
    followed = follow(model, SimpleNamespace(after=None, offsets=moves[:, :20]), first)
    np.testing.assert_allclose(followed.changes, moves[:, :20], atol=1e-6)


def test_spreads_are_calibrated_afresh_and_without_the_test_pairs():
    method = tiny()
    method.finalise()
    scale = method.module.spread_scale.clone()
    method.module.spread_scale.mul_(5)
    method.pairs.data.offsets[method.pairs.data.test] *= 9
    method.finalise()
    torch.testing.assert_close(method.module.spread_scale, scale)
