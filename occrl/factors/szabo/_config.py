"""The settings of the paper's method. Those marked as additions are not in the paper."""

from typing import Annotated, Literal

from pydantic import NonNegativeFloat

from occrl.config import Idle, between, settings
from occrl.factors._config import AdversarialConfig, GroupsRunConfig, NetworksConfig


@settings
class ModelConfig(NetworksConfig):
    """The networks.

    Attributes:
        discriminator: "stacked" is the paper's. "matching" is an addition, which embeds each
            image of a pair and compares the embeddings.
        discriminator_depth: convolutions in each stage of the stacked discriminator.
    """

    discriminator: Literal["matching", "stacked"] = "matching"
    discriminator_depth: Annotated[int, between(1, 8)] = 1


@settings
class LossConfig(AdversarialConfig):
    """The objective.

    Attributes:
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
        discriminator_noise: standard deviation of noise on every image that the
            discriminator sees, which keeps it from winning on sharpness alone.
        mismatched_weight: of real pairs from two groups, as further negatives for the stacked
            discriminator. They teach it to compare the two images.
    """

    varying_noise: NonNegativeFloat = 0.5
    varying_penalty: NonNegativeFloat = 0.005
    leak_penalty: NonNegativeFloat = 0.0
    counterparts: Annotated[int, between(0, 4096)] = 0
    counterparts_every: Annotated[int, between(1, 10_000)] = 100
    discriminator_noise: NonNegativeFloat = 0.0
    mismatched_weight: NonNegativeFloat = 0.0

    def has_counterparts(self, step: int) -> bool:
        """Whether the step with this index redraws images from their counterparts."""
        return self.counterparts > 0 and step >= 3 * self.counterparts_every


@settings
class FactorsConfig(GroupsRunConfig):
    """The paper's method. With no arguments it is the preset `digits`."""

    model: ModelConfig = ModelConfig()
    loss: LossConfig = LossConfig()

    def idle(self) -> Idle:
        yield from super().idle()
        loss, of_stacked = self.loss, "model.discriminator_depth loss.mismatched_weight"
        if self.model.discriminator != "stacked":
            yield of_stacked, "unless model.discriminator is stacked"
        if not loss.adversarial_weight:
            keys = f"model.discriminator loss.discriminator_noise {of_stacked}"
            yield keys, "when loss.adversarial_weight is 0"
        if not (loss.adversarial_weight or loss.varying_penalty or loss.leak_penalty):
            yield "loss.scale", "with no adversarial term and no penalty"
        if not loss.counterparts:
            yield "loss.counterparts_every", "when loss.counterparts is 0"
