"""Whole runs: from a configuration to a run folder, and from a run folder to a model."""

import contextlib
import dataclasses
import os
import warnings
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from occrl.config import flatten, override, require_unicode, settings_of, to_toml
from occrl.io import InMemory, note, write_atomically
from occrl.report import Headline, Section, curves
from occrl.runs import _settings
from occrl.runs._folders import claim_folder, folder_to_resume
from occrl.runs._registry import BUILDERS, DEFAULT_PRESET
from occrl.runs._settings import Source, resolve, signature
from occrl.runs._spinning import limited_spinning
from occrl.runs.migrations import MigratingFolder
from occrl.training import (
    Method,
    Model,
    Outcome,
    RunFolder,
    TrainingWarning,
    fit,
    launch,
    on_first_process,
    seeded_weights,
)

PathLike = str | os.PathLike[str]
Data = PathLike | InMemory


class Finished(NamedTuple):
    """A trained model with its folder. Only the first process has headlines and warnings."""

    model: Model
    run: RunFolder
    headlines: Sequence[Headline] = ()
    warnings: Sequence[str] = ()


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

    Warns:
        occrl.training.TrainingWarning: for each sign that the model has not learned.

    Raises:
        occrl.training.TrainingInterrupted: on SIGINT, SIGTERM, SIGHUP or a closed output pipe,
            once the run is saved.
        occrl.training.TrainingDivergedError: if a loss is not finite.
    """
    finished = run_training(preset_or_config, data, out, seed, overrides, resume)
    for sentence in finished.warnings:
        warnings.warn(sentence, TrainingWarning, stacklevel=2)
    return finished.model


def load(run: PathLike) -> Any:
    """Return the trained model in a run folder, on the CPU. It runs no code and reads no data."""
    folder, preset, config = _open(run)
    method, parts = BUILDERS[preset]
    with seeded_weights(config.seed):
        return _restore(method.untrained_model(config, **parts), folder)


def evaluate(
    run: PathLike,
    data: Data | None = None,
    *,
    tracks: PathLike | None = None,
    overrides: Mapping[str, Any] | None = None,
) -> dict[str, Any]:
    """Score a run's model on held-out data, as `metrics.json` does. Nothing is written.

    The result's `warnings` is a list of sentences that say what the model has failed to learn.

    For `pairs` and `groups`, data other than the run's own is scored whole. If it is a recording,
    `tracks` is its table, and `overrides` may set `data.frame_column`, `data.id_column` and
    `data.first_frame` for it.
    """
    folder, preset, saved = _open(run)
    config = override(saved, _data_settings(saved, data))
    table = None if tracks is None else os.fspath(tracks)
    config = config.for_scoring(config != saved, table, flatten(overrides or {}))
    method = build(preset, config, data, scoring=True)
    if data is None and tracks is None and signature(method.model.config) != signature(config):
        raise ValueError(
            f"the data of {folder.path} has changed, so what was held out is no longer known; to "
            "score all of it anyway, pass it with --data"
        )
    note(*method.notes)
    method.module.eval()
    _restore(method.model, folder)
    return _scores(method)


@limited_spinning()
def run_training(
    source: Source | None,
    data: Data | None,
    out: PathLike | None,
    seed: int | None,
    overrides: Mapping[str, Any] | None,
    resume: bool,
) -> Finished:
    """Do the work of `train`. With no source, a resumed run keeps its own preset."""
    run = None if out is None else MigratingFolder(out)
    if source is None:
        source = (
            resolve(run.config)[0] if resume and run and run.config.exists() else DEFAULT_PRESET
        )
    preset, config = resolve(source)
    changes = flatten(overrides or {}) | ({} if seed is None else {"seed": seed})
    changes |= _data_settings(config, data)
    if resume and not run:
        run = folder_to_resume(source, preset)
    resumed = run if resume and run and run.config.exists() else None
    if resumed:
        preset, config = resolve(resumed.config)[0], _settings.continued(resumed, source, changes)
    else:
        config = _settings.for_new_run(config, changes)
        _settings.require_effect(source, config, changes)
        if run:
            # Reading the data can take long, so this is asked before as well as after.
            run.require_free()
    require_unicode(config)
    method = build(preset, config, data)
    config = method.model.config
    if resumed:
        _settings.require_same_run(resumed, config)
    else:
        # What was left to the data can leave more settings without effect.
        _settings.require_effect(source, config, ())
    # Joining waits for every process, so all have looked at the folder before one writes to it.
    fabric = launch(config.train)
    folder = run or RunFolder(on_first_process(fabric, lambda: claim_folder(preset)))
    with contextlib.ExitStack() as stack:

        def prepare() -> None:
            stack.enter_context(folder.lock())
            if resumed:
                folder.reopen(to_toml(preset, config), config.train.steps)
            else:
                folder.create(to_toml(preset, config))
            note(*method.notes)

        on_first_process(fabric, prepare)
        outcome = fit(fabric, method, config.train, folder, config.seed)
        method.module.eval()
        method.finalise()
        if not fabric.is_global_zero:
            return Finished(method.model, folder)
        return _publish(method, outcome, folder, preset)


def build(preset: str, config: Any, data: Data | None = None, *, scoring: bool = False) -> Method:
    """Return a preset's method, untrained."""
    method: Any
    method, parts = BUILDERS[preset]
    with seeded_weights(config.seed):
        if not _takes_data(config):
            return method(config, **parts)
        # A path is read from the configuration.
        given = None if isinstance(data, str | os.PathLike) else data
        return method(config, given, scoring=scoring, **parts)


def _takes_data(config: Any) -> bool:
    return "data.path" in settings_of(config)


def _data_settings(config: Any, data: Data | None) -> dict[str, str]:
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


def _scores(method: Method) -> dict[str, Any]:
    scores = method.evaluate()
    return scores | {"warnings": list(scores.get("warnings", ()))}


def _publish(method: Method, outcome: Outcome, run: RunFolder, preset: str) -> Finished:
    run.save_weights(method.model.module)
    scores, config = _scores(method), method.model.config
    steps = config.train.steps
    run.save_metrics({**scores, "steps": steps, "training_seconds": round(outcome.seconds, 1)})
    report = method.report(scores)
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
    # A report is passed around, so it does not say where its author keeps things.
    texts = {key: Path(x) for key, x in settings_of(config).items() if isinstance(x, str)}
    names = {key: path.name for key, path in texts.items() if path.is_absolute()}
    shown = to_toml(preset, override(config, names))
    write_atomically(run.report, report.html(run.path.resolve().name, scores["warnings"], shown))
    return Finished(method.model, run, report.headlines, scores["warnings"])


def _open(path: PathLike) -> tuple[RunFolder, str, Any]:
    run = MigratingFolder(path)
    if not run.config.is_file():
        raise FileNotFoundError(f"{run.path} is not a run folder: it has no {run.config.name}")
    return run, *resolve(run.config)


def _restore(model: Model, run: RunFolder) -> Model:
    run.load_weights(model.module)
    model.module.eval()
    finished, steps = run.finished_steps(), model.config.train.steps
    if finished not in (None, steps):
        warnings.warn(
            f"{run.path} was extended to {steps} steps but has not finished, so its weights may "
            f"still be those of step {finished}; finish it with {run.resume_command}",
            stacklevel=2,
        )
    return model
