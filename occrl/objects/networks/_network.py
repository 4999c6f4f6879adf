"""The network: encoder, slot attention, decoder and projection head."""

from typing import NamedTuple, cast

import torch
from torch import Tensor, nn

from occrl.attention import SlotAttention
from occrl.objects._config import ModelConfig
from occrl.objects.networks import _full_size
from occrl.objects.networks._background import (
    contrast_gain,
    median_colour,
    median_picture,
    own_colours,
)
from occrl.objects.networks._geometry import (
    Index,
    Locality,
    farthest_tokens,
    footprints,
    position_basis,
    select_pixels,
)

_SEEDED_NOISE = 0.1
# An object spans a small part of the image, and the decoder must resolve its inside.
_ZOOM = 10.0


class Slots(NamedTuple):
    """What the network finds in a batch of images."""

    vectors: Tensor
    """The slots themselves, `[B, S, width]`."""
    latents: Tensor
    """Their projections, `[B, S, d]`, in units of `ObjectNetwork.offset_unit`."""
    footprints: Tensor
    """The centroid and spread of each slot's attention, `[B, S, 3]`, with no gradient."""


class LocalSlotAttention(SlotAttention):
    """Slot attention whose logits fall with distance from each slot's own centre."""

    basis: Tensor

    def __init__(self, slots: int, width: int, iterations: int, basis: Tensor) -> None:
        super().__init__(slots, width, iterations, hidden_dim=2 * width)
        self.register_buffer("basis", basis, persistent=False)
        self.locality = Locality(width)
        # The extra channels are averaged with the rest, and tell a slot where it looked.
        self.to_v = nn.Linear(width + basis.shape[1], width, bias=False)
        nn.init.uniform_(self.to_v.weight[:, width : width + 2], -1, 1)

    def _features(self, inputs: Tensor) -> Tensor:
        return torch.cat([super()._features(inputs), self.basis.expand(len(inputs), -1, -1)], -1)

    def _queries(self, slots: Tensor) -> Tensor:
        return torch.cat([super()._queries(slots), self.locality(slots)], dim=-1)


class BroadcastDecoder(nn.Module):
    """An MLP from a slot and a position to a colour and a mask logit."""

    def __init__(self, width: int, hidden: int, layers: int) -> None:
        super().__init__()
        self.from_slot = nn.Linear(width, hidden)
        self.from_position = nn.Parameter(0.5 * torch.randn(hidden, 1, 2))
        self.layers = nn.ModuleList(
            nn.Linear(hidden, outputs) for outputs in [hidden] * (layers - 1) + [4]
        )

    def forward(self, slots: Tensor, basis: Tensor, centres: Tensor | None = None) -> Tensor:
        """Return a colour and a mask logit for each slot and pixel, `[4, B, S, N]`.

        Args:
            slots: `[B, S, width]`.
            basis: of the pixels wanted, `[4, N]`.
            centres: `[B, S, 2]`, from which each slot's positions are measured.
        """
        # The first layer is linear in the basis, so no slot is ever copied to every pixel.
        constant = self.from_slot(slots.flatten(0, 1)).T[..., None]
        slopes = self.from_position.expand(-1, constant.shape[1], -1)
        if centres is not None:
            slopes = _ZOOM * slopes
            constant = constant - (slopes * centres.flatten(0, 1)).sum(dim=-1, keepdim=True)
        weights = torch.cat([slopes, torch.zeros_like(constant), constant], dim=-1)
        # Channels come first: with so few of them, that keeps every inner loop long.
        hidden = weights.flatten(0, 1) @ basis
        for layer in cast(list[nn.Linear], self.layers):
            hidden = hidden.relu_().view(layer.in_features, -1)
            hidden = torch.addmm(layer.bias[:, None], layer.weight, hidden)
        return hidden.view(4, *slots.shape[:2], -1)


