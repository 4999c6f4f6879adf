"""Random chairs. Lengths are in metres, and the front is along +Z."""

import colorsys
from typing import NamedTuple

import numpy as np

from occrl.data.meshes._solids import Assembly, Colour, Random, paint, rectangle
from occrl.data.meshes._surface import Surface

# Stools, which have a low back or none, and tubs, whose arms are as high as their back, look much
# the same from several sides.
_KINDS = {"dining": 0.35, "office": 0.2, "armchair": 0.25, "tub": 0.1, "stool": 0.1}
_BASES = {
    "dining": ("legs", "legs", "legs", "sled", "panels"),
    "office": ("star", "star", "disc", "sled"),
    "armchair": ("block", "block", "legs", "panels"),
    "tub": ("block", "legs", "disc"),
    "stool": ("legs", "legs", "disc", "panels"),
}


class _Seat(NamedTuple):
    half_width: float
    half_depth: float
    bottom: float
    top: float
    cover: Colour
    frame: Colour
    gauge: float
    """The radius of the frame's rods."""


def chair_kind(rng: Random) -> str:
    """Name the kind that `random_chair` would build from the same state."""
    return str(rng.choice(list(_KINDS), p=list(_KINDS.values())))


def random_chair(rng: Random) -> Surface:
    """Return one of five kinds of chair, with a base, a back, arms and colours of its own."""
    kind, chair = chair_kind(rng), Assembly()
    padded = kind in ("armchair", "tub")
    half_width = rng.uniform(0.3, 0.45) if padded else rng.uniform(0.2, 0.28)
    top = rng.uniform(0.45, 0.7) if kind == "stool" else rng.uniform(0.36, 0.5)
    thickness = rng.uniform(0.12, 0.25) if padded else rng.uniform(0.04, 0.1)
    cover = paint(rng, grey_share=0.25)
    wood = colorsys.hsv_to_rgb(rng.uniform(0.04, 0.1), rng.uniform(0.4, 0.8), rng.uniform(0.3, 0.8))
    frame = (cover, wood, paint(rng, grey_share=0.85))[rng.randint(3)]
    half_depth = min(half_width * rng.uniform(0.85, 1.1), 0.38)
    gauge = rng.uniform(0.018, 0.036)
    seat = _Seat(half_width, half_depth, top - thickness, top, cover, frame, gauge)
    if kind == "stool" and rng.uniform() < 0.5:
        chair.rod((0, seat.bottom, 0), (0, top, 0), 1.25 * half_width, cover)
    else:
        chair.box(half_width, (seat.bottom, top), (-half_depth, half_depth), cover)
    _add_base(chair, seat, str(rng.choice(_BASES[kind])), rng)
    _add_back_and_arms(chair, seat, kind, rng)
    return chair.surface()


def _add_base(chair: Assembly, seat: _Seat, base: str, rng: Random) -> None:
    x, z = seat.half_width - seat.gauge, seat.half_depth - seat.gauge
    if base == "block":
        chair.box(x, (0, seat.bottom), (-z, z), seat.frame)
    elif base == "panels":
        chair.box((x - 2 * seat.gauge, x), (0, seat.bottom), (-z, z), seat.frame)
    elif base in ("star", "disc"):
        reach = seat.half_width * rng.uniform(0.9, 1.25)
        chair.rod((0, 0.03, 0), (0, seat.bottom, 0), 1.4 * seat.gauge, seat.frame)
        if base == "disc":
            chair.rod((0, 0, 0), (0, rng.uniform(0.03, 0.1), 0), reach, seat.frame, taper=0.4)
        for turn in np.radians([0, 72, 144] if base == "star" else []):
            foot = reach * np.sin(turn), 0.02, reach * np.cos(turn)
            chair.rod((0, 0.09, 0), foot, seat.gauge, seat.frame)
    else:
        splay, taper = 1 + rng.uniform(-0.2, 0.3, 2).clip(0), rng.uniform(0.65, 1)
        tops = np.array([[x, seat.bottom, -z], [x, seat.bottom, z]])
        feet = tops * (splay[0], 0, splay[1])
        for top, foot in zip(tops, feet, strict=True):
            chair.rod(top, foot, seat.gauge, seat.frame, taper)
        if base == "sled" or rng.uniform() < 0.35:
            share = 0 if base == "sled" else rng.uniform(0.25, 0.5)
            back, front = feet + share * (tops - feet)
            chair.rod(back, front, 0.8 * seat.gauge, seat.frame)


