"""The method of split features."""

from occrl.factors._config import FactorsConfig
from occrl.factors._figures import picture_png, transfer_grid
from occrl.factors._method import FactorsMethod, untrained_model
from occrl.factors._presets import FACTOR_PRESETS
from occrl.factors._report import evaluate, review
from occrl.training import Recipe


def _preset_of(config: FactorsConfig) -> str:
    return next(name for name, each in FACTOR_PRESETS.items() if each.data.kind == config.data.kind)


RECIPES = (
    Recipe(
        FactorsConfig,
        FACTOR_PRESETS,
        FactorsMethod,
        untrained_model,
        evaluate,
        review,
        _preset_of,
        transfer_png=lambda *arguments: picture_png(transfer_grid(*arguments)),
        later_settings={
            "data.generated": 0,
            "model.smallest_map": 8,
            "loss.discriminator_noise": 0.0,
            "loss.mismatched_weight": 0.0,
        },
    ),
)
