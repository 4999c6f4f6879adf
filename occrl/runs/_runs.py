"""Whole runs: from a configuration to a run folder, and from a run folder to a model."""

import contextlib
import dataclasses
import itertools
import os
import sys
from collections.abc import Mapping
from pathlib import Path
from typing import Any, NamedTuple

from occrl.config import override, settings_of, to_toml
from occrl.io import InMemory, write_atomically
from occrl.report import Headline, Report, Section, curves
from occrl.runs._registry import PRESETS, Config, Source, recipe_of, resolve
from occrl.training import Learner, Model, Outcome, RunFolder, fit, launch, on_first_process

PathLike = str | os.PathLike[str]
Data = PathLike | InMemory

_RUNS = Path("runs")
# These may differ between a run and its continuation.
_ADJUSTABLE = (
    "train.steps",
    "train.log_every",
    "train.validate_every",
    "train.checkpoint_every",
    "train.accelerator",
    "data.path",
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
        occrl.training.TrainingInterrupted: on SIGINT or SIGTERM, once the run is saved.
        occrl.training.TrainingDivergedError: if a loss is not finite.
    """
    return carry_out(preset_or_config, data, out, seed, overrides, resume).model


def load(run: PathLike) -> Any:
    """Return the trained model in a run folder, on the CPU. It runs no code and reads no data."""
    folder, config = _open(run)
    return _restore(recipe_of(config).untrained(config), folder)


def evaluate(run: PathLike, *, data: Data | None = None) -> dict[str, Any]:
    """Score a run's model on held-out data, as `metrics.json` does. Nothing is written.

    For `pairs` and `groups`, data other than the run's own is scored whole.
    """
    folder, config = _open(run)
    config = override(config, _data_settings(config, data))
    method = _build(config, data, scoring=True)
    if data is None and _signature(method.config) != _signature(config):
        raise ValueError(
            f"the data of {folder.path} has changed, so what was held out is no longer known; to "
            "score all of it anyway, pass it with --data"
        )
    method.module.eval()
    _restore(method.model, folder)
    return recipe_of(config).evaluate(method)


def carry_out(
    source: Source,
    data: Data | None,
    out: PathLike | None,
    seed: int | None,
    overrides: Mapping[str, Any] | None,
    resume: bool,
) -> Finished:
    """Do the work of `train`."""
    preset, config = resolve(source)
    changes = {**(overrides or {}), **({} if seed is None else {"seed": seed})}
    changes |= _data_settings(config, data)
    config = override(config, changes)
    run = _choose_folder(source, preset, out, resume)
    saved = resolve(run.config) if resume and run.config.exists() else None
    if saved:
        config = _continuation(run, source, config, saved, changes)
    else:
        # Reading the data can take long, so this is asked before as well as after.
        run.require_free()
    method = _build(config, data)
    config = method.config
    if saved:
        _require_same_run(run, saved[1], config)
    # Joining waits for every process, so all have looked at the folder before one writes to it.
    fabric = launch(config.train)
    settings = to_toml(saved[0] if saved else preset, config)
    with contextlib.ExitStack() as stack:

        def prepare() -> None:
            stack.enter_context(run.lock())
            if saved:
                run.reopen(settings, config.train.steps)
            else:
                run.create(settings)
            for note in method.notes:
                print(f"Note: {note}", file=sys.stderr)

        on_first_process(fabric, prepare)
        outcome = fit(fabric, method, config.train, run, config.seed)
        method.module.eval()
        report = _publish(method, outcome, run, settings) if fabric.is_global_zero else None
    return Finished(method.model, run, report)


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


def _build(config: Config, data: Data | None, *, scoring: bool = False) -> Learner:
    build = recipe_of(config).build
    if not _takes_data(config):
        return build(config)
    # A path is read from the configuration.
    return build(config, None if isinstance(data, str | os.PathLike) else data, scoring=scoring)


def _choose_folder(source: Source, preset: str, out: PathLike | None, resume: bool) -> RunFolder:
    if out is not None:
        return RunFolder(out)
    if resume and isinstance(source, str | os.PathLike):
        beside = RunFolder(Path(source).expanduser().parent)
        started = beside.lock_file.exists() or beside.checkpoint.exists()
        if Path(source).name == beside.config.name and started:
            return beside
    numbered = (_RUNS / f"{preset}-{number}" for number in itertools.count(2))
    latest = _RUNS / preset
    for path in itertools.chain([latest], numbered):
        if not path.exists():
            break
        latest = path
    return RunFolder(latest if resume else path)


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
    # A preset's name asks for nothing in particular, whereas a file or an object is complete.
    named = isinstance(source, str) and source in PRESETS
    return override(config, changes) if named else requested


def _signature(config: Config) -> str:
    return settings_of(config).get("data.signature", "")


def require_new_output(out: Path, model: Model, *inputs: Path) -> None:
    """Refuse to write a result over what it is made from, or over the model's training data."""
    own_data = Path(settings_of(model.config).get("data.path", ""))
    if out.resolve() in [each.resolve() for each in (*inputs, own_data)]:
        raise ValueError(f"{out} is also an input, or the run's data; choose another --out")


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
    return model
