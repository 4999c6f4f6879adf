"""Pairs of three wedges with x, y, hue, size and angle, on a floor with two fixtures.

python benchmarks/wedge_pairs.py KIND FLOOR.png OUT.npz [COUNT] [SEED]

FLOOR is a texture of at least 200 pixels a side. KIND is one of these:

    sparse    each wedge changes one of its five properties, as in the first paper
    rare      x and y always change, and hue in a tenth of the pairs
    flicker   x and y change, and each frame's exposure is off by up to 20%
    jitter    x and y change, and the camera shifts by up to one pixel; the offsets leave that out
    pan       the same, by up to 12 pixels
    handheld  as flicker, and the camera shifts by up to 3 pixels and turns by up to 2 degrees; the
              offsets include that. Frames have noise, and are JPEG of quality 60
"""

import colorsys
import io
import sys

import numpy as np
from PIL import Image, ImageDraw
from scipy import ndimage

HEIGHT, WIDTH = 96, 128
WEDGE = np.array([(1.25, 0), (0.1, 0.8), (-0.8, 0.7), (-0.8, -0.7), (0.1, -0.8)])
LOW, HIGH = np.array([14, 14, 0, 7, -1]), np.array([WIDTH - 14, HEIGHT - 14, 0.7, 13, 1])
STEPS = np.array([(5, 22), (5, 22), (0.08, 0.3), (1, 4), (0.25, 0.9)])
# How many properties have offsets, and how many pixels of floor lie beyond the first frame.
KINDS = {
    "sparse": (5, 1),
    "rare": (3, 1),
    "flicker": (2, 1),
    "jitter": (2, 1),
    "pan": (2, 12),
    "handheld": (2, 8),
}


def draw(floor: np.ndarray, wedges: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    image, labels = floor.copy(), np.zeros(floor.shape[:2], np.uint8)
    for number, (x, y, hue, size, angle) in enumerate(wedges, 1):
        turn = np.array([[np.cos(angle), np.sin(angle)], [-np.sin(angle), np.cos(angle)]])
        fine = Image.new("L", (2 * WIDTH, 2 * HEIGHT))
        ImageDraw.Draw(fine).polygon([*map(tuple, 2 * (size * WEDGE @ turn + [x, y]) - 0.5)], 255)
        cover = np.asarray(fine.reduce(2)) / 255
        image += cover[..., None] * (255 * np.array(colorsys.hsv_to_rgb(hue, 0.85, 0.9)) - image)
        labels[cover > 0.5] = number
    return image, labels


def wedges_and_offsets(kind: str, rng: np.random.Generator) -> tuple[np.ndarray, np.ndarray]:
    if kind == "sparse":
        changed = np.eye(5)[rng.integers(5, size=3)]
    else:
        changed = np.array([1, 1, kind == "rare" and rng.random() < 0.1, 0, 0])
    while True:
        wedges = rng.uniform(LOW, HIGH, (3, 5))
        offsets = changed * rng.uniform(*STEPS.T, (3, 5)) * rng.choice([-1, 1], (3, 5))
        both = np.stack([wedges, wedges + offsets])
        gaps = np.linalg.norm(both[:, :, None, :2] - both[:, None, :, :2], axis=3) + 99 * np.eye(3)
        if (both >= LOW).all() and (both <= HIGH).all() and gaps.min() > 24:
            return wedges, offsets


def shaken(floor: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    turned = ndimage.rotate(floor, rng.uniform(-2, 2), reshape=False, order=1)
    return ndimage.shift(turned, (*rng.uniform(-3, 3, 2), 0), order=1)


def compressed(frame: np.ndarray) -> np.ndarray:
    Image.fromarray(frame).save(file := io.BytesIO(), "JPEG", quality=60)
    return np.asarray(Image.open(file))


def pair(kind: str, texture: np.ndarray, rng: np.random.Generator) -> tuple[np.ndarray, ...]:
    (known, margin), (wedges, offsets) = KINDS[kind], wedges_and_offsets(kind, rng)
    height, width = HEIGHT + 2 * margin, WIDTH + 2 * margin
    top, left = rng.integers(np.subtract(texture.shape, [height, width]))
    floor = texture[top : top + height, left : left + width]
    floor = (135 + 0.8 * (floor - floor.mean()))[..., None] * [1, 0.95, 0.88]
    floor[: 14 + margin] *= 0.3
    floor[-18 - margin :, -36 - margin :] = 225
    x, y = rng.integers(-margin, margin + 1, 2) * (kind in ("jitter", "pan"))
    before, labels = draw(floor[margin:-margin, margin:-margin], wedges)
    floor = shaken(floor, rng) if kind == "handheld" else floor
    floor = floor[margin + y :, margin + x :][:HEIGHT, :WIDTH]
    frames = np.stack([before, draw(floor, wedges + offsets - [x, y, 0, 0, 0])[0]])
    frames *= rng.uniform(0.8, 1.2, (2, 1, 1, 1)) if kind in ("flicker", "handheld") else 1
    frames += rng.normal(0, 6, frames.shape) if kind == "handheld" else 0
    frames = frames.clip(0, 255).round().astype(np.uint8)
    frames = map(compressed, frames) if kind == "handheld" else frames
    return *frames, offsets[:, :known], wedges[:, :known], labels


def main(kind: str, floor: str, out: str, count: str = "4000", seed: str = "0") -> None:
    rng, texture = np.random.default_rng(int(seed)), np.array(Image.open(floor).convert("L"), float)
    rows = [pair(kind, texture, rng) for _ in range(int(count))]
    names = "before", "after", "offsets", "latents", "masks"
    np.savez(out, **dict(zip(names, map(np.stack, zip(*rows, strict=True)), strict=True)))


if __name__ == "__main__":
    main(*sys.argv[1:])
