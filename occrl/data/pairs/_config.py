"""The settings for reading pairs."""

from collections.abc import Sequence
from dataclasses import dataclass

from occrl.config import require_between

MOST_OBJECTS = 31
MOST_PROPERTIES = 64
LARGEST_VALUE = 1e30


@dataclass(frozen=True)
class PairDataConfig:
    """Which pairs a run sees. No split depends on the run's seed.

    Attributes:
        path: what `--data` gave.
        image_size: images are resized to this; 0 for their own size, up to 64, or 128 for frames.
        test_fraction: of the pairs, up to 1,000 of them.
        validation_fraction: likewise, up to 100, or 500 where they calibrate spreads.
        split_seed: chooses what is held out.
        properties: their names, separated by commas. A CSV has its own.
        signature: recorded from the data. A hash by which a run knows its own.
        tracks: a table of each object's properties in each frame, if `path` is a video or a folder.
    """

    path: str = ""
    image_size: int = 0
    test_fraction: float = 0.1
    validation_fraction: float = 0.05
    split_seed: int = 0
    properties: str = ""
    signature: str = ""
    tracks: str = ""

    def __post_init__(self) -> None:
        if self.image_size:
            require_between(self, 16, 512, "image_size")
        require_between(self, 0, 0.9, "test_fraction", "validation_fraction")
        require_between(self, 0, 2**32 - 1, "split_seed")

    @property
    def property_names(self) -> list[str]:
        return [name.strip() for name in self.properties.split(",")]


def property_names(
    columns: Sequence[str], count: int, config: PairDataConfig, scoring: bool
) -> list[str]:
    """Return the names in a table's columns, or else the configuration's, or else numbers."""
    numbers = [str(index) for index in range(count)]
    stated = config.property_names if config.properties else numbers
    names = [name.replace(",", " ") for name in columns] or stated
    if scoring and (len(stated) != count or stated not in (numbers, names)):
        raise ValueError(
            f"the model learned the properties {', '.join(stated)}, but these offsets have "
            f"{', '.join(columns) or count}"
        )
    if len(set(names)) != count or len(names) != count:
        raise ValueError(
            f"data.properties must be {count} different names, got '{config.properties}'"
        )
    return names
