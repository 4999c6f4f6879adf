"""Which folder a run continues in, or starts in."""

import itertools
import os
import re
from pathlib import Path

from occrl.runs.migrations import MigratingFolder

_RUNS = Path("runs")


def folder_to_resume(source: object, preset: str) -> MigratingFolder | None:
    """Return the run whose `config.toml` is `source`, or else the preset's latest default one."""
    if isinstance(source, str | os.PathLike):
        beside = MigratingFolder(Path(source).expanduser().parent)
        traces = beside.lock_file, beside.checkpoint, beside.weights
        if Path(source).name == beside.config.name and any(map(Path.exists, traces)):
            return beside
    numbers = reversed(_numbers_taken(preset))
    folders = (MigratingFolder(_path(preset, number)) for number in numbers)
    return next((each for each in folders if each.config.exists()), None)


def claim_folder(preset: str) -> Path:
    """Create the next default folder. Of two processes that try one name, only one creates it."""
    _RUNS.mkdir(exist_ok=True)
    # Gaps stay empty, so that the highest number is always the latest run.
    numbers = itertools.count(max(_numbers_taken(preset), default=0) + 1)
    while True:
        path = _path(preset, next(numbers))
        try:
            path.mkdir()
        except FileExistsError:
            continue
        return path


def _path(preset: str, number: int) -> Path:
    return _RUNS / (preset if number == 1 else f"{preset}-{number}")


def _numbers_taken(preset: str) -> list[int]:
    pattern = re.compile(rf"{re.escape(preset)}(?:-([1-9][0-9]*))?")
    matches = (pattern.fullmatch(path.name) for path in _RUNS.glob("*"))
    return sorted(int(match[1] or 1) for match in matches if match)
