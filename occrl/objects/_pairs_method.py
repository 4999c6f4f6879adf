"""The object-centric method on the user's own pairs."""

import dataclasses
import itertools
from collections import defaultdict
from collections.abc import Mapping
from pathlib import Path

import numpy as np
import torch
from torch import Tensor

from occrl.config import override
from occrl.data import PairData, ScenePairs, load_pairs
from occrl.io import InMemory, frames_at
from occrl.objects._config import PairsConfig
from occrl.objects._evaluation import stored_pairs, validation_scores
from occrl.objects._figures import tracks_figure
from occrl.objects._method import SlotMethod
from occrl.objects._model import ObjectModel
from occrl.objects._report import Subject
from occrl.objects.networks._network import ObjectNetwork
from occrl.objects.networks._objectness import ObjectnessNetwork
from occrl.report import Section
from occrl.training import Stream, seeded_weights, stream

CALIBRATION_IMAGES = 200
_VALIDATED = 100
_TRACKED_FRAMES = 600


def untrained_model(config: PairsConfig) -> ObjectModel:
    """Return the network of a configuration whose blanks are filled in."""
    kind = ObjectnessNetwork if config.model.architecture == "objectness" else ObjectNetwork
    with seeded_weights(config.seed):
        network = kind(
            config.model,
            objects=max(config.model.slots - 1, 1),
            properties=len(config.data.property_names),
            image_size=config.data.image_size,
        )
    return ObjectModel(network, config)


class PairsMethod(SlotMethod):
    """Reads the pairs, and is built untrained, from the seed."""

    config: PairsConfig
    _advice: tuple[str, ...] = (
        "raise model.slots if some objects have no offset",
        "set model.architecture=objectness if the background varies",
    )

    def __init__(
        self, config: PairsConfig, given: InMemory | None = None, *, scoring: bool = False
    ) -> None:
        self.data = self._load(config, given, scoring)
        self.notes = self.data.notes
        moved = self.data.offsets.shape[1]
        slots, objects = config.model.slots or moved + 1, self._objects_needing_slots(scoring)
        if slots < objects + (config.loss.foreground_weight > 0):
            raise ValueError(
                f"{slots} slots are too few for {objects} objects and the background; set "
                f"model.slots={objects + 1}"
            )
        if config.loss.matcher == "minimum" and moved > 1:
            raise ValueError(f'loss.matcher "minimum" takes one offset a pair, not {moved}')
        filled = dataclasses.replace(config, data=self.data.config)
        self.config = override(filled, {"model.slots": slots})
        self.model = self.untrained()
        self.module = self.model.module

    def _load(self, config: PairsConfig, given: InMemory | None, scoring: bool) -> PairData:
        step, objects = config.model.size_step, config.model.slots - 1
        data = load_pairs(config.data, given, patch=step, objects=objects, scoring=scoring)
        # This objective would take an object with an unknown offset for a still one.
        complete = data.train[data.unknown[data.train] == 0]
        if not (len(complete) or scoring):
            raise ValueError('every pair has a gap in a track; use model.architecture "objectness"')
        return data if scoring else dataclasses.replace(data, train=complete)

    def _objects_needing_slots(self, scoring: bool) -> int:
        masks = self.data.masks
        return max(self.data.offsets.shape[1], masks.row_shape[0] if masks else 0)

    def sample_rows(self, count: int) -> np.ndarray:
        """Return some of the training pairs, the same for every seed."""
        return stream(Stream.CALIBRATION).permutation(self.data.train)[:count]

    def untrained(self) -> ObjectModel:
        """Return the model as it is before the first step."""
        model = untrained_model(self.config)
        offsets = torch.from_numpy(self.data.offsets[self.data.train])
        model.module.calibrate(
            self.data.batch(self.sample_rows(CALIBRATION_IMAGES)).before, offsets
        )
        return model

    def draw_pairs(self, rng: np.random.Generator) -> dict[str, Tensor]:
        return self._pack(rng.choice(self.data.train, self.config.train.batch_size))

    def _pack(self, rows: np.ndarray) -> dict[str, Tensor]:
        return self.data.pack(rows)

    def show_pairs(self, drawn: Mapping[str, Tensor]) -> ScenePairs:
        return self.data.unpack(drawn)

    def validate(self) -> dict[str, float]:
        rows = self.data.validation[:_VALIDATED]
        return validation_scores(self.model, stored_pairs(self.data, rows))

    def conclude(self) -> None:
        """Measure what the trained model needs beside its weights. Here that is nothing."""

    def subject(self) -> Subject:
        data = self.data
        return Subject(
            self.model,
            untrained=self.untrained(),
            test=lambda: stored_pairs(data, data.test),
            more_scores=lambda _: {
                "losses": self.held_out_losses(data.test),
                "pairs": len(data.test),
                "held_out": data.test is not data.train,
            },
            learned_from=(
                f"{len(data.train):,} pairs of images at {self.config.data.image_size} pixels, "
                f"each with {data.offsets.shape[1]} unordered offsets"
            ),
            offset_advice=(
                "check that the table is this video's, and counts frames from 0"
                if data.config.tracks
                else "check that offsets are after minus before",
                "raise data.image_size if the objects are small",
                *self._advice,
            ),
            more_sections=self._tracks_sections,
            latent_advice=(
                "check that the true latents are the first image's, with the objects in the "
                f"order of the {'masks' if data.masks else 'offsets'}",
            ),
        )

    def _tracks_sections(self) -> list[Section]:
        if not self.config.data.tracks:
            return []
        path = Path(self.config.data.path).expanduser()
        found = self.model._encode_frames(itertools.islice(frames_at(path), _TRACKED_FRAMES), 0)
        ids = self.model.track(found)
        text = (
            f"The {ids.max() + 1} tracks that the model finds in the first {len(ids):,} frames. "
            "Each has a colour, a box, and its path since the picture before. Training saw most of "
            "these frames, but no position."
        )
        return [Section("tracks", "Tracks", text, png=tracks_figure(frames_at(path), found, ids))]

    @torch.no_grad()
    def held_out_losses(self, rows: np.ndarray) -> dict[str, float]:
        """Return the losses of training, as means over these pairs."""
        rng, device, size = (
            stream(Stream.TEST),
            self.module.gain.device,
            self.config.train.batch_size,
        )
        totals: defaultdict[str, float] = defaultdict(float)
        for part in np.split(rows, range(size, len(rows), size)):
            chosen = self._pack(part) | self._draw_noise_and_grid(len(part), rng)
            chosen = {name: each.to(device) for name, each in chosen.items()}
            for name, loss in self._losses(self.show_pairs(chosen), chosen).items():
                totals[name] += loss.item() * len(part) / len(rows)
        return dict(totals)
