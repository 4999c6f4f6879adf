"""Object-centric causal representation learning (Mansouri, Hartford, Ahuja and Bengio)."""

from occrl.objects._config import (
    WITHOUT_ADDITIONS,
    LossConfig,
    ModelConfig,
    ObjectsConfig,
    PairsConfig,
)
from occrl.objects._convnet import ConvNetConfig, ConvNetModel
from occrl.objects._encoding import ObjectEncoding
from occrl.objects._figures import slots_figure
from occrl.objects._losses import latent_loss, match_slots, offset_loss, total_offset_loss
from occrl.objects._model import ObjectModel
from occrl.objects._published import OBJECTS, published
from occrl.objects._recipes import RECIPES
from occrl.objects.networks._network import ObjectNetwork, Slots

__all__ = [
    "ConvNetConfig",
    "ConvNetModel",
    "LossConfig",
    "ModelConfig",
    "ObjectEncoding",
    "ObjectModel",
    "ObjectNetwork",
    "ObjectsConfig",
    "PairsConfig",
    "Slots",
    "latent_loss",
    "match_slots",
    "offset_loss",
    "total_offset_loss",
]
