"""Trains `pairs` on a quiet film, and scores its tracks on one that is three times as crowded.

python benchmarks/busy_film.py OUT [SEED [STEPS]]

The objects enter at an edge, wander, pass over each other and leave. Each has one of six colours
and three shapes, so many look alike. A table has a row for an object while its centre is in the
frame, even if another hides it. It writes `OUT/busy.json`, beside the films, their tables and the
run folder `OUT/run`.
"""

import json
import sys
import time
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

import av
import numpy as np
from PIL import Image, ImageDraw

import occrl

SIDE, OVERSAMPLING, NOISE = 256, 2, 3
COLOURS = ("#d9453d", "#3d7fd9", "#4cb85c", "#e8c83a", "#b45cc9", "#ededed")
# A polygon of 24 corners is a disc.
CORNERS = (3, 4, 24)
# The number of objects in each film, and the most that it shows at once.
FILMS = {"quiet": (60, 4), "busy": (40, 12)}


class Actor(NamedTuple):
    start: int
    path: np.ndarray
    """`[frames, 3]`: x, y and heading."""
    radius: float
    colour: str
    corners: int

    @property
    def frames(self) -> range:
        return range(self.start, self.start + len(self.path))


def wander(radius: float, rng: np.random.Generator) -> np.ndarray:
    """Return a path from just outside an edge until the object is out of sight again."""
    inward = rng.integers(4) * np.pi / 2
    across, along = -SIDE / 2 - radius, rng.uniform(-0.4, 0.4) * SIDE
    place = SIDE / 2 * (1 + 1j) + (across + 1j * along) * np.exp(1j * inward)
    heading, speed, turn, path = inward + rng.uniform(-0.7, 0.7), rng.uniform(1.5, 4), 0.0, []
    while not path or max(abs(place.real - SIDE / 2), abs(place.imag - SIDE / 2)) < -across:
        path.append((place.real, place.imag, heading))
        turn = 0.9 * turn + rng.normal(0, 0.01)
        heading, speed = heading + turn, np.clip(speed + rng.normal(0, 0.05), 1, 5)
        place += speed * np.exp(1j * heading)
    return np.array(path)


def cast(count: int, at_once: int, rng: np.random.Generator) -> list[Actor]:
    """Let each object enter a few frames after the last, as soon as there is room."""
    actors: list[Actor] = []
    start = 0
    for _ in range(count):
        while sum(start in each.frames for each in actors) >= at_once:
            start += 1
        radius, looks = rng.uniform(9, 13), (rng.choice(COLOURS), rng.choice(CORNERS))
        actors.append(Actor(start, wander(radius, rng), radius, str(looks[0]), int(looks[1])))
        start += int(rng.integers(1, 10))
    return actors


def pictures(
    actors: list[Actor], floor: Image.Image, rng: np.random.Generator
) -> Iterator[np.ndarray]:
    depths = rng.permutation(len(actors))
    for frame in range(max(each.frames.stop for each in actors)):
        canvas = ImageDraw.Draw(image := floor.copy())
        for actor in (actors[each] for each in depths if frame in actors[each].frames):
            x, y, heading = actor.path[frame - actor.start]
            angles = heading + np.arange(actor.corners) * 2 * np.pi / actor.corners
            corners = np.c_[x + actor.radius * np.cos(angles), y + actor.radius * np.sin(angles)]
            canvas.polygon((corners * OVERSAMPLING).ravel().tolist(), actor.colour)
        pixels = np.asarray(image.reduce(OVERSAMPLING)) + rng.normal(0, NOISE, (SIDE, SIDE, 1))
        yield pixels.clip(0, 255).astype(np.uint8)


def write_films(out: Path, seed: int) -> None:
    """Write `quiet.mp4`, `busy.mp4` and their tables. Both films have the same floor."""
    rng, size = np.random.default_rng(seed), (SIDE * OVERSAMPLING,) * 2
    floor = Image.fromarray(rng.integers(40, 90, (12, 12, 3), np.uint8))
    floor = floor.resize(size, Image.Resampling.BICUBIC)
    out.mkdir(parents=True, exist_ok=True)
    for name, (count, at_once) in FILMS.items():
        actors = cast(count, at_once, rng)
        with av.open(out / f"{name}.mp4", "w") as film:
            stream = film.add_stream("mpeg4", rate=25, width=SIDE, height=SIDE, bit_rate=4 * 10**6)
            for pixels in pictures(actors, floor, rng):
                film.mux(stream.encode(av.VideoFrame.from_ndarray(pixels, "rgb24")))
            film.mux(stream.encode())
        rows = (
            f"{frame},{number},{x:.2f},{y:.2f}\n"
            for number, actor in enumerate(actors)
            for frame, (x, y, _) in zip(actor.frames, actor.path, strict=True)
            if 0 <= x <= SIDE and 0 <= y <= SIDE
        )
        (out / f"{name}.csv").write_text("frame,id,x,y\n" + "".join(rows))


def main(folder: str, seed: str = "0", steps: str = "") -> None:
    write_films(out := Path(folder), int(seed))
    settings = {"data.tracks": str(out / "quiet.csv"), "data.first_frame": 0}
    settings |= {"train.steps": int(steps)} if steps else {}
    cpu = time.process_time()
    occrl.train(
        "pairs", data=out / "quiet.mp4", out=out / "run", seed=int(seed), overrides=settings
    )
    cpu = time.process_time() - cpu
    scores = occrl.evaluate(
        out / "run", out / "busy.mp4", tracks=out / "busy.csv", overrides={"data.first_frame": 0}
    )
    kept = {name: scores[name] for name in ("idf1", "switches", "missed_tracks", "warnings")}
    kept["cpu_seconds"] = round(cpu)
    (out / "busy.json").write_text(json.dumps(kept, indent=1) + "\n")
    print(kept)


if __name__ == "__main__":
    main(*sys.argv[1:])
