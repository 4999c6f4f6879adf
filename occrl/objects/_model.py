"""A trained model, on numpy arrays, image files and videos."""

import os
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import TypeAlias

import numpy as np
import torch
from torch import Tensor, nn

from occrl.io import (
    Images,
    Picture,
    frames_at,
    is_video,
    read_each,
    read_images,
    read_in_batches,
    shared_shape,
    stored,
)
from occrl.objects._config import ObjectsConfig, PairsConfig
from occrl.objects._encoding import ObjectEncoding, locate
from occrl.objects._tracking import Tracker
from occrl.objects.networks._network import ObjectNetwork
from occrl.training import Export, Stream, full_batches, stream

Columns: TypeAlias = dict[str, np.ndarray]

_BATCH = 8
_ATTRIBUTES = ("presence", "centres", "boxes", "spread")


class ObjectModel:
    """What `occrl.train` and `occrl.load` return for the object-centric method.

    Images are uint8 `[N, H, W, C]`, grey `[N, H, W]`, or a list of paths or PIL images, and are
    resized to the training size. Each image's result depends on that image and `seed` alone.

    Attributes:
        module: the torch module. Move it to a GPU to encode there.
        config: the run's configuration.
    """

    def __init__(self, module: ObjectNetwork, config: ObjectsConfig | PairsConfig) -> None:
        self.module, self.config = module, config

    def encode(self, images: Images | os.PathLike[str], *, seed: int = 0) -> ObjectEncoding:
        """Find the objects in images, or in the frames at the path of a video or of a folder.

        Masks have the images' size. They have the training size for a path, or if sizes differ.
        """
        if isinstance(images, str | os.PathLike):
            path = Path(images).expanduser()
            if is_video(path) or path.is_dir():
                return self._encode_frames(frames_at(path), seed)
        pixels, shapes = read_each(images, self.module.image_size)  # type: ignore[arg-type]
        return self._encode(pixels, shared_shape(shapes, self.module.image_size), seed, shapes)[0]

    def track(self, found: ObjectEncoding) -> np.ndarray:
        """Link the objects of consecutive frames, and return their ids, int64 `[N, S]`.

        An object keeps its id while it stays in sight, and through a short absence. Ids count from
        0 in the order of appearance, and a slot with no object has -1.
        """
        if not isinstance(found, ObjectEncoding):
            raise TypeError(f"expected what encode returned, got {type(found).__name__}")
        return Tracker().link(found.centres, found.boxes, found.is_object)

    def export(self) -> Export:
        """Describe the model to `occrl encode`. This is not part of the public interface."""
        tracker = Tracker()

        def columns(pixels: np.ndarray, size: tuple[int, int] | None, seed: int) -> Columns:
            found = self._encode(pixels, size or (1, 1), seed)[0]._asdict()
            return {name: each for name, each in found.items() if size or name != "masks"}

        def tracked(
            pixels: np.ndarray, size: tuple[int, int] | None, seed: int, shapes: np.ndarray
        ) -> Columns:
            found = self._encode(pixels, size or (1, 1), seed, shapes)[0]
            ids = tracker.link(found.centres, found.boxes, found.is_object)
            kept = {name: each for name, each in _columns(found).items() if size or name != "masks"}
            return kept | {"track": ids}

        return Export(
            self.module.image_size,
            columns,
            self.config.property_names,
            self.module.num_slots,
            tracked=tracked,
            always_tracked=self.module.learns_objectness,
        )

    def _encode_frames(self, frames: Iterable[Picture], seed: int) -> ObjectEncoding:
        size = self.module.image_size
        # Joining the parts in memory would hold the results twice.
        stores = stored(
            _columns(self._encode(pixels, (size, size), seed, shapes)[0])
            for pixels, shapes in read_in_batches(frames, size)
        )
        return _encoding({name: each[np.arange(len(each))] for name, each in stores.items()})

    @torch.no_grad()
    def _encode(
        self, pixels: np.ndarray, size: tuple[int, int], seed: int, shapes: np.ndarray | None = None
    ) -> tuple[ObjectEncoding, np.ndarray]:
        """Return the encoding, and the slots themselves, `[N, S, width]`.

        Masks have `size`. Centres and boxes are for images of `shapes`, or of the training size.
        """
        unit, whole = self.module.offset_unit, {}
        for rows, batch, noise in self._batches(pixels, seed):
            found = self.module._find(batch, noise)
            tensors = {
                "latents": found.slots.latents * unit,
                "masks": _resize(found.masks, size),
                "is_object": found.presence > 0.5,
                "presence": found.presence,
                "spread": found.spreads * unit,
                "vectors": found.slots.vectors.float(),
            }
            parts = {name: each.cpu().numpy() for name, each in tensors.items()}
            parts["centres"], parts["boxes"] = locate(found.masks.cpu().numpy())
            for name, part in parts.items():
                if name not in whole:
                    whole[name] = np.empty((len(pixels), *part.shape[1:]), part.dtype)
                whole[name][rows] = part[: rows.stop - rows.start]
        if shapes is not None:
            scales = shapes[:, None, ::-1] / self.module.image_size
            whole["centres"] *= scales
            whole["boxes"] *= np.tile(scales, 2)
        return _encoding(whole), whole["vectors"]

    @torch.no_grad()
    def _latents(self, pixels: np.ndarray, seed: int) -> np.ndarray:
        """Return the latents alone, which take a fraction of the time that masks do."""
        batches = self._batches(pixels, seed)
        latents = torch.cat([self.module(batch, noise).latents for _, batch, noise in batches])
        return (latents[: len(pixels)] * self.module.offset_unit).cpu().numpy()

    @torch.no_grad()
    def reconstruct(self, images: Images, *, seed: int = 0) -> np.ndarray:
        """Redraw the images from their slots, as uint8 `[N, H, W, 3]`, sized as masks are."""
        pixels, size = read_images(images, self.module.image_size)
        drawn = np.empty((len(pixels), *size, 3), np.uint8)
        for rows, batch, noise in self._batches(pixels, seed):
            colours = self.module.decode(self.module(batch, noise).vectors)[0]
            colours = _resize(colours + (batch - self.module.level(batch)), size)
            colours = colours[: rows.stop - rows.start]
            drawn[rows] = colours.clamp(0, 1).mul(255).round().permute(0, 2, 3, 1).cpu().numpy()
        return drawn

    def _batches(self, pixels: np.ndarray, seed: int) -> Iterator[tuple[slice, Tensor, Tensor]]:
        """Yield rows of the pixels, their images, and the noise that starts their slots."""
        device = self.module.background.device
        shape = (self.module.num_slots, self.module.config.width)
        noise = torch.from_numpy(stream(Stream.ENCODING, seed).standard_normal(shape, np.float32))
        for rows, full in full_batches(pixels, _BATCH):
            batch = torch.from_numpy(full).to(device).permute(0, 3, 1, 2).contiguous() / 255
            yield rows, batch, noise.to(device).expand(_BATCH, -1, -1)


def _columns(found: ObjectEncoding) -> Columns:
    return found._asdict() | {name: getattr(found, name) for name in _ATTRIBUTES}


def _encoding(columns: Columns) -> ObjectEncoding:
    found = ObjectEncoding(*(columns[name] for name in ObjectEncoding._fields))
    vars(found).update({name: columns[name] for name in _ATTRIBUTES})
    return found


def _resize(maps: Tensor, size: tuple[int, int]) -> Tensor:
    if maps.shape[2:] == size:
        return maps
    return nn.functional.interpolate(maps, size, mode="bilinear", antialias=True)
