"""Learns objectness, presence and spreads from the user's pairs, beside the latents."""

from collections.abc import Callable, Mapping
from typing import Any, cast

import numpy as np
import torch
from torch import Tensor, nn

from occrl.config import override
from occrl.data import PairData, load_pairs
from occrl.io import InMemory, note
from occrl.objects._config import MAX_SLOTS
from occrl.objects._diagnosis import ENOUGH, diagnose, diagnose_outlines
from occrl.objects._evaluation import Observed, observe
from occrl.objects._losses import cpu_matching_reason, penalty
from occrl.objects._method import LearningFromOffsets
from occrl.objects._pairs import OwnPairs, Sampled
from occrl.objects._uncertainty import calibration
from occrl.objects.networks._geometry import grid_of, select_pixels
from occrl.objects.objectness import _losses as terms
from occrl.objects.objectness._camera import carry, warped
from occrl.objects.objectness._changes import Changes, Comparison
from occrl.objects.objectness._config import ObjectnessConfig
from occrl.objects.objectness._following import follow
from occrl.objects.objectness._network import Candidates, ObjectnessNetwork, with_background
from occrl.objects.objectness._pretrained import FrozenEncoder
from occrl.training import Batch, TrainConfig, Update

_WEIGHTS = {"votes": 0.5, "presence": 0.3, "anchor": 0.3}
_AVERAGING_RATE = 0.02
# Slots start on the cells that changed, so a few spare ones serve however many objects stand still.
_SPARE_SLOTS, _STILL_PRIORITY = 4, 0.1
_COUNTED_IMAGES, _COUNTED_IN_TRAINING = 1000, 32
_CALIBRATING_PAIRS, _EXPLAINED_PAIRS = 500, 100
# The U-Net halves an image twice before its coarsest stage.
_SIZE_STEP = 4


