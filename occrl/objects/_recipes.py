"""The object-centric method on generated scenes and on the user's pairs, and its baseline."""

from typing import Any

from occrl.io import InMemory
from occrl.objects import _convnet, _pairs_method, _report
from occrl.objects._config import ObjectsConfig, PairsConfig
from occrl.objects._method import ObjectsMethod
from occrl.objects._objectness_method import ObjectnessMethod
from occrl.objects._presets import CONVNET_PRESETS, PAIRS_PRESETS, SCENE_PRESETS
from occrl.report import Report
from occrl.training import Recipe

_LATER: dict[str, Any] = {
    "model.sinkhorn": False,
    "model.implicit": False,
    "model.bounded_colours": False,
}


def _build_pairs(
    config: PairsConfig, given: InMemory | None = None, *, scoring: bool = False
) -> _pairs_method.PairsMethod:
    learned = config.model.architecture == "objectness"
    return (ObjectnessMethod if learned else _pairs_method.PairsMethod)(
        config, given, scoring=scoring
    )


def _evaluate(method: ObjectsMethod | _pairs_method.PairsMethod) -> dict[str, Any]:
    return _report.evaluate(method.subject())


def _review(method: ObjectsMethod | _pairs_method.PairsMethod) -> tuple[dict[str, Any], Report]:
    return _report.review(method.subject())


RECIPES = (
    Recipe(
        ObjectsConfig,
        SCENE_PRESETS,
        ObjectsMethod,
        lambda config: ObjectsMethod(config).model,
        _evaluate,
        _review,
        later_settings=_LATER,
    ),
    Recipe(
        PairsConfig,
        PAIRS_PRESETS,
        _build_pairs,
        _pairs_method.untrained_model,
        _evaluate,
        _review,
        later_settings=_LATER | {"data.tracks": ""},
        conclude=lambda method: method.conclude(),
    ),
    Recipe(
        _convnet.ConvNetConfig,
        CONVNET_PRESETS,
        _convnet.ConvNetMethod,
        lambda config: _convnet.ConvNetMethod(config).model,
        _convnet.evaluate,
        _convnet.review,
    ),
)
