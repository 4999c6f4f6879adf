"""One training step, for the paper's objective and for that of Mathieu et al."""

from collections.abc import Mapping
from typing import NamedTuple, cast

import numpy as np
import torch
from torch import Tensor, nn

from occrl.data import GroupedImages
from occrl.factors._config import LossConfig
from occrl.factors._losses import (
    adversarial_loss,
    composite_loss,
    generator_loss,
    leak,
    matching_loss,
    mismatch_loss,
    prior_divergence,
    squared_error,
    swap_loss,
)
from occrl.factors.networks._autoencoder import Features, SplitAutoencoder, from_bytes
from occrl.factors.networks._discriminators import MatchingDiscriminator
from occrl.training import Batch, Update


class Terms(NamedTuple):
    """Which of the terms that come and go a step has. It is the batch's variant."""

    adversarial: bool
    counterparts: bool


class Pairs(NamedTuple):
    """x₁ and x₂ of equation 5, and the group that each pair is from."""

    first: Tensor
    second: Tensor
    groups: Tensor


def draw_pairs(
    data: GroupedImages, count: int, rng: np.random.Generator, *, recolour: bool
) -> dict[str, Tensor]:
    """Return the fields of `Pairs`, with the images in uint8."""
    rows = np.stack(data.pairs(count, rng))
    first, second = _images(data, rows, rng, recolour)
    return {"first": first, "second": second, "groups": torch.from_numpy(data.groups[rows[0]])}


def draw_triplets(
    data: GroupedImages, matched: np.ndarray, rng: np.random.Generator, *, recolour: bool
) -> dict[str, Tensor]:
    """Return images, their counterparts in other groups, and partners from their own, in uint8.

    `matched` holds the rows `[2, N]` of the first two.
    """
    rows, others = matched
    own = np.stack([rows, data.draw(data.groups[rows], rng)])
    targets, partners = _images(data, own, rng, recolour)
    (counterparts,) = _images(data, others[None], rng, recolour)
    return {"targets": targets, "counterparts": counterparts, "partners": partners}


def _images(
    data: GroupedImages, rows: np.ndarray, rng: np.random.Generator, recolour: bool
) -> list[Tensor]:
    """Return a batch for each row of `rows`. Images in one column are recoloured alike."""
    pixels = data.images[rows]
    if recolour:
        for column in pixels.swapaxes(0, 1):
            column[:] = column[..., rng.permutation(column.shape[-1])]
    return [torch.from_numpy(each.copy()) for each in pixels]


def _pairs(drawn: Mapping[str, Tensor]) -> Pairs:
    return Pairs(from_bytes(drawn["first"]), from_bytes(drawn["second"]), drawn["groups"])


def third_of_triplet(rows: Tensor) -> Tensor:
    """x₃ of equation 5. Pairs are independent, so a neighbour's image serves, already encoded."""
    return rows.roll(1, dims=0)


def _draw_fakes(network: SplitAutoencoder, varying: Tensor, common: Tensor) -> Tensor:
    fake = network.decode(varying, common)
    # The discriminator's noisy gradient would speckle a plain background, so it stops at the clamp.
    return torch.where((fake > 0) & (fake < 1), fake, fake.detach())


def pair_step(
    network: SplitAutoencoder, critic: nn.Module, config: LossConfig, batch: Batch, update: Update
) -> dict[str, Tensor]:
    """Take a step up equation 8 with the discriminator, then one down it with the autoencoder."""
    pairs, terms = _pairs(batch.tensors), cast(Terms, batch.variant)
    clean, common = network.encode(torch.cat([pairs.first, pairs.second]))
    varying = clean + config.varying_noise * batch.tensors["noise"]
    of_first, of_second = map(Features, varying.chunk(2), common.chunk(2))
    losses = {"swap": swap_loss(network.decode, pairs.first, pairs.second, of_first, of_second)}
    penalty = config.scale * config.varying_penalty
    total = losses["swap"] + penalty * clean.square().sum() / len(pairs.first)
    if config.leak_penalty > 0:
        total = total + config.scale * config.leak_penalty * leak(*clean.chunk(2))
    if terms.counterparts:
        losses["counterpart"], length = _counterpart_loss(network, batch.tensors, config)
        total = total + losses["counterpart"] + penalty * length
    if terms.adversarial:
        fake = _draw_fakes(network, third_of_triplet(of_second.varying), of_first.common)
        if config.discriminator_noise > 0:
            noise = config.discriminator_noise * batch.tensors["pixel_noise"].permute(0, 1, 4, 2, 3)
            pairs = Pairs(pairs.first + noise[0], pairs.second + noise[1], pairs.groups)
            fake = fake + noise[2]
        losses["discriminator"] = _critic_loss(critic, pairs, fake.detach(), config)
        update("discriminator", losses["discriminator"])
        adversarial = _fooling_loss(critic, pairs, fake, config.non_saturating)
        total = composite_loss(total, adversarial, config.scale * config.adversarial_weight)
        losses["generator"] = adversarial
    update("autoencoder", total)
    return losses


