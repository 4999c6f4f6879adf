"""Learns objectness, presence and spreads from the user's pairs, beside the latents."""

from collections.abc import Mapping

import numpy as np
import torch
from torch import Tensor, nn

from occrl.config import settings_of
from occrl.data import PairData, ScenePairs, load_pairs
from occrl.io import InMemory
from occrl.objects import _objectness_losses as terms
from occrl.objects._config import MOST_SLOTS, PairsConfig
from occrl.objects._evaluation import observe, stored_pairs
from occrl.objects._losses import matching_obstacle, penalty
from occrl.objects._pairs_method import CALIBRATION_IMAGES, PairsMethod
from occrl.objects._report import Subject
from occrl.objects._uncertainty import calibration
from occrl.objects.networks._geometry import select_pixels
from occrl.objects.networks._objectness import Candidates, ObjectnessNetwork, with_background
from occrl.training import Batch, Update

_WEIGHTS = {"votes": 0.5, "presence": 0.3, "anchor": 0.3}
_IGNORED = (
    "model.encoder_layers",
    "model.centred_decoder",
    "model.subtract_background",
    "model.fit_background",
    "model.seeding",
    "model.locality",
    "model.implicit",
    "loss.still_slots",
)
_AVERAGING_RATE = 0.02
# Slots start on the cells that changed, so a few spare ones serve however many objects stand still.
_SPARE_SLOTS, _STILL_PRIORITY = 4, 0.1
_COUNTED_IMAGES, _COUNTED_IN_TRAINING = 1000, 32
_CALIBRATING_PAIRS = 500


