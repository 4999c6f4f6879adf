"""Object-centric causal representation learning (Mansouri, Hartford, Ahuja and Bengio)."""

from collections.abc import Mapping

from occrl.objects._encoding import ObjectEncoding
from occrl.objects._figures import slots_figure
from occrl.objects._losses import latent_loss, match_slots, offset_loss, total_offset_loss
from occrl.objects._model import ObjectModel
from occrl.objects._published import OBJECTS, published
from occrl.objects.convnet._method import ConvNetConfig, ConvNetMethod
from occrl.objects.networks._decoders import Pixels, SpatialPrior
from occrl.objects.networks._finder import Slots
from occrl.objects.networks._targets import Target
from occrl.objects.objectness._config import ObjectnessConfig
from occrl.objects.objectness._method import ObjectnessMethod
from occrl.objects.objectness._network import ObjectnessNetwork
from occrl.objects.objectness._unet import Maps
from occrl.objects.slots._config import LossConfig, ModelConfig, ObjectsConfig, PairsConfig
from occrl.objects.slots._initialisers import Cues
from occrl.objects.slots._method import SlotMethod
from occrl.objects.slots._network import ObjectNetwork
from occrl.objects.slots._presets import SLOT_PRESETS
from occrl.training import Method, RunConfig

PRESETS: dict[type[Method], Mapping[str, RunConfig]] = {
    SlotMethod: SLOT_PRESETS,
    ObjectnessMethod: {"pairs": ObjectnessConfig()},
    ConvNetMethod: {"convnet": ConvNetConfig()},
}

__all__ = [
    "ConvNetConfig",
    "ConvNetMethod",
    "Cues",
    "LossConfig",
    "Maps",
    "ModelConfig",
    "ObjectEncoding",
    "ObjectModel",
    "ObjectNetwork",
    "ObjectnessConfig",
    "ObjectnessMethod",
    "ObjectnessNetwork",
    "ObjectsConfig",
    "PairsConfig",
    "Pixels",
    "SlotMethod",
    "Slots",
    "SpatialPrior",
    "Target",
    "latent_loss",
    "match_slots",
    "offset_loss",
    "total_offset_loss",
]
