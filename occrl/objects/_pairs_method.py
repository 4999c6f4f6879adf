"""The object-centric method on the user's own pairs."""

import dataclasses
from collections import defaultdict
from collections.abc import Mapping

import numpy as np
import torch
from torch import Tensor

from occrl.config import override
from occrl.data import ScenePairs, load_pairs
from occrl.io import InMemory
from occrl.objects._config import PairsConfig
from occrl.objects._evaluation import stored_pairs, validation_scores
from occrl.objects._method import SlotMethod
from occrl.objects._model import ObjectModel
from occrl.objects._report import Subject
from occrl.objects.networks._network import ObjectNetwork
from occrl.training import Stream, seeded_weights, stream

_CALIBRATION_IMAGES = 200


def untrained_model(config: PairsConfig) -> ObjectModel:
    """Return the network of a configuration whose blanks are filled in."""
    with seeded_weights(config.seed):
        network = ObjectNetwork(
            config.model,
            objects=max(config.model.slots - 1, 1),
            properties=len(config.data.property_names),
            image_size=config.data.image_size,
        )
    return ObjectModel(network, config)


class PairsMethod(SlotMethod):
    """Reads the pairs, and is built untrained, from the seed."""

    config: PairsConfig

    def __init__(
        self, config: PairsConfig, given: InMemory | None = None, *, scoring: bool = False
    ) -> None:
        self.data = load_pairs(
            config.data,
            given,
            patch=config.model.size_step,
            objects=config.model.slots - 1,
            scoring=scoring,
        )
        self.notes = self.data.notes
        moved = self.data.offsets.shape[1]
        slots = config.model.slots or moved + 1
        objects = max(moved, self.data.masks.row_shape[0] if self.data.masks else 0)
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

    def untrained(self) -> ObjectModel:
        """Return the model as it is before the first step."""
        model, rows = untrained_model(self.config), self.data.train
        sample = stream(Stream.CALIBRATION).permutation(rows)[:_CALIBRATION_IMAGES]
        offsets = torch.from_numpy(self.data.offsets[rows])
        model.module.calibrate(self.data.batch(sample).before, offsets)
        return model

    def draw_pairs(self, rng: np.random.Generator) -> dict[str, Tensor]:
        return self.data.pack(rng.choice(self.data.train, self.config.train.batch_size))

    def show_pairs(self, drawn: Mapping[str, Tensor]) -> ScenePairs:
        return self.data.unpack(drawn)

    def validate(self) -> dict[str, float]:
        return validation_scores(self.model, stored_pairs(self.data, self.data.validation))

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
                "check that offsets are after minus before",
                "raise data.image_size if the objects are small",
                "raise model.slots if some objects have no offset",
            ),
            latent_advice=(
                "check that the true latents are the first image's, with the objects in the "
                f"order of the {'masks' if data.masks else 'offsets'}",
            ),
        )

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
            for name, loss in self.losses(self.data.batch(part, device), rng).items():
                totals[name] += loss.item() * len(part) / len(rows)
        return dict(totals)