class ObjectNetwork(nn.Module):
    """Finds the objects in square images, and projects each to a few latent properties.

    Args:
        config: sizes and switches.
        objects: the most in an image; sets the number of slots unless `config` does.
        properties: how many latents a slot has.
        image_size: side of the images.
        encoder: your own, from `[B, 3, H, W]` to `[B, width, H / patch, W / patch]`.

    Attributes:
        background: what is behind the objects, `[3, H, W]`; see `calibrate`.
        gain: what the difference from that is multiplied by; see `calibrate`.
        offset_unit: the typical size of each property's offsets, `[d]`; see `calibrate`.
    """

    background: Tensor
    gain: Tensor
    offset_unit: Tensor
    token_basis: Tensor
    pixel_basis: Tensor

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
        self.num_slots = config.slots or objects + 1
        self.num_seeds = min(objects, self.num_slots)
        width = config.width
        tokens = position_basis(image_size // config.token_size).flatten(1).T.contiguous()
        self.register_buffer("token_basis", tokens, persistent=False)
        self.register_buffer("pixel_basis", position_basis(image_size), persistent=False)
        self.register_buffer("background", torch.ones(3, image_size, image_size))
        self.register_buffer("gain", torch.ones(()))
        self.register_buffer("offset_unit", torch.ones(properties))

        small = config.architecture == "small"
        if encoder is None:
            encoder = _patch_encoder(config) if small else _full_size.convolutional_encoder(width)
        self.encoder = encoder
        self.mix_tokens = nn.Identity() if small else _full_size.token_mlp(width)
        self.embed_position = nn.Linear(2, width)
        self.embed_seed = nn.Linear(width + 2, width) if config.seeding else None
        if self.embed_seed is not None:
            nn.init.uniform_(self.embed_seed.weight[:, width:], -1.5, 1.5)
        self.attention = (
            LocalSlotAttention(self.num_slots, width, config.iterations, tokens)
            if config.locality
            else SlotAttention(self.num_slots, width, config.iterations, hidden_dim=2 * width)
        )
        self.decoder: nn.Module
        self.head: nn.Module
        if small:
            self.decoder = BroadcastDecoder(width, config.decoder_width, config.decoder_layers)
            self.head = nn.Sequential(
                nn.Linear(width, 2 * width), nn.ReLU(), nn.Linear(2 * width, properties)
            )
        else:
            grid = position_basis(image_size // _full_size.UPSAMPLING)[:2]
            self.decoder = _full_size.ConvolutionalDecoder(width, grid)
            self.head = _full_size.PropertyHeads(width, properties)

    @torch.no_grad()
    def calibrate(self, images: Tensor, offsets: Tensor) -> None:
        """Set `background`, `gain` and `offset_unit` from images and offsets `[B, m, d]`."""
        self.offset_unit.copy_(typical_offsets(offsets))
        if self.config.fit_background:
            self.background.copy_(median_picture(images))
            self.gain.copy_(contrast_gain(self.contrast(self.level(images))))
        else:
            self.background.copy_(median_colour(images)[:, None, None])

    def level(self, images: Tensor) -> Tensor:
        """Return the images as `decode` draws them, each shifted in colour onto `background`.

        They are unchanged unless `config.fit_background` is on.
        """
        if not self.config.fit_background:
            return images
        return images - own_colours(images - self.background)

    def forward(self, images: Tensor, noise: Tensor | None = None) -> Slots:
        """Encode images `[B, 3, H, W]` in [0, 1].

        `noise`, `[B, S, width]` and standard normal, starts the slots; by default torch draws it.
        """
        expected = (3, self.image_size, self.image_size)
        if images.shape[1:] != expected:
            raise ValueError(
                f"expected images of shape {list(expected)}, got {list(images.shape[1:])}"
            )
        if noise is None:
            noise = images.new_empty(len(images), self.num_slots, self.config.width).normal_()
        images = self.level(images)
        features = self.encoder((images - self._origin()) * self.gain).flatten(2).mT
        tokens = self.mix_tokens(features + self.embed_position(self.token_basis[:, :2]))
        if self.embed_seed is None:
            start = self.attention.initial_slots(noise)
        else:
            seeds = self.embed_seed(self._seeds(images, features))
            start = self.attention.initial_slots(_SEEDED_NOISE * noise)
            # The slots left unseeded are free to take the background.
            start = start + nn.functional.pad(seeds, (0, 0, 0, self.num_slots - self.num_seeds))
        vectors, attention = self.attention(tokens, slots=start, return_attention=True)
        return Slots(vectors, self.head(vectors).float(), footprints(attention, self.token_basis))

    def decode(
        self, vectors: Tensor, rows: Index = slice(None), columns: Index = slice(None)
    ) -> tuple[Tensor, Tensor]:
        """Return the images `[B, 3, h, w]` and masks `[B, S, h, w]` that slots stand for.

        Only the given rows and columns of pixels are returned; the small decoder skips the rest.
        Each is a slice, or an int64 vector of indices on the network's device.
        """
        basis = select_pixels(self.pixel_basis, rows, columns)
        shape, basis = basis.shape[1:], basis.flatten(1)
        locality = (
            self.attention.locality if isinstance(self.attention, LocalSlotAttention) else None
        )
        if isinstance(self.decoder, BroadcastDecoder):
            centres = locality.centre(vectors) if locality and self.config.centred_decoder else None
            layers = self.decoder(vectors, basis, centres)
        else:
            layers = select_pixels(self.decoder(vectors), rows, columns).flatten(3)
        colours, (logits,) = layers.split([3, 1])
        if locality:
            logits = logits + locality(vectors) @ basis
        masks = logits.float().softmax(dim=1)
        mixed = (colours * masks).sum(dim=2).transpose(0, 1)
        drawn = mixed.unflatten(2, shape) / self.gain + select_pixels(self._origin(), rows, columns)
        return drawn, masks.unflatten(2, shape)

    def contrast(self, images: Tensor) -> Tensor:
        """Return each pixel's squared distance from the background, `[B, H, W]`."""
        return (images - self.background).square_().sum(dim=1)

    def _origin(self) -> Tensor:
        if self.config.subtract_background:
            return self.background
        return torch.full_like(self.background, 0.5)

    def _seeds(self, images: Tensor, features: Tensor) -> Tensor:
        """The features and positions of the tokens at which slots start, `[B, k, width + 2]`."""
        contrast = nn.functional.avg_pool2d(self.contrast(images.detach()), self.config.token_size)
        positions = self.token_basis[:, :2]
        picks = farthest_tokens(contrast.flatten(1).sqrt(), positions, self.num_seeds)
        return torch.cat([features.take_along_dim(picks[..., None], dim=1), positions[picks]], -1)


def typical_offsets(offsets: Tensor) -> Tensor:
    """Return the root mean square `[d]` of each property's non-zero offsets, or 1 with none."""
    moves = offsets.count_nonzero(dim=(0, 1))
    # A power of two keeps the squares of any unit in range, and changes no digit.
    scale = offsets.abs().amax(dim=(0, 1)).log2().floor().exp2()
    mean_square = (offsets / scale).square().sum(dim=(0, 1)) / moves
    return (scale * mean_square.sqrt()).where(moves > 0, 1)


def _patch_encoder(config: ModelConfig) -> nn.Module:
    layers = [nn.Conv2d(3, config.patch_channels, config.patch, config.patch), nn.ReLU(True)]
    for inputs in [config.patch_channels] + [config.width] * (config.encoder_layers - 1):
        layers += [nn.Conv2d(inputs, config.width, 3, padding=1), nn.ReLU(True)]
    # Channels last is both the faster layout for convolutions and the one that tokens need.
    return nn.Sequential(*layers).to(memory_format=torch.channels_last)  # type: ignore[call-overload]
