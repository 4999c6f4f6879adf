"""Links the objects of consecutive frames into tracks, by their motion and their appearance.

A match is scored by the log odds that an object continues a track, and is not a new one. What the
odds rest on is learned from the film as it goes: how smoothly objects move, how well appearance
tells them apart, and how often new ones come. Constant lengths are in diagonals of a box.
"""

from typing import NamedTuple

import numpy as np

from occrl.matching import hungarian
from occrl.objects._encoding import ObjectEncoding

PATIENCE = 50
"""For how many frames a track waits for an object that has gone out of sight."""
# A track that is seen in fewer frames may be a flicker, and one that has left may yet flicker back.
_CONFIRMED, _GRACE = 3, 2
# An object that is merged with another is still in sight, so its track waits this much longer.
_MERGED_PATIENCE = 10
# For so many frames, a track that began on another may be only a part of that one's object.
_FRAGMENT = 10
# What is learned of a film is a mean over about so many frames.
_MEMORY = 200

# Each track has a Kalman filter for each of these standard deviations of acceleration and position.
_ACCELERATION, _JITTER = np.reshape(
    np.meshgrid(np.geomspace(1e-3, 1, 7), [0.01, 0.03, 0.1]), (2, -1)
)
_FIRST_EVIDENCE = -np.hypot(np.log(_ACCELERATION / 0.1), np.log(_JITTER / 0.03))
# How far an object's centroid may be off, when another object or the frame's edge hides a part.
_OCCLUDED_JITTER = 0.15
# The chances, in a frame, that an object stops or turns at once, and that it jumps.
_TURN, _JUMP = 0.03, 0.01
_MAX_TURN = 0.25
# The fewest new objects to expect in a frame on a unit of area: inside it, at its edge, or either.
_BIRTHS_INSIDE, _BIRTHS_AT_EDGE, _BIRTHS_ANYWHERE = 1e-5, 1e-3, 5e-4
# Features of appearance are not independent, and any of them may change.
_APPEARANCE_WEIGHT, _WORST_APPEARANCE = 0.5, -8.0


class _Objects(NamedTuple):
    """Those of one frame."""

    centres: np.ndarray
    boxes: np.ndarray
    appearance: np.ndarray
    frame: np.ndarray
    """Its width and height, or NaN."""

    @property
    def extents(self) -> np.ndarray:
        return (self.boxes[:, 2:] - self.boxes[:, :2]).clip(min=0)

    @property
    def margins(self) -> np.ndarray:
        """How far each box is from the frame's edge, in x and in y."""
        return np.minimum(self.boxes[:, :2], self.frame - self.boxes[:, 2:])


class _Mean:
    """The mean of a value over the last `_MEMORY` or so frames that gave one."""

    def __init__(self, guess: float = 0.0, weight: float = 0.0) -> None:
        self.value, self.weight = np.array(guess), weight

    def add(self, values: np.ndarray) -> None:
        if len(values):
            self.weight = min(self.weight + 1, _MEMORY)
            self.value = self.value + (values.mean(axis=0) - self.value) / self.weight


def _track_type(features: int) -> np.dtype:
    filters = len(_JITTER)
    return np.dtype(
        [
            ("id", int),
            # The id of the track on which it began, or -1.
            ("parent", int),
            ("seen", int),
            # The frames since its place was known, and since it had an object of its own.
            ("lost", int),
            ("waited", float),
            ("merged", bool),
            ("cut_off", bool),
            ("last", float, (2,)),
            ("extent", float, (2,)),
            ("appearance", float, (features,)),
            ("clear_views", int),
            # Position and velocity, each in x and y, which share a covariance.
            ("state", float, (filters, 2, 2)),
            ("covariance", float, (filters, 2, 2)),
        ]
    )


