"""One step of the paper's method."""

from collections.abc import Mapping
from typing import Any, NamedTuple, cast

import numpy as np
import torch
from torch import Tensor, nn

from occrl.factors._autoencoder import Features, SplitAutoencoder
from occrl.factors._losses import (
    adversarial_loss,
    composite_loss,
    generator_loss,
    leak,
    matching_loss,
    mismatch_loss,
    squared_error,
    swap_loss,
)
from occrl.factors._method import AdversarialAutoencoding, Pairs, third_of_triplet
from occrl.factors._networks import from_bytes
from occrl.factors.szabo._config import FactorsConfig, LossConfig
from occrl.factors.szabo._counterparts import Counterparts
from occrl.factors.szabo._discriminators import MatchingDiscriminator, StackedDiscriminator
from occrl.io import InMemory
from occrl.training import Batch, Stream, Update, stream


class Terms(NamedTuple):
    """Which of the terms that come and go a step has. It is the batch's variant."""

    adversarial: bool
    counterparts: bool


class FactorsMethod(AdversarialAutoencoding):
    """Trains by equation 8, with any of our additions."""

    config: FactorsConfig

    def __init__(self, config: FactorsConfig, given: InMemory | None = None, **more: Any) -> None:
        super().__init__(config, given, **more)
        self.counterparts = Counterparts(config.loss.counterparts * config.loss.counterparts_every)
        self.module["counterparts"] = self.counterparts

    def discriminator(self, **shape: int) -> nn.Module:
        stacked = self.config.model.discriminator == "stacked"
        kind = StackedDiscriminator if stacked else MatchingDiscriminator
        return kind(self.config.model, **shape)

    def draw(self, index: int, rng: np.random.Generator) -> Batch:
        loss = self.config.loss
        terms = Terms(loss.is_adversarial(index), loss.has_counterparts(index))
        tensors = self.sample_pairs(rng)
        if terms.counterparts:
            tensors |= self._sample_counterparts(index, rng)
        tensors["noise"] = self.noise(2 * self.config.train.batch_size, rng)
        if terms.counterparts:
            tensors["counterpart_noise"] = self.noise(loss.counterparts, rng)
        if terms.adversarial:
            tensors |= self.pixel_noise(tensors["first"], rng)
        return Batch(tensors, terms)

    def _sample_counterparts(self, index: int, rng: np.random.Generator) -> dict[str, Tensor]:
        """Return images, their counterparts in other groups, and partners from their own."""
        data, loss = self.data.train, self.config.loss
        if index % loss.counterparts_every == 0:
            # The same pool in every process, since a checkpoint holds only the first one's.
            shared = stream(Stream.CALIBRATION, self.config.seed, index)
            self.counterparts.refresh(self.model.module, data, shared)
        rows, others = self.counterparts.sample(loss.counterparts, rng)
        targets, partners = self.images(np.stack([rows, data.sample(data.groups[rows], rng)]), rng)
        (counterparts,) = self.images(others[None], rng)
        return {"targets": targets, "counterparts": counterparts, "partners": partners}

    def step(self, batch: Batch, update: Update) -> dict[str, Tensor]:
        """Take a step up equation 8 with the discriminator, then one down with the autoencoder."""
        network, critic, config = self.model.module, self.critic, self.config.loss
        pairs, terms = Pairs.of(batch.tensors), cast(Terms, batch.variant)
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
            fake = self.fakes(third_of_triplet(of_second.varying), of_first.common)
            first, second, fake = self.noisy(batch, pairs.first, pairs.second, fake)
            pairs = Pairs(first, second, pairs.groups)
            losses["discriminator"] = _critic_loss(critic, pairs, fake.detach(), self.config)
            update("discriminator", losses["discriminator"])
            adversarial = _fooling_loss(critic, pairs, fake, self.config)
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
    decoded = network.decode(noisy, common[count:])
    return squared_error(decoded, targets), clean.square().sum() / count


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


def _critic_loss(critic: nn.Module, pairs: Pairs, fake: Tensor, config: FactorsConfig) -> Tensor:
    mismatched = config.loss.mismatched_weight
    if not isinstance(critic, MatchingDiscriminator):
        return _stacked_loss(critic, pairs, fake, mismatched)
    realism, embeddings = critic.embed(torch.cat([pairs.first, pairs.second, fake]))
    _, second_realism, fake_realism = realism.chunk(3)
    first, second, faked = embeddings.chunk(3)
    loss = -adversarial_loss(
        critic.pair_logits(first, second_realism, second),
        critic.pair_logits(first, fake_realism, faked),
    )
    if config.model.discriminator == "matching":
        return loss + matching_loss(first, second, pairs.groups)
    # The images are embedded already, so every mismatched pair of the batch comes almost free.
    logits = critic.pair_logits(first[:, None], second_realism, second)
    return loss + mismatched * mismatch_loss(logits, pairs.groups[:, None] != pairs.groups)


def _fooling_loss(critic: nn.Module, pairs: Pairs, fake: Tensor, config: FactorsConfig) -> Tensor:
    non_saturating = config.loss.non_saturating
    if not isinstance(critic, MatchingDiscriminator):
        return generator_loss(critic(pairs.first, fake), non_saturating=non_saturating)
    with torch.no_grad():
        _, first = critic.embed(pairs.first)
    realism, faked = critic.embed(fake)
    loss = generator_loss(critic.pair_logits(first, realism, faked), non_saturating=non_saturating)
    if config.model.discriminator == "matching":
        return loss + matching_loss(first, faked, pairs.groups)
    return loss
