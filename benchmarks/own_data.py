"""Writes the data behind the figures of docs/own-data.md, in the forms that a user would bring.

python benchmarks/own_data.py SPRITES.npz FASHION_MNIST_FOLDER OUT
"""

import csv
import sys
from collections.abc import Callable
from pathlib import Path

import numpy as np
from PIL import Image

from occrl.data.groups._mnist import read_mnist

PAIRS = 10_000
SPRITE = 60
CLASSES = "T-shirt Trouser Pullover Dress Coat Sandal Shirt Sneaker Bag Boot"


def places(rng: np.random.Generator, side: int, step: int, apart: bool) -> np.ndarray:
    """Return the corners of three sprites in both frames, `[2, 3, 2]`."""
    while True:
        before = rng.integers(side - SPRITE + 1, size=(500, 3, 2))
        both = np.stack([before, before + rng.integers(-step, step + 1, before.shape)], axis=1)
        good = ((both >= 0) & (both <= side - SPRITE)).all(axis=(1, 2, 3))
        if apart:
            # A body is 32 × 50 pixels. Weapons reach further, and may cross.
            gaps = abs(both - np.roll(both, 1, axis=2))
            good &= (gaps >= (32, 50)).any(axis=3).all(axis=(1, 2))
        if good.any():
            return both[good.argmax()]


def pasted(
    sprites: np.ndarray, side: int, step: int, apart: bool, behind: Callable[..., np.ndarray]
) -> dict[str, np.ndarray]:
    """Paste three random RGBA sprites in each pair, and move each up to `step` pixels both ways."""
    rng = np.random.default_rng(1)
    frames = np.empty((2, PAIRS, side, side, 3), np.uint8)
    numbers = np.zeros((2, PAIRS, side, side), np.uint8)
    corners = np.stack([places(rng, side, step, apart) for _ in range(PAIRS)], axis=1)
    for pair in range(PAIRS):
        frames[:, pair] = behind(rng)
        for number, sprite in enumerate(sprites[rng.integers(len(sprites), size=3)]):
            solid = sprite[..., 3] > 0
            for frame, (x, y) in enumerate(corners[:, pair, number]):
                box = np.s_[frame, pair, y : y + SPRITE, x : x + SPRITE]
                frames[box][solid], numbers[box][solid] = sprite[solid, :3], number + 1
    arrays = *frames, corners[1] - corners[0], numbers[0], corners[0]
    return dict(zip(("before", "after", "offsets", "masks", "latents"), arrays, strict=True))


def save_npz(path: Path, arrays: dict[str, np.ndarray]) -> None:
    """Shuffle the offsets, so that their order says nothing."""
    rng = np.random.default_rng(2)
    np.savez(path, **arrays | {"offsets": np.array(list(map(rng.permutation, arrays["offsets"])))})


def save_csv(folder: Path, arrays: dict[str, np.ndarray]) -> None:
    folder.mkdir(exist_ok=True)
    names = [f"{kind}_{n}_{axis}" for kind in ("offset", "latent") for n in "abc" for axis in "xy"]
    with (folder / "pairs.csv").open("w", newline="") as file:
        writer = csv.writer(file)
        writer.writerow(["before", "after", *names])
        for pair in range(PAIRS):
            files = {frame: f"{pair}-{frame}.jpg" for frame in ("before", "after")}
            for frame, name in files.items():
                Image.fromarray(arrays[frame][pair]).save(folder / name, quality=90)
            numbers = [*arrays["offsets"][pair].flat, *arrays["latents"][pair].flat]
            writer.writerow([*files.values(), *numbers])


def main(sprites_file: Path, fashion: Path, out: Path) -> None:
    out.mkdir(parents=True, exist_ok=True)
    with np.load(sprites_file) as file:
        # The last six poses have a white bar.
        sprites = file["palette"][file["index"][:172:3].reshape(-1, SPRITE, SPRITE)]
    save_npz(out / "apart.npz", pasted(sprites, 160, 20, True, lambda _: np.array([70, 110, 90])))
    blue = np.array([120, 130, 160])
    save_npz(out / "overlapping.npz", pasted(sprites, 128, 12, False, lambda _: blue))
    noise = np.random.default_rng(3).integers(60, 190, size=(10, 10, 3), dtype=np.uint8)
    picture = np.asarray(Image.fromarray(noise).resize((160, 160), Image.Resampling.BICUBIC))
    tinted = pasted(sprites, 160, 20, True, lambda rng: picture + rng.integers(-25, 26, 3))
    save_csv(out / "textured", tinted)
    images, labels, _, _ = read_mnist(fashion)
    for index, (image, label) in enumerate(zip(images, labels, strict=True)):
        folder = out / "fashion" / CLASSES.split()[label]
        folder.mkdir(parents=True, exist_ok=True)
        Image.fromarray(image).save(folder / f"{index:05}.png")


if __name__ == "__main__":
    main(*map(Path, sys.argv[1:]))
