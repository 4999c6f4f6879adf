"""The object-centric method on generated scenes and on the user's pairs, and its baseline."""

from occrl.objects import _convnet, _pairs_method, _pairs_report, _report
from occrl.objects._config import ObjectsConfig, PairsConfig
from occrl.objects._method import ObjectsMethod
from occrl.objects._presets import CONVNET_PRESETS, PAIRS_PRESETS, SCENE_PRESETS
from occrl.training import Recipe

RECIPES = (
    Recipe(
        ObjectsConfig,
        SCENE_PRESETS,
        ObjectsMethod,
        lambda config: ObjectsMethod(config).model,
        _report.evaluate,
        _report.review,
    ),
    Recipe(
        PairsConfig,
        PAIRS_PRESETS,
        _pairs_method.PairsMethod,
        _pairs_method.untrained_model,
        _pairs_report.evaluate,
        _pairs_report.review,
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
