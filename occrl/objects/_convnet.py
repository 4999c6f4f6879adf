"""The paper's vector baseline: one ResNet-18 with k·d outputs, trained by equation 1."""

from dataclasses import dataclass, field
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from occrl.config import require_between, require_few_pixels
from occrl.data import SceneConfig, SceneGenerator
from occrl.io import Images, read_images
from occrl.objects._config import EvalConfig
from occrl.objects._evaluation import (
    disentanglement,
    generated_pairs,
    held_out_scenes,
    latent_error,
)
from occrl.objects._figures import latents_figure
from occrl.objects._losses import offset_loss
from occrl.objects._method import CALIBRATION_PAIRS, adam
from occrl.objects._published import published
from occrl.objects._report import score_headline
from occrl.objects.networks._background import median_colour
from occrl.objects.networks._network import typical_offsets
from occrl.objects.networks._resnet import resnet18
from occrl.report import Report, Section
from occrl.training import (
    Batch,
    Export,
    Stream,
    TrainConfig,
    Update,
    in_batches,
    seeded_weights,
    stream,
)

_BATCH = 48
_LEAST_VARIANCE = 0.02


@dataclass(frozen=True)
class ResNetConfig:
    """The network.

    Attributes:
        width: channels of the first stage; each later one has twice as many. ResNet-18 has 64.
    """

    width: int = 8

    def __post_init__(self) -> None:
        require_between(self, 1, 256, "width")


@dataclass(frozen=True)
class ConvNetConfig:
    """Everything that determines a run of the baseline."""

    seed: int = 0
    scene: SceneConfig = field(default_factory=SceneConfig)
    model: ResNetConfig = field(default_factory=ResNetConfig)
    train: TrainConfig = field(default_factory=TrainConfig)
    eval: EvalConfig = field(default_factory=EvalConfig)

    def __post_init__(self) -> None:
        require_between(self, 0, 2**63 - 1, "seed")
        require_few_pixels("train.batch_size", self.train.batch_size, self.scene.image_size)


class ConvNet(nn.Module):
    """Maps images `[B, 3, H, W]` in [0, 1] to `[B, k, d]`, in units of `offset_unit`."""

    background: Tensor
    whitening: Tensor
    offset_unit: Tensor

    def __init__(self, width: int, images: Tensor, offsets: Tensor) -> None:
        super().__init__()
        self.shape = offsets.shape[1:]
        self.resnet = resnet18(width, self.shape.numel())
        self.register_buffer("background", median_colour(images))
        self.register_buffer("whitening", _whitening(images.movedim(1, -1) - self.background))
        self.register_buffer("offset_unit", typical_offsets(offsets))

    def forward(self, images: Tensor) -> Tensor:
        pixels = (images.movedim(1, -1) - self.background).contiguous() @ self.whitening
        return self.resnet(pixels.movedim(-1, 1)).float().unflatten(1, self.shape)


def _whitening(pixels: Tensor) -> Tensor:
    """Return the map `[3, 3]` under which pixels `[..., 3]` vary as much in hue as in darkness.

    Darkness otherwise dominates, and a narrow network can long confuse objects of two colours.
    """
    pixels = pixels.reshape(-1, 3).double()
    variances, axes = torch.linalg.eigh(pixels.T @ pixels)
    # The floor keeps rounding from being magnified when the scenes have a single colour.
    gains = (variances / variances.max()).clamp_min(_LEAST_VARIANCE).rsqrt()
    return (axes * gains @ axes.T).float()


class ConvNetModel:
    """What `occrl.train` and `occrl.load` return for the baseline.

    Attributes:
        module: the torch module.
        config: the run's configuration.
    """

    def __init__(self, module: ConvNet, config: ConvNetConfig) -> None:
        self.module, self.config = module, config

    def encode(self, images: Images, *, seed: int = 0) -> np.ndarray:
        """Return latents `[N, k, d]` in the offsets' units, up to a constant. It has no masks.

        Nothing is random: `seed` is there to match `ObjectModel`.
        """
        unit = self.module.offset_unit

        def latents(batch: np.ndarray) -> Tensor:
            images = torch.from_numpy(batch).to(unit.device).permute(0, 3, 1, 2) / 255
            return self.module(images) * unit

        return in_batches(latents, read_images(images, self.config.scene.image_size)[0], _BATCH)

    def export(self) -> Export:
        """Describe the model to `occrl encode`. This is not part of the public interface."""
        scene = self.config.scene
        return Export(
            scene.image_size,
            lambda pixels, *_: {"latents": self.encode(pixels)},
            scene.target_names,
        )


