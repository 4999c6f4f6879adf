"""Whole runs: from a configuration to a run folder, and from a run folder to a model."""

import contextlib
import dataclasses
import os
import sys
from collections.abc import Mapping
from pathlib import Path
from typing import Any, NamedTuple

from occrl.config import override, require_unicode, settings_of, to_toml
from occrl.io import InMemory, write_atomically
from occrl.report import Headline, Report, Section, curves
from occrl.runs._folders import claim_folder, folder_to_resume
from occrl.runs._registry import DEFAULT_PRESET, PRESETS, Config, Source, recipe_of, resolve
from occrl.runs._spinning import limited_spinning
from occrl.training import Learner, Model, Outcome, RunFolder, fit, launch, on_first_process

PathLike = str | os.PathLike[str]
Data = PathLike | InMemory

# These may differ between a run and its continuation.
_ADJUSTABLE = (
    "train.steps",
    "train.log_every",
    "train.validate_every",
    "train.checkpoint_every",
    "train.accelerator",
    "data.path",
    "data.tracks",
    "eval.",
)


class Finished(NamedTuple):
    """A trained model with its folder; only the first process has a report."""

    model: Model
    run: RunFolder
    report: Report | None


def train(
    preset_or_config: Source,
    *,
    data: Data | None = None,
    out: PathLike | None = None,
    seed: int | None = None,
    overrides: Mapping[str, Any] | None = None,
    resume: bool = False,
) -> Any:
    """Train a model, score it, and write its run folder.

    Args:
        preset_or_config: a preset's name, a TOML file or a configuration.
        data: a path, for presets that read data. `pairs` and `groups` also take a torch `Dataset`,
            or a dictionary of the arrays that their npz would hold.
        out: the run folder. By default it is `runs/<preset>`, or `runs/<preset>-2` and so on
            if that is taken. An existing run is never overwritten.
        seed: in place of the configuration's, which is 0 unless it says otherwise.
        overrides: values by dotted key, as in `{"scene.objects": 4}`.
        resume: continue the run in `out` with its own settings, or start it if there is none.

    Raises:
        occrl.training.TrainingInterrupted: on SIGINT, SIGTERM, SIGHUP or a closed output pipe,
            once the run is saved.
        occrl.training.TrainingDivergedError: if a loss is not finite.
    """
    return carry_out(preset_or_config, data, out, seed, overrides, resume).model


def load(run: PathLike) -> Any:
    """Return the trained model in a run folder, on the CPU. It runs no code and reads no data."""
    folder, config = _open(run)
    return _restore(recipe_of(config).untrained(config), folder)


def evaluate(
    run: PathLike, *, data: Data | None = None, tracks: PathLike | None = None
) -> dict[str, Any]:
    """Score a run's model on held-out data, as `metrics.json` does. Nothing is written.

    For `pairs` and `groups`, data other than the run's own is scored whole. If it is a video or a
    folder of frames, `tracks` is its table.
    """
    folder, config = _open(run)
    changes = _data_settings(config, data)
    config = override(config, changes | _tracks_settings(config, changes, tracks))
    method = _build(config, data, scoring=True)
    if data is None and tracks is None and _signature(method.config) != _signature(config):
        raise ValueError(
            f"the data of {folder.path} has changed, so what was held out is no longer known; to "
            "score all of it anyway, pass it with --data"
        )
    method.module.eval()
    _restore(method.model, folder)
    return recipe_of(config).evaluate(method)


@limited_spinning()
def carry_out(
    source: Source | None,
    data: Data | None,
    out: PathLike | None,
    seed: int | None,
    overrides: Mapping[str, Any] | None,
    resume: bool,
) -> Finished:
    """Do the work of `train`. With no source, a resumed run keeps its own preset."""
    run = None if out is None else RunFolder(out)
    if source is None:
        source = DEFAULT_PRESET
        if resume and run and run.config.exists():
            source = resolve(run.config)[0]
    preset, config = resolve(source)
    changes = {**(overrides or {}), **({} if seed is None else {"seed": seed})}
    changes |= _data_settings(config, data)
    config = override(config, changes)
    require_unicode(config)
    if resume and not run:
        run = folder_to_resume(source, preset)
    saved = None
    if resume and run and run.config.exists():
        preset, saved = resolve(run.config)
        config = _continuation(run, source, config, (preset, saved), changes)
    elif run:
        # Reading the data can take long, so this is asked before as well as after.
        run.require_free()
    method = _build(config, data)
    config = method.config
    if run and saved:
        _require_same_run(run, saved, config)
    settings = to_toml(preset, config)
    # Joining waits for every process, so all have looked at the folder before one writes to it.
    fabric = launch(config.train)
    folder = run or RunFolder(on_first_process(fabric, lambda: claim_folder(preset)))
    with contextlib.ExitStack() as stack:

        def prepare() -> None:
            stack.enter_context(folder.lock())
            if saved:
                folder.reopen(settings, config.train.steps)
            else:
                folder.create(settings)
            for note in method.notes:
                print(f"Note: {note}", file=sys.stderr)

        on_first_process(fabric, prepare)
        outcome = fit(fabric, method, config.train, folder, config.seed)
        method.module.eval()
        recipe_of(config).conclude(method)
        report = _publish(method, outcome, folder, settings) if fabric.is_global_zero else None
    return Finished(method.model, folder, report)


