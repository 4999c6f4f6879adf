"""Random cars. Lengths are in metres, and the front is along +Z."""

from typing import NamedTuple

import numpy as np

from occrl.data.meshes._solids import Assembly, Colour, Random, Span, paint, rectangle
from occrl.data.meshes._surface import Surface

_TYRE, _HUB, _TRIM = (0.08, 0.08, 0.08), (0.75, 0.75, 0.78), (0.2, 0.2, 0.2)
_HEADLIGHT, _TAIL_LIGHT = (1.0, 0.95, 0.6), (0.85, 0.05, 0.05)
# How far a window or a light stands out from the panel behind it.
_PROUD = 0.02


class _Kind(NamedTuple):
    """The typical measures of a kind of car. Each car departs from them."""

    name: str
    length: float
    body_height: float
    cabin_height: float
    cabin: Span
    """Its rear and front ends, where the car runs from -1 to 1."""
    rake: Span
    """How far the rear and front windows lean in, for each metre of height."""
    wheel: float
    windows: int


_KINDS = (
    _Kind("saloon", 4.5, 0.62, 0.52, (-0.66, 0.46), (1.0, 1.3), 0.33, 2),
    _Kind("hatchback", 3.7, 0.64, 0.58, (-0.96, 0.5), (0.6, 1.2), 0.31, 2),
    _Kind("estate", 4.6, 0.62, 0.56, (-0.97, 0.44), (0.35, 1.2), 0.33, 3),
    _Kind("sports", 4.3, 0.52, 0.4, (-0.72, 0.3), (2.2, 1.8), 0.34, 1),
    _Kind("off-road", 4.2, 0.78, 0.66, (-0.96, 0.42), (0.15, 0.5), 0.45, 3),
    _Kind("pickup", 5.0, 0.72, 0.62, (-0.15, 0.5), (0.1, 0.8), 0.42, 1),
    _Kind("van", 4.7, 0.9, 0.85, (-0.98, 0.78), (0.05, 0.7), 0.35, 3),
    _Kind("lorry", 5.6, 0.7, 0.9, (0.42, 0.92), (0.0, 0.3), 0.45, 1),
    # Little but their lights tells the front of these from the back.
    _Kind("bus", 6.2, 0.95, 0.95, (-0.98, 0.98), (0.1, 0.12), 0.42, 5),
    _Kind("bubble", 3.3, 0.62, 0.66, (-0.62, 0.6), (0.75, 0.8), 0.31, 2),
)


class _Body(NamedTuple):
    half_width: float
    half_length: float
    floor: float
    waist: float
    """The height at which the windows begin."""
    colour: Colour


def _kind(rng: Random) -> _Kind:
    return _KINDS[rng.randint(len(_KINDS))]


def car_kind(rng: Random) -> str:
    """Name the kind that `random_car` would build from the same state."""
    return _kind(rng).name


def random_car(rng: Random) -> Surface:
    """Return one of ten kinds of car, with proportions, colours and extras of its own."""
    kind, car = _kind(rng), Assembly()
    length, height, wheel = rng.uniform(0.87, 1.15, 3) * (kind.length, kind.body_height, kind.wheel)
    floor = wheel * rng.uniform(0.6, 1)
    body = _Body(
        rng.uniform(0.8, 1.05), length / 2, floor, floor + height, paint(rng, grey_share=0.25)
    )
    rear, front = (np.add(kind.cabin, rng.uniform(-0.06, 0.06, 2))).clip(-0.98, 0.98) * length / 2
    _add_body(car, body, (rear, front), rng)
    _add_wheels(car, body, wheel, rng)
    roof = _add_cabin(car, body, kind, (rear, front), rng)
    _add_extras(car, body, kind.name, roof, rng)
    return car.surface()


def _add_body(car: Assembly, body: _Body, cabin: Span, rng: Random) -> None:
    def section(half_width: float, top: float, z: float) -> np.ndarray:
        return rectangle(half_width, z, (body.floor, top))[:, [0, 2, 1]]

    car.box(body.half_width, (body.floor, body.waist), cabin, body.colour)
    for sign, start, light in zip((-1, 1), cabin, (_TAIL_LIGHT, _HEADLIGHT), strict=True):
        end = sign * body.half_length
        overhang = abs(end - start)
        top = body.waist - min(overhang * rng.uniform(0, 0.2), 0.25)
        width = body.half_width - min(overhang * rng.uniform(0, 0.15), 0.15)
        car.loft(section(body.half_width, body.waist, start), section(width, top, end), body.colour)
        face = end - sign * 0.1, end + sign * _PROUD
        car.box((0.55 * width, width + _PROUD), (top - 0.2, top - 0.04), face, light)
        bumper = end - sign * 0.15, end + sign * 0.06
        car.box(width + _PROUD, (body.floor - _PROUD, body.floor + 0.12), bumper, _TRIM)