class _Motion:
    """Constant-velocity Kalman filters. The one that has best predicted the film is used."""

    def __init__(self) -> None:
        self._evidence, self._square_speed = _FIRST_EVIDENCE.copy(), _Mean(1.0, weight=0.1)

    @property
    def best(self) -> int:
        return int(self._evidence.argmax())

    def places(self, tracks: np.ndarray) -> np.ndarray:
        return tracks["state"][:, self.best, 0]

    def start(self, tracks: np.ndarray) -> None:
        area = _diagonals(tracks["extent"])[:, None] ** 2
        tracks["state"][:, :, 0] = tracks["last"][:, None]
        tracks["covariance"][..., 0, 0] = area * _JITTER**2
        tracks["covariance"][..., 1, 1] = area * (self._square_speed.value + 0.05**2)

    def predict(self, tracks: np.ndarray) -> None:
        step, push = np.array([[1.0, 1], [0, 1]]), np.array([[1 / 3, 1 / 2], [1 / 2, 1]])
        noise = np.square(_diagonals(tracks["extent"])[:, None] * _ACCELERATION)
        tracks["state"] = step @ tracks["state"]
        tracks["covariance"] = step @ tracks["covariance"] @ step.T + noise[..., None, None] * push

    def log_density(
        self, tracks: np.ndarray, centres: np.ndarray, occluded: np.ndarray
    ) -> np.ndarray:
        """Of each track's object being at each of the centres, `[tracks, centres]`."""
        steady, sudden = _densities(tracks, centres[None], occluded, [self.best])
        # What is expected to be partly hidden may yet be found whole.
        whole, _ = _densities(tracks, centres[None], tracks["merged"], [self.best])
        return np.log((steady + whole) / 2 + sudden)

    def learn(self, tracks: np.ndarray, centres: np.ndarray) -> None:
        """Weigh the filters by how well they predicted objects that are in clear view."""
        steady, sudden = _densities(tracks, centres[:, None], np.zeros(len(tracks), bool))
        self._evidence += np.log(steady + sudden).sum(axis=0) - self._evidence / _MEMORY
        steps = (centres - tracks["last"]) / (tracks["lost"] + 1)[:, None]
        self._square_speed.add(np.square(steps).mean(axis=1) / _diagonals(tracks["extent"]) ** 2)

    def correct(self, tracks: np.ndarray, centres: np.ndarray, occluded: np.ndarray) -> None:
        steady, sudden = _densities(tracks, centres[:, None], occluded)
        errors = centres[:, None] - tracks["state"][:, :, 0]
        # After a turn or a jump the filter's past says little, and its velocity is in doubt.
        doubt = (sudden > steady) * np.square(errors).sum(axis=2)
        rate = 1 / (tracks["lost"] + 1)
        shape = np.array([[np.ones_like(rate), rate / 2], [rate / 2, rate**2 / 2]]).T
        covariance = tracks["covariance"] + doubt[..., None, None] * shape[:, None]
        gain = (
            covariance[..., :1]
            / (covariance[..., 0, 0] + _jitter(tracks, occluded))[..., None, None]
        )
        tracks["state"] += gain * errors[:, :, None]
        tracks["covariance"] = covariance - gain * covariance[..., :1, :]

    def carry(self, tracks: np.ndarray, centres: np.ndarray, merged: np.ndarray) -> None:
        """Merged objects go where their shared box does, however smoothly they moved before."""
        errors = (centres[:, None] - tracks["state"][:, :, 0]) * merged[:, None, None]
        tracks["state"] += errors[:, :, None] * [[1], [0.2]]

    def is_outside(self, tracks: np.ndarray, frame: np.ndarray) -> np.ndarray:
        """Whether each is expected beyond the frame's edge, by more than a standard deviation."""
        beyond = (abs(self.places(tracks) - frame / 2) - frame / 2).max(axis=1)
        return beyond > np.sqrt(tracks["covariance"][:, self.best, 0, 0])


def _densities(
    tracks: np.ndarray,
    centres: np.ndarray,
    occluded: np.ndarray,
    filters: list[int] | slice = slice(None),
) -> tuple[np.ndarray, np.ndarray]:
    """Return the densities of centres after steady motion, and after a turn or a jump."""
    state, area = tracks["state"][:, filters], _diagonals(tracks["extent"])[:, None] ** 2
    variance = (tracks["covariance"][..., 0, 0] + _jitter(tracks, occluded))[:, filters]
    time = tracks["lost"][:, None] + 1
    reach = np.square(state[:, :, 1]).sum(axis=2) * time**2 + 0.2**2 * area
    # Objects that meet may collide, and part in any direction.
    reach = reach + tracks["merged"][:, None] * 0.5**2 * area
    turn = np.where(tracks["merged"][:, None], _MAX_TURN, np.minimum(_TURN * time, _MAX_TURN))
    moves = centres - tracks["last"][:, None]
    steady = (1 - turn) * _student(centres - state[:, :, 0], variance, 6)
    return steady, turn * _student(moves, reach, 6) + _JUMP * _student(moves, area, 2)


