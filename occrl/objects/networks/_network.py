"""The network: four replaceable parts around slot attention, and the projection head."""

from typing import NamedTuple

import torch
from torch import Tensor, nn

from occrl.objects._config import ModelConfig
from occrl.objects.networks import _choices
from occrl.objects.networks._attention import Places
from occrl.objects.networks._decoders import Pixels
from occrl.objects.networks._geometry import Index, footprints, position_basis, select_pixels
from occrl.objects.networks._initialisers import Cues

# Run folders of format 1 store these tensors without the name of the part that holds them.
_SAVED_AS = {
    "target.background": "background",
    "target.gain": "gain",
    "initialiser.embed_seed.weight": "embed_seed.weight",
    "initialiser.embed_seed.bias": "embed_seed.bias",
}


class Slots(NamedTuple):
    """What the network finds in a batch of images."""

    vectors: Tensor
    """The slots themselves, `[B, S, width]`."""
    latents: Tensor
    """Their projections, `[B, S, d]`, in units of `ObjectNetwork.offset_unit`."""
    footprints: Tensor
    """The centroid and spread of each slot's attention, `[B, S, 3]`, with no gradient."""


class Found(NamedTuple):
    """Slots, with what a model reports of them."""

    slots: Slots
    masks: Tensor
    """`[B, S, H, W]`."""
    presence: Tensor
    """From 0 to 1, `[B, S]`."""
    spreads: Tensor
    """Of the latents, in their units; NaN if the network has none."""


