"""All that `occrl.runs` knows of a method."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple, Protocol

import numpy as np
from torch import nn

from occrl.report import Report
from occrl.training._method import Method


class Export(NamedTuple):
    """How `occrl encode` reads images for a model, and what it writes of them."""

    image_size: int
    columns: Callable[[np.ndarray, tuple[int, int] | None, int], dict[str, np.ndarray]]
    """From pixels, the size of the masks if they are wanted, and a seed, to arrays by name."""
    properties: Sequence[str] = ()
    """The names of the last axis of the array `latents`, if there is one."""
    masks: int = 0
    """How many an image has."""
    background: str = "white"
    tracked: (
        Callable[[np.ndarray, tuple[int, int] | None, int, np.ndarray], dict[str, np.ndarray]]
        | None
    ) = None
    """As `columns`, with places and tracks, for consecutive batches of frames. It also takes their
    own heights and widths."""
    always_tracked: bool = False
    """Whether that serves all images, and not just a video's."""


class Model(Protocol):
    """What a run gives its user."""

    @property
    def module(self) -> nn.Module:
        """The network whose weights the run folder keeps."""

    @property
    def config(self) -> Any: ...

    def export(self) -> Export: ...


class Learner(Method, Protocol):
    """A method with its data, and the model that it trains."""

    @property
    def config(self) -> Any:
        """It has no blanks left, so a model can be loaded without the data."""

    @property
    def model(self) -> Model: ...

    @property
    def notes(self) -> Sequence[str]:
        """What a user should hear of the data."""


@dataclass(frozen=True)
class Recipe:
    """One method.

    Attributes:
        config_type: a frozen dataclass with `seed` and `train`. If it has `data.path`, the method
            takes data.
        presets: configurations by name.
        build: from a configuration to the untrained learner. A method that takes data is also
            given any that is not a path, and `scoring=True` if that is only to be scored.
        untrained: from a complete configuration to a model that can load weights. It reads no data.
        evaluate: from a learner to its scores on held-out data.
        review: to the same scores, and the report.
        preset_of: the preset to record for a configuration that was given as an object. By default
            it is the first.
        transfer_png: from a model and two batches of images to a picture of their transfers, for a
            model that has `transfer`.
        later_settings: those that the first release lacked, with the values that behave as it did.
        conclude: what a learner measures once its last step is taken, and saves with its weights.
    """

    config_type: type
    presets: Mapping[str, Any]
    build: Callable[..., Learner]
    untrained: Callable[[Any], Model]
    evaluate: Callable[[Any], dict[str, Any]]
    review: Callable[[Any], tuple[dict[str, Any], Report]]
    preset_of: Callable[[Any], str] | None = None
    transfer_png: Callable[..., bytes] | None = None
    later_settings: Mapping[str, Any] = field(default_factory=dict)
    conclude: Callable[[Any], None] = lambda learner: None
