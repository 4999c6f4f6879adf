"""Disentangling a varying factor from a common one, from pairs of images (Szabó et al.)."""

from occrl.factors._ambiguity import Ambiguity, Frame, reference_ambiguity
from occrl.factors._config import FactorsConfig, LossConfig, ModelConfig
from occrl.factors._figures import draw_embedding, picture_png, sample_grid
from occrl.factors._losses import (
    adversarial_loss,
    composite_loss,
    generator_loss,
    matching_loss,
    swap_loss,
)
from occrl.factors._model import FactorEncoding, FactorModel
from occrl.factors._presets import EQUATION_8_ON_RENDERINGS, FACTOR_PRESETS, PAPER_OBJECTIVE
from occrl.factors._recipes import RECIPES
from occrl.factors._report import BASELINES
from occrl.factors._shortcut import shortcut_score
from occrl.factors.networks._autoencoder import Features, SplitAutoencoder
from occrl.factors.networks._discriminators import MatchingDiscriminator, StackedDiscriminator

__all__ = [
    "Ambiguity",
    "FactorEncoding",
    "FactorModel",
    "FactorsConfig",
    "Features",
    "Frame",
    "LossConfig",
    "MatchingDiscriminator",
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