class ObjectNetwork(nn.Module):
    """Finds the objects in square images, and projects each to a few latent properties.

    Args:
        config: sizes and switches.
        objects: the most in an image; sets the number of slots unless `config` does.
        properties: how many latents a slot has.
        image_size: side of the images.
        encoder: your own, from `[B, 3, H, W]` to `[B, width, H / patch, W / patch]`.

    Attributes:
        offset_unit: the typical size of each property's offsets, `[d]`; see `calibrate`.
    """

    offset_unit: Tensor
    token_basis: Tensor
    pixel_basis: Tensor
    learns_objectness = False

    def __init__(
        self,
        config: ModelConfig,
        *,
        objects: int,
        properties: int,
        image_size: int,
        encoder: nn.Module | None = None,
    ) -> None:
        super().__init__()
        self.config, self.image_size = config, image_size
        self.register_buffer("offset_unit", torch.ones(properties))
        self.target = _choices.target(config, image_size)
        self.register_buffer("pixel_basis", position_basis(self.target.side), persistent=False)
        self._add_parts(objects, properties, encoder)
        self.register_state_dict_post_hook(_to_saved_names)
        self.register_load_state_dict_pre_hook(_from_saved_names)

    def _add_parts(self, objects: int, properties: int, encoder: nn.Module | None) -> None:
        config, target = self.config, self.target
        self.num_slots = config.slots or objects + 1
        tokens = position_basis(target.side // config.token_size).flatten(1).T.contiguous()
        self.register_buffer("token_basis", tokens, persistent=False)
        # The order of these lines fixes a seed's weights, and the order of Adam's saved state.
        self.encoder = (
            _choices.encoder(config, target.encoder_channels) if encoder is None else encoder
        )
        self.mix_tokens = _choices.token_mixer(config)
        self.embed_position = nn.Linear(2, config.width)
        self.initialiser = _choices.initialiser(config, min(objects, self.num_slots), tokens)
        self.attention = _choices.attention(config, self.num_slots, tokens)
        self.decoder = _choices.decoder(config, target.channels, target.side)
        self.head = _choices.head(config, properties)

    @property
    def _places(self) -> Places:
        return self.attention.locality

    @property
    def background(self) -> Tensor:
        """What is behind the objects, `[3, H, W]`; see `calibrate`."""
        return self.target.background

    @background.setter
    def background(self, value: Tensor) -> None:
        self.target.background = value

    @property
    def gain(self) -> Tensor:
        """What the difference from `background` is multiplied by; see `calibrate`."""
        return self.target.gain

    @gain.setter
    def gain(self, value: Tensor) -> None:
        self.target.gain = value

    @torch.no_grad()
    def calibrate(self, images: Tensor, offsets: Tensor) -> None:
        """Set `background`, `gain` and `offset_unit` from images and offsets `[B, m, d]`."""
        self.offset_unit.copy_(typical_offsets(offsets))
        self.target.calibrate(images)

    def level(self, images: Tensor) -> Tensor:
        """Return the images as `decode` draws them, each shifted in colour onto `background`.

        They are unchanged unless `config.fit_background` is on.
        """
        return self.target(images)

    def forward(self, images: Tensor, noise: Tensor | None = None) -> Slots:
        """Encode images `[B, 3, H, W]` in [0, 1].

        `noise`, `[B, S, width]` and standard normal, starts the slots; by default torch draws it.
        """
        self._check(images)
        if noise is None:
            noise = images.new_empty(len(images), self.num_slots, self.config.width).normal_()
        maps = self.level(images)
        features = self.encoder(self.target.normalise(maps)).flatten(2).mT
        tokens = self.mix_tokens(features + self.embed_position(self.token_basis[:, :2]))
        contrast = self.contrast(maps.detach())
        start = self.initialiser(Cues(noise, self.attention.initial_slots, features, contrast))
        vectors, attention = self.attention(tokens, slots=start, return_attention=True)
        return Slots(vectors, self.head(vectors).float(), footprints(attention, self.token_basis))

    def _check(self, images: Tensor) -> None:
        expected = (3, self.image_size, self.image_size)
        if images.shape[1:] != expected:
            raise ValueError(
                f"expected images of shape {list(expected)}, got {list(images.shape[1:])}"
            )

    def _find(self, images: Tensor, noise: Tensor | None) -> Found:
        slots = self(images, noise)
        _, masks = self.decode(slots.vectors)
        objects = _stands_out(masks, self.contrast(self.level(images)) * self.gain**2)
        return Found(slots, masks, objects.float(), torch.full_like(slots.latents, torch.nan))

    def decode(
        self, vectors: Tensor, rows: Index = slice(None), columns: Index = slice(None)
    ) -> tuple[Tensor, Tensor]:
        """Return the images `[B, 3, h, w]` and masks `[B, S, h, w]` that slots stand for.

        Only the given rows and columns of pixels are returned; the small decoder skips the rest.
        Each is a slice, or an int64 vector of indices on the network's device.
        """
        basis = select_pixels(self.pixel_basis, rows, columns)
        shape, basis = basis.shape[1:], basis.flatten(1)
        places = self._places
        layers = self.decoder(vectors, Pixels(rows, columns, basis), places)
        values, (logits,) = layers.split([self.target.channels, 1])
        masks = places.favour(logits, vectors, basis).float().softmax(dim=1)
        mixed = (values * masks).sum(dim=2).transpose(0, 1).unflatten(2, shape)
        return self.target.restore(mixed, rows, columns), masks.unflatten(2, shape)

    def contrast(self, images: Tensor) -> Tensor:
        """Return each pixel's squared distance from the background, `[B, H, W]`."""
        return self.target.contrast(images)


def _stands_out(masks: Tensor, contrast: Tensor) -> Tensor:
    """Whether the pixels that each slot wins have more contrast than the image's mean."""
    won = masks == masks.amax(dim=1, keepdim=True)
    excess = contrast - contrast.mean(dim=(1, 2), keepdim=True)
    # The margin, a few grey levels, keeps rounding from finding objects in a blank image.
    return (won * (excess[:, None] - 1e-3)).sum(dim=(2, 3)) > 0


def typical_offsets(offsets: Tensor) -> Tensor:
    """Return the root mean square `[d]` of each property's non-zero offsets, or 1 with none."""
    moves = offsets.count_nonzero(dim=(0, 1))
    # A power of two keeps the squares of any unit in range, and changes no digit.
    scale = offsets.abs().amax(dim=(0, 1)).log2().floor().exp2()
    mean_square = (offsets / scale).square().sum(dim=(0, 1)) / moves
    return (scale * mean_square.sqrt()).where(moves > 0, 1)


def _to_saved_names(_: nn.Module, state: dict[str, Tensor], prefix: str, *rest: object) -> None:
    for own, saved in _SAVED_AS.items():
        if prefix + own in state:
            state[prefix + saved] = state.pop(prefix + own)


def _from_saved_names(_: nn.Module, state: dict[str, Tensor], prefix: str, *rest: object) -> None:
    for own, saved in _SAVED_AS.items():
        if prefix + saved in state:
            state[prefix + own] = state.pop(prefix + saved)
