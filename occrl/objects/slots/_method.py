"""One step of the paper's method, and its scores."""

import dataclasses
from collections.abc import Callable, Mapping
from typing import Any, TypeAlias, cast

import numpy as np
import torch
from torch import Tensor, nn
from torch.optim import Adam, Optimizer

from occrl.data import ScenePairs, load_pairs
from occrl.io import InMemory
from occrl.matching import match_offsets
from occrl.objects._diagnosis import GOOD, diagnose
from occrl.objects._encoding import ObjectEncoding
from occrl.objects._evaluation import Followed, Observed, select
from occrl.objects._losses import cpu_matching_reason, latent_loss, total_offset_loss
from occrl.objects._method import LearningFromOffsets
from occrl.objects._model import ObjectModel
from occrl.objects._pairs import GeneratedPairs, HeldOut, OwnPairs, Sampled
from occrl.objects.networks._finder import Slots
from occrl.objects.networks._geometry import grid_of, select_pixels
from occrl.objects.slots._config import ObjectsConfig, PairsConfig
from occrl.objects.slots._network import ObjectNetwork
from occrl.objects.slots._projections import score_projections
from occrl.training import Batch, Stream, Update, stream

Loss: TypeAlias = Callable[[Slots, ScenePairs], Tensor]

# The contrast, after the gain, at which a pixel is as likely background as not.
_FAINT = 0.05
# At the full rate, the encoder drops some colours before the slots have learned to share them out.
_ENCODER_RATE = 0.3


class SlotMethod(LearningFromOffsets):
    """Trains an `ObjectNetwork` by reconstruction and the latent loss.

    Args:
        network: is called as `ObjectNetwork` is, and so can give that parts of your own.
        losses: further terms by name, which are added as they are, and logged. Each is given the
            slots of the B first images and then of the B second ones, and the pairs.
    """

    config: ObjectsConfig | PairsConfig
    default_network = ObjectNetwork

    def __init__(
        self,
        config: ObjectsConfig | PairsConfig,
        given: InMemory | None = None,
        *,
        scoring: bool = False,
        network: Callable[..., ObjectNetwork] | None = None,
        losses: Mapping[str, Loss] | None = None,
    ) -> None:
        if isinstance(config, ObjectsConfig):
            super().__init__(config, GeneratedPairs(config), network)
        else:
            super().__init__(*_own_pairs(config, given, scoring), network)
        self._more_losses = dict(losses or {})

    @property
    def module(self) -> ObjectNetwork:
        return cast(ObjectNetwork, self.model.module)

    def optimizers(self) -> Mapping[str, Optimizer]:
        if self.config.model.encoder != "edges":
            return super().optimizers()
        rate, slow = self.config.train.learning_rate, list(self.module.encoder.parameters())
        rest = [x for x in self.module.parameters() if not any(x is each for each in slow)]
        groups = [
            {"params": [each for each in part if each.requires_grad], "lr": share * rate}
            for part, share in ((rest, 1), (slow, _ENCODER_RATE))
        ]
        return {"model": Adam(groups, rate, (0.9, 0.99), fused=True)}

    def eager_reason(self, device: torch.device) -> str:
        if self._more_losses:
            return "the step has a loss of your own"
        return cpu_matching_reason(self.config.loss.matcher, self.model.module.num_slots, device)

    def prepare(self, pairs: Sampled, rng: np.random.Generator) -> Sampled:
        shape = len(pairs["offsets"]), self.model.module.num_slots, self.config.model.width
        return pairs | {"noise": torch.from_numpy(rng.standard_normal(shape, np.float32))}

    def step(self, batch: Batch, update: Update) -> dict[str, Tensor]:
        losses, weights = self.losses(batch.tensors), self.config.loss
        loss = weights.reconstruction_weight * losses["reconstruction"]
        if weights.foreground_weight > 0:
            loss = loss + weights.foreground_weight * losses["foreground"]
        if batch.variant:
            loss = loss + weights.latent_weight * losses["latent"]
        update("model", sum((losses[name] for name in self._more_losses), loss))
        return losses

    def losses(self, sampled: Mapping[str, Tensor]) -> dict[str, Tensor]:
        network, pairs, grid = self.module, self.pairs.show(sampled), grid_of(sampled)
        images = torch.cat([pairs.before, pairs.after])
        # Equation 5 relies on both frames starting from the same noise.
        slots = network(images, torch.cat([sampled["noise"], sampled["noise"]]))
        latent = self._latent_loss(slots, pairs.offsets / network.offset_unit)
        if self.config.loss.foreground_weight > 0:
            decoded, masks = network.decode(slots.vectors, *grid)
            maps, weight = network.level(images), network.gain**2
            error = weight * nn.functional.mse_loss(decoded, select_pixels(maps, *grid))
            contrast = weight * select_pixels(network.target.contrast(maps), *grid)
            more = {"foreground": foreground_loss(masks[:, -1], contrast)}
        else:
            error, more = network.reconstruction_error(slots.vectors, images, *grid), {}
        losses = {"reconstruction": error, "latent": latent, **more}
        if taken := losses.keys() & self._more_losses:
            raise ValueError(f"the method has a loss named {min(taken)}; give yours another name")
        return losses | {name: loss(slots, pairs) for name, loss in self._more_losses.items()}

    def _latent_loss(self, slots: Slots, offsets: Tensor) -> Tensor:
        config = self.config.loss
        if config.sign_only:
            offsets = offsets.sign()
        if config.still_slots and config.matcher != "minimum":
            spare = slots.latents.shape[1] - offsets.shape[1]
            offsets = nn.functional.pad(offsets, (0, 0, 0, spare))
        cue = None
        if config.slot_cue > 0:
            here, there = slots.footprints.chunk(2)
            cue = config.slot_cue * (here[:, :, None] - there[:, None]).square().sum(dim=-1)
        before, after = slots.latents.chunk(2)
        scale = config.robust_scale
        matched = latent_loss(
            before, after, offsets, matcher=config.matcher, cue=cue, robust_scale=scale
        )
        if not config.total_offset:
            return matched
        total = total_offset_loss(before, after, offsets, robust_scale=scale)
        return matched + config.total_offset * total

    @staticmethod
    def follow(model: ObjectModel, pairs: HeldOut, first: ObjectEncoding) -> Followed:
        """The paper's alignment, by double matching. It can confuse objects that changed alike."""
        before, after = first.latents, model.latents(pairs.after)
        unit = model.module.offset_unit.cpu().numpy()
        # Untrained latents are the hardest case for an exact search, and the LP is the paper's.
        match = match_offsets(before / unit, after / unit, pairs.offsets / unit, method="lp")
        changes = select(after, match.target) - select(before, match.source)
        return Followed(match.source, changes, np.ones(changes.shape[:2], bool))

    def conclusions(self, scores: Mapping[str, Any], observed: Observed) -> dict[str, Any]:
        config, more = self.config, {}
        if isinstance(self.pairs, GeneratedPairs):
            projections = score_projections(observed, stream(Stream.ENCODING, config.seed, 1))
            more = {"projections": projections, "scenes": len(observed.offsets)}
        seeded = config.model.seeding and config.model.locality
        binding = {"train with another seed": True, "use the preset balls-seeded": not seeded}
        if isinstance(self.pairs, OwnPairs):
            binding = {"train with another seed": True}
        warnings = diagnose(scores, observed, self.pairs, config.loss, GOOD, binding)
        return {**more, "warnings": warnings}


