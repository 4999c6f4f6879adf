"""The presets of Mansouri et al."""

from occrl.config import override
from occrl.objects.slots._config import ObjectsConfig, PairsConfig

WITHOUT_ADDITIONS = {
    "model.seeding": False,
    "model.locality": False,
    "model.subtract_background": False,
    "loss.slot_cue": 0,
    "loss.total_offset": 0,
    "loss.still_slots": False,
    "loss.robust_scale": 0,
    "loss.pixel_stride": 1,
}
"""The overrides that switch off everything that is not in the paper."""

_SHAPES = {
    "scene": {"targets": "x,y,colour,shape", "radius": 0.1},
    # One token then sees a whole object, which its shape takes.
    "model": {"encoder_layers": 2},
}
_PLAIN = {
    "model": {
        "seeding": False,
        "locality": False,
        "subtract_background": False,
        "sinkhorn": True,
        "implicit": True,
        "iterations": 4,
        "decoder_width": 32,
        "decoder_layers": 2,
    },
    "loss": {"matcher": "lp", "slot_cue": 0, "total_offset": 0, "latent_start": 5000},
    "train": {
        "steps": 10_000,
        "learning_rate": 2e-3,
        "warmup_steps": 200,
        "log_every": 100,
        "validate_every": 500,
        "checkpoint_every": 1000,
    },
}
# From the authors' code for their later paper: 2,000 epochs of 10,000 pairs come before the
# latent loss.
_PAPER = {
    "scene": {"radius": 0.04, "gap": 0.12},
    "model": {
        "encoder": "pixels",
        "decoder": "convolutional",
        "head": "separate",
        "width": 64,
        "iterations": 4,
        "sinkhorn": True,
        "implicit": True,
        "bounded_colours": True,
    },
    "loss": {"matcher": "lp", "latent_start": 312_500},
    "train": {
        "steps": 350_000,
        "batch_size": 64,
        "learning_rate": 2e-4,
        "decay_fraction": 0.05,
        "log_every": 500,
        "validate_every": 2500,
        "checkpoint_every": 2500,
    },
}

SLOT_PRESETS = {
    "balls": ObjectsConfig(),
    "shapes": override(ObjectsConfig(), _SHAPES),
    "balls-plain": override(ObjectsConfig(), _PLAIN),
    "balls-paper": override(ObjectsConfig(), {**_PAPER, **WITHOUT_ADDITIONS}),
    "pairs-slots": PairsConfig(),
}
