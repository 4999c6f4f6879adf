"""A step of slot attention against its objective, written out plainly, and its settings."""

import dataclasses
import itertools

import numpy as np
import pytest
import torch
from torch import nn

from occrl.attention import BroadcastDecoder, SlotAttention
from occrl.config import flatten, override
from occrl.data import load_pairs
from occrl.matching import match_offsets
from occrl.objects import SlotMethod
from occrl.objects.networks._finder import Slots
from occrl.objects.slots import _method
from occrl.runs import PRESETS, build

# No two weights are equal and none is 1, so a weight that is dropped or misplaced shows.
TINY = {
    "scene": {"objects": 2, "image_size": 16},
    "model": {"width": 8, "patch_channels": 4, "decoder_width": 4, "fit_background": True},
    "train": {"batch_size": 4},
    "loss": {
        "reconstruction_weight": 7.0,
        "foreground_weight": 0.6,
        "latent_weight": 0.4,
        "total_offset": 1.5,
        "robust_scale": 0.3,
        "slot_cue": 2.0,
        "pixel_stride": 2,
    },
}


def tiny(settings=(), preset="balls-seeded"):
    return build(preset, override(PRESETS[preset], flatten(TINY) | flatten(dict(settings))))


def draw(method, index=0):
    return method.draw(index, np.random.default_rng(0))


def take_step(method, batch):
    """Return the loss that the step would go down, and those that it logs."""
    asked = []
    logged = method.step(batch, lambda *update: asked.append(update))
    ((name, loss),) = asked
    assert name == "model"
    return loss, logged


def gradient(loss, module):
    parts = torch.autograd.grad(loss, list(module.parameters()), materialize_grads=True)
    return torch.cat([each.flatten() for each in parts])


def huber(residual, scale):
    squared = residual.square().sum(dim=-1)
    return 2 * scale**2 * ((1 + squared / scale**2).sqrt() - 1) if scale else squared


def cheapest_errors(before, after, offsets, cue, matcher):
    """Try every way to give one pair's offsets a slot in each frame."""
    orders = [list(each) for each in itertools.permutations(range(len(before)))]
    ways = list(itertools.product(orders, orders))
    if matcher == "hungarian":
        follows = torch.tensor(min(orders, key=lambda order: cue[:, order].trace()))
        ways = [(order, follows[order].tolist()) for order in orders]
    ways = torch.tensor(ways)[..., : len(offsets)]
    errors = before[ways[:, 0]] + offsets - after[ways[:, 1]]
    costs = errors.square().sum(dim=(1, 2))
    if matcher != "hungarian":
        costs = costs + cue[ways[:, 0], ways[:, 1]].sum(dim=1)
    return errors[costs.argmin()]


def plain_losses(method, drawn):
    network, config, pairs = method.module, method.config.loss, method.pairs.show(drawn)
    first, second = (network(x, drawn["noise"]) for x in (pairs.before, pairs.after))
    errors, entropies = [], []
    for slots, images in ((first, pairs.before), (second, pairs.after)):
        decoded, masks, wanted, background = (
            each[..., drawn["rows"], :][..., drawn["columns"]] if "rows" in drawn else each
            for each in (*network.decode(slots.vectors), network.level(images), network.background)
        )
        errors.append((network.gain * (decoded - wanted)).square().mean())
        contrast = (network.gain * (wanted - background)).square().sum(dim=1)
        plain = 1 / (1 + (contrast / 0.05) ** 2)
        mask = masks[:, -1]
        chances = plain * (mask + 1e-6).log() + (1 - plain) * (1 - mask + 1e-6).log()
        entropies.append(-chances.mean())
    offsets = pairs.offsets.sign() if config.sign_only else pairs.offsets / network.offset_unit
    if config.still_slots and config.matcher != "minimum":
        offsets = torch.cat([offsets, torch.zeros(4, 3 - offsets.shape[1], 2)], dim=1)
    cues = config.slot_cue * torch.cdist(first.footprints, second.footprints).square()
    each_pair = zip(first.latents, second.latents, offsets, cues, strict=True)
    matched = torch.stack([cheapest_errors(*pair, config.matcher) for pair in each_pair])
    total = offsets.sum(dim=1) - (second.latents - first.latents).sum(dim=1)
    latent = huber(matched, config.robust_scale).mean()
    latent = latent + config.total_offset * huber(total, config.robust_scale).mean() / 3
    return {"reconstruction": sum(errors) / 2, "foreground": sum(entropies) / 2, "latent": latent}


