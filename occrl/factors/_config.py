"""The settings that both methods of split features have."""

import math
from typing import Annotated, Literal, TypeAlias

from pydantic import NonNegativeFloat, PositiveInt

from occrl.config import Idle, Role, between, require_few_pixels, settings
from occrl.data import DataConfig
from occrl.training import RunConfig, TrainConfig

Normalization: TypeAlias = Literal["none", "batch", "instance"]

_MAX_WEIGHTS = 250_000_000


@settings
class NetworksConfig:
    """The networks.

    Attributes:
        varying: Width of the varying feature.
        common: Width of the common feature.
        stages: How many times each network halves or doubles the image. 0 takes as many stages as
            bring its side down to `model.smallest_map` or less.
        width: Channels of the outermost stage. They double at each stage, up to eight times this.
        normalization: Normalisation in the encoder and the decoder.
        discriminator_width: Channels of the discriminator's first stage.
        smallest_map: The side, in pixels, that `model.stages=0` aims for.
        networks: `"dcgan"` is the paper's. `"modulated"`, an addition, has a hidden layer of 256
            values on each side of the features. Its common feature also reads the mean of every
            stage of the encoder, and sets a gain and a shift for every channel of the decoder.
        softmax_sum: An addition. If it is not 0, the varying feature is a softmax, whose values add
            up to this. The smaller it is, the longer the decoder takes to read detail in them.
        discriminator_halvings: An addition. How many of the discriminator's stages are replaced by
            averaging the images down to half their side.
    """

    varying: Annotated[int, between(1, 8192)] = 64
    common: Annotated[int, between(1, 8192)] = 64
    stages: Annotated[int, between(0, 8)] = 2
    width: Annotated[int, between(1, 512)] = 16
    normalization: Normalization = "none"
    discriminator_width: Annotated[int, between(1, 512)] = 8
    smallest_map: Annotated[int, between(4, 1024), Role.RECORDED] = 8
    networks: Literal["dcgan", "modulated"] = "dcgan"
    softmax_sum: NonNegativeFloat = 0.0
    discriminator_halvings: Annotated[int, between(0, 7)] = 0

    def __post_init__(self) -> None:
        if self.softmax_sum and self.varying < 2:
            raise ValueError("softmax_sum needs a varying feature of at least 2 values")

    def idle(self) -> Idle:
        if self.stages:
            yield "smallest_map", "unless model.stages is 0"

    def stages_for(self, image_size: int) -> int:
        return self.stages or max(math.ceil(math.log2(image_size / self.smallest_map)), 1)

    def discriminator_stages(self, image_size: int) -> int:
        return self.stages_for(image_size) - self.discriminator_halvings


@settings
class AdversarialConfig:
    """The adversarial term. Squared errors are summed over an image's values, from 0 to 1.

    Attributes:
        adversarial_weight: The weight λ of the adversarial term. 0 trains the autoencoder alone.
        adversarial_every: An addition. The adversarial term is applied once in this many steps.
        non_saturating: An addition. Uses the non-saturating loss, in which the autoencoder
            maximises the log of the discriminator's output.
        scale: Multiplies λ and the two penalties, which must grow with the images' contrast and
            area. 0 takes the variance of the images, summed over pixels and channels.
        discriminator_rate: The discriminator's learning rate, as a share of `train.learning_rate`.
        discriminator_noise: An addition. The standard deviation of noise on every image that the
            discriminator sees.
        mismatched_weight: An addition. The weight of real images with another group's partner or
            label, as further negatives. They teach the discriminator to look at the group.
    """

    adversarial_weight: NonNegativeFloat = 0.7
    adversarial_every: PositiveInt = 1
    non_saturating: bool = True
    scale: Annotated[NonNegativeFloat, Role.RECORDED] = 1.0
    discriminator_rate: NonNegativeFloat = 1.0
    discriminator_noise: NonNegativeFloat = 0.0
    mismatched_weight: NonNegativeFloat = 0.0

    def is_adversarial(self, step: int) -> bool:
        """Whether the step with this index has the adversarial term."""
        return self.adversarial_weight > 0 and step % self.adversarial_every == 0


@settings
class EvalConfig:
    """How much held-out data is scored.

    Attributes:
        pairs: The number of transfers that are scored.
        images: At most this many images are ranked for mean average precision (mAP).
        classifier_steps: Training steps of each separate network that is used in scoring.
    """

    pairs: Annotated[int, between(8, 1_000_000), Role.ADJUSTABLE] = 2000
    images: Annotated[int, between(8, 1_000_000), Role.ADJUSTABLE] = 2000
    classifier_steps: Annotated[PositiveInt, Role.ADJUSTABLE] = 600


@settings
class GroupsRunConfig(RunConfig):
    """A run on images in groups."""

    train: TrainConfig = TrainConfig(
        steps=1200,
        batch_size=32,
        learning_rate=4e-3,
        warmup_steps=50,
        clip_norm=0.0,
        validate_every=300,
    )
    data: DataConfig = DataConfig()
    model: NetworksConfig = NetworksConfig()
    loss: AdversarialConfig = AdversarialConfig()
    eval: EvalConfig = EvalConfig()

    def idle(self) -> Idle:
        if not self.loss.adversarial_weight:
            keys = (
                "loss.adversarial_every loss.non_saturating loss.discriminator_rate "
                "loss.discriminator_noise loss.mismatched_weight "
                "model.discriminator_width model.discriminator_halvings"
            )
            yield keys, "when loss.adversarial_weight is 0"

    def __post_init__(self) -> None:
        if self.train.batch_size < 2:
            raise ValueError(
                "train.batch_size must be at least 2: a triplet's third image comes from "
                "another pair of the batch"
            )
        if self.data.image_size:
            self._check_sizes(self.data.image_size)

    def _check_sizes(self, size: int) -> None:
        require_few_pixels("train.batch_size", self.train.batch_size, size)
        stages = self.model.stages_for(size)
        if self.model.discriminator_stages(size) < 1:
            raise ValueError(
                f"model.discriminator_halvings must be below the {stages} of model.stages, or the "
                "discriminator has no stage left"
            )
        channels = self.model.width * min(2 ** (stages - 1), 8)
        features = self.model.varying + self.model.common
        if (weights := channels * math.ceil(size / 2**stages) ** 2 * features) > _MAX_WEIGHTS:
            raise ValueError(
                f"a linear layer would have {weights:,} weights, over the limit of "
                f"{_MAX_WEIGHTS:,}; raise model.stages, or lower model.width or the features"
            )
        for name in ("pairs", "images"):
            require_few_pixels(f"eval.{name}", getattr(self.eval, name), size, 2**32)
        if size <= 2**stages:
            raise ValueError(
                f"model.stages is {stages}, which leaves a single pixel of "
                f"data.image_size = {size}; use fewer stages"
            )
