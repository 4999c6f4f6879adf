"""Disentangling a varying factor from a common one, from pairs of images (Szabó et al.)."""

from occrl.factors._figures import draw_embedding
from occrl.factors._figures import picture_png
from occrl.factors._figures import sample_grid
from occrl.factors._figures import transfer_grid
from occrl.factors._method import FactorsMethod
from occrl.factors._method import untrained_model
from occrl.factors._presets import FACTOR_PRESETS
from occrl.factors._presets import PAPER_OBJECTIVE
from occrl.factors._report import BASELINES
from occrl.factors._ambiguity import Ambiguity, Frame, reference_ambiguity
from occrl.factors._config import FactorsConfig, LossConfig, ModelConfig
from occrl.factors.networks._discriminators import MatchingDiscriminator, StackedDiscriminator
from occrl.factors._losses import (
    adversarial_loss,
    composite_loss,
    generator_loss,
    matching_loss,
    swap_loss,
)
from occrl.factors._model import FactorEncoding, FactorModel
from occrl.factors.networks._autoencoder import Features, SplitAutoencoder
from occrl.factors._shortcut import shortcut_score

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
