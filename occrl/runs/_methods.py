"""The one place that tells the methods apart."""

import os
from pathlib import Path
from typing import Any, TypeAlias

from occrl.io import InMemory
from occrl.runs._presets import Config
from occrl.factors import FactorModel, FactorsConfig
from occrl.factors import _report as factors_report
from occrl.factors import FactorsMethod, untrained_model
from occrl.objects import (
    ConvNetConfig,
    ConvNetModel,
    ObjectModel,
    PairsConfig,
    _convnet,
    _pairs_method,
    _pairs_report,
)
from occrl.objects import _report as objects_report
from occrl.objects import ConvNetMethod
from occrl.objects import ObjectsMethod
from occrl.objects import PairsMethod
from occrl.report import Report

Model: TypeAlias = ObjectModel | ConvNetModel | FactorModel
AnyMethod: TypeAlias = ObjectsMethod | PairsMethod | ConvNetMethod | FactorsMethod
Data: TypeAlias = str | os.PathLike[str] | InMemory


def data_settings(config: Config, data: Data | None) -> dict[str, str]:
    """Return the overrides that `--data` stands for."""
    if data is None:
        return {}
    if not isinstance(config, FactorsConfig | PairsConfig):
        raise ValueError(
            "this preset generates its own scenes, so it takes no data; for yours, use the preset "
            "pairs or groups"
        )
    # Absolute, so that a run can be resumed and scored from any directory.
    if isinstance(data, str | os.PathLike):
        return {"data.path": str(Path(data).expanduser().resolve())}
    return {"data.path": ""}


def build(config: Config, data: Data | None = None, *, scoring: bool = False) -> AnyMethod:
    """Return the untrained method, with its data. Its `config` has no blanks left.

    A path is read from the configuration, so `data` matters only if it is something else.
    """
    given = None if isinstance(data, str | os.PathLike) else data
    if isinstance(config, FactorsConfig):
        return FactorsMethod(config, given, scoring=scoring)
    if isinstance(config, PairsConfig):
        return PairsMethod(config, given, scoring=scoring)
    return ConvNetMethod(config) if isinstance(config, ConvNetConfig) else ObjectsMethod(config)


def untrained(config: Config) -> Model:
    """Return a model to load weights into, without reading any data."""
    if isinstance(config, FactorsConfig):
        return untrained_model(config)
    if isinstance(config, PairsConfig):
        return _pairs_method.untrained_model(config)
    return build(config).model


def evaluate(method: AnyMethod) -> dict[str, Any]:
    if isinstance(method, FactorsMethod):
        return factors_report.evaluate(method)
    if isinstance(method, ConvNetMethod):
        return _convnet.evaluate(method)
    if isinstance(method, PairsMethod):
        return _pairs_report.evaluate(method)
    return objects_report.evaluate(method)


def review(method: AnyMethod) -> tuple[dict[str, Any], Report]:
    if isinstance(method, FactorsMethod):
        return factors_report.review(method)
    if isinstance(method, ConvNetMethod):
        return _convnet.review(method)
    if isinstance(method, PairsMethod):
        return _pairs_report.review(method)
    return objects_report.review(method)
