"""The runs that the experiments of Mansouri et al. are made of, and how their scores are shown."""

from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

from occrl.data import SceneGenerator
from occrl.experiments._experiment import Experiment, Results, Run, Trained
from occrl.objects import slots_figure
from occrl.runs import load
from occrl.training import Stream, stream

# Neither setting changes what a run learns; they only cut the time spent on scoring.
SCORING = {"eval.scenes": 500, "train.validate_every": 400}
_SLOT_STEPS = 800
QUICK = {"train.steps": 2, "train.batch_size": 2, "eval.scenes": 8, "eval.validation_scenes": 8}


def slots(overrides: Mapping[str, Any], seed: int = 0) -> Run:
    """Return a run of the object-centric method on discs."""
    return Run("balls", {**SCORING, "train.steps": _SLOT_STEPS, **overrides}, seed)


def convnet(overrides: Mapping[str, Any], *, injective: bool) -> Run:
    """Return a run of the vector baseline. It has one budget, whatever the scenes."""
    return Run("convnet", {**SCORING, **overrides, "scene.injective": injective})


def experiment(
    title: str, runs: Mapping[Any, Run], present: Callable[[Mapping[Any, Trained]], Results]
) -> Experiment:
    """Return an experiment on generated scenes."""

    def plan(data: Path | None) -> Mapping[Any, Run]:
        if data is not None:
            raise ValueError("this experiment generates its own scenes, so it takes no data")
        return runs

    return Experiment(title, plan, present, lambda run: QUICK)


def figure(value: float) -> str:
    """Write a score to four places, with no sign on a zero."""
    return f"{value:z.4f}"


def slots_picture(run: Trained) -> bytes:
    """Show what each of a run's slots sees in some held-out scenes."""
    scenes = SceneGenerator(run.config.scene).labelled(12, stream(Stream.FIGURES))
    return slots_figure(load(run.folder), scenes.images, scenes.masks)


def cost(trained: Mapping[Any, Trained]) -> str:
    """Say how long the runs took."""
    runs = {run.folder: run for run in trained.values()}.values()
    return (
        f"{len(runs)} runs took {sum(run.cpu_seconds for run in runs):,.0f} CPU seconds, scoring "
        f"and reports included. The longest took {max(run.cpu_seconds for run in runs):,.0f} CPU "
        f"seconds, and none more than {max(run.seconds for run in runs):,.0f} s of wall time."
    )
