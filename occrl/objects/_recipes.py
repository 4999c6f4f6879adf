"""The object-centric method on generated scenes and on the user's pairs, and its baseline."""

from typing import Any

from occrl.objects import _convnet, _pairs_method, _report
from occrl.objects._config import ObjectsConfig, PairsConfig
from occrl.objects._method import ObjectsMethod
from occrl.objects._presets import CONVNET_PRESETS, PAIRS_PRESETS, SCENE_PRESETS
from occrl.report import Report
from occrl.training import Recipe

_LATER = {"model.sinkhorn": False, "model.implicit": False}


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
        _pairs_method.PairsMethod,
        _pairs_method.untrained_model,
        _evaluate,
        _review,
        later_settings=_LATER,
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
