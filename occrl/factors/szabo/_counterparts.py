"""An addition: images of two groups that are taken to share their varying factor.

The factors are independent, so every group has the same distribution of the varying one. Where a
group's images cover that distribution, as a character's poses do, the cheapest assignment between
two groups' varying features pairs like with like. No label but the groups is used.
"""

import itertools
from collections.abc import Iterator

import numpy as np
import torch
from torch import Tensor, nn

from occrl.data import GroupedImages
from occrl.factors._autoencoder import SplitAutoencoder
from occrl.factors._networks import to_tensor
from occrl.matching import hungarian

_MAX_OF_A_GROUP = 512
_AT_ONCE = 64
# A large group beside a small one has many images to encode for few pairs. The pool then repeats.
_MAX_IMAGES_A_PAIR = 4


class Counterparts(nn.Module):
    """A pool of such pairs of rows. It is a buffer, so that a checkpoint holds it."""

    rows: Tensor

    def __init__(self, count: int) -> None:
        super().__init__()
        self.register_buffer("rows", torch.zeros(count, 2, dtype=torch.int64))
        # Reading the buffer for every draw would wait for the GPU.
        self._on_host = np.zeros((count, 2), np.int64)
        self.register_load_state_dict_post_hook(Counterparts._copy_to_host)

    def _copy_to_host(self, *_: object) -> None:
        self._on_host = self.rows.cpu().numpy()

    @torch.no_grad()
    def refresh(
        self, network: SplitAutoencoder, data: GroupedImages, rng: np.random.Generator
    ) -> None:
        """Match each of a chain of random groups with the next, until the pool is full again."""
        found, budget = np.empty((0, 2), np.int64), _MAX_IMAGES_A_PAIR * len(self.rows)
        for (rows, ours), (others, theirs) in itertools.pairwise(self._chain(network, data, rng)):
            partners = hungarian(torch.cdist(ours, theirs).square().numpy(), on_invalid="avoid")
            # Features that are not finite match nothing. The loss then reports them.
            matched = partners >= 0 if partners.max() >= 0 else slice(None)
            found = np.concatenate([found, np.stack([rows, others[partners]], axis=1)[matched]])
            budget -= len(others)
            if len(found) >= len(self.rows) or budget <= 0:
                break
        self.rows.copy_(torch.from_numpy(np.resize(found, self.rows.shape)))
        self._copy_to_host()

    def sample(self, count: int, rng: np.random.Generator) -> np.ndarray:
        """Return `[2, count]`: rows, and their counterparts in other groups."""
        return rng.choice(self._on_host, count).T

    def _chain(
        self, network: SplitAutoencoder, data: GroupedImages, rng: np.random.Generator
    ) -> Iterator[tuple[np.ndarray, Tensor]]:
        """Yield a group's rows with their varying features, less the mean, which is the group's."""
        for group in itertools.cycle(rng.permutation(len(data.names))):
            rows = rng.permutation(data.members[group])[:_MAX_OF_A_GROUP]
            parts = np.split(rows, range(_AT_ONCE, len(rows), _AT_ONCE))
            images = (to_tensor(data.images[part], self.rows.device) for part in parts)
            varying = torch.cat([network.encode(each).varying for each in images]).cpu()
            yield rows, varying - varying.mean(dim=0)
