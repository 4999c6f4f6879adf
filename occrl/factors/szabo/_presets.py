"""The presets of the method of split features."""

from collections.abc import Mapping

from occrl.config import override
from occrl.factors.szabo._config import FactorsConfig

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

_STEADIED = PAPER_OBJECTIVE | {"loss.non_saturating": True, "loss.mismatched_weight": 2.0}
# This weighs λ against a mean over 28 × 28 values from -1 to 1. Ours is a sum of values up to 1.
_EQUATION_8_ON_MNIST = _STEADIED | {"loss.scale": 28 * 28 / 4, "loss.discriminator_noise": 0.2}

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
_MNIST_PLAIN = override(
    _MNIST,
    {
        **_EQUATION_8_ON_MNIST,
        "train": {"steps": 6000, "learning_rate": 1e-3, "checkpoint_every": 1000},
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
_GROUPS = override(
    _DIGITS,
    {
        "data": {"kind": "groups", "image_size": 0},
        # At 64 pixels this gives a fourth stage, which lowers the transfers' error.
        "model": {"stages": 0, "smallest_map": 7},
        "loss": {
            "adversarial_weight": 0.005,
            "adversarial_every": 4,
            "varying_penalty": 0.002,
            "leak_penalty": 0.1,
            "counterparts": 16,
            "scale": 0,
        },
        "train": {
            "steps": 14_000,
            "batch_size": 16,
            "learning_rate": 1.5e-3,
            "decay_fraction": 0.8,
            "log_every": 100,
            "validate_every": 1000,
        },
    },
)
_CARS = override(
    _GROUPS,
    {
        # That leaves 3,000 identities for training, and 300 for the test.
        "data": {"kind": "views", "category": "car", "image_size": 64, "generated": 3333},
        "data.test_fraction": 0.09,
        "data.validation_fraction": 0.01,
        "model": {"varying": 16, "common": 128},
        "loss": {"adversarial_weight": 0, "adversarial_every": 1, "leak_penalty": 0.02},
        "train.steps": 12_000,
        "eval.classifier_steps": 2000,
    },
)
_CHAIRS = override(_CARS, {"data.category": "chair", "train.steps": 26_000})

_EQUATION_8 = _STEADIED | {
    "model": {"networks": "modulated", "stages": 4},
    "model.discriminator": "siamese",
    "model.discriminator_width": 32,
    "model.discriminator_halvings": 2,
    # These images are mostly background, so λ is weighed against their variance.
    "loss.scale": 0,
    "loss.mismatched_weight": 1.0,
    "loss.discriminator_rate": 0.1,
    "train": {"steps": 12_000, "learning_rate": 1e-3, "decay_fraction": 0.5},
}


def _plain(preset: FactorsConfig, weight: float, **model: float) -> FactorsConfig:
    settings = {"loss.adversarial_weight": weight, "model": model}
    return override(override(preset, _EQUATION_8), settings)


_SPRITES_PLAIN = _plain(_SPRITES, 0.05, softmax_sum=1.0)
_CARS_PLAIN = _plain(_CARS, 0.25, varying=128, softmax_sum=0.5)
_CHAIRS_PLAIN = override(
    _plain(_CHAIRS, 0.5, varying=128, softmax_sum=0.125), {"train.steps": 16_000}
)


def _full_size(preset: FactorsConfig, **settings: Mapping[str, object]) -> FactorsConfig:
    # The paper gives no widths and no schedule. These widths, and the rate, are DCGAN's.
    unstated = {
        "model": {"width": 64, "discriminator_width": 64, "discriminator_depth": 2},
        "train": {"steps": 100_000, "batch_size": 64, "learning_rate": 2e-4},
        "train.validate_every": 2000,
        "train.checkpoint_every": 2000,
        "eval.classifier_steps": 3000,
    }
    stated = {"model.discriminator": "stacked", "model.normalization": "instance"}
    return override(override(preset, unstated | stated), settings)


# The stacked discriminator learns to compare two images more slowly than the siamese one.
_STACKED = {"discriminator_rate": 0.3}


def _shapenet(**data: object) -> FactorsConfig:
    return _full_size(
        _CARS_PLAIN,
        data={"image_size": 128, **data},
        model={"varying": 1024, "common": 1024, "stages": 5},
        loss=_STACKED,
    )


FACTOR_PRESETS = {
    "digits": _DIGITS,
    "mnist": _MNIST,
    "sprites": _SPRITES,
    "cars": _CARS,
    "chairs": _CHAIRS,
    "groups": _GROUPS,
    "mnist-plain": _MNIST_PLAIN,
    "sprites-plain": _SPRITES_PLAIN,
    "cars-plain": _CARS_PLAIN,
    "chairs-plain": _CHAIRS_PLAIN,
    "mnist-paper": _full_size(_MNIST_PLAIN, model={"stages": 3}),
    # With the smaller softmaxes of their -plain presets, sprites and chairs here ignore the pose.
    "sprites-paper": _full_size(
        _SPRITES_PLAIN,
        data={"published_split": True},
        model={"common": 448, "softmax_sum": 4.0},
        loss=_STACKED,
    ),
    "cars-paper": _shapenet(),
    "chairs-paper": _shapenet(category="chair", generated=6768, test_fraction=0.4728),
}