@pytest.mark.parametrize(
    "settings",
    [
        {},
        {"loss.slot_cue": 0.0, "loss.robust_scale": 0.0, "loss.pixel_stride": 1},
        {"loss.slot_cue": 50.0, "loss.still_slots": False, "loss.total_offset": 0.0},
        {"loss.matcher": "hungarian"},
        {"loss.matcher": "minimum", "scene.moved": 1, "loss.sign_only": True},
    ],
    ids=["exact", "squared", "led by the cue", "hungarian", "signs"],
)
def test_a_step_goes_down_the_weighted_sum_of_its_terms(settings):
    method = tiny(settings)
    method.module.gain.fill_(1.7)
    # Untrained latents are nearly alike, and every matching would then cost about the same.
    method.module.head[-1].weight.data *= 10
    batch = draw(method)
    # This tint is no part of what the slots must draw.
    batch.tensors["backgrounds"].mul_(0.9)
    (loss, logged), terms = take_step(method, batch), plain_losses(method, batch.tensors)
    total = 7 * terms["reconstruction"] + 0.6 * terms["foreground"] + 0.4 * terms["latent"]
    torch.testing.assert_close(logged, terms)
    torch.testing.assert_close(loss, total)
    ours, plain = gradient(loss, method.module), gradient(total, method.module)
    assert (ours - plain).norm() < 1e-4 * plain.norm()


def test_the_plain_preset_goes_down_the_two_printed_losses():
    small = {"scene": TINY["scene"], "train.batch_size": 4, "loss.latent_start": 0}
    method = build("balls-plain", override(PRESETS["balls-plain"], small))
    batch = draw(method)
    network, pairs, noise = method.module, method.pairs.show(batch.tensors), batch.tensors["noise"]
    first, second = (network(x, noise) for x in pairs[:2])
    pixels = [
        (network.decode(x.vectors)[0] - y) for x, y in zip((first, second), pairs[:2], strict=True)
    ]
    offsets = pairs.offsets / network.offset_unit
    match = match_offsets(first.latents, second.latents, offsets, method="lp")
    rows = torch.arange(4)[:, None]
    errors = first.latents[rows, match.source] + offsets - second.latents[rows, match.target]
    expected = 20 * torch.cat(pixels).square().mean() + 0.05 * errors.square().sum(dim=2).mean()
    torch.testing.assert_close(take_step(method, batch)[0], expected)


def test_a_step_of_balls_runs_on_both_fused_kernels(monkeypatch):
    method = build("balls", override(PRESETS["balls"], {"scene": TINY["scene"]}))
    monkeypatch.delattr(SlotAttention, "_bind_by_layers")
    monkeypatch.delattr(BroadcastDecoder, "_by_layers")
    assert take_step(method, draw(method))[0].isfinite()


@pytest.mark.parametrize("matcher", ["exact", "lp", "hungarian"])
def test_the_cue_follows_slots_that_come_in_another_order_in_the_second_frame(matcher):
    method = tiny({"loss.matcher": matcher, "loss.slot_cue": 50.0})
    drawn = draw(method).tensors
    usual = method.losses(drawn)["latent"]
    method.module.register_forward_hook(
        lambda _, __, slots: Slots(*(torch.cat([x[:4], x[4:].roll(1, dims=1)]) for x in slots))
    )
    torch.testing.assert_close(method.losses(drawn)["latent"], usual)


def test_the_latent_loss_is_logged_from_the_first_step_and_counts_from_its_start():
    method = tiny({"loss.latent_start": 3, "loss.foreground_weight": 0.0})
    for index, weight in ((0, 0), (2, 0), (3, 0.4), (4, 0.4)):
        loss, logged = take_step(method, draw(method, index))
        assert list(logged) == ["reconstruction", "latent"]
        torch.testing.assert_close(loss, 7 * logged["reconstruction"] + weight * logged["latent"])


def test_a_loss_of_your_own_is_added_as_it_is():
    plain = tiny()
    own = SlotMethod(plain.config, losses={"length": lambda slots, pairs: slots.vectors.norm()})
    (usual, _), (loss, logged) = (take_step(each, draw(each)) for each in (plain, own))
    torch.testing.assert_close(loss, usual + logged["length"])
    added = gradient(loss, own.module) - gradient(usual, plain.module)
    assert added.norm() > 0.01