class ObjectnessMethod(LearningFromOffsets):
    """Trains an `ObjectnessNetwork`. `network` is called as that is."""

    config: ObjectnessConfig
    pairs: OwnPairs
    default_network = ObjectnessNetwork
    follow = staticmethod(follow)

    def __init__(
        self,
        config: ObjectnessConfig,
        given: InMemory | None = None,
        *,
        scoring: bool = False,
        network: Callable[..., ObjectnessNetwork] | None = None,
    ) -> None:
        # Missing weights are reported before the data is read, which can take long.
        config, frozen = _with_encoder_pinned(config)
        data = load_pairs(
            config.data,
            given,
            patch=_SIZE_STEP,
            objects=config.model.slots - 1,
            scoring=scoring,
            max_validation=_CALIBRATING_PAIRS,
        )
        pairs = OwnPairs(
            data,
            "give every object that changes an offset",
            "keep the background still within a pair",
        )
        # A trained model may have more slots than its configuration says.
        super().__init__(
            pairs.filled(config, 0 if scoring else data.offsets.shape[1]), pairs, network
        )
        if frozen:
            _cache_features(frozen, data, data.test if scoring else slice(None), config.train)
        self.compare = Comparison(*self._frames(data.pack(self.pairs.training_rows())))
        self.balance = terms.Balance(torch.from_numpy(data.offsets[data.train]))

    @property
    def module(self) -> ObjectnessNetwork:
        return cast(ObjectnessNetwork, self.model.module)

    def eager_reason(self, device: torch.device) -> str:
        matcher = "lp" if self.config.loss.matcher == "lp" else "exact"
        return cpu_matching_reason(matcher, self.pairs.data.offsets.shape[1], device)

    def _frames(self, pairs: Sampled) -> tuple[Tensor, Tensor, Tensor]:
        """Return both frames, and how many objects may have changed between them."""
        before, after = (each.contiguous() for each in self.pairs.show(pairs)[:2])
        return before, after, pairs["offsets"].any(dim=2).sum(dim=1) + pairs["unknown"]

    def prepare(self, pairs: Sampled, rng: np.random.Generator) -> Sampled:
        """Compare the frames. Put non-zero offsets first, and mark places for unknown ones next."""
        known, order = pairs["offsets"].any(dim=2).sort(dim=1, descending=True, stable=True)
        before, after, objects = self._frames(pairs)
        frozen, offsets = self.module.frozen, terms.pick(pairs["offsets"], order)
        return {
            **({"features": frozen(torch.cat([before, after]))} if frozen else {}),
            "frames": pairs["frames"],
            "offsets": offsets,
            "balance": self.balance(offsets),
            "known": known,
            "real": torch.arange(known.shape[1]) < objects[:, None],
            **self.compare(before, after, objects)._asdict(),
        }

    def step(self, batch: Batch, update: Update) -> dict[str, Tensor]:
        losses, measured = self._measure(batch.tensors)
        config = self.config.loss
        weights = _WEIGHTS | {
            "reconstruction": config.reconstruction_weight,
            # Each frame's matte learns with the other's held fixed, which halves the gradient.
            "foreground": 2 * config.foreground_weight,
            "latent": config.latent_weight * bool(batch.variant),
        }
        update("model", torch.stack([x * losses[name] for name, x in weights.items()]).sum())
        for name, value in measured.items():
            self.module.get_buffer(name).lerp_(value, _AVERAGING_RATE)
        return losses

    def losses(self, sampled: Mapping[str, Tensor]) -> dict[str, Tensor]:
        return self._measure(sampled)[0]

    def _measure(self, sampled: Mapping[str, Tensor]) -> tuple[Sampled, Sampled]:
        """Return the losses, and this batch's values of the network's running means."""
        network, config, pairs = self.module, self.config.loss, self.pairs.show(sampled)
        images = torch.cat([pairs.before, pairs.after])
        rows, known = sampled["real"], sampled["known"]
        warps, aligned, changed, compared = (sampled[name] for name in Changes._fields)
        maps = network.look(images, sampled.get("features"))
        with torch.autocast(images.device.type, enabled=False):
            other = _of_other_frame(maps.logits, warps)
            moved = terms.moved_cells(other, changed, compared)
            count = rows.shape[1] + _SPARE_SLOTS
            found = network.candidates(images, maps, count, moved + _STILL_PRIORITY)
            carried = self._seen_by_second_camera(found, warps)
            offsets = pairs.offsets / network.offset_unit
            offsets = offsets.sign() if config.sign_only else offsets
            assignment = terms.assign(
                carried, moved, offsets, rows, known, config.matcher, config.slot_cue
            )
            slots, cells, radius = (
                assignment.slots,
                network.token_basis.T[:2],
                network.radius.clone(),
            )
            votes, measured = terms.vote_loss(found, moved, rows, cells, radius)
            sure = known & aligned[:, None]
            means = {
                "radius": measured,
                "moments": terms.change_moments(found.centres, slots, offsets, sure),
                "scene_moments": terms.change_moments(carried.centres, slots, offsets, sure),
            }
            # In one batch, the moves would explain some of any property by chance.
            positional = network.positional
            anchors = terms.anchor_loss(found, slots, cells, radius, positional)
            anchors = anchors + terms.placement_loss(network.placement, positional)
            losses = {
                "reconstruction": self._reconstruction_loss(images, found, sampled),
                "latent": self._offset_loss(carried, slots, offsets, sampled),
                "foreground": terms.matte_loss(maps.logits, other, changed, compared),
                "votes": votes,
                "presence": terms.presence_loss(found, assignment, rows, known),
                "anchor": terms.mean_of(anchors, known.repeat(2, 1)),
            }
        return losses, means

    def _seen_by_second_camera(self, found: Candidates, warps: Tensor) -> Candidates:
        """Move the first frames' centres with the camera, and their latents if offsets do not."""
        here = found.centres.detach().chunk(2)[0]
        moves = carry(here.mT, warps.chunk(2)[0]).mT - here
        moves = torch.cat([moves, torch.zeros_like(moves)])
        latents = found.latents + self.module.camera_part(moves)
        return found._replace(centres=found.centres + moves, latents=latents)

    def _reconstruction_loss(
        self, images: Tensor, found: Candidates, sampled: Mapping[str, Tensor]
    ) -> Tensor:
        decoded, _ = self.module.decode(with_background(found.vectors), *grid_of(sampled))
        wanted = select_pixels(self.module.matted(images, found.logits), *grid_of(sampled))
        return self.module.gain**2 * nn.functional.mse_loss(decoded, wanted)

    def _offset_loss(
        self, found: Candidates, slots: Tensor, offsets: Tensor, sampled: Mapping[str, Tensor]
    ) -> Tensor:
        config = self.config.loss
        rows, known, weights = (sampled[name] for name in ("real", "known", "balance"))
        # An offset that leaves out an unknown motion of the camera says nothing of the image.
        known = known & (sampled["aligned"][:, None] | ~self.module.camera_left_out)
        before, after = terms.pick(found.latents, slots).chunk(2)
        errors = (before + offsets - after) * known[..., None]
        matched = terms.spread_loss(errors, terms.pick(found.spreads, slots), weights, known)
        totals = penalty(errors.sum(dim=1)[..., None], config.robust_scale).sum(dim=1)
        total = terms.mean_of(totals / known.sum(dim=1).clamp_min(1), (rows == known).all(dim=1))
        return matched + config.total_offset * total

    def validate(self) -> dict[str, float]:
        self._count_objects(_COUNTED_IN_TRAINING)
        return super().validate()

    def finalise(self) -> None:
        """Settle the number of slots on training images, and the spreads on validation pairs."""
        self._count_objects(_COUNTED_IMAGES)
        self.module.spread_scale.fill_(1)
        observed = observe(self.model, self.pairs.labelled(self.pairs.data.validation), self.follow)
        assert observed.spreads is not None
        factors = calibration(observed.offsets, observed.changes, observed.spreads)
        self.module.spread_scale.copy_(torch.from_numpy(factors))

    def _count_objects(self, images: int) -> None:
        """Add slots until all but one image in a hundred have enough."""
        self.module.num_slots = self.config.model.slots
        parts = self.pairs.labelled(self.pairs.training_rows(images))
        counts = [self.model.find(each.before)[0].is_object.sum(1) for each in parts]
        most = int(np.quantile(np.concatenate(counts), 0.99, method="lower"))
        self.module.num_slots = min(max(self.config.model.slots, most + 1), MAX_SLOTS)

    def score_tracks(self, data: PairData) -> dict[str, Any]:
        if self.module.camera_left_out and self.compare.travel > self.module.radius:
            note("tracks are not scored, because the table leaves out the camera's motion")
            return {}
        return super().score_tracks(data)

    def conclusions(self, scores: Mapping[str, Any], observed: Observed) -> dict[str, Any]:
        own = {**self._outline_scores(), "camera_moved": self.compare.moving}
        if self.compare.moving:
            own["camera_left_out"] = bool(self.module.camera_left_out)
        # Only slots with an object may be matched, so R² flatters less than it does elsewhere.
        warnings = diagnose(scores, observed, self.pairs, self.config.loss, ENOUGH, {})
        if not warnings or scores["offset_r2"] >= ENOUGH:
            warnings += diagnose_outlines({**scores, **own}, bool(self.config.data.tracks))
        return {**own, "warnings": warnings}

    @torch.no_grad()
    def _outline_scores(self) -> dict[str, float]:
        """Return the shares of changed pixels that show an object in neither frame, and in both."""
        data, device = self.pairs.data, self.model.device
        rows, size = data.test[:_EXPLAINED_PAIRS], self.config.train.batch_size
        counts = torch.zeros(3, dtype=torch.int64)
        for part in np.split(rows, range(size, len(rows), size)):
            frames = self._frames(data.pack(part))
            changes = self.compare(*frames)
            logits = self.module.look(torch.cat(frames[:2]).to(device)).logits.cpu()
            shown = (logits >= 0).long() + (_of_other_frame(logits, changes.warps) >= 0)
            counts += shown[changes.changed].bincount(minlength=3)
        neither, _, both = (counts / counts.sum().clamp(min=1)).tolist()
        return {"unexplained_change": neither, "inner_change": both}


def _of_other_frame(logits: Tensor, warps: Tensor) -> Tensor:
    return warped(logits.detach().roll(len(logits) // 2, dims=0)[:, None], warps)[0][:, 0]


def _with_encoder_pinned(config: ObjectnessConfig) -> tuple[ObjectnessConfig, FrozenEncoder | None]:
    """Return a configuration that names the very weights, and those weights."""
    if not config.model.encoder:
        return override(config, {"model.encoder_revision": ""}), None
    frozen = FrozenEncoder(config.model.encoder, config.model.encoder_revision)
    pinned = {"model.encoder": frozen.name, "model.encoder_revision": frozen.revision}
    return override(config, pinned), frozen


def _cache_features(frozen: FrozenEncoder, data: PairData, pairs: Any, train: TrainConfig) -> None:
    device = "cuda" if train.accelerator != "cpu" and torch.cuda.is_available() else "cpu"
    rows = np.unique(data.pairs[pairs])
    images = (torch.from_numpy(data.images[row]).movedim(2, 0).to(device) / 255 for row in rows)
    frozen.keep(images, len(rows))
