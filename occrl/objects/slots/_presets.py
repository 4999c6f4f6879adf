"""The presets of Mansouri et al."""

import dataclasses

from occrl.config import override
from occrl.objects.slots._config import ObjectsConfig, PairsConfig
from occrl.training import TrainConfig

_AS_PRINTED = {"loss.robust_scale": 0, "loss.pixel_stride": 1}
_SHAPES = {
    "scene": {"targets": "x,y,colour,shape", "radius": 0.1},
    # One token then sees a whole object, which its shape takes.
    "model": {"encoder_layers": 2},
    # With less of either loss, a cross passes for a square.
    "loss": {"latent_weight": 0.15, "robust_scale": 0, "pixel_stride": 2},
    "train.steps": 6000,
}
_SEEDED = {
    "model": {
        "encoder": "patches",
        "decoder": "mlp",
        "head_gain": 1,
        "iterations": 3,
        "starts": 1,
        "decoder_width": 16,
        "decoder_layers": 1,
        "subtract_background": True,
        "seeding": True,
        "locality": True,
        "sinkhorn": False,
        "implicit": False,
    },
    "loss": {
        "matcher": "exact",
        "latent_weight": 0.15,
        "latent_start": 0,
        "slot_cue": 5,
        "total_offset": 1,
        "still_slots": True,
    },
    "train": dataclasses.asdict(TrainConfig()),
}
# From the authors' code for their later paper: 2,000 epochs of 10,000 pairs come before the
# latent loss.
_PAPER = {
    "scene": {"radius": 0.04, "gap": 0.12},
    "model": {
        "encoder": "pixels",
        "decoder": "convolutional",
        "head": "separate",
        "head_gain": 1,
        "width": 64,
        "iterations": 4,
        "starts": 1,
        "bounded_colours": True,
    },
    "loss": {"latent_weight": 0.15, "latent_start": 312_500},
    "train": {
        "steps": 350_000,
        "batch_size": 64,
        "learning_rate": 2e-4,
        "warmup_steps": 100,
        "decay_fraction": 0.05,
        "log_every": 500,
        "validate_every": 2500,
        "checkpoint_every": 2500,
    },
}

SLOT_PRESETS = {
    "balls": ObjectsConfig(),
    "shapes": override(ObjectsConfig(), _SHAPES),
    "balls-plain": override(ObjectsConfig(), _AS_PRINTED),
    "balls-seeded": override(ObjectsConfig(), _SEEDED),
    "balls-paper": override(ObjectsConfig(), {**_PAPER, **_AS_PRINTED}),
    "pairs-slots": PairsConfig(),
}
