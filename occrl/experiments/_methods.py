"""The one place that tells the methods apart."""

import os
from pathlib import Path
from typing import Any, TypeAlias

from occrl.experiments._presets import Config
from occrl.factors import FactorModel, FactorsConfig
from occrl.factors import _report as factors_report
from occrl.factors._method import FactorsMethod, untrained_model
from occrl.objects import ConvNetConfig, ConvNetModel, ObjectModel, _convnet
from occrl.objects import _report as objects_report
from occrl.objects._convnet import ConvNetMethod
from occrl.objects._method import ObjectsMethod
from occrl.report._page import Report

Model: TypeAlias = ObjectModel | ConvNetModel | FactorModel
AnyMethod: TypeAlias = ObjectsMethod | ConvNetMethod | FactorsMethod


def data_settings(config: Config, data: str | os.PathLike[str] | None) -> dict[str, str]:
    """Return the overrides that `--data` stands for."""
    if data is None:
        return {}
    if isinstance(config, FactorsConfig):
        # Absolute, so that a run can be resumed and scored from any directory.
        return {"data.path": str(Path(data).expanduser().resolve())}
    raise ValueError("this preset generates its own scenes, so it takes no data")


def build(config: Config) -> AnyMethod:
    """Return the untrained method, with its data."""
    if isinstance(config, ConvNetConfig):
        return ConvNetMethod(config)
    return FactorsMethod(config) if isinstance(config, FactorsConfig) else ObjectsMethod(config)


def untrained(config: Config) -> Model:
    """Return a model to load weights into, without reading any data."""
    if isinstance(config, FactorsConfig):
        return untrained_model(config)
    return build(config).model


def evaluate(method: AnyMethod) -> dict[str, Any]:
    if isinstance(method, FactorsMethod):
        return factors_report.evaluate(method)
    if isinstance(method, ConvNetMethod):
        return _convnet.evaluate(method)
    return objects_report.evaluate(method)


def review(method: AnyMethod) -> tuple[dict[str, Any], Report]:
    if isinstance(method, FactorsMethod):
        return factors_report.review(method)
    if isinstance(method, ConvNetMethod):
        return _convnet.review(method)
    return objects_report.review(method)
