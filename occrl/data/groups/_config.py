"""The settings that say which grouped images a run sees."""

from dataclasses import dataclass
from typing import Literal

from occrl.config import require_between


@dataclass(frozen=True)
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
    """

    kind: Literal["digits", "mnist", "sprites", "views", "groups"] = "digits"
    path: str = ""
    image_size: int = 8
    channels: int = 0
    category: str = ""
    hold_out: Literal["auto", "images", "groups"] = "auto"
    test_fraction: float = 0.2
    validation_fraction: float = 0.1
    split_seed: int = 0
    published_split: bool = False
    recolour: bool = False
    signature: str = ""
    generated: int = 0

    def __post_init__(self) -> None:
        if self.image_size or self.kind != "groups":
            require_between(self, 4, 1024, "image_size")
        if self.channels not in (0, 1, 3):
            raise ValueError(f"channels must be 0, 1 or 3, got {self.channels}")
        require_between(self, 0, 0.9, "test_fraction", "validation_fraction")
        require_between(self, 0, 2**32 - 1, "split_seed")
        require_between(self, 0, 100_000, "generated")
        if self.generated and not self.path:
            require_between(self, 8, 1024, "image_size")

    @property
    def handwritten(self) -> bool:
        return self.kind in ("digits", "mnist")

    @property
    def background(self) -> str:
        """What fills transparency."""
        return "white" if self.kind in ("views", "groups") else "black"