def _add_wheels(car: Assembly, body: _Body, radius: float, rng: Random) -> None:
    hub, outside = radius * rng.uniform(0.4, 0.7), body.half_width + 2 * _PROUD
    for z in np.array([-1, 1]) * (body.half_length - radius - rng.uniform(0.3, 0.6)):
        car.rod((outside - 0.26, radius, z), (outside, radius, z), radius, _TYRE)
        car.rod((outside - 0.1, radius, z), (outside + _PROUD, radius, z), hub, _HUB)


def _add_cabin(car: Assembly, body: _Body, kind: _Kind, ends: Span, rng: Random) -> np.ndarray:
    """Return the corners of its roof."""
    height = kind.cabin_height * rng.uniform(0.85, 1.15)
    lean = np.multiply(kind.rake, height * rng.uniform(0.8, 1.2))
    lean *= min(1, 0.7 * (ends[1] - ends[0]) / lean.sum())
    width = body.half_width - 2 * _PROUD
    sill = rectangle(width, body.waist, ends)
    roof = rectangle(
        width - height * rng.uniform(0.1, 0.35),
        body.waist + height,
        (ends[0] + lean[0], ends[1] - lean[1]),
    )
    tint = rng.uniform(0.1, 0.45)
    car.loft(sill, roof, (0.7 * tint, 0.9 * tint, 1.2 * tint))
    colour = paint(rng, grey_share=0.7) if rng.uniform() < 0.25 else body.colour
    car.loft(np.add(roof, (0, -0.04, 0)), np.add(roof, (0, 0.05, 0)), colour)
    thickness = rng.uniform(0.04, 0.08)
    for share in np.linspace(0, 1, kind.windows + 1):
        below, above = (each[1] + share * (each[2] - each[1]) for each in (sill, roof))
        car.rod(below - (_PROUD, 0, 0), above - (_PROUD, 0, 0), thickness, body.colour)
    return roof


def _add_extras(car: Assembly, body: _Body, kind: str, roof: np.ndarray, rng: Random) -> None:
    accent, tail = paint(rng, grey_share=0.4), -body.half_length
    (width, top, rear), (_, _, front) = roof[1], roof[2]
    if kind == "lorry":
        load = body.waist, top + rng.uniform(0, 0.5)
        car.box(body.half_width + 0.05, load, (tail, rear - 0.12), accent)
    elif kind == "pickup" and rng.uniform() < 0.5:
        load = body.waist - 0.2, body.waist + rng.uniform(0.2, 0.5)
        car.box(0.75 * body.half_width, load, (tail + 0.2, rear - 0.3), accent)
    elif kind == "sports" and rng.uniform() < 0.6:
        wing, ends = body.waist + rng.uniform(0.1, 0.3), (tail, tail + 0.3)
        car.box(body.half_width, (wing, wing + 0.07), ends, accent)
        car.box((0.5, 0.58), (body.floor + 0.2, wing), (tail + 0.1, tail + 0.25), _TRIM)
    elif kind == "off-road" and rng.uniform() < 0.6:
        car.rod((0, body.waist - 0.1, tail), (0, body.waist - 0.1, tail - 0.25), 0.36, _TYRE)
    elif rng.uniform() < 0.25:
        middle, reach = (rear + front) / 2, (front - rear) * rng.uniform(0.1, 0.4)
        luggage = top, top + rng.uniform(0.2, 0.35)
        car.box(0.7 * width, luggage, (middle - reach, middle + reach), accent)
    if rng.uniform() < 0.3:
        low = body.floor + (body.waist - body.floor) * rng.uniform(0.3, 0.5)
        ends = 0.75 * tail, -0.75 * tail
        car.box(body.half_width + _PROUD, (low, low + rng.uniform(0.1, 0.2)), ends, accent)
