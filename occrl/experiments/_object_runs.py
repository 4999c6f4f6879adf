"""The runs that the experiments of Mansouri et al. are made of, and how their scores are shown."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from pathlib import Path
from statistics import fmean
from typing import Any, TypeAlias

from occrl.data import SceneGenerator
from occrl.experiments._experiment import Experiment, Results, Run, Trained
from occrl.objects import slots_figure
from occrl.runs import load
from occrl.training import Stream, stream

# Neither setting changes what a run learns; they only cut the time spent on scoring.
_SCORING = {"eval.scenes": 500, "train.validate_every": 0}
QUICK = {"train.steps": 2, "train.batch_size": 2, "eval.scenes": 8, "eval.validation_scenes": 8}
SUCCESS = 0.9
"""The score from which a claim of disentanglement counts as reproduced."""

Seeds: TypeAlias = Mapping[Any, Sequence[Trained]]
"""Each of a plan's runs, once for each seed."""


def slots(overrides: Mapping[str, Any], preset: str = "balls") -> Run:
    """Return a run of the object-centric method."""
    return Run(preset, {**_SCORING, **overrides})


def convnet(overrides: Mapping[str, Any], *, injective: bool) -> Run:
    """Return a run of the vector baseline. It has one budget, whatever the scenes."""
    return Run("convnet", {**_SCORING, **overrides, "scene.injective": injective})


def experiment(
    title: str, runs: Mapping[Any, Run], present: Callable[[Seeds], Results]
) -> Experiment:
    """Return an experiment on generated scenes, which repeats each run for several seeds."""

    def plan(data: Path | None) -> Mapping[Any, Run]:
        if data is not None:
            raise ValueError("this experiment generates its own scenes, so it takes no data")
        return runs

    def by_seed(trained: Mapping[Any, Trained]) -> Results:
        seeds = {key: [run for (own, _), run in trained.items() if own == key] for key in runs}
        found = present(seeds)
        return Results(found.values, f"{found.markdown}\n\n{_method(seeds)}", found.figures)

    return Experiment(title, plan, by_seed, lambda run: QUICK, seeds=3)


def scores(runs: Iterable[Trained], *path: str) -> list[float]:
    """Return what each run's metrics hold under these keys."""
    found: list[Any] = [run.metrics for run in runs]
    for key in path:
        found = [each[key] for each in found]
    return found


def figure(values: Sequence[float]) -> str:
    """Write the mean of some scores, and their range if they have one."""
    mean, low, high = (f"{each(values):z.3f}" for each in (fmean, min, max))
    return mean if low == high else f"{mean} ({low} to {high})"


def verdicts(claims: Mapping[str, bool]) -> str:
    """List the paper's claims with their verdicts, and our own questions with their answers."""

    def verdict(claim: str, holds: bool) -> str:
        if claim.endswith("?"):
            return "Yes" if holds else "No"
        return "That reproduces" if holds else "That does not reproduce"

    return "\n".join(f"- {claim} **{verdict(claim, holds)}.**" for claim, holds in claims.items())


def slots_picture(run: Trained) -> bytes:
    """Show what each of a run's slots sees in some held-out scenes."""
    scenes = SceneGenerator(run.config.scene).labelled(12, stream(Stream.FIGURES))
    return slots_figure(load(run.folder), scenes.images, scenes.masks)


def _method(seeds: Seeds) -> str:
    runs = {run.folder: run for each in seeds.values() for run in each}.values()
    count = max(map(len, seeds.values()))
    return (
        (f"Scores are means of {count} seeds, with their range. " if count > 1 else "One seed. ")
        + f"{len(runs)} runs took {sum(run.cpu_seconds for run in runs):,.0f} CPU seconds, scoring "
        f"and reports included, and the longest {max(run.cpu_seconds for run in runs):,.0f}."
    )
