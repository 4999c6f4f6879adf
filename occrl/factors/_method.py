"""The method of split features, in the form that the training loop takes."""

import dataclasses

import numpy as np
import torch
from torch import Tensor, nn

from occrl.config import override
from occrl.data import load_splits
from occrl.factors._config import FactorsConfig
from occrl.factors._counterparts import Counterparts
from occrl.factors._evaluation import draw_transfers, swap_error, target_errors
from occrl.factors._model import FactorModel
from occrl.factors._objectives import Terms, draw_pairs, draw_triplets, mathieu_step, pair_step
from occrl.factors._shortcut import wrong_group_share
from occrl.factors.networks._autoencoder import SplitAutoencoder, adam, centre_on
from occrl.factors.networks._discriminators import (
    LabelDiscriminator,
    MatchingDiscriminator,
    StackedDiscriminator,
)
from occrl.io import InMemory
from occrl.training import Batch, Stream, Update, seeded_weights, stream

_CALIBRATION_IMAGES = 1000
_VALIDATION_PAIRS = 200


def untrained_model(config: FactorsConfig) -> FactorModel:
    with seeded_weights(config.seed):
        network = SplitAutoencoder(
            config.model, channels=config.data.channels, image_size=config.data.image_size
        )
    return FactorModel(network, config)


def _total_variance(images: np.ndarray) -> float:
    """The squared error of the mean image, to three digits."""
    mean = images.mean(axis=0)
    variance = np.mean([np.square(each - mean).sum() for each in images]) / 255**2
    if variance == 0:
        raise ValueError("the training images are all the same, so there is nothing to learn")
    return float(f"{variance:.3g}")


class FactorsMethod:
    """Trains a `SplitAutoencoder` against a discriminator. It is built untrained, from the seed."""

    def __init__(
        self, config: FactorsConfig, given: InMemory | None = None, *, scoring: bool = False
    ) -> None:
        found, self.data = load_splits(config.data, given, scoring=scoring)
        self.notes, images = self.data.notes, self.data.train.images
        sample = images[stream(Stream.CALIBRATION).integers(len(images), size=_CALIBRATION_IMAGES)]
        blanks = {
            "model.stages": config.model.stages_for(found.image_size),
            "loss.scale": config.loss.scale or _total_variance(sample),
        }
        self.config = config = override(dataclasses.replace(config, data=found), blanks)
        self.model = untrained_model(config)
        # Another seed, or its first layers would start as copies of the encoder's.
        with seeded_weights(config.seed + 2**63):
            self.critic = self._discriminator()
        self.module = nn.ModuleDict(
            {"autoencoder": self.model.module, "discriminator": self.critic}
        )
        centre_on(self.module, sample)
        self.counterparts = Counterparts(config.loss.counterparts * config.loss.counterparts_every)
        self.module["counterparts"] = self.counterparts

    def _discriminator(self) -> nn.Module:
        model, data = self.config.model, self.config.data
        shape = {"channels": data.channels, "image_size": data.image_size}
        if model.discriminator == "labels":
            return LabelDiscriminator(model, groups=len(self.data.train.names), **shape)
        if model.discriminator == "stacked":
            return StackedDiscriminator(model, **shape)
        return MatchingDiscriminator(model, **shape)

    def optimizers(self) -> dict[str, torch.optim.Optimizer]:
        rate = self.config.train.learning_rate
        return {name: adam(self.module[name], rate) for name in ("autoencoder", "discriminator")}

    def graph_obstacle(self, device: torch.device) -> str:
        return ""

    def draw(self, index: int, rng: np.random.Generator) -> Batch:
        def noise(rows: int) -> Tensor:
            shape = rows, self.config.model.varying
            return torch.from_numpy(rng.standard_normal(shape, np.float32))

        count, loss = self.config.train.batch_size, self.config.loss
        mathieu = self.config.model.discriminator == "labels"
        terms = Terms(loss.is_adversarial(index), loss.has_counterparts(index) and not mathieu)
        tensors = draw_pairs(self.data.train, count, rng, recolour=self.config.data.recolour)
        if terms.counterparts:
            tensors |= self._triplets(index, rng)
        tensors["noise"] = noise(count if mathieu else 2 * count)
        if terms.counterparts:
            tensors["counterpart_noise"] = noise(loss.counterparts)
        if terms.adversarial and mathieu:
            tensors["prior"] = noise(count)
        elif terms.adversarial and loss.discriminator_noise > 0:
            shape = 3, *tensors["first"].shape
            tensors["pixel_noise"] = torch.from_numpy(rng.standard_normal(shape, np.float32))
        return Batch(tensors, terms)

    def _triplets(self, index: int, rng: np.random.Generator) -> dict[str, Tensor]:
        data, loss = self.data.train, self.config.loss
        if index % loss.counterparts_every == 0:
            # The same pool in every process, since a checkpoint holds only the first one's.
            shared = stream(Stream.CALIBRATION, self.config.seed, index)
            self.counterparts.refresh(self.model.module, data, shared)
        matched = self.counterparts.draw(loss.counterparts, rng)
        return draw_triplets(data, matched, rng, recolour=self.config.data.recolour)

    def step(self, batch: Batch, update: Update) -> dict[str, Tensor]:
        objective = mathieu_step if self.config.model.discriminator == "labels" else pair_step
        return objective(self.model.module, self.critic, self.config.loss, batch, update)

    def validate(self) -> dict[str, float]:
        data = self.data.validation
        transfers = draw_transfers(self.model, data, _VALIDATION_PAIRS, stream(Stream.VALIDATION))
        scores = {
            "shortcut": wrong_group_share(data, *transfers),
            "swap_error": swap_error(
                self.model, data, _VALIDATION_PAIRS, stream(Stream.VALIDATION)
            ),
        }
        if data.views is not None:
            scores["target_error"] = target_errors(transfers, data)["target_error"]
        return scores
