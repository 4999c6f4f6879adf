"""Links the objects of consecutive frames into tracks."""

import numpy as np

from occrl.matching import hungarian

PATIENCE = 50
"""For how many frames a track waits for an object that has gone out of sight."""
# Distances are in diagonals of the objects' boxes.
_REACH = 2.0
# A track that is new or lost pays up to this, so that a flicker cannot take over a steady track.
_DOUBT, _SETTLED_AFTER = 0.5, 10

_TRACK = np.dtype(
    [("id", int), ("seen", int), ("lost", int), ("size", float)]
    + [(name, float, 2) for name in ("centre", "velocity")]
)


class Tracker:
    """Keeps only the tracks that are alive, so its memory does not grow with a video."""

    def __init__(self) -> None:
        self._tracks, self._next_id = np.zeros(0, _TRACK), 0

    def link(self, centres: np.ndarray, boxes: np.ndarray, is_object: np.ndarray) -> np.ndarray:
        """Take the next frames' `[N, S, ...]`, and return int64 ids `[N, S]`; -1 for no object."""
        ids = np.full(np.shape(is_object), -1, np.int64)
        sizes = np.linalg.norm(boxes[..., 2:] - boxes[..., :2], axis=-1).clip(min=1)
        for frame, slots in enumerate(np.asarray(is_object, bool)):
            ids[frame, slots] = self._step(centres[frame, slots], sizes[frame, slots])
        return ids

    def _step(self, centres: np.ndarray, sizes: np.ndarray) -> np.ndarray:
        rows = self._match(centres, sizes)
        new = np.zeros((rows < 0).sum(), _TRACK)
        new["id"] = self._next_id + np.arange(len(new))
        new["centre"], new["size"] = centres[rows < 0], sizes[rows < 0]
        rows[rows < 0] = len(self._tracks) + np.arange(len(new))
        tracks = np.concatenate([self._tracks, new])
        tracks["lost"] += 1
        seen = tracks[rows]
        steps = (centres - seen["centre"]) / seen["lost"][:, None]
        seen["velocity"] = (seen["velocity"] + steps) / 2
        seen["size"] += (sizes - seen["size"]) / np.minimum(seen["seen"] + 1, _SETTLED_AFTER)
        seen["centre"], seen["lost"], seen["seen"] = centres, 0, seen["seen"] + 1
        tracks[rows] = seen
        # A track waits in proportion to its age, so that a flicker is soon forgotten.
        self._tracks = tracks[tracks["lost"] <= np.minimum(3 * tracks["seen"], PATIENCE)]
        self._next_id += len(new)
        return seen["id"]

    def _match(self, centres: np.ndarray, sizes: np.ndarray) -> np.ndarray:
        """Return each object's row of the tracks, or -1."""
        tracks = self._tracks
        if not (len(tracks) and len(centres)):
            return np.full(len(centres), -1)
        waited = tracks["lost"] + 1
        # Objects turn and stop, so a lost one is carried forward for a few frames only.
        expected = tracks["centre"] + tracks["velocity"] * np.minimum(waited, 5)[:, None]
        distances = np.linalg.norm(centres[:, None] - expected, axis=2)
        distances /= np.maximum(sizes[:, None], tracks["size"])
        doubt = np.maximum(1 - 1 / waited, 1 - tracks["seen"] / _SETTLED_AFTER)
        cost = np.where(distances <= _REACH, distances + _DOUBT * doubt, np.inf)
        return hungarian(cost, cost_limit=_REACH + _DOUBT).astype(int)
