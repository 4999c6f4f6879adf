"""The object-centric method, in the form that the training loop takes."""

from abc import ABC, abstractmethod
from collections.abc import Iterator, Mapping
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
from occrl.objects._losses import foreground_loss, latent_loss, matching_obstacle, total_offset_loss
from occrl.objects._model import ObjectModel
from occrl.objects._projections import score_projections
from occrl.objects._published import published
from occrl.objects._report import Subject
from occrl.objects.networks._geometry import select_pixels
from occrl.objects.networks._network import ObjectNetwork, Slots
from occrl.training import Batch, Stream, TrainConfig, Update, seeded_weights, stream

CALIBRATION_PAIRS = 64


def adam(module: nn.Module, config: TrainConfig) -> torch.optim.Optimizer:
    """Return the optimiser of the method and of its baselines."""
    return torch.optim.Adam(module.parameters(), config.learning_rate, (0.9, 0.95), fused=True)


class SlotMethod(ABC):
    """Trains an `ObjectNetwork` on the pairs that a subclass draws."""

    config: ObjectsConfig | PairsConfig
    module: ObjectNetwork

    @abstractmethod
    def draw_pairs(self, rng: np.random.Generator) -> dict[str, Tensor]:
        """Choose a step's pairs, on the host. They include their `offsets`."""

    @abstractmethod
    def show_pairs(self, drawn: Mapping[str, Tensor]) -> ScenePairs:
        """Return the images and offsets of those pairs, on their device."""

    def optimizers(self) -> dict[str, torch.optim.Optimizer]:
        return {"model": adam(self.module, self.config.train)}

    def graph_obstacle(self, device: torch.device) -> str:
        return matching_obstacle(self.config.loss.matcher, self.module.num_slots, device)

    def draw(self, index: int, rng: np.random.Generator) -> Batch:
        """The variant is whether the latent loss applies."""
        pairs, loss = self.draw_pairs(rng), self.config.loss
        tensors = pairs | self._draw_noise_and_grid(len(pairs["offsets"]), rng)
        return Batch(tensors, loss.latent_weight > 0 and index >= loss.latent_start)

    def step(self, batch: Batch, update: Update) -> dict[str, Tensor]:
        losses = self._losses(self.show_pairs(batch.tensors), batch.tensors)
        weights = self.config.loss
        loss = weights.reconstruction_weight * losses["reconstruction"]
        if weights.foreground_weight > 0:
            loss = loss + weights.foreground_weight * losses["foreground"]
        if batch.variant:
            loss = loss + weights.latent_weight * losses["latent"]
        update("model", loss)
        return losses

    def losses(self, pairs: ScenePairs, rng: np.random.Generator) -> dict[str, Tensor]:
        """Return the unweighted losses of a batch."""
        chosen, device = self._draw_noise_and_grid(len(pairs.before), rng), pairs.before.device
        return self._losses(pairs, {name: each.to(device) for name, each in chosen.items()})

    def _draw_noise(self, count: int, rng: np.random.Generator) -> dict[str, Tensor]:
        shape = (count, self.module.num_slots, self.config.model.width)
        return {"noise": torch.from_numpy(rng.standard_normal(shape, np.float32))}

    def _draw_noise_and_grid(self, count: int, rng: np.random.Generator) -> dict[str, Tensor]:
        chosen = self._draw_noise(count, rng)
        # A grid at a random phase gives an unbiased estimate of the error over all pixels.
        if (stride := self.config.loss.pixel_stride) > 1:
            for name, phase in zip(("rows", "columns"), rng.integers(stride, size=2), strict=True):
                chosen[name] = torch.arange(phase, self.module.image_size, stride)
        return chosen

    def _losses(self, pairs: ScenePairs, chosen: Mapping[str, Tensor]) -> dict[str, Tensor]:
        images = torch.cat([pairs.before, pairs.after])
        # Equation 5 relies on both frames starting from the same noise.
        slots = self.module(images, torch.cat([chosen["noise"], chosen["noise"]]))
        rows, columns = (chosen.get(name, slice(None)) for name in ("rows", "columns"))
        drawn, masks = self.module.decode(slots.vectors, rows, columns)
        images, weight = self.module.level(images), self.module.gain**2
        wanted = select_pixels(images, rows, columns)
        losses = {
            "reconstruction": weight * nn.functional.mse_loss(drawn, wanted),
            "latent": self._latent_loss(slots, pairs.offsets / self.module.offset_unit),
        }
        if self.config.loss.foreground_weight > 0:
            contrast = weight * select_pixels(self.module.contrast(images), rows, columns)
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

    def draw_pairs(self, rng: np.random.Generator) -> dict[str, Tensor]:
        return self.scenes.draw_pairs(self.config.train.batch_size, rng)

    def show_pairs(self, drawn: Mapping[str, Tensor]) -> ScenePairs:
        return self.scenes.render_pairs(drawn)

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
