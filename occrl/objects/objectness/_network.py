"""A network that learns what an object is, and so needs neither a plain background nor a count."""

import math
from typing import Any, NamedTuple, cast

import torch
from torch import Tensor, nn

from occrl.objects.networks._background import contrast_gain
from occrl.objects.networks._decoders import CentredDecoder, SpatialPrior
from occrl.objects.networks._finder import Found, ObjectFinder, Slots
from occrl.objects.networks._geometry import footprints, position_basis
from occrl.objects.networks._layers import mlp
from occrl.objects.networks._targets import PlainBackground
from occrl.objects.objectness._config import ObjectnessModelConfig
from occrl.objects.objectness._pretrained import FrozenEncoder
from occrl.objects.objectness._unet import CELL, Maps, UNet
from occrl.objects.objectness._voting import claims, squared_distances, weighted_means

MAX_FOUND = 1000
"""The most objects that are found in one image."""
# In typical radii of an object: how near two votes must be to count for the same one.
_VOTE_WIDTH = 0.35
_SPARE_CANDIDATES = 3
_FIRST_PRESENCE = -3.0
_ABSENT = -20.0
# What the background weighs against the slots, for a cell that votes far from all of them.
_UNCLAIMED = 1e-4
_MEASURES = 5


class Candidates(NamedTuple):
    """K slots that may be objects, with all that the losses read. There are N cells."""

    logits: Tensor
    """Of the matte, `[B, H, W]`."""
    votes: Tensor
    """`[B, 2, N]`."""
    attention: Tensor
    """`[B, K, N]`, with no gradient."""
    sizes: Tensor
    """The attention's area, `[B, K]`, where 1 is that of a disc of the typical radius."""
    centres: Tensor
    """`[B, K, 2]`."""
    vectors: Tensor
    """`[B, K, width]`. The last three values are the centre and the logit of presence."""
    presence: Tensor
    """Logits, `[B, K]`."""
    latents: Tensor
    """`[B, K, d]`."""
    corrections: Tensor
    """The part of the latents that is not linear in the centre."""
    spreads: Tensor
    """Their uncalibrated standard deviations."""


class _StatedPrior(SpatialPrior):
    """Reads a slot's place and presence from its last values. The last slot is the background."""

    def centre(self, slots: Tensor) -> Tensor:
        return slots[..., -3:-1]

    def add_to(self, logits: Tensor, slots: Tensor, basis: Tensor) -> Tensor:
        objects = slots[:, :-1]
        distances = squared_distances(basis[None, :2], self.centre(objects))
        prior = nn.functional.logsigmoid(objects[..., -1:]) - 40 * distances + 2
        return logits + nn.functional.pad(prior, (0, 0, 0, 1))


