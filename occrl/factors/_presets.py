"""The presets of the method of split features."""

from occrl.config import override
from occrl.factors._config import FactorsConfig

PAPER_OBJECTIVE = {
    "model.discriminator": "stacked",
    "loss.adversarial_weight": 1.0,
    "loss.adversarial_every": 1,
    "loss.non_saturating": False,
    "loss.varying_noise": 0.0,
    "loss.varying_penalty": 0.0,
    "loss.leak_penalty": 0.0,
    "loss.counterparts": 0,
}
"""Equation 8 as it is printed, with no addition."""

_DIGITS = FactorsConfig()
_MNIST = override(
    _DIGITS,
    {
        "data": {"kind": "mnist", "image_size": 28},
        "model": {"discriminator_width": 16},
        "loss": {"adversarial_weight": 4, "varying_penalty": 1, "leak_penalty": 8},
        "train": {"steps": 3000, "learning_rate": 2e-3, "validate_every": 500},
    },
)
_SPRITES = override(
    _DIGITS,
    {
        "data": {"kind": "sprites", "image_size": 60, "test_fraction": 0.15},
        "model": {"stages": 3},
        "loss": {
            "adversarial_weight": 0.5,
            "adversarial_every": 4,
            "varying_penalty": 0.5,
            "leak_penalty": 2,
            "counterparts": 16,
        },
        "train": {"steps": 8000, "batch_size": 16, "learning_rate": 3e-3, "validate_every": 500},
        "eval": {"pairs": 1000, "images": 1500},
    },
)
# Its split is the first that parts neither pair of near-duplicates among the manual's 30 cars.
_CARS = override(
    _DIGITS,
    {
        "data": {"kind": "views", "category": "car", "image_size": 32, "recolour": True},
        "data.split_seed": 4,
        "model": {"varying": 128, "common": 128, "stages": 3, "normalization": "instance"},
        "loss": {"adversarial_weight": 1, "varying_penalty": 0.05},
        "train": {"steps": 600, "batch_size": 16},
        "eval": {"pairs": 500, "classifier_steps": 100},
    },
)
_CHAIRS = override(
    _CARS,
    {
        "data": {"category": "chair", "split_seed": 0, "recolour": False},
        "model": {"normalization": "none"},
        "loss": {
            "adversarial_weight": 0.2,
            "adversarial_every": 2,
            "varying_penalty": 0.5,
            "leak_penalty": 5,
        },
        "train": {"steps": 4000, "learning_rate": 2e-3},
    },
)
_GROUPS = override(
    _DIGITS,
    {
        "data": {"kind": "groups", "image_size": 0},
        "model": {"stages": 0},
        "loss": {
            "adversarial_weight": 0.005,
            "adversarial_every": 2,
            "varying_penalty": 0.025,
            "leak_penalty": 0.2,
            "scale": 0,
        },
        "train": {"steps": 4000, "learning_rate": 2e-3, "validate_every": 250},
    },
)


def _full_size(preset: FactorsConfig, **settings: dict[str, float]) -> FactorsConfig:
    # The paper gives no widths and no schedule. These widths, and the rate, are DCGAN's.
    unstated = {
        "model": {"width": 64, "discriminator_width": 64, "discriminator_depth": 2},
        "train": {"steps": 100_000, "batch_size": 64, "learning_rate": 2e-4},
        "train.validate_every": 2000,
        "train.checkpoint_every": 2000,
        "eval.classifier_steps": 3000,
    }
    stated = {**PAPER_OBJECTIVE, "model.normalization": "instance", "data.recolour": False}
    return override(override(preset, unstated | stated), settings)


def _shapenet(preset: FactorsConfig, test_fraction: float) -> FactorsConfig:
    return _full_size(
        preset,
        data={"image_size": 128, "test_fraction": test_fraction, "validation_fraction": 0.01},
        model={"varying": 1024, "common": 1024, "stages": 5},
    )


FACTOR_PRESETS = {
    "digits": _DIGITS,
    "mnist": _MNIST,
    "sprites": _SPRITES,
    "cars": _CARS,
    "chairs": _CHAIRS,
    "groups": _GROUPS,
    "mnist-paper": _full_size(_MNIST, model={"stages": 3}),
    "sprites-paper": _full_size(
        _SPRITES, data={"published_split": True}, model={"common": 448, "stages": 4}
    ),
    "cars-paper": _shapenet(_CARS, 0.09),
    "chairs-paper": _shapenet(_CHAIRS, 0.48),
}
