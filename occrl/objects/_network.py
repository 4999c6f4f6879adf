"""The network: encoder, slot attention, decoder and projection head."""

from typing import NamedTuple, cast

import torch
from torch import Tensor, nn

from occrl.attention import SlotAttention
from occrl.objects._config import ModelConfig
from occrl.objects._geometry import Locality, farthest_tokens, footprints, position_basis

_SEEDED_NOISE = 0.1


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

    def forward(self, slots: Tensor, basis: Tensor, prior: Tensor | None) -> tuple[Tensor, Tensor]:
        """Return the mixed colours `[B, 3, N]` and the masks `[B, S, N]`.

        Args:
            slots: `[B, S, width]`.
            basis: of the pixels wanted, `[4, N]`.
            prior: each slot's locality, `[B, S, 4]`, if any.
        """
        # The first layer is linear in the basis, so no slot is ever copied to every pixel.
        constant = self.from_slot(slots.flatten(0, 1)).T[..., None]
        slopes = self.from_position.expand(-1, constant.shape[1], -1)
        weights = torch.cat([slopes, torch.zeros_like(constant), constant], dim=-1)
        # Channels come first: with so few of them, that keeps every inner loop long.
        hidden = weights.flatten(0, 1) @ basis
        for layer in cast(list[nn.Linear], self.layers):
            hidden = hidden.relu_().view(layer.in_features, -1)
            hidden = torch.addmm(layer.bias[:, None], layer.weight, hidden)
        colours, logits = hidden.view(4, *slots.shape[:2], -1).split([3, 1])
        logits = logits[0] if prior is None else logits[0] + prior @ basis
        masks = logits.float().softmax(dim=1)
        return (colours * masks).sum(dim=2).transpose(0, 1), masks


class ObjectNetwork(nn.Module):
    """Finds the objects in square images, and projects each to a few latent properties.

    Args:
        config: sizes and switches.
        objects: the most in an image; sets the number of slots unless `config` does.
        properties: how many latents a slot has.
        image_size: side of the images.
        encoder: your own, from `[B, 3, H, W]` to `[B, width, H / patch, W / patch]`.

    Attributes:
        background: the colour behind the objects, `[3]`; see `calibrate`.
        offset_unit: the typical size of each property's offsets, `[d]`; see `calibrate`.
    """

    background: Tensor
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
        tokens = position_basis(image_size // config.patch).flatten(1).T.contiguous()
        self.register_buffer("token_basis", tokens, persistent=False)
        self.register_buffer("pixel_basis", position_basis(image_size), persistent=False)
        self.register_buffer("background", torch.ones(3))
        self.register_buffer("offset_unit", torch.ones(properties))

        self.encoder = _patch_encoder(config) if encoder is None else encoder
        self.embed_position = nn.Linear(2, width)
        self.embed_seed = nn.Linear(width + 2, width) if config.seeding else None
        if self.embed_seed is not None:
            nn.init.uniform_(self.embed_seed.weight[:, width:], -1.5, 1.5)
        self.attention = (
            LocalSlotAttention(self.num_slots, width, config.iterations, tokens)
            if config.locality
            else SlotAttention(self.num_slots, width, config.iterations, hidden_dim=2 * width)
        )
        self.decoder = BroadcastDecoder(width, config.decoder_width, config.decoder_layers)
        self.head = nn.Sequential(
            nn.Linear(width, 2 * width), nn.ReLU(), nn.Linear(2 * width, properties)
        )

    @torch.no_grad()
    def calibrate(self, images: Tensor, offsets: Tensor) -> None:
        """Set `background` and `offset_unit` from training images and offsets `[B, m, d]`."""
        self.background.copy_(images.transpose(0, 1).flatten(1).median(dim=1).values)
        moves = offsets.count_nonzero(dim=(0, 1))
        typical = (offsets.square().sum(dim=(0, 1)) / moves).sqrt()
        self.offset_unit.copy_(typical.where(moves > 0, 1))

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
        centred = images - self._origin()
        features = self.encoder(centred).flatten(2).mT
        tokens = features + self.embed_position(self.token_basis[:, :2])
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
        self, vectors: Tensor, rows: slice = slice(None), columns: slice = slice(None)
    ) -> tuple[Tensor, Tensor]:
        """Return the images `[B, 3, h, w]` and masks `[B, S, h, w]` that slots stand for.

        Only the given rows and columns of pixels are computed.
        """
        basis = self.pixel_basis[:, rows, columns]
        attention = self.attention
        prior = attention.locality(vectors) if isinstance(attention, LocalSlotAttention) else None
        colours, masks = self.decoder(vectors, basis.flatten(1), prior)
        shape = basis.shape[1:]
        return colours.unflatten(2, shape) + self._origin(), masks.unflatten(2, shape)

    def contrast(self, images: Tensor) -> Tensor:
        """Return each pixel's squared distance from the background colour, `[B, H, W]`."""
        return (images - self.background[:, None, None]).square_().sum(dim=1)

    def _origin(self) -> Tensor | float:
        return self.background[:, None, None] if self.config.subtract_background else 0.5

    def _seeds(self, images: Tensor, features: Tensor) -> Tensor:
        """The features and positions of the tokens at which slots start, `[B, k, width + 2]`."""
        contrast = nn.functional.avg_pool2d(self.contrast(images.detach()), self.config.patch)
        positions = self.token_basis[:, :2]
        picks = farthest_tokens(contrast.flatten(1).sqrt(), positions, self.num_seeds)
        return torch.cat([features.take_along_dim(picks[..., None], dim=1), positions[picks]], -1)


def _patch_encoder(config: ModelConfig) -> nn.Module:
    # Channels last is both the faster layout for convolutions and the one that tokens need.
    return nn.Sequential(
        nn.Conv2d(3, config.patch_channels, config.patch, stride=config.patch),
        nn.ReLU(inplace=True),
        nn.Conv2d(config.patch_channels, config.width, 3, padding=1),
        nn.ReLU(inplace=True),
    ).to(memory_format=torch.channels_last)  # type: ignore[call-overload]
