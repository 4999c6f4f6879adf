"""Each step against its objective, written out plainly: the values, and every gradient."""

import dataclasses
import itertools

import numpy as np
import pytest
import torch
from torch import nn
from torch.distributions import Normal, kl_divergence

from occrl.config import override
from occrl.runs import PRESETS, build

COUNT = 6
TINY = {
    "data": {"kind": "groups", "image_size": 8, "hold_out": "images"},
    "model": {"varying": 3, "common": 2, "width": 4, "discriminator_width": 2},
    "train": {"batch_size": COUNT},
}
# No two weights are equal and none is 1, so a weight that is dropped or misplaced shows.
ADVERSARIAL = {"loss.scale": 3.0, "loss.adversarial_weight": 0.6}
SZABO = ADVERSARIAL | {"loss.varying_noise": 0.4, "loss.varying_penalty": 0.2}


def pictures():
    """Four groups, which the top left pixel tells. All end in a white and a black row."""
    groups = np.arange(48) % 4
    images = np.random.default_rng(0).integers(256, size=(48, 8, 8, 3), dtype=np.uint8)
    images[:, 0, 0], images[:, 6], images[:, 7] = groups[:, None], 255, 0
    return {"images": images, "groups": groups}


def tiny(preset, settings=()):
    config = override(override(PRESETS[preset], TINY), dict(settings))
    return build(preset, config, pictures())


def draw(method, index=0):
    return method.draw(index, np.random.default_rng(0))


def floats(batch, *names):
    return [batch.tensors[name].permute(0, 3, 1, 2) / 255 for name in names]


def squares(values):
    """|x|², averaged over the batch."""
    return values.square().flatten(1).sum(dim=1).mean()


def log_real(logits):
    return logits.sigmoid().log().mean()


def log_fake(logits):
    return (1 - logits.sigmoid()).log().mean()


def fooling(logits, non_saturating):
    return -log_real(logits) if non_saturating else log_fake(logits)


def judged(images):
    """The discriminator's gradient reaches no pixel that is black or white."""
    inside = (images > 0) & (images < 1)
    assert [images.min(), images.max()] == [0, 1]
    return inside * images + ~inside * images.detach()


def gradient(loss, module):
    parts = torch.autograd.grad(
        loss, list(module.parameters()), retain_graph=True, materialize_grads=True
    )
    return torch.cat([each.flatten() for each in parts])


def check_step(method, batch, updates, logged):
    """The step asks for these updates in this order, with these gradients, and logs these."""
    asked = []
    losses = method.step(batch, lambda *update: asked.append(update))
    assert [name for name, _ in asked] == list(updates)
    for name, loss in asked:
        torch.testing.assert_close(loss, updates[name])
        ours, plain = (gradient(each, method.module[name]) for each in (loss, updates[name]))
        assert (ours - plain).norm() < 1e-4 * plain.norm()
    torch.testing.assert_close(losses, logged)


def autoencoding(method, batch):
    """Equation 6 with the noise and the penalty; also the term alone, and equation 7's fakes."""
    network, (x1, x2) = method.model.module, floats(batch, "first", "second")
    (v1, c1), (v2, c2) = network.encode(x1), network.encode(x2)
    n1, n2 = 0.4 * batch.tensors["noise"].view(2, COUNT, 3)
    swap = squares(x1 - network.decode(v1 + n1, c2)) + squares(x2 - network.decode(v2 + n2, c1))
    v3 = (v2 + n2)[torch.arange(COUNT) - 1]
    return swap + 3 * 0.2 * (squares(v1) + squares(v2)), swap, judged(network.decode(v3, c1))


def own_group_loss(critic, first, second, groups):
    """-log of the chance that each second image picks a first one of its own group."""
    odds = (critic.embed(second)[1] @ critic.embed(first)[1].T).exp()
    return -((odds * (groups[:, None] == groups)).sum(dim=1) / odds.sum(dim=1)).log().mean()