class ObjectnessNetwork(ObjectFinder):
    """Each cell of the foreground votes for its object's centre, and slots claim clusters of votes.

    No weight depends on the number of slots, and no noise starts them.

    Args:
        objects: the most in an image; sets the number of slots unless `config` does.
        encoder: from images `[B, 3, H, W]` to `Maps`, with `config.patch_channels` channels.
            With `config.encoder`, it is also given that one's features.
        decoder: as for `ObjectNetwork`. A slot's last three values are its centre and presence.

    Attributes:
        radius: the root mean square distance of an object's cells from its centre.
        moments: a running mean of the products of objects' moves and offsets, `[2 + d, 2 + d]`.
        scene_moments: the same, of their moves against the scene, which leave out the camera's.
        spread_scale: calibrates each property's spread, `[d]`.
    """

    radius: Tensor
    moments: Tensor
    scene_moments: Tensor
    spread_scale: Tensor
    slot_count: Tensor
    token_basis: Tensor

    def __init__(
        self,
        config: ObjectnessModelConfig,
        *,
        objects: int = 1,
        properties: int,
        image_size: int,
        encoder: nn.Module | None = None,
        decoder: nn.Module | None = None,
    ) -> None:
        super().__init__(PlainBackground(3, image_size), image_size, config.width, properties)
        self.config, channels, width = config, config.patch_channels, config.width
        cells = position_basis(self.image_size // CELL).flatten(1).T.contiguous()
        self.register_buffer("token_basis", cells, persistent=False)
        self.register_buffer("radius", torch.tensor(0.15))
        self.register_buffer("moments", torch.zeros(2 + properties, 2 + properties))
        self.register_buffer("scene_moments", self.moments.clone())
        self.register_buffer("spread_scale", torch.ones(properties))
        self.register_buffer("slot_count", torch.tensor(config.slots or objects + 1))
        self.frozen = None
        if config.encoder:
            self.frozen = FrozenEncoder(config.encoder, config.encoder_revision)
        self.encoder = encoder or UNet(channels, self.frozen.shape[0] if self.frozen else 0)
        self.describe = mlp(4 * channels + 3 + _MEASURES, 2 * width, width)
        self.judge = mlp(width + _MEASURES, width, 1 + properties)
        self.head = mlp(width + 2, 2 * width, 3 * properties)
        self.linear = nn.Parameter(0.05 * torch.randn(2, properties))
        self.log_gain = nn.Parameter(torch.zeros(()))
        for last in cast(list[nn.Linear], [self.judge[-1], self.head[-1]]):
            nn.init.normal_(last.weight, std=0.01)
            nn.init.zeros_(last.bias)
        self.prior = _StatedPrior()
        self.shrink = nn.Linear(width, max(width - 3, 1))
        self.decoder = decoder or CentredDecoder(
            self.shrink.out_features + 3, 3, config.decoder_width, config.decoder_layers
        )

    @property
    def num_slots(self) -> int:
        """The fewest slots that an image gets, with the background's."""
        return int(self.slot_count)

    @num_slots.setter
    def num_slots(self, count: int) -> None:
        self.slot_count.fill_(count)

    @property
    def spatial_prior(self) -> SpatialPrior:
        return self.prior

    @property
    def positional(self) -> Tensor:
        """How much of each property's offsets is linear in the objects' moves, as R², `[d]`."""
        return positional_share(self.scene_moments.where(self.camera_left_out, self.moments))

    @property
    def camera_left_out(self) -> Tensor:
        """Whether the offsets follow moves against the scene better than those in the image."""
        return positional_share(self.scene_moments).sum() > positional_share(self.moments).sum()

    @property
    def placement(self) -> Tensor:
        """The linear map from a centre to latents, `[2, d]`."""
        # Small offsets make this map large, which a logarithm reaches in few steps.
        return self.linear * (4 * self.log_gain).exp()

    def camera_part(self, moves: Tensor) -> Tensor:
        """Return what offsets lack of the latents' change, as a camera moves objects `[..., 2]`."""
        return moves @ self.placement * self.camera_left_out

    @torch.no_grad()
    def calibrate(self, images: Tensor, offsets: Tensor) -> None:
        super().calibrate(images, offsets)
        self.gain.copy_(contrast_gain(self.target.contrast(images)))

    def level(self, images: Tensor) -> Tensor:
        """That is their objects, before one colour."""
        return self.matted(images, self.look(images).logits)

    def matted(self, images: Tensor, logits: Tensor) -> Tensor:
        return self.background + (images - self.background) * logits.detach().sigmoid()[:, None]

    def look(self, images: Tensor, features: Tensor | None = None) -> Maps:
        """Run the encoder. `features` are the frozen encoder's, if they are at hand."""
        self._check(images)
        inputs = [2 * self.target.normalise(images)]
        if self.frozen:
            inputs.append(self.frozen(images) if features is None else features)
        maps = self.encoder(*inputs)
        if not isinstance(maps, Maps):
            raise TypeError(
                f"the encoder must return occrl.objects.Maps, not {type(maps).__name__}"
            )
        return maps

    def forward(self, images: Tensor, noise: Tensor | None = None) -> Slots:
        """Encode images `[B, 3, H, W]` in [0, 1]. The last slot is the background's."""
        return self.find(images, noise).slots

    def find(self, images: Tensor, noise: Tensor | None = None) -> Found:
        """There are more than `num_slots` slots if some image needs them."""
        maps, count = self.look(images), self.num_slots - 1
        found = self.candidates(images, maps, count + _SPARE_CANDIDATES)
        usual, crowded = self._likeliest(found, count), (found.presence > 0).sum(dim=1) > count
        if not crowded.any():
            return usual
        each = [
            self._find_all(_row(images, row), _row(maps, row), count) if more else _row(usual, row)
            for row, more in enumerate(crowded.tolist())
        ]
        return _stack([_padded(x, max(y.presence.shape[1] for y in each)) for x in each])

    def _find_all(self, image: Tensor, maps: Maps, fewest: int) -> Found:
        """Add candidates to one image until some are left over."""
        count, shown = fewest, math.inf
        while shown > count and count < MAX_FOUND:
            count = min(2 * count + 1, MAX_FOUND)
            found = self.candidates(image, maps, count + _SPARE_CANDIDATES)
            shown = int((found.presence > 0).sum())
        return self._likeliest(found, int(min(max(shown, fewest), count)))

    def _likeliest(self, found: Candidates, count: int) -> Found:
        best = found.presence.argsort(dim=1, descending=True, stable=True)[:, :count, None]
        vectors, latents, spreads, attention = (
            each.take_along_dim(best, dim=1)
            for each in (found.vectors, found.latents, found.spreads, found.attention)
        )
        presence = vectors[..., -1].sigmoid()
        masks = self._masks(found, self.prior.centre(vectors), presence)
        # The background's slot has the middle of the objects, and the worst of their spreads.
        shares = (presence / presence.sum(dim=1, keepdim=True).clamp_min(1e-30))[:, None]
        latents = torch.cat([latents, shares @ latents], dim=1)
        spreads = torch.cat([spreads, spreads.amax(dim=1, keepdim=True)], dim=1)
        attention = torch.cat([attention, 1 - attention.sum(dim=1, keepdim=True)], dim=1)
        slots = Slots(with_background(vectors), latents, footprints(attention, self.token_basis))
        return Found(slots, masks, nn.functional.pad(presence, (0, 1)), spreads * self.spread_scale)

    def candidates(
        self, images: Tensor, maps: Maps, count: int, priority: Tensor | float = 1.0
    ) -> Candidates:
        """Let `count` slots claim the votes, starting with those of most `priority`, `[B, N]`."""
        with torch.autocast(images.device.type, enabled=False):
            side = self.image_size // CELL
            votes = self.token_basis.T[:2] + maps.shifts * (2 / side)
            weights = to_cells(maps.logits.detach().sigmoid())
            attention = claims(
                votes, weights, priority, self._vote_width, count, self.config.iterations
            )
            centres = weighted_means(attention, votes)
            sizes = attention.sum(dim=2) * (2 / side) ** 2 / (2 * math.pi * self.radius**2)
            measures = self._measures(votes, attention, centres, sizes)
            colours = weighted_means(attention, to_cells(self.target.normalise(images)))
            features = weighted_means(attention, maps.features.float().mT)
            context = maps.context.float()[:, None].expand(-1, count, -1)
            content = self.describe(torch.cat([features, colours, context, measures], dim=2))
            judged = self.judge(torch.cat([content, measures], dim=2))
            presence = judged[..., 0] + 2 * measures[..., 0] + _FIRST_PRESENCE
            # Slopes in x and y that depend on the scene can follow a camera that turns.
            places = nn.functional.pad(centres.detach(), (0, 1), value=1)
            slopes = self.head(torch.cat([content, centres.detach()], dim=2)).unflatten(2, (3, -1))
            corrections = (slopes * places[..., None]).sum(dim=2)
            latents = centres @ self.placement + corrections
            stated = torch.cat([centres, presence[..., None]], dim=2).detach()
            vectors = torch.cat([self.shrink(content), stated], dim=2)
            spreads = (2 * judged[..., 1:]).clamp(-8, 4).exp()
        parts = sizes, centres, vectors, presence, latents, corrections, spreads
        return Candidates(maps.logits, votes, attention, *parts)

    @property
    def _vote_width(self) -> Tensor:
        return (_VOTE_WIDTH * self.radius).clamp(min=CELL / self.image_size)

    @torch.no_grad()
    def _measures(self, votes: Tensor, attention: Tensor, centres: Tensor, sizes: Tensor) -> Tensor:
        """Each slot's size, how far its votes disagree, and how crowded it is."""
        scatter = (attention * squared_distances(votes, centres)).sum(dim=2) / attention.sum(dim=2)
        gaps = squared_distances(centres.mT, centres) / self.radius**2
        others = sizes[:, None].clamp(max=1) * (1 - torch.eye(sizes.shape[1], device=gaps.device))
        larger = sizes[:, None] > sizes[..., None]
        measures = (
            (sizes + 0.01).log(),
            (scatter.sqrt() / self._vote_width).clamp(max=3),
            (others * larger / (1 + gaps.square())).sum(dim=2),
            (others * larger / (1 + gaps / 4).square()).sum(dim=2),
            (others / (1 + gaps / 4).square()).sum(dim=2),
        )
        return torch.stack(measures, dim=2)

    def _masks(self, found: Candidates, centres: Tensor, presence: Tensor) -> Tensor:
        """Share the matte among the slots by their presence and their distance from the votes."""
        distances = squared_distances(found.votes, centres) / self._vote_width**2
        pulls = (presence[..., None] / (1 + distances)).square()
        shares = pulls / (pulls.sum(dim=1, keepdim=True) + _UNCLAIMED)
        shares = shares.unflatten(2, (self.image_size // CELL, -1))
        shares = nn.functional.interpolate(shares, found.logits.shape[1:], mode="bilinear")
        masks = shares * found.logits.sigmoid()[:, None]
        return torch.cat([masks, (1 - masks.sum(dim=1, keepdim=True)).clamp(min=0)], dim=1)


def positional_share(moments: Tensor) -> Tensor:
    """Regress offsets on moves, given their summed products, and return each property's R²."""
    # Elimination by hand, because `torch.linalg` would wait for a GPU.
    left, floor = moments, 1e-4 * (moments[0, 0] + moments[1, 1]) + 1e-12
    for axis in range(2):
        left = left - left[axis].outer(left[axis]) / (left[axis, axis] + floor)
    return ((moments - left).diagonal() / moments.diagonal().clamp_min(1e-12))[2:]


def _row(batch: Any, row: int) -> Any:
    """Return a batch of one, from a tensor or from named tuples of them."""
    if isinstance(batch, Tensor):
        return batch[row : row + 1]
    return type(batch)(*(_row(each, row) for each in batch))


def _stack(batches: Any) -> Any:
    if isinstance(batches[0], Tensor):
        return torch.cat(batches)
    return type(batches[0])(*map(_stack, zip(*batches, strict=True)))


def _padded(found: Found, slots: int) -> Found:
    """Put empty slots before the background's. They are copies of it, with no pixels."""
    own = found.presence.shape[1]
    index = torch.arange(slots, device=found.presence.device)
    copies, masks = index.clamp(max=own - 1), (index < own - 1) | (index == slots - 1)
    return Found(
        Slots(*(each[:, copies] for each in found.slots)),
        found.masks[:, copies] * masks[:, None, None],
        found.presence[:, copies],
        found.spreads[:, copies],
    )


def to_cells(maps: Tensor) -> Tensor:
    """From `[..., H, W]` to each cell's mean, `[..., N]`."""
    return nn.functional.avg_pool2d(maps, CELL).flatten(-2)


def with_background(vectors: Tensor) -> Tensor:
    """Append the background's slot, which is the same in every image."""
    blank = nn.functional.pad(torch.zeros_like(vectors[:, :1, 1:]), (0, 1), value=_ABSENT)
    return torch.cat([vectors, blank], dim=1)
