"""Data of a user's own, which none of the package's code makes."""

import numpy as np
import pytest
from PIL import Image


def squares(count, seed):
    """Two squares move over stripes whose tint differs from pair to pair. Offsets are in pixels."""
    rng = np.random.default_rng(seed)
    places = rng.integers(3, 24, size=(8 * count, 2, 2))
    places = places[abs(places[:, 0] - places[:, 1]).max(axis=1) > 11][:count]
    offsets = rng.integers(-3, 4, size=places.shape)
    y, x = np.indices((32, 32))
    behind = 90 + 40 * (x // 8 % 2)[..., None] + rng.integers(30, size=(count, 1, 1, 3))
    frames = []
    for corners in (places + offsets, places):
        left, top = corners.transpose(2, 0, 1)[..., None, None]
        masks = (abs(x - left - 2) <= 2) & (abs(y - top - 2) <= 2)
        frames.append((behind + masks.any(axis=1)[..., None] * [60, -40, -60]).astype(np.uint8))
    # Offsets come in no particular order.
    offsets[::2] = offsets[::2, ::-1].copy()
    arrays = frames[1], frames[0], offsets, masks, places
    return dict(zip(("before", "after", "offsets", "masks", "latents"), arrays, strict=True))


@pytest.fixture(scope="session")
def own_data(tmp_path_factory):
    """What `--data` takes, for each of the two presets."""
    root = tmp_path_factory.mktemp("own")
    np.savez(root / "pairs.npz", **squares(500, 0))
    rng = np.random.default_rng(0)
    for name, colour in {"<b>red": "red", "=1+1": "green", "青": "blue"}.items():
        (root / "groups" / name).mkdir(parents=True)
        for index, (left, top) in enumerate(rng.integers(7, size=(30, 2)).tolist()):
            image = Image.new("RGB", (12, 12), "white")
            image.paste(colour, (left, top, left + 6, top + 6))
            image.save(root / "groups" / name / f"{index:02}.png")
    return {"pairs": root / "pairs.npz", "groups": root / "groups"}


@pytest.fixture(scope="session")
def brief():
    """Overrides that make each preset's steps and scoring cheap."""
    train = {"train.batch_size": 4, "train.validate_every": 0, "train.accelerator": "cpu"}
    return {
        "pairs": train | {"data.test_fraction": 0.02},
        "groups": train | {"eval.pairs": 16, "eval.images": 8, "eval.classifier_steps": 1},
    }