@pytest.mark.parametrize("non_saturating", [False, True])
@pytest.mark.parametrize("noise", [0.0, 0.3])
def test_a_step_with_the_stacked_discriminator_is_equation_8(non_saturating, noise):
    loss = {"non_saturating": non_saturating, "discriminator_noise": noise}
    method = tiny("digits", SZABO | {"model.discriminator": "stacked", "loss": loss})
    batch, critic = draw(method), method.critic
    total, swap, fake = autoencoding(method, batch)
    shown = torch.stack([*floats(batch, "first", "second"), fake])
    x1, x2, fake = shown + noise * batch.tensors["pixel_noise"].movedim(-1, 2) if noise else shown
    equation_7 = log_real(critic(x1, x2)) + log_fake(critic(x1, fake))
    generator = fooling(critic(x1, fake), non_saturating)
    updates = {"discriminator": -equation_7, "autoencoder": total + 3 * 0.6 * generator}
    logged = {"swap": swap, "discriminator": -equation_7, "generator": generator}
    check_step(method, batch, updates, logged)


@pytest.mark.parametrize("non_saturating", [False, True])
def test_the_matching_discriminator_adds_a_choice_of_group_for_both_players(non_saturating):
    method = tiny("digits", SZABO | {"loss.non_saturating": non_saturating})
    batch, critic = draw(method), method.critic
    total, swap, fake = autoencoding(method, batch)
    (x1, x2), groups = floats(batch, "first", "second"), batch.tensors["groups"]
    equation_7 = log_real(critic(x1, x2)) + log_fake(critic(x1, fake))
    discriminator = own_group_loss(critic, x1, x2, groups) - equation_7
    generator = fooling(critic(x1, fake), non_saturating) + own_group_loss(critic, x1, fake, groups)
    updates = {"discriminator": discriminator, "autoencoder": total + 3 * 0.6 * generator}
    logged = {"swap": swap, "discriminator": discriminator, "generator": generator}
    check_step(method, batch, updates, logged)


def mismatched(logits_of, groups):
    """-log(1 - Dsc), over every way to give a real image another group's partner or label."""
    return -log_fake(logits_of(*torch.nonzero(groups[:, None] != groups).T))


@pytest.mark.parametrize("networks", ["dcgan", "modulated"])
def test_a_step_with_the_siamese_discriminator_is_equation_8(networks):
    model = {"discriminator": "siamese", "networks": networks, "discriminator_halvings": 1}
    method = tiny("digits", SZABO | {"model": model, "loss.mismatched_weight": 1.5})
    batch, critic = draw(method), method.critic
    total, swap, fake = autoencoding(method, batch)
    (x1, x2), groups = floats(batch, "first", "second"), batch.tensors["groups"]
    equation_7 = log_real(critic(x1, x2)) + log_fake(critic(x1, fake))
    discriminator = 1.5 * mismatched(lambda i, j: critic(x1[i], x2[j]), groups) - equation_7
    generator = -log_real(critic(x1, fake))
    updates = {"discriminator": discriminator, "autoencoder": total + 3 * 0.6 * generator}
    logged = {"swap": swap, "discriminator": discriminator, "generator": generator}
    check_step(method, batch, updates, logged)


def test_the_leak_penalty_adds_the_covariance_of_a_pairs_varying_features():
    method = tiny("digits", SZABO | {"loss.adversarial_weight": 0, "loss.leak_penalty": 7.0})
    batch = draw(method)
    total, swap, _ = autoencoding(method, batch)
    v1, v2 = (method.model.module.encode(x).varying for x in floats(batch, "first", "second"))
    covariance = sum(torch.stack(pair).cov()[0, 1] for pair in zip(v1.T, v2.T, strict=True))
    check_step(method, batch, {"autoencoder": total + 3 * 7 * covariance}, {"swap": swap})


def test_a_target_is_redrawn_from_its_counterparts_varying_and_its_partners_common_feature():
    loss = {"loss.adversarial_weight": 0, "loss.counterparts": 5, "loss.counterparts_every": 2}
    method = tiny("digits", SZABO | loss)
    batch, network = draw(method, 6), method.model.module
    total, swap, _ = autoencoding(method, batch)
    targets, counterparts, partners = floats(batch, "targets", "counterparts", "partners")
    assert (targets[:, 0, 0, 0] == partners[:, 0, 0, 0]).all()
    assert (targets[:, 0, 0, 0] != counterparts[:, 0, 0, 0]).all()
    assert not torch.equal(targets, partners)
    varying, common = network.encode(counterparts).varying, network.encode(partners).common
    noisy = varying + 0.4 * batch.tensors["counterpart_noise"]
    error = squares(targets - network.decode(noisy, common))
    updates = {"autoencoder": total + error + 3 * 0.2 * squares(varying)}
    check_step(method, batch, updates, {"swap": swap, "counterpart": error})


