"""The object-centric method, in the form that the training loop takes."""

from abc import ABC, abstractmethod
from collections.abc import Iterator
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from occrl.data import SceneGenerator, ScenePairs
from occrl.objects._config import ObjectsConfig, PairsConfig
from occrl.objects._evaluation import (
    HeldOut,
    Observed,
    generated_pairs,
    held_out_scenes,
    validation_scores,
)
from occrl.objects._losses import foreground_loss, latent_loss, total_offset_loss
from occrl.objects._model import ObjectModel
from occrl.objects._projections import score_projections
from occrl.objects._published import published
from occrl.objects._report import Subject
from occrl.objects.networks._network import ObjectNetwork, Slots
from occrl.training import Step, Stream, TrainConfig, seeded_weights, stream

CALIBRATION_PAIRS = 64


def adam(module: nn.Module, config: TrainConfig) -> torch.optim.Optimizer:
    """Return the optimiser of the method and of its baselines."""
    return torch.optim.Adam(module.parameters(), config.learning_rate, (0.9, 0.95), fused=True)


class SlotMethod(ABC):
    """Trains an `ObjectNetwork` on the pairs that a subclass draws."""

    config: ObjectsConfig | PairsConfig
    module: ObjectNetwork

    @abstractmethod
    def draw(self, step: Step) -> ScenePairs:
        """Return the step's batch."""

    def optimizers(self) -> dict[str, torch.optim.Optimizer]:
        return {"model": adam(self.module, self.config.train)}

    def step(self, step: Step) -> dict[str, Tensor]:
        losses = self.losses(self.draw(step), step.rng)
        weights = self.config.loss
        loss = weights.reconstruction_weight * losses["reconstruction"]
        if weights.foreground_weight > 0:
            loss = loss + weights.foreground_weight * losses["foreground"]
        if weights.latent_weight > 0 and step.index >= weights.latent_start:
            loss = loss + weights.latent_weight * losses["latent"]
        step.update("model", loss)
        return losses

    def losses(self, pairs: ScenePairs, rng: np.random.Generator) -> dict[str, Tensor]:
        """Return the unweighted losses of a batch."""
        images = torch.cat([pairs.before, pairs.after])
        shape = (len(pairs.before), self.module.num_slots, self.config.model.width)
        noise = torch.from_numpy(rng.standard_normal(shape, np.float32)).to(images.device)
        # Equation 5 relies on both frames starting from the same noise.
        slots = self.module(images, torch.cat([noise, noise]))
        # A grid at a random phase gives an unbiased estimate of the error over all pixels.
        stride = self.config.loss.pixel_stride
        rows, columns = (slice(phase, None, stride) for phase in rng.integers(stride, size=2))
        drawn, masks = self.module.decode(slots.vectors, rows, columns)
        images, weight = self.module.level(images), self.module.gain**2
        losses = {
            "reconstruction": weight * nn.functional.mse_loss(drawn, images[..., rows, columns]),
            "latent": self._latent_loss(slots, pairs.offsets / self.module.offset_unit),
        }
        if self.config.loss.foreground_weight > 0:
            contrast = weight * self.module.contrast(images)[:, rows, columns]
            losses["foreground"] = foreground_loss(masks[:, -1], contrast)
        return losses

    def _latent_loss(self, slots: Slots, offsets: Tensor) -> Tensor:
        config = self.config.loss
        if config.sign_only:
            offsets = offsets.sign()
        if config.still_slots and config.matcher != "minimum":
            spare = self.module.num_slots - offsets.shape[1]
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
        total = total_offset_loss(before, after, offsets, robust_scale=scale)
        return matched + config.total_offset * total


class ObjectsMethod(SlotMethod):
    """Trains on generated pairs. It is built untrained, from the seed."""

    config: ObjectsConfig

    def __init__(self, config: ObjectsConfig) -> None:
        self.config, self.notes = config, ()
        self.scenes = SceneGenerator(config.scene)
        self.held_out = held_out_scenes(config.scene)
        with seeded_weights(config.seed):
            self.module = ObjectNetwork(
                config.model,
                objects=config.scene.objects,
                properties=len(self.scenes.targets),
                image_size=config.scene.image_size,
            )
        sample = self.scenes.pairs(CALIBRATION_PAIRS, stream(Stream.CALIBRATION, config.seed))
        self.module.calibrate(sample.before, sample.offsets)
        self.model = ObjectModel(self.module, config)

    def draw(self, step: Step) -> ScenePairs:
        return self.scenes.pairs(self.config.train.batch_size, step.rng, step.device)

    def validate(self) -> dict[str, float]:
        count = self.config.eval.validation_scenes
        return validation_scores(self.model, self._pairs(count, Stream.VALIDATION))

    def subject(self) -> Subject:
        config, scene = self.config, self.config.scene
        in_paper = scene.varying == {"x", "y"}
        return Subject(
            self.model,
            untrained=ObjectsMethod(config).model,
            # These are the same for every seed.
            test=lambda: self._pairs(config.eval.scenes, Stream.TEST),
            more_scores=self._more_scores,
            learned_from=(
                "generated pairs of images and unordered offsets: "
                f"{scene.objects} {'identical ' * scene.identical}objects"
            ),
            published=published("ours", scene.objects, scene.identical) if in_paper else {},
        )

    def _pairs(self, count: int, purpose: Stream) -> Iterator[HeldOut]:
        return generated_pairs(self.held_out, count, stream(purpose))

    def _more_scores(self, observed: Observed) -> dict[str, Any]:
        rng = stream(Stream.ENCODING, self.config.seed, 1)
        return {"projections": score_projections(observed, rng), "scenes": len(observed.offsets)}
