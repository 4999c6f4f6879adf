"""Disentangling a varying factor from a common one, from pairs of images (Szabó et al.)."""

from collections.abc import Mapping

from occrl.factors._ambiguity import Ambiguity, Frame, reference_ambiguity
from occrl.factors._autoencoder import Features, SplitAutoencoder
from occrl.factors._figures import draw_embedding, picture_png, sample_grid
from occrl.factors._losses import (
    adversarial_loss,
    composite_loss,
    generator_loss,
    matching_loss,
    swap_loss,
)
from occrl.factors._model import FactorEncoding, FactorModel
from occrl.factors._report import BASELINES
from occrl.factors._shortcut import shortcut_score
from occrl.factors.mathieu._method import MathieuConfig, MathieuMethod
from occrl.factors.mathieu._presets import presets_like
from occrl.factors.szabo._config import FactorsConfig, LossConfig, ModelConfig
from occrl.factors.szabo._discriminators import MatchingDiscriminator, StackedDiscriminator
from occrl.factors.szabo._method import FactorsMethod
from occrl.factors.szabo._presets import FACTOR_PRESETS, PAPER_OBJECTIVE
from occrl.training import Method, RunConfig

PRESETS: dict[type[Method], Mapping[str, RunConfig]] = {
    FactorsMethod: FACTOR_PRESETS,
    MathieuMethod: presets_like(FACTOR_PRESETS),
}

__all__ = [
    "Ambiguity",
    "FactorEncoding",
    "FactorModel",
    "FactorsConfig",
    "FactorsMethod",
    "Features",
    "Frame",
    "LossConfig",
    "MatchingDiscriminator",
    "MathieuConfig",
    "MathieuMethod",
    "ModelConfig",
    "SplitAutoencoder",
    "StackedDiscriminator",
    "adversarial_loss",
    "composite_loss",
    "generator_loss",
    "matching_loss",
    "reference_ambiguity",
    "shortcut_score",
    "swap_loss",
]
