"""What the discriminators that embed one image at a time have in common."""

from torch import nn

from occrl.factors._config import NetworksConfig
from occrl.factors._modulated import PoolingEncoder
from occrl.factors._networks import SLOPE, Encoder

HIDDEN, EMBEDDING = 128, 64


def discriminator_trunk(config: NetworksConfig, channels: int, image_size: int) -> nn.Module:
    """From an image to a logit that it is real, followed by an embedding."""
    encoder = (PoolingEncoder if config.networks == "modulated" else Encoder)(
        channels,
        image_size,
        HIDDEN,
        width=config.discriminator_width,
        stages=config.discriminator_stages(image_size),
        halvings=config.discriminator_halvings,
    )
    return nn.Sequential(encoder, nn.LeakyReLU(SLOPE), nn.Linear(HIDDEN, 1 + EMBEDDING))
