"""Networks that judge transfers. They are apart from the model, and learn from real images."""

from collections.abc import Callable

import numpy as np
import torch
from torch import Tensor, nn

from occrl.data import GroupedImages
from occrl.factors._networks import SLOPE, Encoder, adam, centre_on, to_tensor
from occrl.training import Stream, in_batches, seeded_weights, stream

_BATCH = 64
_RATE = 8e-3
_SIDE = 32
_FEATURES = 128
_FEATURE_RATE = 3e-3
_CPU = torch.device("cpu")


def train_classifier(
    data: GroupedImages, lessons: np.ndarray, steps: int
) -> Callable[[np.ndarray], np.ndarray]:
    """Learn from the rows `lessons`, whatever the run's seed.

    Returns:
        A function from uint8 images `[N, S, S, C]` to their groups.
    """
    size, _, channels = data.images[0].shape
    shrink = -(-size // _SIDE)
    with seeded_weights(0):
        encoder = Encoder(channels, -(-size // shrink), data.groups.max() + 1, width=16, stages=2)
    network = nn.Sequential(nn.AvgPool2d(shrink, ceil_mode=True), encoder)

    def loss(rows: np.ndarray) -> Tensor:
        return _cross_entropy(network(to_tensor(data.images[rows], _CPU)), data.groups[rows])

    _learn(adam(network, _RATE), loss, lessons, steps)
    return lambda pixels: _apply(network, pixels).argmax(axis=1)


def train_features(data: GroupedImages, steps: int) -> Callable[[np.ndarray], np.ndarray]:
    """Learn to name each image's group and view, at its full size, whatever the run's seed.

    Returns:
        A function from uint8 images `[N, S, S, C]` to the last hidden layer, at unit length.
    """
    assert data.views is not None
    labels = data.groups, data.views
    size, _, channels = data.images[0].shape
    with seeded_weights(0):
        encoder = Encoder(channels, size, _FEATURES, width=16, stages=3)
        heads = nn.ModuleList(nn.Linear(_FEATURES, each.max() + 1) for each in labels)
    trunk = nn.Sequential(encoder, nn.LeakyReLU(SLOPE))
    rows = np.arange(len(data.images))
    centre_on(trunk, data.images[rows[:: len(rows) // 1000 + 1]])

    def loss(rows: np.ndarray) -> Tensor:
        features = trunk(to_tensor(data.images[rows], _CPU))
        pairs = zip(heads, labels, strict=True)
        return torch.stack([_cross_entropy(head(features), x[rows]) for head, x in pairs]).sum()

    _learn(adam(nn.ModuleList([trunk, heads]), _FEATURE_RATE), loss, rows, steps)
    return lambda pixels: _apply(lambda images: nn.functional.normalize(trunk(images)), pixels)


def _cross_entropy(logits: Tensor, labels: np.ndarray) -> Tensor:
    return nn.functional.cross_entropy(logits, torch.from_numpy(labels))


@torch.enable_grad()
def _learn(
    optimizer: torch.optim.Optimizer,
    loss: Callable[[np.ndarray], Tensor],
    lessons: np.ndarray,
    steps: int,
) -> None:
    schedule = torch.optim.lr_scheduler.LinearLR(optimizer, 1.0, 0.0, steps)
    rng = stream(Stream.CALIBRATION)
    for _ in range(steps):
        optimizer.zero_grad()
        loss(lessons[rng.integers(len(lessons), size=_BATCH)]).backward()
        optimizer.step()
        schedule.step()


def _apply(network: Callable[[Tensor], Tensor], pixels: np.ndarray) -> np.ndarray:
    return in_batches(lambda batch: network(to_tensor(batch, _CPU)), pixels, _BATCH)
