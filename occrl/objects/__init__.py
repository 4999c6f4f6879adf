"""Object-centric causal representation learning (Mansouri, Hartford, Ahuja and Bengio)."""

from occrl.objects._config import WITHOUT_ADDITIONS
from occrl.objects._convnet import ConvNetMethod
from occrl.objects._method import ObjectsMethod
from occrl.objects._pairs_method import PairsMethod
from occrl.objects._presets import OBJECT_PRESETS
from occrl.objects._published import OBJECTS
from occrl.objects._published import published
from occrl.objects._report import slots_figure
from occrl.objects._config import LossConfig, ModelConfig, ObjectsConfig, PairsConfig
from occrl.objects._convnet import ConvNetConfig, ConvNetModel
from occrl.objects._losses import latent_loss, match_slots, offset_loss, total_offset_loss
from occrl.objects._model import ObjectEncoding, ObjectModel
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
