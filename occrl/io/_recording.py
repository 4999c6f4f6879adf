"""The one reader of recordings: whatever a path holds, as images in order."""

import functools
import os
from collections.abc import Collection, Iterator
from pathlib import Path

import numpy as np

from occrl.io._arrays import read_npy, read_npz
from occrl.io._decoding import count_pictures, decode_frames, decode_picture
from occrl.io._folders import Folders, in_frame_order, numbers_in_names
from occrl.io._images import Images, Picture, Resizer, check_batch, shared_shape
from occrl.io._reading import counted
from occrl.io._video import Video, is_video


class Recording:
    """A video, a TIFF stack, an animation, a folder of images, an array of them, or one image.

    Args:
        in_time: sort a folder's names by the values of their numbers, and not as text.

    Attributes:
        files: the image files, if each holds one frame.
        notes: what a user should hear of how it was read.
    """

    def __init__(self, path: Path, *, in_time: bool = True) -> None:
        self.path = path
        self.files: list[Path] = []
        self.notes: list[str] = []
        self._video: Video | None = None
        self._array: np.ndarray | None = None
        if not path.exists():
            raise FileNotFoundError(f"{path} does not exist")
        if path.is_dir():
            folders = Folders()
            files, self.notes = list(folders.images(path)), folders.notes
            if not files:
                raise ValueError("; ".join([f"{path} holds no images", *folders.notes]))
            self.files = in_frame_order(files) if in_time else files
        elif is_video(path):
            self._video = Video(path)
        elif path.suffix.lower() in (".npz", ".npy"):
            self._array = _read_array(path)
        elif path.suffix.lower() in (".csv", ".tsv", ".txt"):
            raise ValueError(f"{path} is a table; give a video, an image, a folder or an array")
        elif self.stated_length == 1:
            self.files = [path]

    @property
    def is_film(self) -> bool:
        """Whether it is one file of frames that follow each other in time."""
        return not self.files and self._array is None

    @functools.cached_property
    def stated_length(self) -> int:
        """The number of frames, known without decoding them. A video that is cut off has fewer."""
        if self._video:
            return self._video.stated_length()
        if self._array is not None:
            return len(self._array)
        return len(self.files) or count_pictures(self.path)

    @functools.cached_property
    def length(self) -> int:
        """The number of frames. A video is decoded to find it, and so is checked whole."""
        if self._video:
            return sum(1 for _ in counted(self._video.frames(), "Checking"))
        return self.stated_length

    @functools.cached_property
    def file_numbers(self) -> np.ndarray | None:
        """The numbers in the names of a folder's files, if they have any that rise."""
        return numbers_in_names(self.files) if len(self.files) > 1 else None

    @property
    def counts_frames(self) -> bool:
        """Whether those numbers rise by 1, apart from a few files that are missing."""
        return self.file_numbers is not None and (np.diff(self.file_numbers) == 1).mean() > 0.5

    def frame_number(self, position: int) -> int:
        """Count from 0. The frames after a missing file keep their numbers."""
        return position if self._frame_numbers is None else int(self._frame_numbers[position])

    @functools.cached_property
    def _frame_numbers(self) -> np.ndarray | None:
        numbers = self.file_numbers
        return numbers - numbers[0] if numbers is not None and self.counts_frames else None

    def name(self, position: int) -> str:
        """A file's path within the folder, or else the frame's number."""
        if not self.files:
            return str(position)
        root = self.path if self.path.is_dir() else self.path.parent
        return self.files[position].relative_to(root).as_posix()

    def __iter__(self) -> Iterator[Picture]:
        if self._video:
            return map(self._video.picture, self._video.frames())
        if self._array is not None:
            return iter(self._array)
        return iter(self.files) if self.files else decode_frames(self.path)

    def __length_hint__(self) -> int:
        return self.stated_length

    def as_batch(self) -> Images | Path:
        """Return what `read_images` takes. An array keeps its layout."""
        return (self.files or self.path) if self._array is None else self._array

    def chosen(self, positions: Collection[int]) -> Iterator[tuple[int, Picture]]:
        """Yield some frames with their positions, and check that all the others can be read."""
        if self._video:
            wanted = range(min(max(positions) + 1, self.length))
            for position, frame in zip(wanted, self._video.frames(), strict=False):
                if position in positions:
                    yield position, self._video.picture(frame)
            return
        for position, picture in enumerate(self):
            if position in positions:
                yield position, picture
            elif isinstance(picture, Path):
                decode_picture(picture)


def read_images(
    images: Images | os.PathLike[str], resizer: Resizer
) -> tuple[np.ndarray, tuple[int, int]]:
    """Return RGB uint8 `[N, size, size, 3]`, of images or of the recording at a path.

    Also returns the height and width that results should have. Those are the images' own if all
    agree, and otherwise the resizer's.
    """
    if isinstance(images, str | os.PathLike):
        batches = resizer.batches(Recording(Path(images).expanduser()))
        pixels, shapes = map(np.concatenate, zip(*batches, strict=True))
    else:
        pixels, shapes = resizer.read(images)
    return pixels, shared_shape(shapes, resizer.size)


def _read_array(path: Path) -> np.ndarray:
    if path.suffix.lower() == ".npy":
        images = read_npy(path)
    else:
        # A file of pairs stands for their first images.
        arrays = read_npz(path, (), ("images",)) or read_npz(path, (), ("before",))
        images = next(iter((arrays or read_npz(path, ("images",))).values()))
    check_batch(images, str(path))
    if not len(images):
        raise ValueError(f"{path} holds no images")
    return images
