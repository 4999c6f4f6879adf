"""The settings of the method of split features. Those marked as additions are not in the paper."""

import math
from dataclasses import dataclass, field
from typing import Literal, TypeAlias

from occrl.config import require_between, require_few_pixels
from occrl.data import DataConfig
from occrl.training import TrainConfig

Normalization: TypeAlias = Literal["none", "batch", "instance"]

_MOST_WEIGHTS = 250_000_000


@dataclass(frozen=True)
class ModelConfig:
    """The networks.

    Attributes:
        varying: width of the varying feature.
        common: width of the common feature.
        stages: how often each network halves, or doubles, the image's side; 0 for as many as
            bring it down to `smallest_map`.
        width: channels of the encoder's first stage and the decoder's last. Each deeper stage
            has twice as many, up to eight times this.
        normalization: in the encoder and the decoder.
        discriminator: "stacked" is the paper's. "matching" is an addition, which embeds each
            image of a pair and compares the embeddings. "labels" is that of Mathieu et al.,
            and selects their whole objective.
        discriminator_width: channels of the discriminator's first stage.
        discriminator_depth: convolutions in each stage of the stacked discriminator.
        smallest_map: with `stages` of 0, the most that the innermost maps' side may be.
    """

    varying: int = 64
    common: int = 64
    stages: int = 2
    width: int = 16
    normalization: Normalization = "none"
    discriminator: Literal["matching", "stacked", "labels"] = "matching"
    discriminator_width: int = 8
    discriminator_depth: int = 1
    smallest_map: int = 8

    def __post_init__(self) -> None:
        require_between(self, 1, 8192, "varying", "common")
        require_between(self, 1, 512, "width", "discriminator_width")
        require_between(self, 0, 8, "stages")
        require_between(self, 1, 8, "discriminator_depth")
        require_between(self, 4, 1024, "smallest_map")

    def stages_for(self, image_size: int) -> int:
        return self.stages or max(math.ceil(math.log2(image_size / self.smallest_map)), 1)


@dataclass(frozen=True)
class LossConfig:
    """The objective. Squared errors are summed over an image's values, which run from 0 to 1.

    Attributes:
        adversarial_weight: λ of equation 8; 0 trains the autoencoder alone.
        adversarial_every: addition. Only every n-th step has the adversarial term, to save time.
        non_saturating: addition. The generator maximises log Dsc, where equation 8 has it
            minimise log(1 - Dsc).
        varying_noise: addition. Standard deviation of noise on the varying feature in training.
        varying_penalty: addition. Weight of the varying feature's squared length. Together with
            the noise, it puts a price on what that feature carries.
        leak_penalty: addition. Weight of `leak`, the part of the varying feature that a group
            shares.
        counterparts: addition. Images in each step that are redrawn with the varying feature of
            their counterpart in another group; 0 for none. It suits groups that each hold the
            same poses or views.
        counterparts_every: steps between matchings. The first comes after three such stretches,
            when the varying feature has begun to mean something.
        kl_weight: of the divergence from the prior, for Mathieu et al. only.
        scale: multiplies `adversarial_weight` and the two penalties, which must grow with the
            squared error. 0 measures it: the variance of the images, summed over their values.
        discriminator_noise: standard deviation of noise on every image that the stacked
            discriminator sees, which keeps it from winning on sharpness alone.
        mismatched_weight: of real pairs from two groups, as further negatives for the stacked
            discriminator. They teach it to compare the two images.
    """

    adversarial_weight: float = 0.7
    adversarial_every: int = 1
    non_saturating: bool = True
    varying_noise: float = 0.5
    varying_penalty: float = 0.005
    leak_penalty: float = 0.0
    counterparts: int = 0
    counterparts_every: int = 100
    kl_weight: float = 1.0
    scale: float = 1.0
    discriminator_noise: float = 0.0
    mismatched_weight: float = 0.0

    def __post_init__(self) -> None:
        require_between(self, 0, math.inf, "adversarial_weight", "kl_weight", "scale")
        require_between(self, 0, math.inf, "varying_noise", "varying_penalty", "leak_penalty")
        require_between(self, 0, math.inf, "discriminator_noise", "mismatched_weight")
        require_between(self, 0, 4096, "counterparts")
        require_between(self, 1, 10_000, "counterparts_every")
        require_between(self, 1, math.inf, "adversarial_every")

    def is_adversarial(self, step: int) -> bool:
        """Whether the step with this index has the adversarial term."""
        return self.adversarial_weight > 0 and step % self.adversarial_every == 0

    def has_counterparts(self, step: int) -> bool:
        """Whether the step with this index redraws images from their counterparts."""
        return self.counterparts > 0 and step >= 3 * self.counterparts_every


@dataclass(frozen=True)
class EvalConfig:
    """How much held-out data is scored.

    Attributes:
        pairs: transfers between test images of different groups.
        images: most test images that are ranked for mAP.
        classifier_steps: for the separate classifier that judges the transfers.
    """

    pairs: int = 2000
    images: int = 2000
    classifier_steps: int = 600

    def __post_init__(self) -> None:
        require_between(self, 8, 1_000_000, "pairs", "images")
        require_between(self, 1, math.inf, "classifier_steps")


_TRAIN = TrainConfig(
    steps=1200,
    batch_size=32,
    learning_rate=4e-3,
    warmup_steps=50,
    clip_norm=0.0,
    validate_every=300,
)


@dataclass(frozen=True)
class FactorsConfig:
    """Everything that determines a run."""

    seed: int = 0
    data: DataConfig = field(default_factory=DataConfig)
    model: ModelConfig = field(default_factory=ModelConfig)
    loss: LossConfig = field(default_factory=LossConfig)
    train: TrainConfig = _TRAIN
    eval: EvalConfig = field(default_factory=EvalConfig)

    def __post_init__(self) -> None:
        require_between(self, 0, 2**63 - 1, "seed")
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
        channels = self.model.width * min(2 ** (stages - 1), 8)
        features = self.model.varying + self.model.common
        if (weights := channels * math.ceil(size / 2**stages) ** 2 * features) > _MOST_WEIGHTS:
            raise ValueError(
                f"a linear layer would have {weights:,} weights, over the limit of "
                f"{_MOST_WEIGHTS:,}; raise model.stages, or lower model.width or the features"
            )
        for name in ("pairs", "images"):
            require_few_pixels(f"eval.{name}", getattr(self.eval, name), size, 2**32)
        if size <= 2**stages:
            raise ValueError(
                f"model.stages is {stages}, which leaves a single pixel of "
                f"data.image_size = {size}; use fewer stages"
            )
