"""A classifier that judges transfers. It is apart from the model, and learns from real images."""

from collections.abc import Callable

import numpy as np
import torch
from torch import nn

from occrl.data import GroupedImages
from occrl.factors._autoencoder import Encoder, adam, to_tensor
from occrl.training import Stream, seeded_weights, stream

_BATCH = 64
_RATE = 8e-3
_SIDE = 32


@torch.enable_grad()
def train_classifier(
    data: GroupedImages, lessons: np.ndarray, steps: int
) -> Callable[[np.ndarray], np.ndarray]:
    """Learn from the rows `lessons`, whatever the run's seed.

    Returns:
        A function from uint8 images `[N, S, S, C]` to their groups.
    """
    images, labels = data.images, data.groups
    size, _, channels = images[0].shape
    shrink = -(-size // _SIDE)
    with seeded_weights(0):
        encoder = Encoder(channels, -(-size // shrink), labels.max() + 1, width=16, stages=2)
    network = nn.Sequential(nn.AvgPool2d(shrink, ceil_mode=True), encoder)
    optimizer = adam(network, _RATE)
    schedule = torch.optim.lr_scheduler.LinearLR(optimizer, 1.0, 0.0, steps)
    rng, cpu = stream(Stream.CALIBRATION), torch.device("cpu")
    for _ in range(steps):
        rows = lessons[rng.integers(len(lessons), size=_BATCH)]
        optimizer.zero_grad()
        logits = network(to_tensor(images[rows], cpu))
        nn.functional.cross_entropy(logits, torch.from_numpy(labels[rows])).backward()
        optimizer.step()
        schedule.step()

    @torch.no_grad()
    def classify(pixels: np.ndarray) -> np.ndarray:
        batches = np.split(pixels, range(_BATCH, len(pixels), _BATCH))
        return torch.cat([network(to_tensor(each, cpu)).argmax(dim=1) for each in batches]).numpy()

    return classify
