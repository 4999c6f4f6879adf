"""Carries out an experiment: trains the runs that are missing, and writes its results."""

import dataclasses
import hashlib
import json
import os
import time
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from occrl.config import flatten, idle_settings, override, settings_of
from occrl.experiments._catalogue import EXPERIMENTS
from occrl.experiments._experiment import Results, Run, Trained
from occrl.io import LOGGER, write_atomically
from occrl.runs import PathLike, resolve, train
from occrl.training import RunFolder, TrainingInterrupted, TrainingWarning

_TIME = "time.json"
_QUICK_NOTE = "**Quick mode.** These runs are far too short for their scores to mean anything."


def reproduce(
    name: str,
    out: PathLike,
    *,
    quick: bool = False,
    data: PathLike | None = None,
    seeds: int | None = None,
) -> Path:
    """Carry out one of the papers' experiments, and return the path of its Markdown page.

    `<name>.md`, `<name>.json` and the figures are written in `out`, and the runs in `out/runs`.
    A run's folder is named after its whole configuration. So calling again resumes, and
    experiments with the same `out` share the runs that they have in common.

    Args:
        name: the experiment.
        out: the folder for results and runs.
        quick: shorten every run to check the pipeline. The files are then named `<name>-quick`.
        data: for experiments that read data.
        seeds: how many to train, counted from 0, for the first paper's experiments; 3 by default.
    """
    if name not in EXPERIMENTS:
        raise ValueError(f"'{name}' is not an experiment; choose from {', '.join(EXPERIMENTS)}")
    if int(os.environ.get("WORLD_SIZE", 1)) > 1:
        raise ValueError("reproduce trains in one process; start it without torchrun")
    experiment, out = EXPERIMENTS[name], Path(out).expanduser()
    plan = experiment.runs(None if data is None else Path(data).expanduser(), seeds)
    for key, run in plan.items():
        overrides = flatten(run.overrides) | flatten(experiment.quick(run) if quick else {})
        plan[key] = _without_idle(dataclasses.replace(run, overrides=overrides))
    # Naming every folder first finds a bad setting before any time is spent.
    folders = {key: RunFolder(out / "runs" / folder_name(run)) for key, run in plan.items()}
    trained = {}
    for number, (key, run) in enumerate(plan.items(), 1):
        LOGGER.warning("%s: run %d of %d, %s", name, number, len(plan), folders[key].path)
        trained[key] = finish(run, folders[key])
    records = {each.folder.name: _record(plan[key], each) for key, each in trained.items()}
    stem = f"{name}-quick" if quick else name
    heading = [f"# {experiment.title}", *([_QUICK_NOTE] if quick else [])]
    return _write(out, stem, heading, experiment.present(trained), records)


def _without_idle(run: Run) -> Run:
    """Runs share sets of overrides, of which some have no effect on a given one."""
    config = _config(run)
    if run.data and "data.path" in settings_of(config):
        config = override(config, {"data.path": run.data})
    kept = run.overrides.keys() - idle_settings(config).keys()
    return dataclasses.replace(run, overrides={key: run.overrides[key] for key in sorted(kept)})


def folder_name(run: Run) -> str:
    """Return a name that two runs share only if they have the same settings and data path."""
    data = None if run.data is None else str(run.data.resolve())
    identity = json.dumps([run.preset, settings_of(_config(run)), data], sort_keys=True)
    return f"{run.preset}-{hashlib.sha256(identity.encode()).hexdigest()[:10]}"


def finish(run: Run, folder: RunFolder) -> Trained:
    """Train what is left of a run, which may be nothing."""
    # The report is the last thing that training writes.
    if not folder.report.exists():
        try:
            # Many of these runs are meant to fail, and their scores are shown anyway.
            with _timed(folder), warnings.catch_warnings(action="ignore", category=TrainingWarning):
                train(
                    run.preset,
                    data=run.data,
                    out=folder.path,
                    seed=run.seed,
                    overrides=run.overrides,
                    resume=True,
                )
        except TrainingInterrupted as stop:
            message = f"saved {folder.path}; run the same command to continue"
            raise TrainingInterrupted(message, stop.signal) from None
    return Trained(folder.path, _config(run), _read_json(folder.metrics), **_time_spent(folder))


def _config(run: Run) -> Any:
    return override(resolve(run.preset)[1], {**run.overrides, "seed": run.seed})


def _read_json(path: Path) -> dict[str, Any]:
    try:
        return json.loads(path.read_bytes())
    except ValueError:
        raise ValueError(f"{path} is damaged; remove its folder to train it again") from None


def _time_spent(folder: RunFolder) -> dict[str, float]:
    path = folder.path / _TIME
    return _read_json(path) if path.exists() else {"seconds": 0.0, "cpu_seconds": 0.0}


@contextmanager
def _timed(folder: RunFolder) -> Iterator[None]:
    """Add this attempt's time to that of the earlier ones."""
    spent, wall, cpu = _time_spent(folder), time.perf_counter(), time.process_time()
    try:
        yield
    finally:
        spent["seconds"] = round(spent["seconds"] + time.perf_counter() - wall, 1)
        spent["cpu_seconds"] = round(spent["cpu_seconds"] + time.process_time() - cpu, 1)
        if folder.config.exists():
            write_atomically(folder.path / _TIME, json.dumps(spent) + "\n")


def _record(run: Run, trained: Trained) -> dict[str, Any]:
    return {
        "preset": run.preset,
        "overrides": flatten(run.overrides),
        "seed": run.seed,
        "data": None if run.data is None else run.data.name,
        "seconds": trained.seconds,
        "cpu_seconds": trained.cpu_seconds,
        "metrics": trained.metrics,
    }


def _write(
    out: Path, stem: str, heading: list[str], results: Results, records: dict[str, Any]
) -> Path:
    pictures = []
    for name, png in results.figures.items():
        write_atomically(out / f"{stem}-{name}.png", png)
        pictures.append(f"![{name}]({stem}-{name}.png)")
    content = {"results": results.values, "runs": records}
    write_atomically(out / f"{stem}.json", json.dumps(content, indent=1) + "\n")
    page = out / f"{stem}.md"
    write_atomically(page, "\n\n".join([*heading, results.markdown, *pictures]) + "\n")
    return page