def foreground_loss(background_mask: Tensor, contrast: Tensor) -> Tensor:
    """The cross-entropy of one slot's mask and the pixels that look like the background.

    It is not in the paper. Squared error alone gives up any part of an object whose colour the
    decoder cannot predict. Both arguments are `[B, H, W]`.
    """
    plain = _FAINT**2 / (_FAINT**2 + contrast.square())
    inside, outside = (each.add(1e-6).log() for each in (background_mask, 1 - background_mask))
    return -(plain * inside + (1 - plain) * outside).mean()


def _own_pairs(
    config: PairsConfig, given: InMemory | None, scoring: bool
) -> tuple[PairsConfig, OwnPairs]:
    step, objects = config.model.size_step, config.model.slots - 1
    data = load_pairs(config.data, given, patch=step, objects=objects, scoring=scoring)
    if not scoring:
        # This objective would take an object with an unknown offset for a still one.
        data = dataclasses.replace(data, train=data.train[data.unknown[data.train] == 0])
    if not len(data.train):
        raise ValueError("every pair has a gap in a track; use the preset pairs")
    moved = data.offsets.shape[1]
    if config.loss.matcher == "minimum" and moved > 1:
        raise ValueError(f'loss.matcher "minimum" takes one offset a pair, not {moved}')
    pairs = OwnPairs(
        data,
        "raise model.slots if some objects have no offset",
        "use the preset pairs if the background varies",
    )
    return pairs.filled(config, max(moved, data.masks.row_shape[0] if data.masks else 0)), pairs