def test_counterparts_start_after_three_stretches_and_are_matched_again_after_each():
    method = tiny("digits", {"loss.counterparts": 2, "loss.counterparts_every": 3})
    matched, used = [], []
    for index in range(14):
        method.counterparts.refresh = lambda *_, index=index: matched.append(index)
        if "counterpart" in method.step(draw(method, index), lambda name, loss: None):
            used.append(index)
    assert (matched, used) == ([9, 12], [9, 10, 11, 12, 13])


def test_each_matching_is_new_is_the_same_in_every_process_and_is_in_the_checkpoint():
    settings = {"loss.counterparts": 4, "loss.counterparts_every": 3}
    method, pools = tiny("digits", settings), []
    for index, process in ((9, 0), (9, 1), (12, 0)):
        method.draw(index, np.random.default_rng(process))
        pools.append(method.counterparts.rows.tolist())
    assert pools[0] == pools[1] != pools[2]
    resumed = tiny("digits", settings)
    resumed.module.load_state_dict(method.module.state_dict())
    torch.testing.assert_close(draw(resumed, 13).tensors, draw(method, 13).tensors)


def test_the_baselines_discriminator_can_learn_which_image_is_of_which_group():
    critic, groups = tiny("digits-mathieu").critic, torch.arange(4)
    images = torch.from_numpy(pictures()["images"][:4]).movedim(-1, 1) / 255
    optimizer = torch.optim.Adam(critic.parameters(), 0.01)
    for _ in range(20):
        own, other = critic(groups, images), critic(groups.roll(1), images)
        optimizer.zero_grad()
        (nn.functional.softplus(-own) + nn.functional.softplus(other)).sum().backward()
        optimizer.step()
    assert own.min() > 1 > -1 > other.max()


@pytest.mark.parametrize(("weight", "non_saturating"), [(0.6, False), (0.6, True), (0, True)])
def test_the_baseline_is_a_swapping_vae_against_a_discriminator_of_groups(weight, non_saturating):
    loss = {"kl_weight": 2.5, "adversarial_weight": weight, "non_saturating": non_saturating}
    loss |= {"scale": 3.0, "mismatched_weight": 1.5, "discriminator_noise": 0.3}
    method = tiny("digits-mathieu", {"loss": loss})
    batch, network, critic = draw(method), method.model.module, method.critic
    (x1, x2), groups = floats(batch, "first", "second"), batch.tensors["groups"]
    mean, c1, log_variance = network.encoder(x1).split([3, 2, 3], dim=1)
    posterior = Normal(mean, log_variance.exp().sqrt())
    v1, c2 = mean + posterior.stddev * batch.tensors["noise"], network.encode(x2).common
    swap = squares(x1 - network.decode(v1, c1)) + squares(x1 - network.decode(v1, c2))
    divergence = kl_divergence(posterior, Normal(0, 1)).sum(dim=1).mean()
    total, logged = swap + 2.5 * divergence, {"swap": swap, "divergence": divergence}
    updates = {"autoencoder": total}
    if weight:
        foreign = v1[torch.arange(COUNT) - 1], batch.tensors["prior"]
        shown = torch.stack([x2, *(judged(network.decode(v, c1)) for v in foreign)])
        real, *drawn = shown + 0.3 * batch.tensors["pixel_noise"].movedim(-1, 2)
        fakes = torch.cat([critic(groups, each) for each in drawn])
        discriminator = -log_real(critic(groups, real)) - log_fake(fakes)
        discriminator += 1.5 * mismatched(lambda i, j: critic(groups[i], real[j]), groups)
        generator = fooling(fakes, non_saturating)
        updates = {"discriminator": discriminator, "autoencoder": total + 3 * weight * generator}
        logged |= {"discriminator": discriminator, "generator": generator}
    check_step(method, batch, updates, logged)