def test_slots_start_from_standard_noise_and_every_pixel_has_its_turn():
    method, seen = tiny({"train.batch_size": 8, "loss.pixel_stride": 4}), torch.zeros(16, 16)
    batches = [method.draw(0, np.random.default_rng(seed)).tensors for seed in range(100)]
    for drawn in batches:
        seen[drawn["rows"][:, None], drawn["columns"]] += 1
    assert seen.sum() == 100 * 4 * 4
    assert seen.min() > 0
    noise = torch.stack([drawn["noise"] for drawn in batches])
    assert noise.shape == (100, 8, 3, 8)
    assert [noise.mean().item(), noise.std().item()] == pytest.approx([0, 1], abs=0.03)


def test_offsets_are_learned_in_units_of_their_typical_size():
    method = tiny({"train.batch_size": 200})
    offsets = method.pairs.show(draw(method).tensors).offsets
    typical = torch.stack([x[x != 0].square().mean().sqrt() for x in offsets.unbind(2)])
    torch.testing.assert_close(method.module.offset_unit, typical, rtol=0.2, atol=0)


def test_pairs_with_an_unknown_offset_are_not_trained_on(monkeypatch):
    def with_gaps(*arguments, **keywords):
        return dataclasses.replace(load_pairs(*arguments, **keywords), unknown=np.arange(30) % 2)

    monkeypatch.setattr(_method, "load_pairs", with_gaps)
    rng = np.random.default_rng(0)
    before, after = rng.integers(256, size=(2, 30, 16, 16, 3), dtype=np.uint8)
    data = {"before": before, "after": after, "offsets": rng.random((30, 2, 2))}
    method = build("pairs-slots", override(PRESETS["pairs-slots"], {"data.image_size": 16}), data)
    assert not draw(method).tensors["unknown"].any()


def test_the_curves_never_see_test_pairs_and_untrained_scores_are_those_before_training():
    method = tiny({"eval": {"scenes": 8, "validation_scenes": 8}})
    before, validation = method.evaluate(), method.validate()
    assert validation["mcc"] != before["mcc"] == before["untrained"]["mcc"]
    method.module.head[0].weight.data.neg_()
    after = method.evaluate()
    assert after["mcc"] != before["mcc"] == after["untrained"]["mcc"]


def test_one_optimiser_has_every_weight_at_the_chosen_rate():
    method = tiny({"train.learning_rate": 0.02})
    (group,) = method.optimizers()["model"].param_groups
    assert group["lr"] == 0.02
    assert set(group["params"]) == set(method.module.parameters())


def test_the_encoder_of_balls_learns_more_slowly_and_the_weighing_not_at_all():
    method = build("balls", PRESETS["balls"])
    usual, slow = method.optimizers()["model"].param_groups
    assert slow["lr"] < usual["lr"] == method.config.train.learning_rate
    assert set(slow["params"]) == set(method.module.encoder.parameters())
    attention = method.module.attention
    fixed = set(method.module.parameters()) - {*usual["params"], *slow["params"]}
    assert fixed == {attention.weigh.weight, *attention.norm_inputs.parameters()}


@pytest.mark.parametrize(("subtract_background", "reach"), [(True, 1.2), (False, 0.6)])
def test_bounded_colours_stop_just_beyond_black_and_white_and_masks_stay_free(
    subtract_background, reach
):
    def decode(bounded, colour):
        model = {"decoder": "convolutional", "bounded_colours": bounded, "fit_background": False}
        network = tiny({"model": model | {"subtract_background": subtract_background}}).module
        last = network.decoder.layers[-1]
        nn.init.zeros_(last.weight[:3])
        last.bias.data = torch.tensor([colour, colour, colour, 30])
        images, masks = network.decode(torch.linspace(-1, 1, 24).view(1, 3, 8))
        return images - (network.background if subtract_background else 0.5), masks

    for colour, limited in ((-50.0, -reach), (0.02, 0.02), (50.0, reach)):
        (free, free_masks), (bound, masks) = decode(False, colour), decode(True, colour)
        np.testing.assert_allclose(free.detach(), colour, rtol=1e-3)
        np.testing.assert_allclose(bound.detach(), limited, rtol=1e-3)
        torch.testing.assert_close(masks, free_masks)
