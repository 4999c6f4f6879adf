"""The settings of the paper's method. Those marked as additions are not in the paper."""

from typing import Annotated, Literal

from pydantic import NonNegativeFloat

from occrl.config import Idle, between, settings
from occrl.factors._config import AdversarialConfig, GroupsRunConfig, NetworksConfig


@settings
class ModelConfig(NetworksConfig):
    """The networks.

    Attributes:
        discriminator: "stacked" is the paper's. "siamese" embeds each image of a pair and compares
            the embeddings. "matching" is that network with an addition, `matching_loss`.
        discriminator_depth: convolutions in each stage of the stacked discriminator.
    """

    discriminator: Literal["matching", "stacked", "siamese"] = "matching"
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
