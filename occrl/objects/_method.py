"""What the methods that have slots share: how their batches are drawn, and how they are scored."""

from abc import abstractmethod
from collections import defaultdict
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np
import torch
from torch import Tensor

from occrl.data import PairData
from occrl.objects._diagnosis import diagnose_tracks
from occrl.objects._encoding import ObjectEncoding
from occrl.objects._evaluation import Followed, Observed, observe, score
from occrl.objects._model import ObjectModel
from occrl.objects._pairs import HeldOut, OwnPairs, Pairs, Sampled
from occrl.objects._report import report
from occrl.objects._track_scores import track_scores
from occrl.objects.networks._finder import ObjectFinder
from occrl.objects.networks._geometry import sample_grid
from occrl.report import Report
from occrl.training import Batch, Method, Stream, seeded_weights, stream


class LearningFromOffsets(Method):
    """Trains an `ObjectFinder` on pairs. Each method adds its own network and step."""

    model: ObjectModel
    default_network: Callable[..., ObjectFinder]

    def __init__(self, config: Any, pairs: Pairs, network: Callable[..., Any] | None) -> None:
        self.config, self.pairs, self.notes, self._network = config, pairs, pairs.notes, network
        self.model = self.calibrated()

    @classmethod
    def untrained_model(
        cls, config: Any, network: Callable[..., ObjectFinder] | None = None, **_: Any
    ) -> ObjectModel:
        build, properties = network or cls.default_network, len(config.property_names)
        sizes = {"objects": config.objects, "image_size": config.image_size}
        with seeded_weights(config.seed):
            return ObjectModel(build(config.model, properties=properties, **sizes), config)

    def calibrated(self) -> ObjectModel:
        """Return the model as it is before the first step."""
        model = self.untrained_model(self.config, self._network)
        model.module.calibrate(*self.pairs.calibration())
        return model

    @abstractmethod
    def prepare(self, pairs: Sampled, rng: np.random.Generator) -> Sampled:
        """Return all that `losses` needs of these pairs, apart from the grid of pixels."""

    @abstractmethod
    def losses(self, sampled: Mapping[str, Tensor]) -> dict[str, Tensor]:
        """Return the unweighted losses of a batch."""

    @staticmethod
    @abstractmethod
    def follow(model: ObjectModel, pairs: HeldOut, first: ObjectEncoding) -> Followed:
        """Match held-out offsets to slots, given the encoding of the first images."""

    @abstractmethod
    def conclusions(self, scores: Mapping[str, Any], observed: Observed) -> dict[str, Any]:
        """Return the method's `warnings`, and any scores of its own."""

    def draw(self, index: int, rng: np.random.Generator) -> Batch:
        """The variant is whether the latent loss applies."""
        pairs, loss = self.pairs.sample(self.config.train.batch_size, rng), self.config.loss
        return Batch(
            self._complete(pairs, rng), loss.latent_weight > 0 and index >= loss.latent_start
        )

    def _complete(self, pairs: Sampled, rng: np.random.Generator) -> Sampled:
        stride = self.config.loss.pixel_stride
        return self.prepare(pairs, rng) | sample_grid(self.model.image_size, stride, rng)

    def validate(self) -> dict[str, float]:
        scores = score(observe(self.model, self.pairs.validation(), self.follow))
        return {name: scores[name] for name in ("offset_r2", "mcc", "ld") if name in scores}

    def evaluate(self) -> dict[str, Any]:
        """Score the model on the test pairs, and beside it the same network before training."""
        before, names = self.calibrated(), self.config.property_names
        before.module.num_slots = self.model.module.num_slots
        trained, untrained = (
            observe(each, self.pairs.test(), self.follow) for each in (self.model, before)
        )
        scores = score(trained, names) | {"untrained": score(untrained, names)}
        if isinstance(self.pairs, OwnPairs):
            data = self.pairs.data
            scores["losses"], scores["pairs"] = self._test_losses(data), len(data.test)
            scores["held_out"] = data.test is not data.train
            if data.config.tracks:
                scores |= self.score_tracks(data)
        scores |= self.conclusions(scores, trained)
        return scores | {"warnings": scores["warnings"] or diagnose_tracks(scores)}

    def score_tracks(self, data: PairData) -> dict[str, Any]:
        """Compare the model's tracks with those of the data's table."""
        return track_scores(self.model, data)

    @torch.no_grad()
    def _test_losses(self, data: PairData) -> dict[str, float]:
        rng, size, totals = (
            stream(Stream.TEST),
            self.config.train.batch_size,
            defaultdict[str, float](float),
        )
        for rows in np.split(data.test, range(size, len(data.test), size)):
            sampled = self._complete(data.pack(rows), rng)
            losses = self.losses({name: x.to(self.model.device) for name, x in sampled.items()})
            for name, loss in losses.items():
                totals[name] += loss.item() * len(rows) / len(data.test)
        return dict(totals)

    def report(self, scores: Mapping[str, Any]) -> Report:
        return report(self.model, self.pairs, self.follow, scores)