@pytest.mark.parametrize("preset", ["digits", "digits-mathieu"])
class TestBothMethods:
    def test_only_every_nth_step_has_the_discriminator(self, preset):
        method, names = tiny(preset, {"loss.adversarial_every": 3}), []
        for index in range(4):
            method.step(draw(method, index), lambda name, loss: names.append(name))
        both, alone = ["discriminator", "autoencoder"], ["autoencoder"]
        assert names == both + alone + alone + both

    def test_the_autoencoder_faces_the_discriminator_after_its_update(self, preset):
        method, reached = tiny(preset), {}

        def update(name, loss):
            reached[name] = gradient(loss, method.model.module).any().item()
            if name == "discriminator":
                for each in method.critic.parameters():
                    nn.init.constant_(each, torch.nan)

        losses = method.step(draw(method), update)
        assert losses["discriminator"].isfinite()
        assert losses["generator"].isnan()
        assert reached == {"discriminator": False, "autoencoder": True}

    def test_each_optimiser_has_its_own_network_at_the_chosen_rate(self, preset):
        method = tiny(preset, {"train.learning_rate": 0.02, "loss.discriminator_rate": 0.5})
        optimizers = method.optimizers()
        networks = {"autoencoder": method.model.module, "discriminator": method.critic}
        for name, network in networks.items():
            (group,) = optimizers[name].param_groups
            assert group["lr"] == {"autoencoder": 0.02, "discriminator": 0.01}[name]
            assert set(group["params"]) == set(network.parameters())
            assert set(network.parameters()) <= set(method.module.parameters())

    def test_the_discriminator_does_not_start_as_a_copy_of_the_encoder(self, preset):
        method = tiny(preset, {"model.discriminator_width": 4})
        ours, theirs = (next(x.parameters()) for x in (method.model.module, method.critic))
        assert torch.cosine_similarity(ours.flatten(), theirs.flatten(), dim=0).abs() < 0.3

    def test_the_curves_need_only_the_validation_images(self, preset):
        method = tiny(preset)
        scores = method.validate()
        method.data = dataclasses.replace(method.data, train=None, test=None)
        assert method.validate() == scores

    def test_every_noise_is_standard_normal_and_independent_of_the_others(self, preset):
        more = {"counterparts": 200, "counterparts_every": 1, "discriminator_noise": 0.1}
        method = tiny(preset, {"train.batch_size": 200, "loss": more if preset == "digits" else {}})
        noises = [x.flatten() for x in draw(method, 3).tensors.values() if x.is_floating_point()]
        assert len(noises) == (3 if preset == "digits" else 2)
        for noise in noises:
            assert [noise.mean().item(), noise.std().item()] == pytest.approx([0, 1], abs=0.15)
        correlations = torch.stack([noise[:600] for noise in noises]).corrcoef()
        assert correlations.triu(1).abs().max() < 0.2

    def test_the_scale_and_the_networks_centres_are_measured_on_the_images(self, preset):
        method = tiny(preset, {"loss.scale": 0})
        images = method.data.train.images[np.arange(len(method.data.train.groups))] / 255
        assert method.config.loss.scale == pytest.approx(images.var(axis=0).sum(), rel=0.02)
        centres = [x for name, x in method.module.named_buffers() if name.endswith("centre")]
        assert len(centres) == 3
        for centre in centres:
            np.testing.assert_allclose(centre, images.mean(axis=0), atol=0.05)


@pytest.mark.parametrize("recolour", [False, True])
def test_recolouring_gives_both_images_of_a_pair_one_of_the_six_orders_of_channels(recolour):
    method, orders = tiny("digits", {"data.recolour": recolour, "train.batch_size": 60}), []
    known = {
        image[..., order].tobytes(): order
        for image in pictures()["images"]
        for order in itertools.permutations(range(3))
    }
    # A second draw would show any change that the first had made to the data.
    batches = [draw(method).tensors for _ in range(2)]
    torch.testing.assert_close(*batches)
    drawn = batches[0]
    for name in ("first", "second"):
        orders.append([known[image.tobytes()] for image in drawn[name].numpy()])
        assert drawn[name][:, 0, 0, 0].tolist() == drawn["groups"].tolist()
    assert not torch.equal(drawn["first"], drawn["second"])
    assert orders[0] == orders[1]
    assert set(orders[0]) == (set(itertools.permutations(range(3))) if recolour else {(0, 1, 2)})
