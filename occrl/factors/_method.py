"""What the two methods of split features share: their data, their batches and their scores."""

import dataclasses
from abc import abstractmethod
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor, nn

from occrl.config import override
from occrl.data import load_splits
from occrl.factors._autoencoder import SplitAutoencoder
from occrl.factors._evaluation import sample_transfers, score, swap_error, target_errors
from occrl.factors._model import FactorModel
from occrl.factors._networks import adam, centre_on, from_bytes
from occrl.factors._report import diagnose, report
from occrl.factors._shortcut import wrong_group_share
from occrl.io import InMemory
from occrl.report import Report
from occrl.training import Batch, Method, Stream, seeded_weights, stream

_CALIBRATION_IMAGES = 1000
_VALIDATION_PAIRS = 200


class Pairs(NamedTuple):
    """x₁ and x₂ of equation 5, and the group that each pair is from."""

    first: Tensor
    second: Tensor
    groups: Tensor

    @classmethod
    def of(cls, sampled: Mapping[str, Tensor]) -> "Pairs":
        return cls(from_bytes(sampled["first"]), from_bytes(sampled["second"]), sampled["groups"])


class AdversarialAutoencoding(Method):
    """Trains a `SplitAutoencoder` against a discriminator. Each method adds its own objective.

    Args:
        network: is called as `SplitAutoencoder` is, and so can give that parts of your own.
    """

    model: FactorModel
    default_network: Callable[..., SplitAutoencoder] = SplitAutoencoder

    def __init__(
        self,
        config: Any,
        given: InMemory | None = None,
        *,
        scoring: bool = False,
        network: Callable[..., SplitAutoencoder] | None = None,
    ) -> None:
        found, self.data = load_splits(config.data, given, scoring=scoring)
        self.notes, images = self.data.notes, self.data.train.images
        sample = images[stream(Stream.CALIBRATION).integers(len(images), size=_CALIBRATION_IMAGES)]
        blanks = {
            "model.stages": config.model.stages_for(found.image_size),
            "loss.scale": config.loss.scale or _total_variance(sample),
        }
        self.config = config = override(dataclasses.replace(config, data=found), blanks)
        self.model = self.untrained_model(config, network)
        # Another seed, or its first layers would start as copies of the encoder's.
        with seeded_weights(config.seed + 2**63):
            self.critic = self.discriminator(channels=found.channels, image_size=found.image_size)
        self._networks = nn.ModuleDict(
            {"autoencoder": self.model.module, "discriminator": self.critic}
        )
        centre_on(self._networks, sample)

    @classmethod
    def untrained_model(
        cls, config: Any, network: Callable[..., SplitAutoencoder] | None = None, **_: Any
    ) -> FactorModel:
        shape = {"channels": config.data.channels, "image_size": config.data.image_size}
        with seeded_weights(config.seed):
            return FactorModel((network or cls.default_network)(config.model, **shape), config)

    @abstractmethod
    def discriminator(self, **shape: int) -> nn.Module:
        """Build it, for images of these `channels` and this `image_size`."""

    @property
    def module(self) -> nn.ModuleDict:
        return self._networks

    def optimizers(self) -> dict[str, torch.optim.Optimizer]:
        rate = self.config.train.learning_rate
        rates = {"autoencoder": rate, "discriminator": rate * self.config.loss.discriminator_rate}
        return {name: adam(self.module[name], each) for name, each in rates.items()}

    def sample_pairs(self, rng: np.random.Generator) -> dict[str, Tensor]:
        """Return the fields of `Pairs`, with the images in uint8."""
        rows = np.stack(self.data.train.pairs(self.config.train.batch_size, rng))
        first, second = self.images(rows, rng)
        groups = torch.from_numpy(self.data.train.groups[rows[0]])
        return {"first": first, "second": second, "groups": groups}

    def images(self, rows: np.ndarray, rng: np.random.Generator) -> list[Tensor]:
        """Return a batch for each row of `rows`. Images in one column are recoloured alike."""
        pixels = self.data.train.images[rows]
        if self.config.data.recolour:
            for column in pixels.swapaxes(0, 1):
                column[:] = column[..., rng.permutation(column.shape[-1])]
        return [torch.from_numpy(each.copy()) for each in pixels]

    def noise(self, rows: int, rng: np.random.Generator) -> Tensor:
        """Return standard normal values for so many varying features."""
        return torch.from_numpy(rng.standard_normal((rows, self.config.model.varying), np.float32))

    def pixel_noise(self, like: Tensor, rng: np.random.Generator) -> dict[str, Tensor]:
        """Return what `noisy` needs for three batches of images `like` these."""
        if not self.config.loss.discriminator_noise:
            return {}
        return {"pixel_noise": torch.from_numpy(rng.standard_normal((3, *like.shape), np.float32))}

    def noisy(self, batch: Batch, *images: Tensor) -> list[Tensor]:
        """Return three batches of images as the discriminator sees them."""
        if not (deviation := self.config.loss.discriminator_noise):
            return list(images)
        noise = batch.tensors["pixel_noise"].permute(0, 1, 4, 2, 3)
        return [each + deviation * more for each, more in zip(images, noise, strict=True)]

    def fakes(self, varying: Tensor, common: Tensor) -> Tensor:
        """Decode images for the discriminator to judge."""
        fake = self.model.module.decode(varying, common)
        # Its noisy gradient would speckle a plain background, so that stops at the clamp.
        return torch.where((fake > 0) & (fake < 1), fake, fake.detach())

    def validate(self) -> dict[str, float]:
        data = self.data.validation
        transfers = sample_transfers(self.model, data, _VALIDATION_PAIRS, stream(Stream.VALIDATION))
        scores = {
            "shortcut": wrong_group_share(data, *transfers),
            "swap_error": swap_error(
                self.model, data, _VALIDATION_PAIRS, stream(Stream.VALIDATION)
            ),
        }
        if data.views is not None:
            scores["target_error"] = target_errors(transfers, data)["target_error"]
        return scores

    def evaluate(self) -> dict[str, Any]:
        scores = score(self.model, self.data)
        return scores | {"warnings": diagnose(scores)}

    def report(self, scores: Mapping[str, Any]) -> Report:
        kind = getattr(self.config.model, "discriminator", "label")
        return report(self.model, self.data, scores, kind)


def third_of_triplet(rows: Tensor) -> Tensor:
    """x₃ of equation 5. Pairs are independent, so a neighbour's image serves, already encoded."""
    return rows.roll(1, dims=0)


def _total_variance(images: np.ndarray) -> float:
    """The squared error of the mean image, to three digits."""
    mean = images.mean(axis=0)
    variance = np.mean([np.square(each - mean).sum() for each in images]) / 255**2
    if variance == 0:
        raise ValueError("the training images are all the same, so there is nothing to learn")
    return float(f"{variance:.3g}")
