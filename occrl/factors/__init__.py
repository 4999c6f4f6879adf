"""Disentangling a varying factor from a common one, from pairs of images (Szabó et al.)."""

from occrl.factors._ambiguity import Ambiguity, Frame, reference_ambiguity
from occrl.factors._config import FactorsConfig, LossConfig, ModelConfig
from occrl.factors._discriminators import MatchingDiscriminator, StackedDiscriminator
from occrl.factors._losses import (
    adversarial_loss,
    composite_loss,
    generator_loss,
    matching_loss,
    swap_loss,
)
from occrl.factors._model import FactorEncoding, FactorModel
from occrl.factors._networks import Features, SplitAutoencoder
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