def _takes_data(config: Config) -> bool:
    return "data.path" in settings_of(config)


def _data_settings(config: Config, data: Data | None) -> dict[str, str]:
    """Return the overrides that `--data` stands for."""
    if data is None:
        return {}
    if not _takes_data(config):
        raise ValueError(
            "this preset generates its own scenes, so it takes no data; for yours, use the preset "
            "pairs or groups"
        )
    # Absolute, so that a run can be resumed and scored from any directory.
    if isinstance(data, str | os.PathLike):
        return {"data.path": str(Path(data).expanduser().resolve())}
    return {"data.path": ""}


def _tracks_settings(
    config: Config, changes: Mapping[str, str], tracks: PathLike | None
) -> dict[str, str]:
    """Return the table for scoring. The run's own describes no other data."""
    own = settings_of(config)
    if tracks is not None:
        if "data.tracks" not in own:
            raise ValueError("only a run of pairs takes tracks")
        return {"data.tracks": os.fspath(tracks)}
    other = any(own[key] != value for key, value in changes.items())
    return {"data.tracks": ""} if other and "data.tracks" in own else {}


def _build(config: Config, data: Data | None, *, scoring: bool = False) -> Learner:
    build = recipe_of(config).build
    if not _takes_data(config):
        return build(config)
    # A path is read from the configuration.
    return build(config, None if isinstance(data, str | os.PathLike) else data, scoring=scoring)


def _continuation(
    run: RunFolder,
    source: Source,
    requested: Config,
    saved: tuple[str, Config],
    changes: Mapping[str, Any],
) -> Config:
    """Return the settings that a resumed run is asked to have."""
    preset, config = saved
    if type(config) is not type(requested):
        raise ValueError(f"cannot resume {run.path} with another method: it is a run of {preset}")
    # A file or an object is complete, whereas a preset's name leaves the run its own settings.
    if not (isinstance(source, str) and source in PRESETS):
        return requested
    if source != preset:
        raise ValueError(f"cannot resume {run.path} as {source}: it is a run of {preset}")
    return override(config, changes)


def _signature(config: Config) -> str:
    return settings_of(config).get("data.signature", "")


def _require_same_run(run: RunFolder, saved: Config, config: Config) -> None:
    before, after = settings_of(saved), settings_of(config)
    if _signature(saved) != _signature(config):
        raise ValueError(
            f"cannot resume {run.path}: the data is not what it was started with, so other items "
            "would be held out"
        )
    for key, value in after.items():
        if value != before[key] and not key.startswith(_ADJUSTABLE):
            raise ValueError(
                f"cannot resume {run.path} with {key} = {value}: it was started with {before[key]}"
            )


def _publish(method: Learner, outcome: Outcome, run: RunFolder, settings: str) -> Report:
    run.save_weights(method.model.module)
    metrics, report = recipe_of(method.config).review(method)
    steps = method.config.train.steps
    run.save_metrics({**metrics, "steps": steps, "training_seconds": round(outcome.seconds, 1)})
    time = Headline("Training", f"{outcome.seconds:,.0f} s", f"{steps:,} steps")
    sections = list(report.sections)
    if outcome.history:
        text = "Losses are unweighted means. Validation data is apart from the test data."
        sections.append(Section("curves", "Training curves", text, png=curves(outcome.history)))
    report = dataclasses.replace(report, headlines=[*report.headlines, time], sections=sections)
    run.figures.mkdir(exist_ok=True)
    for section in report.sections:
        if section.png:
            write_atomically(run.figures / f"{section.name}.png", section.png)
    write_atomically(run.report, report.html(run.path.resolve().name, settings))
    return report


def _open(path: PathLike) -> tuple[RunFolder, Config]:
    run = RunFolder(path)
    if not run.config.is_file():
        raise FileNotFoundError(f"{run.path} is not a run folder: it has no {run.config.name}")
    return run, resolve(run.config)[1]


def _restore(model: Model, run: RunFolder) -> Model:
    run.load_weights(model.module)
    model.module.eval()
    finished, steps = run.finished_steps(), model.config.train.steps
    if finished not in (None, steps):
        print(
            f"Warning: {run.path} was extended to {steps} steps but has not finished, so its "
            f"weights may still be those of step {finished}; finish it with {run.resume_command}",
            file=sys.stderr,
        )
    return model