def _add_back_and_arms(chair: Assembly, seat: _Seat, kind: str, rng: Random) -> None:
    if kind == "stool":
        if rng.uniform() < 0.6:
            _add_panel(chair, seat, rng.uniform(0.06, 0.16), 0.04, rng.uniform(0, 0.1), 1)
        return
    if kind == "tub":
        height, thickness = rng.uniform(0.2, 0.35), rng.uniform(0.07, 0.15)
        _add_panel(chair, seat, height, thickness, 0, 1)
        _add_sides(chair, seat, height, thickness)
        return
    height, lean = rng.uniform(0.35, 0.65), rng.uniform(0, 0.3)
    if kind == "armchair":
        _add_panel(chair, seat, height, rng.uniform(0.1, 0.2), lean, rng.uniform(0.85, 1))
        _add_sides(chair, seat, rng.uniform(0.1, 0.25), rng.uniform(0.07, 0.16))
        return
    if kind == "office" or rng.uniform() < 0.35:
        _add_panel(chair, seat, height, rng.uniform(0.04, 0.09), lean, rng.uniform(0.7, 1.1))
    else:
        _add_slats(chair, seat, height, lean, rng)
    if rng.uniform() < (0.65 if kind == "office" else 0.25):
        x, y, z = seat.half_width, seat.top + rng.uniform(0.16, 0.24), 0.7 * seat.half_depth
        chair.rod((x, seat.bottom, z), (x, y, z), seat.gauge, seat.frame)
        rest = x - 1.3 * seat.gauge, x + 1.3 * seat.gauge
        chair.box(rest, (y, y + 0.04), (-seat.half_depth - 0.03, z + 0.04), seat.frame)


def _add_panel(
    chair: Assembly, seat: _Seat, height: float, thickness: float, lean: float, taper: float
) -> None:
    below, above = -seat.half_depth - 0.01, -seat.half_depth - 0.01 - lean * height
    chair.loft(
        rectangle(0.99 * seat.half_width, seat.top - 0.02, (below, below + thickness)),
        rectangle(taper * seat.half_width, seat.top + height, (above, above + 0.8 * thickness)),
        seat.cover,
    )


def _add_sides(chair: Assembly, seat: _Seat, height: float, thickness: float) -> None:
    x = seat.half_width + 0.01
    y, z = (seat.bottom - 0.01, seat.top + height), (-seat.half_depth, seat.half_depth + 0.01)
    chair.box((x - thickness, x), y, z, seat.cover)


def _add_slats(chair: Assembly, seat: _Seat, height: float, lean: float, rng: Random) -> None:
    def at(x: float, share: float) -> tuple[float, float, float]:
        return x, seat.top + share * height, seat.gauge - seat.half_depth - share * lean * height

    def rail(low: float, high: float) -> None:
        ends = (at(0, low), at(0, high))
        below, above = (rectangle(x, y, (z - 0.015, z + 0.015)) for _, y, z in ends)
        chair.loft(below, above, seat.frame)

    x, count = seat.half_width - seat.gauge, rng.randint(1, 4)
    chair.rod(at(x, 0), at(x, 1), seat.gauge, seat.frame)
    depth = rng.uniform(0.14, 0.45) if count == 1 else rng.uniform(0.12, 0.2)
    rail(1 - depth, 1)
    if rng.uniform() < 0.5:
        for high in np.arange(1, count) / count:
            rail(high - depth, high)
    else:
        # These are the slats on the right, and one in the middle if their number is odd.
        for place in np.arange(count - 1, -1, -2) / (count + 1) * x:
            chair.rod(at(place, 0), at(place, 0.95), 0.8 * seat.gauge, seat.frame)
