"""The settings that say which grouped images a run sees."""

from typing import Annotated, Literal

from occrl.config import Idle, Role, between, settings
from occrl.data._splitting import Seed, Share
from occrl.io import parse_levels

_KEYS_OF_A_KIND = {
    "groups": "channels hold_out levels",
    "sprites": "published_split",
    "views": "category generated",
}


@settings
class DataConfig:
    """Which images a run sees. No split depends on the run's seed.

    Attributes:
        kind: the reader. "views" is for what `occrl render` writes, and "groups" for your own.
        path: what `--data` gave.
        image_size: images are resized to this. For groups, 0 is their own size, up to 64.
        channels: 1 or 3. For groups, 0 is 1 if every image is grey; other kinds have their own.
        category: of views, the folder to read, if there are several.
        hold_out: of groups, whether test and validation take "images" of every group, or whole
            "groups". "auto" takes groups if there are 30 or more, or if most are too small.
        test_fraction: of the identities, or of the images of digits. MNIST has its own test set.
        validation_fraction: likewise.
        split_seed: chooses what is held out.
        published_split: of Sprites, use that of Reed et al. It parts characters that differ only
            in their weapon, so many of its test images are also training images.
        recolour: addition. Shuffle the colour channels of each training pair, which makes six
            identities of one.
        signature: recorded from groups. A hash by which a run knows its own data.
        generated: of views, how many cars or chairs to generate if there is no path.
        levels: of groups, the values of black and white in images of more than 8 bits, as in
            "500,4095". They are measured if this is empty, and the format's own if "full".
    """

    kind: Literal["digits", "mnist", "sprites", "views", "groups"] = "digits"
    path: Annotated[str, Role.PATH] = ""
    image_size: Annotated[int, between(0, 1024)] = 8
    channels: Annotated[int, Role.RECORDED] = 0
    category: str = ""
    hold_out: Literal["auto", "images", "groups"] = "auto"
    test_fraction: Share = 0.2
    validation_fraction: Share = 0.1
    split_seed: Seed = 0
    published_split: bool = False
    recolour: bool = False
    signature: Annotated[str, Role.RECORDED] = ""
    generated: Annotated[int, between(0, 100_000)] = 0
    levels: Annotated[str, Role.RECORDED] = ""

    def __post_init__(self) -> None:
        parse_levels(self.levels)
        least = 8 if self.generated and not self.path else 4
        if self.image_size < least and (self.image_size or self.kind != "groups"):
            raise ValueError(f"image_size must be at least {least}, got {self.image_size}")
        if self.channels not in (0, 1, 3):
            raise ValueError(f"channels must be 0, 1 or 3, got {self.channels}")

    def idle(self) -> Idle:
        yield "signature", "since training records it"
        for kind, keys in _KEYS_OF_A_KIND.items():
            if self.kind != kind:
                yield keys, f"unless data.kind is {kind}"
        if self.path:
            yield "generated", "when data is given"
        if self.handwritten or self.channels == 1:
            yield "recolour", "on grey images"
        if self.kind == "mnist":
            yield "test_fraction split_seed", "since MNIST has a test set of its own"
        if self.kind == "sprites" and self.published_split:
            yield "test_fraction validation_fraction split_seed", "with data.published_split"

    @property
    def handwritten(self) -> bool:
        return self.kind in ("digits", "mnist")

    @property
    def background(self) -> str:
        """What fills transparency."""
        return "white" if self.kind in ("views", "groups") else "black"