def _student(errors: np.ndarray, variance: np.ndarray, freedom: int) -> np.ndarray:
    """The density of Student's t in the plane."""
    distances = np.square(errors).sum(axis=-1) / variance
    return (1 + distances / freedom) ** (-freedom / 2 - 1) / (2 * np.pi * variance)


def _jitter(tracks: np.ndarray, occluded: np.ndarray) -> np.ndarray:
    """The variance of a measured centre, `[tracks, filters]`."""
    shares = _JITTER**2 + occluded[:, None] * _OCCLUDED_JITTER**2
    return shares * _diagonals(tracks["extent"])[:, None] ** 2


class _Appearance:
    """Weighs each feature by how much more it varies between objects than within one."""

    def __init__(self) -> None:
        self._within, self._between = _Mean(), _Mean()

    def log_odds(self, tracks: np.ndarray, appearance: np.ndarray) -> np.ndarray:
        """That each track and each object are the same, `[tracks, objects]`."""
        within, met = self._within.value + 1e-12, self._between.weight
        # Until two objects have been seen together, they are taken to differ.
        between = (met * self._between.value + 30 * within) / (met + 1)
        same = (within + 1e-3 * between) * (1 + tracks["lost"] / 10)[:, None, None]
        other = np.maximum(between, same)
        squares = np.square(appearance - tracks["appearance"][:, None])
        # The ratio of two densities of Student's t with 3 degrees of freedom.
        odds = np.log(other / same) / 2 + 2 * np.log((3 + squares / other) / (3 + squares / same))
        trust = self._within.weight / (self._within.weight + 3)
        return trust * (_APPEARANCE_WEIGHT * odds.sum(axis=2)).clip(min=_WORST_APPEARANCE)

    def learn(self, tracks: np.ndarray, appearance: np.ndarray) -> None:
        """Take tracks that have been in clear view, and their objects, which are so now."""
        squares = np.square(appearance - tracks["appearance"][:, None])
        own = np.eye(len(tracks), dtype=bool)
        self._within.add(squares[own])
        self._between.add(squares[~own])