def _counterpart_loss(
    network: SplitAutoencoder, triplets: Mapping[str, Tensor], config: LossConfig
) -> tuple[Tensor, Tensor]:
    """Return the error of a transfer whose target is known, and the squared length it took."""
    targets, *sources = (
        from_bytes(triplets[name]) for name in ("targets", "counterparts", "partners")
    )
    count = len(targets)
    varying, common = network.encode(torch.cat(sources))
    clean = varying[:count]
    noisy = clean + config.varying_noise * triplets["counterpart_noise"]
    drawn = network.decode(noisy, common[count:])
    return squared_error(drawn, targets), clean.square().sum() / count


def _stacked_loss(critic: nn.Module, pairs: Pairs, fake: Tensor, mismatched: float) -> Tensor:
    seconds = [pairs.second, fake]
    if mismatched > 0:
        seconds.append(third_of_triplet(pairs.second))
    firsts = torch.cat([pairs.first] * len(seconds))
    real, faked, *others = critic(firsts, torch.cat(seconds)).chunk(len(seconds))
    loss = -adversarial_loss(real, faked)
    for logits in others:
        differ = pairs.groups != third_of_triplet(pairs.groups)
        loss = loss + mismatched * mismatch_loss(logits, differ)
    return loss


def _critic_loss(critic: nn.Module, pairs: Pairs, fake: Tensor, config: LossConfig) -> Tensor:
    if not isinstance(critic, MatchingDiscriminator):
        return _stacked_loss(critic, pairs, fake, config.mismatched_weight)
    realism, embeddings = critic.embed(torch.cat([pairs.first, pairs.second, fake]))
    _, second_realism, fake_realism = realism.chunk(3)
    first, second, faked = embeddings.chunk(3)
    return matching_loss(first, second, pairs.groups) - adversarial_loss(
        critic.pair_logits(first, second_realism, second),
        critic.pair_logits(first, fake_realism, faked),
    )


def _fooling_loss(critic: nn.Module, pairs: Pairs, fake: Tensor, non_saturating: bool) -> Tensor:
    if not isinstance(critic, MatchingDiscriminator):
        return generator_loss(critic(pairs.first, fake), non_saturating=non_saturating)
    with torch.no_grad():
        _, first = critic.embed(pairs.first)
    realism, faked = critic.embed(fake)
    logits = critic.pair_logits(first, realism, faked)
    matching = matching_loss(first, faked, pairs.groups)
    return generator_loss(logits, non_saturating=non_saturating) + matching


def mathieu_step(
    network: SplitAutoencoder, critic: nn.Module, config: LossConfig, batch: Batch, update: Update
) -> dict[str, Tensor]:
    """Take a step of Mathieu et al. (2016): a swapping VAE, and a discriminator given the label."""
    pairs, terms = _pairs(batch.tensors), cast(Terms, batch.variant)
    count = len(pairs.first)
    (means, common), log_variances = network.posterior(torch.cat([pairs.first, pairs.second]))
    mean, log_variance = means[:count], log_variances[:count]
    varying = mean + (log_variance / 2).exp() * batch.tensors["noise"]
    # The first image is redrawn twice: with its own common feature, and with its partner's.
    drawn = network.decode(varying.repeat(2, 1), common)
    losses = {
        "swap": 2 * squared_error(drawn, torch.cat([pairs.first, pairs.first])),
        "divergence": prior_divergence(mean, log_variance),
    }
    total = losses["swap"] + config.kl_weight * losses["divergence"]
    if terms.adversarial:
        # Fakes take their varying feature from another image, or from the prior.
        foreign = torch.cat([third_of_triplet(varying), batch.tensors["prior"]])
        fake = _draw_fakes(network, foreign, common[:count].repeat(2, 1))
        logits = critic(pairs.groups.repeat(3), torch.cat([pairs.second, fake.detach()]))
        losses["discriminator"] = -adversarial_loss(logits[:count], logits[count:])
        update("discriminator", losses["discriminator"])
        losses["generator"] = generator_loss(
            critic(pairs.groups.repeat(2), fake), non_saturating=config.non_saturating
        )
        total = composite_loss(total, losses["generator"], config.scale * config.adversarial_weight)
    update("autoencoder", total)
    return losses
