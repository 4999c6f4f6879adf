"""Finds out whether a matcher's `forward` computes what `DetrMatcher` does, by trying it.

Names and source text change between versions of a library, and say little of the costs. So the
`forward` is run on problems where any other cost gives other pairs, and it must not ask for a
setting or an entry that `DetrMatcher` would ignore.
"""

import inspect
from collections.abc import Callable, Iterator, Mapping
from functools import cache
from typing import Any, NamedTuple

import numpy as np
import torch

from ..matching.launching import core
from ._kernels import Costs
from ._listed import Pairs, match_listed

_STRICT = core.OnInvalid.strict
_QUERIES, _CLASSES = 60, 11
# Each image's number of targets, the spread of its logits, and the scale of its boxes.
_IMAGES = (
    (60, 2, 1),
    (60, 6, 1),
    (45, 0.3, 1),
    (20, 2, 0.05),
    (60, 0.5, 0.02),
    (75, 2, 2),
    (5, 2, 1),
    (0, 2, 1),
)
_SETTINGS = (
    {"class_cost": 1.3, "bbox_cost": 2.9, "giou_cost": 1.7, "use_focal_loss": False},
    {"class_cost": 0.7, "bbox_cost": 1.9, "giou_cost": 3.1, "use_focal_loss": True},
)


class Kind(NamedTuple):
    """How a recognised matcher is called, and how its attributes give its costs."""

    costs_of: Callable[[Any], Costs]
    has_groups: bool


def _softmax(matcher: Any) -> Costs:
    return Costs(matcher.class_cost, matcher.bbox_cost, matcher.giou_cost)


def _focal(matcher: Any) -> Costs:
    return Costs(matcher.class_cost, matcher.bbox_cost, matcher.giou_cost, True)


def _either(matcher: Any) -> Costs:
    weights = matcher.class_cost, matcher.bbox_cost, matcher.giou_cost
    return Costs(*weights, bool(matcher.use_focal_loss), matcher.alpha, matcher.gamma)


def recognise(forward: Callable[..., Pairs]) -> Kind | None:
    """The kind of a matcher's `forward`, or None if it is not one of `DetrMatcher`'s."""
    _, *parameters = inspect.signature(forward).parameters.values()
    names = [p.name for p in parameters if p.default is p.empty]
    if len(names) < len(parameters) or names[:2] != ["outputs", "targets"]:
        return None
    if names[2:] not in ([], ["group_detr"]):
        return None
    groups = [(1,), (3,)] if names[2:] else [(), ()]
    matchers = [_Matcher(alpha=0.4, gamma=1.5, **settings) for settings in _SETTINGS]
    trials = list(zip(matchers, groups, strict=True))
    with torch.device("cpu"), torch.autocast("cpu", enabled=False), torch.random.fork_rng([]):
        outputs, targets = _problem()
        try:
            theirs = [_lists(forward(m, outputs, targets, *group)) for m, group in trials]
        except Exception:  # It needs more than it was given.
            return None
        for costs_of in (_softmax, _focal, _either):
            ours = [
                match_listed(outputs, targets, max(group, default=1), costs_of(m), _STRICT)
                for m, group in trials
            ]
            if list(map(_lists, ours)) == theirs:
                return Kind(costs_of, has_groups=bool(names[2:]))
    return None


class _UnknownError(Exception):
    """Unlike a KeyError or an AttributeError, `get` and `getattr` do not hide it."""


class _Matcher:
    def __init__(self, **settings: Any) -> None:
        vars(self).update(settings)

    def __getattr__(self, name: str) -> Any:
        raise _UnknownError(name)


class _Entries(Mapping[str, Any]):
    def __init__(self, **entries: Any) -> None:
        self._entries = entries

    def __getitem__(self, key: str) -> Any:
        if key not in self._entries:
            raise _UnknownError(key)
        return self._entries[key].clone()

    def __iter__(self) -> Iterator[str]:
        raise _UnknownError

    def __len__(self) -> int:
        raise _UnknownError


@cache
def _problem() -> tuple[_Entries, list[_Entries]]:
    # The legacy generator's stream is fixed, and this problem is known to have no near tie.
    rng = np.random.RandomState(0)

    def boxes(count: int, scale: float) -> torch.Tensor:
        return torch.tensor(scale * rng.uniform((0.3, 0.3, 0.05, 0.05), 0.7, (count, 4))).float()

    logits, predicted, targets = [], [], []
    for count, spread, scale in _IMAGES:
        # Much above 8, a focal cost depends on the last bit of a float32 sigmoid.
        logits.append(torch.tensor(rng.normal(0, spread, (_QUERIES, _CLASSES))).clamp(max=8))
        predicted.append(boxes(_QUERIES, scale))
        labels = torch.tensor(rng.randint(_CLASSES, size=count)).long()
        targets.append(_Entries(class_labels=labels, boxes=boxes(count, scale)))
    return _Entries(logits=torch.stack(logits).float(), pred_boxes=torch.stack(predicted)), targets


def _lists(pairs: Pairs) -> list[Any]:
    return [[(side.dtype, side.tolist()) for side in pair] for pair in pairs]
