"""The settings for reading pairs."""

from collections.abc import Sequence
from typing import Annotated

from occrl.config import Idle, Role, between, settings
from occrl.data._splitting import Seed, Share
from occrl.io import parse_levels

MAX_OBJECTS = 31
FIND_FIRST_FRAME = -1


@settings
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
        tracks: a table of each object's properties in each frame, if `path` is a recording.
        frame_column: the table's column of frames, if its layout is not a known one.
        id_column: its column of ids, likewise.
        first_frame: its number for the recording's first frame; -1 to work that out.
        levels: the values of black and white in images of more than 8 bits, as in "500,4095".
            They are measured if this is empty, and are the format's own if it is "full".
    """

    path: Annotated[str, Role.PATH] = ""
    image_size: Annotated[int, between(0, 512)] = 0
    test_fraction: Share = 0.1
    validation_fraction: Share = 0.05
    split_seed: Seed = 0
    properties: str = ""
    signature: Annotated[str, Role.RECORDED] = ""
    tracks: Annotated[str, Role.PATH] = ""
    frame_column: str = ""
    id_column: str = ""
    first_frame: Annotated[int, between(FIND_FIRST_FRAME, 2**53), Role.RECORDED] = FIND_FIRST_FRAME
    levels: Annotated[str, Role.RECORDED] = ""

    def __post_init__(self) -> None:
        parse_levels(self.levels)
        if 0 < self.image_size < 16:
            raise ValueError(f"image_size must be 0 or at least 16, got {self.image_size}")

    def idle(self) -> Idle:
        yield "signature", "since training records it"
        if not self.tracks:
            yield "frame_column id_column first_frame", "without data.tracks"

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
