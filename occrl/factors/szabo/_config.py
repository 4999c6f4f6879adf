"""The settings of the paper's method. Those marked as additions are not in the paper."""

from typing import Annotated, Literal

from pydantic import NonNegativeFloat

from occrl.config import Idle, between, settings
from occrl.factors._config import AdversarialConfig, GroupsRunConfig, NetworksConfig


@settings
class ModelConfig(NetworksConfig):
    """The networks.

    Attributes:
        discriminator: `"stacked"` is the paper's. The others are additions: `"siamese"` compares
            embeddings, and `"matching"` is that one with `matching_loss`.
        discriminator_depth: Convolutions in each stage of the stacked discriminator.
    """

    discriminator: Literal["matching", "stacked", "siamese"] = "matching"
    discriminator_depth: Annotated[int, between(1, 8)] = 1


@settings
class LossConfig(AdversarialConfig):
    """The objective.

    Attributes:
        varying_noise: An addition. The standard deviation of the noise added to the varying feature
            during training.
        varying_penalty: An addition. The weight of the varying feature's squared length. With the
            noise, it puts a price on what that feature carries.
        leak_penalty: An addition. Weight of the variance of the groups' mean varying feature.
        counterparts: An addition. How many images in each step are reconstructed from their
            counterpart, the matching image in another group. It suits groups that hold the same
            poses.
        counterparts_every: An addition. Steps between searches for counterparts. The first comes
            after three times as many, when the varying feature has begun to mean something.
    """

    varying_noise: NonNegativeFloat = 0.5
    varying_penalty: NonNegativeFloat = 0.005
    leak_penalty: NonNegativeFloat = 0.0
    counterparts: Annotated[int, between(0, 4096)] = 0
    counterparts_every: Annotated[int, between(1, 10_000)] = 100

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
        loss = self.loss
        if self.model.discriminator != "stacked":
            yield "model.discriminator_depth", "unless model.discriminator is stacked"
        if self.model.discriminator == "matching":
            yield "loss.mismatched_weight", "unless model.discriminator is stacked or siamese"
        if not loss.adversarial_weight:
            yield (
                "model.discriminator model.discriminator_depth",
                "when loss.adversarial_weight is 0",
            )
        if not (loss.adversarial_weight or loss.varying_penalty or loss.leak_penalty):
            yield "loss.scale", "with no adversarial term and no penalty"
        if not loss.counterparts:
            yield "loss.counterparts_every", "when loss.counterparts is 0"