class ConvNetMethod:
    """Trains a `ConvNet` on generated pairs. It is built untrained, from the seed."""

    def __init__(self, config: ConvNetConfig) -> None:
        self.config, self.notes = config, ()
        self.scenes, self.held_out = SceneGenerator(config.scene), held_out_scenes(config.scene)
        rng = stream(Stream.CALIBRATION, config.seed)
        sample = self.scenes.pairs(CALIBRATION_PAIRS, rng, ordered=True)
        with seeded_weights(config.seed):
            self.module = ConvNet(config.model.width, sample.before, sample.offsets).eval()
        self.model = ConvNetModel(self.module, config)

    def optimizers(self) -> dict[str, torch.optim.Optimizer]:
        return {"model": adam(self.module, self.config.train)}

    def graph_obstacle(self, device: torch.device) -> str:
        return ""

    def draw(self, index: int, rng: np.random.Generator) -> Batch:
        return Batch(self.scenes.draw_pairs(self.config.train.batch_size, rng, ordered=True))

    def step(self, batch: Batch, update: Update) -> dict[str, Tensor]:
        pairs = self.scenes.render_pairs(batch.tensors)
        before, after = self.module(torch.cat([pairs.before, pairs.after])).chunk(2)
        loss = offset_loss(before, after, pairs.offsets / self.module.offset_unit)
        update("model", loss)
        return {"latent": loss}

    def validate(self) -> dict[str, float]:
        scores = _score(*self._encode(self.config.eval.validation_scenes, Stream.VALIDATION))
        return {name: scores[name] for name in ("mcc", "ld")}

    def test(self) -> tuple[np.ndarray, np.ndarray]:
        """Return the predicted and true latents `[N, k, d]` of the test scenes."""
        return self._encode(self.config.eval.scenes, Stream.TEST)

    def _encode(self, count: int, purpose: Stream) -> tuple[np.ndarray, np.ndarray]:
        pairs = generated_pairs(self.held_out, count, stream(purpose))
        parts = [(self.model.encode(each.before), each.latents) for each in pairs]
        predicted, true = map(np.concatenate, zip(*parts, strict=True))
        return predicted, true


def _score(predicted: np.ndarray, true: np.ndarray) -> dict[str, float]:
    """The headline scores are flattened, since the outputs owe each other no common code."""
    scores = disentanglement(predicted, true)
    return {
        "mcc": scores["mcc_flattened"],
        "ld": scores["ld_flattened"],
        "mcc_pooled": scores["mcc"],
        "ld_pooled": scores["ld"],
        "latent_error": latent_error(predicted, true),
    }


def evaluate(method: ConvNetMethod) -> dict[str, Any]:
    """Score the model on the test scenes, and beside it the same network before training."""
    untrained = _score(*ConvNetMethod(method.config).test())
    return {**_score(*method.test()), "untrained": untrained, "scenes": method.config.eval.scenes}


def review(method: ConvNetMethod) -> tuple[dict[str, Any], Report]:
    """Return what `evaluate` does, and the report that goes with it."""
    metrics, scene = evaluate(method), method.config.scene
    kind = "injective" if scene.injective else "non-injective"
    paper = published(kind, scene.objects, scene.identical) if scene.varying == {"x", "y"} else {}
    summary = (
        f"A ResNet-18 of width {method.config.model.width} with one output for each property of "
        f"{scene.objects} objects, on {kind} scenes, seed {method.config.seed}. Scores are "
        f"flattened, and cover {metrics['scenes']:,} scenes that training never saw."
    )
    headlines = [score_headline(name, metrics, paper) for name in ("mcc", "ld")]
    warnings = []
    if scene.objects > 1 and not scene.injective:
        warnings.append(
            "These images do not tell the objects' order, so this baseline cannot succeed. That "
            "is the paper's point; set scene.injective=true to see it work."
        )
    predicted, true = (each[:, 0] for each in method.test())
    section = Section(
        "latents",
        "Learned against true latents",
        "The first object's outputs against its properties, with a point for each scene.",
        png=latents_figure(predicted, true, method.scenes.targets),
    )
    return metrics, Report(summary, headlines, warnings, [section])
