"""One training step, for the paper's objective and for that of Mathieu et al."""

from typing import NamedTuple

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
    prior_divergence,
    squared_error,
    swap_loss,
)
from occrl.factors.networks._autoencoder import Features, SplitAutoencoder, to_tensor
from occrl.factors.networks._discriminators import MatchingDiscriminator
from occrl.training import Step


class Pairs(NamedTuple):
    """x₁ and x₂ of equation 5, and the group that each pair is from."""

    first: Tensor
    second: Tensor
    groups: Tensor


class Triplets(NamedTuple):
    """Images, their counterparts in other groups, and others of their own groups."""

    targets: Tensor
    counterparts: Tensor
    partners: Tensor


def draw_pairs(data: GroupedImages, count: int, step: Step, *, recolour: bool) -> Pairs:
    rows = np.stack(data.pairs(count, step.rng))
    first, second = _images(data, rows, step, recolour)
    return Pairs(first, second, torch.from_numpy(data.groups[rows[0]]).to(step.device))


def draw_triplets(
    data: GroupedImages, matched: np.ndarray, step: Step, *, recolour: bool
) -> Triplets:
    """Complete the rows `[2, N]` of images and their counterparts."""
    rows, counterparts = matched
    partners = data.draw(data.groups[rows], step.rng)
    targets, others = _images(data, np.stack([rows, partners]), step, recolour)
    return Triplets(targets, _images(data, counterparts[None], step, recolour)[0], others)


def _images(data: GroupedImages, rows: np.ndarray, step: Step, recolour: bool) -> list[Tensor]:
    """Return a batch for each row of `rows`. Images in one column are recoloured alike."""
    pixels = data.images[rows]
    if recolour:
        for column in pixels.swapaxes(0, 1):
            column[:] = column[..., step.rng.permutation(column.shape[-1])]
    return [to_tensor(each, step.device) for each in pixels]


def third_of_triplet(rows: Tensor) -> Tensor:
    """x₃ of equation 5. Pairs are independent, so a neighbour's image serves, already encoded."""
    return rows.roll(1, dims=0)


def _noise(like: Tensor, step: Step) -> Tensor:
    return torch.from_numpy(step.rng.standard_normal(like.shape, np.float32)).to(step.device)


def _draw_fakes(network: SplitAutoencoder, varying: Tensor, common: Tensor) -> Tensor:
    fake = network.decode(varying, common)
    # The discriminator's noisy gradient would speckle a plain background, so it stops at the clamp.
    return torch.where((fake > 0) & (fake < 1), fake, fake.detach())


def pair_step(
    network: SplitAutoencoder,
    critic: nn.Module,
    pairs: Pairs,
    config: LossConfig,
    step: Step,
    triplets: Triplets | None = None,
) -> dict[str, Tensor]:
    """Take a step up equation 8 with the discriminator, then one down it with the autoencoder."""
    clean, common = network.encode(torch.cat([pairs.first, pairs.second]))
    varying = clean + config.varying_noise * _noise(clean, step)
    of_first, of_second = map(Features, varying.chunk(2), common.chunk(2))
    losses = {"swap": swap_loss(network.decode, pairs.first, pairs.second, of_first, of_second)}
    penalty = config.scale * config.varying_penalty
    total = losses["swap"] + penalty * clean.square().sum() / len(pairs.first)
    if config.leak_penalty > 0:
        total = total + config.scale * config.leak_penalty * leak(*clean.chunk(2))
    if triplets is not None:
        losses["counterpart"], length = _counterpart_loss(network, triplets, config, step)
        total = total + losses["counterpart"] + penalty * length
    if config.is_adversarial(step.index):
        fake = _draw_fakes(network, third_of_triplet(of_second.varying), of_first.common)
        losses["discriminator"] = _critic_loss(critic, pairs, fake.detach())
        step.update("discriminator", losses["discriminator"])
        adversarial = _fooling_loss(critic, pairs, fake, config.non_saturating)
        total = composite_loss(total, adversarial, config.scale * config.adversarial_weight)
        losses["generator"] = adversarial
    step.update("autoencoder", total)
    return losses


def _counterpart_loss(
    network: SplitAutoencoder, triplets: Triplets, config: LossConfig, step: Step
) -> tuple[Tensor, Tensor]:
    """Return the error of a transfer whose target is known, and the squared length it took."""
    count = len(triplets.targets)
    varying, common = network.encode(torch.cat([triplets.counterparts, triplets.partners]))
    clean = varying[:count]
    drawn = network.decode(clean + config.varying_noise * _noise(clean, step), common[count:])
    return squared_error(drawn, triplets.targets), clean.square().sum() / count


def _critic_loss(critic: nn.Module, pairs: Pairs, fake: Tensor) -> Tensor:
    if not isinstance(critic, MatchingDiscriminator):
        logits = critic(torch.cat([pairs.first, pairs.first]), torch.cat([pairs.second, fake]))
        return -adversarial_loss(*logits.chunk(2))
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
    network: SplitAutoencoder, critic: nn.Module, pairs: Pairs, config: LossConfig, step: Step
) -> dict[str, Tensor]:
    """Take a step of Mathieu et al. (2016): a swapping VAE, and a discriminator given the label."""
    count = len(pairs.first)
    (means, common), log_variances = network.posterior(torch.cat([pairs.first, pairs.second]))
    mean, log_variance = means[:count], log_variances[:count]
    varying = mean + (log_variance / 2).exp() * _noise(mean, step)
    # The first image is redrawn twice: with its own common feature, and with its partner's.
    drawn = network.decode(varying.repeat(2, 1), common)
    losses = {
        "swap": 2 * squared_error(drawn, torch.cat([pairs.first, pairs.first])),
        "divergence": prior_divergence(mean, log_variance),
    }
    total = losses["swap"] + config.kl_weight * losses["divergence"]
    if config.is_adversarial(step.index):
        # Fakes take their varying feature from another image, or from the prior.
        foreign = torch.cat([third_of_triplet(varying), _noise(mean, step)])
        fake = _draw_fakes(network, foreign, common[:count].repeat(2, 1))
        logits = critic(pairs.groups.repeat(3), torch.cat([pairs.second, fake.detach()]))
        losses["discriminator"] = -adversarial_loss(logits[:count], logits[count:])
        step.update("discriminator", losses["discriminator"])
        losses["generator"] = generator_loss(
            critic(pairs.groups.repeat(2), fake), non_saturating=config.non_saturating
        )
        total = composite_loss(total, losses["generator"], config.scale * config.adversarial_weight)
    step.update("autoencoder", total)
    return losses