class Tracker:
    """Keeps only the tracks that are alive, so its memory does not grow with a video."""

    def __init__(self) -> None:
        self._tracks, self._next_id = np.zeros(0, _track_type(0)), 0
        self._motion, self._appearance = _Motion(), _Appearance()
        self._births = _Mean(weight=10)

    def link(self, found: ObjectEncoding) -> np.ndarray:
        """Take the next frames, and return int64 ids `[N, S]`; -1 for no object."""
        is_object = np.asarray(found.is_object, bool)
        boxes = np.asarray(found.boxes)
        looks = np.log1p((boxes[..., 2:] - boxes[..., :2]).clip(min=0))
        if found.appearance is not None:
            looks = np.concatenate([looks, found.appearance], axis=2)
        sizes = np.nan if found.image_sizes is None else found.image_sizes
        arrays = np.asarray(found.centres), boxes, looks
        if not self._next_id:
            self._tracks = np.zeros(0, _track_type(looks.shape[2]))
        ids = np.full(is_object.shape, -1, np.int64)
        for row, frame in enumerate(np.broadcast_to(sizes, (len(ids), 2))):
            centres, boxes, looks = (each[row, is_object[row]].astype(float) for each in arrays)
            if not all(np.isfinite(each).all() for each in (centres, boxes, looks)):
                raise ValueError(f"an object of frame {row} has a NaN or an infinity")
            ids[row, is_object[row]] = self._step(_Objects(centres, boxes, looks, frame))
        return ids

    def _step(self, objects: _Objects) -> np.ndarray:
        tracks = self._tracks
        self._motion.predict(tracks)
        occluded = self._occluded(tracks)
        owners = self._match(objects, occluded)
        self._reclaim_fragments(objects, owners)
        hosts = self._hosts(objects, owners)
        self._update(objects, owners, hosts, occluded)
        new = self._start(objects, np.setdiff1d(np.arange(len(objects.centres)), owners))
        ids = np.full(len(objects.centres), -1)
        ids[owners[owners >= 0]] = tracks["id"][owners >= 0]
        ids[ids < 0] = new["id"]
        self._tracks = np.concatenate([tracks[self._alive(objects.frame)], new])
        return ids

    def _occluded(self, tracks: np.ndarray) -> np.ndarray:
        """Whether each is expected to overlap another that is in sight."""
        places, extents = self._motion.places(tracks), tracks["extent"]
        overlap = (abs(places - places[:, None]) < (extents + extents[:, None]) / 2).all(axis=2)
        np.fill_diagonal(overlap, False)
        return (overlap & _in_sight(tracks)).any(axis=1)

    def _match(self, objects: _Objects, occluded: np.ndarray) -> np.ndarray:
        """Return each track's object, or -1."""
        tracks = self._tracks
        if not (len(tracks) and len(objects.centres)):
            return np.full(len(tracks), -1)
        # The odds that an object is found fall with its absence, and are low for a flicker.
        seen_again = np.where(
            tracks["waited"] == 0, 20, 2 / (tracks["lost"] + 2 * tracks["merged"]).clip(min=1)
        )
        seen_again = seen_again * np.minimum(tracks["seen"] / (_CONFIRMED + 1), 1) ** 2
        odds = self._motion.log_density(tracks, objects.centres, occluded | tracks["cut_off"])
        odds += np.log(seen_again)[:, None] - np.log(self._birth_density(objects))
        # A part of an object looks unlike the whole.
        reliable = ~_is_cut_off(objects) & (tracks["clear_views"] > 0)[:, None]
        odds += np.where(reliable, 1, 0.5) * self._appearance.log_odds(tracks, objects.appearance)
        return hungarian(odds, maximize=True, cost_limit=0).astype(int)

    def _reclaim_fragments(self, objects: _Objects, owners: np.ndarray) -> None:
        """An object may be found in parts. A track that loses its part takes the largest other."""
        tracks, places = self._tracks, self._motion.places(self._tracks)
        young = np.flatnonzero((owners >= 0) & (tracks["seen"] <= _FRAGMENT))
        for row in young[np.argsort(-objects.extents[owners[young]].prod(axis=1), kind="stable")]:
            distances = np.linalg.norm(places - objects.centres[owners[row]], axis=1)
            near = distances < _diagonals(tracks["extent"])
            is_parent = tracks["id"] == tracks["parent"][row]
            for parent in np.flatnonzero(is_parent & near & (owners < 0)):
                owners[parent], owners[row] = owners[row], -1
                tracks["lost"][row] = tracks["waited"][row] = PATIENCE

    def _birth_density(self, objects: _Objects) -> np.ndarray:
        """How many new objects to expect in a frame on each pixel, where these are."""
        area = _diagonals(objects.extents) ** 2
        if np.isnan(objects.frame).any():
            return _BIRTHS_ANYWHERE / area
        least = np.where(_at_edge(objects), _BIRTHS_AT_EDGE, _BIRTHS_INSIDE)
        return least / area + self._births.value / objects.frame.prod()

    def _hosts(self, objects: _Objects, owners: np.ndarray) -> np.ndarray:
        """Return the object that each track has, or that it has merged into, or -1."""
        tracks, hosts = self._tracks, owners.copy()
        rows, owning = np.flatnonzero((owners < 0) & _in_sight(tracks)), np.flatnonzero(owners >= 0)
        if not (len(rows) and len(owning)):
            return hosts
        places, half = self._motion.places(tracks), tracks["extent"] / 2
        # With the near corner negated, the box around two boxes is their maximum.
        expected, boxes = np.c_[half - places, half + places], objects.boxes * [-1, -1, 1, 1]
        boxes, alone = boxes[owners[owning]], expected[owning]
        together = abs(np.maximum(expected[rows, None], alone) - boxes).sum(axis=2)
        slack = np.where(tracks["merged"][rows], 0.5, 0.1) * _diagonals(2 * half[rows])
        gains = abs(alone - boxes).sum(axis=1) - together + slack[:, None]
        gains[(np.c_[-places, places][rows, None] > boxes).any(axis=2)] = -1
        hosts[rows] = np.where(gains.max(axis=1) > 0, owners[owning[gains.argmax(axis=1)]], -1)
        return hosts

    def _update(
        self, objects: _Objects, owners: np.ndarray, hosts: np.ndarray, occluded: np.ndarray
    ) -> None:
        tracks, rows = self._tracks, np.flatnonzero(hosts >= 0)
        tracks["merged"] = (hosts >= 0) & ((hosts[:, None] == hosts).sum(axis=1) > 1)
        seen, host, owns = tracks[rows], hosts[rows], owners[rows] >= 0
        merged, cut_off = seen["merged"], _is_cut_off(objects)[host]
        clear = ~(merged | cut_off | occluded[rows])
        # All that a shared box says of each of its objects is that it lies inside.
        boxes, extents = objects.boxes[host], objects.extents[host]
        middles, slack = (boxes[:, :2] + boxes[:, 2:]) / 2, (extents - seen["extent"]) / 2
        inside = self._motion.places(seen).clip(middles - abs(slack), middles + abs(slack))
        centres = np.where(merged[:, None], inside, objects.centres[host])
        known = clear & (seen["clear_views"] > 0)
        self._motion.learn(seen[clear], centres[clear])
        self._appearance.learn(seen[known], objects.appearance[host[known]])
        self._motion.correct(seen, centres, ~clear)
        self._motion.carry(seen, centres, merged)
        seen["clear_views"] += clear
        rate = np.where(clear, 1 / seen["clear_views"].clip(1, 5), 0.02)
        rate = np.where(seen["clear_views"] == 0, 0.5, rate)[:, None] * ~merged[:, None]
        seen["appearance"] += rate * (objects.appearance[host] - seen["appearance"])
        seen["extent"] += rate * (extents - seen["extent"])
        seen["last"], seen["cut_off"], seen["seen"] = centres, cut_off, seen["seen"] + owns
        tracks[rows] = seen
        tracks["lost"] = np.where(hosts >= 0, 0, tracks["lost"] + 1)
        waited = tracks["waited"] + np.where(tracks["merged"], 1 / _MERGED_PATIENCE, 1)
        tracks["waited"] = np.where(owners >= 0, 0, waited)

    def _start(self, objects: _Objects, chosen: np.ndarray) -> np.ndarray:
        if self._next_id:
            self._births.add(np.count_nonzero(~_at_edge(objects)[chosen]) * np.ones(1))
        new: np.ndarray = np.zeros(len(chosen), self._tracks.dtype)
        new["id"], new["seen"] = self._next_id + np.arange(len(new)), 1
        new["last"], new["extent"] = objects.centres[chosen], objects.extents[chosen]
        new["appearance"], new["cut_off"] = objects.appearance[chosen], _is_cut_off(objects)[chosen]
        new["parent"] = self._parents(objects)[chosen] if len(new) else -1
        self._motion.start(new)
        self._next_id += len(new)
        return new

    def _parents(self, objects: _Objects) -> np.ndarray:
        """Return the id of the oldest track in sight that each object overlaps, or -1."""
        tracks = self._tracks[_in_sight(self._tracks)]
        gaps = abs(objects.centres[:, None] - tracks["last"])
        overlap = (gaps < (objects.extents[:, None] + tracks["extent"]) / 2).all(axis=2)
        # At an edge, one object may enter as another leaves.
        overlap &= ~_at_edge(objects)[:, None]
        return np.r_[tracks["id"], -1][np.c_[overlap, np.ones(len(overlap))].argmax(axis=1)]

    def _alive(self, frame: np.ndarray) -> np.ndarray:
        tracks = self._tracks
        place, half = tracks["last"], tracks["extent"] / 2
        was_leaving = (np.minimum(place, frame - place) < 0.8 * half).any(axis=1)
        was_leaving |= tracks["cut_off"] & (tracks["clear_views"] == 0)
        has_left = was_leaving | self._motion.is_outside(tracks, frame)
        patience = np.where(tracks["seen"] < _CONFIRMED, 3 * tracks["seen"], PATIENCE)
        return tracks["waited"] <= np.where(has_left, _GRACE, patience)


def _in_sight(tracks: np.ndarray) -> np.ndarray:
    return (tracks["seen"] >= _CONFIRMED) & (tracks["lost"] <= _GRACE)


def _diagonals(extents: np.ndarray) -> np.ndarray:
    return np.hypot(*extents.T).clip(min=1)


def _is_cut_off(objects: _Objects) -> np.ndarray:
    return (objects.margins < 0.05 * objects.extents).any(axis=1)


def _at_edge(objects: _Objects) -> np.ndarray:
    return objects.margins.min(axis=1) < 0.25 * _diagonals(objects.extents)