class ObjectnessMethod(PairsMethod):
    """Trains an `ObjectnessNetwork`."""

    module: ObjectnessNetwork
    _advice = (
        "give every object that changes an offset",
        "keep the camera and the background still within a pair",
    )

    def __init__(
        self, config: PairsConfig, given: InMemory | None = None, *, scoring: bool = False
    ) -> None:
        super().__init__(config, given, scoring=scoring)
        sample = self.data.batch(self.sample_rows(CALIBRATION_IMAGES))
        self.noticeable = terms.noticeable_change(sample.before, sample.after).item()
        settings, usual = settings_of(self.config), settings_of(PairsConfig())
        self.notes = [
            *self.notes,
            *(
                f"{key} has no effect unless you also set model.architecture=small"
                for key in _IGNORED
                if settings[key] != usual[key]
            ),
        ]

    def _load(self, config: PairsConfig, given: InMemory | None, scoring: bool) -> PairData:
        return load_pairs(
            config.data,
            given,
            patch=config.model.size_step,
            objects=config.model.slots - 1,
            scoring=scoring,
            most_validation=_CALIBRATING_PAIRS,
        )

    def _objects_needing_slots(self, scoring: bool) -> int:
        # A trained model may have more slots than its configuration says.
        return 0 if scoring else self.data.offsets.shape[1]

    def graph_obstacle(self, device: torch.device) -> str:
        matcher = "lp" if self.config.loss.matcher == "lp" else "exact"
        return matching_obstacle(matcher, self.data.offsets.shape[1], device)

    def subject(self) -> Subject:
        subject = super().subject()
        subject.untrained.module.num_slots = self.module.num_slots
        return subject

    def _pack(self, rows: np.ndarray) -> dict[str, Tensor]:
        """Put each pair's non-zero offsets first, and mark places for unknown ones after them."""
        packed = self.data.pack(rows)
        known = packed["offsets"].any(dim=2)
        known, order = known.sort(dim=1, descending=True, stable=True)
        objects = known.sum(dim=1) + torch.from_numpy(self.data.unknown[rows])
        marks = {"known": known, "real": torch.arange(known.shape[1]) < objects[:, None]}
        return packed | marks | {"offsets": terms.pick(packed["offsets"], order)}

    def _draw_noise(self, count: int, rng: np.random.Generator) -> dict[str, Tensor]:
        return {}

    def step(self, batch: Batch, update: Update) -> dict[str, Tensor]:
        losses, radius, moments = self._measure(self.show_pairs(batch.tensors), batch.tensors)
        config = self.config.loss
        weights = _WEIGHTS | {
            "reconstruction": config.reconstruction_weight,
            "foreground": config.foreground_weight,
            "latent": config.latent_weight * bool(batch.variant),
        }
        update("model", torch.stack([x * losses[name] for name, x in weights.items()]).sum())
        self.module.radius.lerp_(radius, _AVERAGING_RATE)
        self.module.moments.lerp_(moments, _AVERAGING_RATE)
        return losses

    def _losses(self, pairs: ScenePairs, chosen: Mapping[str, Tensor]) -> dict[str, Tensor]:
        return self._measure(pairs, chosen)[0]

    def _measure(
        self, pairs: ScenePairs, chosen: Mapping[str, Tensor]
    ) -> tuple[dict[str, Tensor], Tensor, Tensor]:
        """Return the losses, and this batch's values of the network's `radius` and `moments`."""
        network, config = self.module, self.config.loss
        images, rows, known = (
            torch.cat([pairs.before, pairs.after]),
            chosen["real"],
            chosen["known"],
        )
        maps = network.look(images)
        with torch.autocast(images.device.type, enabled=False):
            changed = terms.differences(pairs.before, pairs.after) > self.noticeable
            moved = terms.moved_cells(maps.logits, changed)
            count = rows.shape[1] + _SPARE_SLOTS
            found = network.candidates(images, maps, count, moved + _STILL_PRIORITY)
            offsets = pairs.offsets / network.offset_unit
            offsets = offsets.sign() if config.sign_only else offsets
            assignment = terms.assign(
                found, moved, offsets, rows, known, config.matcher, config.slot_cue
            )
            cells, radius = network.token_basis.T[:2], network.radius.clone()
            votes, measured = terms.vote_loss(found, moved, rows, cells, radius)
            moments = terms.change_moments(found, assignment.slots, offsets, known)
            # In one batch, the moves would explain some of any property by chance.
            positional = terms.positional_share(network.moments)
            anchors = terms.anchor_loss(found, assignment.slots, cells, radius, positional)
            losses = {
                "reconstruction": self._reconstruction_loss(images, found, chosen),
                "latent": self._offset_loss(found, assignment.slots, offsets, rows, known),
                "foreground": terms.matte_loss(maps.logits, changed),
                "votes": votes,
                "presence": terms.presence_loss(found, assignment, rows, known),
                "anchor": terms.mean_of(anchors, known.repeat(2, 1)),
            }
        return losses, measured, moments

    def _reconstruction_loss(
        self, images: Tensor, found: Candidates, chosen: Mapping[str, Tensor]
    ) -> Tensor:
        rows, columns = (chosen.get(name, slice(None)) for name in ("rows", "columns"))
        drawn, _ = self.module.decode(with_background(found.vectors), rows, columns)
        wanted = select_pixels(self.module.matted(images, found.logits), rows, columns)
        return self.module.gain**2 * nn.functional.mse_loss(drawn, wanted)

    def _offset_loss(
        self, found: Candidates, slots: Tensor, offsets: Tensor, rows: Tensor, known: Tensor
    ) -> Tensor:
        config = self.config.loss
        before, after = terms.pick(found.latents, slots).chunk(2)
        errors = (before + offsets - after) * known[..., None]
        total = penalty(errors.sum(dim=1), config.robust_scale) / known.sum(dim=1).clamp_min(1)
        matched = terms.spread_loss(errors, terms.pick(found.spreads, slots), known)
        return matched + config.total_offset * terms.mean_of(total, (rows == known).all(dim=1))

    def validate(self) -> dict[str, float]:
        self._count_objects(_COUNTED_IN_TRAINING)
        return super().validate()

    def conclude(self) -> None:
        """Settle the number of slots on training images, and the spreads on validation pairs."""
        self._count_objects(_COUNTED_IMAGES)
        self.module.spread_scale.fill_(1)
        observed = observe(self.model, stored_pairs(self.data, self.data.validation))
        assert observed.spreads is not None
        factors = calibration(observed.offsets, observed.changes, observed.spreads)
        self.module.spread_scale.copy_(torch.from_numpy(factors))

    def _count_objects(self, images: int) -> None:
        """Add slots until all but one image in a hundred have enough."""
        self.module.num_slots = MOST_SLOTS
        parts = stored_pairs(self.data, self.sample_rows(images))
        counts = [self.model._encode(each.before, (1, 1), 0)[0].is_object.sum(1) for each in parts]
        most = int(np.quantile(np.concatenate(counts), 0.99, method="lower"))
        self.module.num_slots = max(self.config.model.slots, most + 1)
