"""What a run shows and records while it trains."""

import csv
import io
import math
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import TypeAlias

from rich.console import Console
from rich.progress import (
    BarColumn,
    MofNCompleteColumn,
    Progress,
    TextColumn,
    TimeRemainingColumn,
)
from torch.utils.tensorboard import SummaryWriter

from occrl.training._run import RunFolder, write_atomically

History: TypeAlias = list[dict[str, float]]
"""Rows of the log. Each has a `step`; losses are named `loss/...`, scores `validation/...`."""

_LINES = 20


class Monitor:
    """A progress bar on a terminal, plain lines elsewhere, and TensorBoard events."""

    def __init__(self, progress: Progress, board: SummaryWriter, start: int, steps: int) -> None:
        self._progress, self._board, self._steps = progress, board, steps
        self._task = progress.add_task("", total=steps, completed=start)
        self._latest: dict[str, float] = {}
        self._lines = start * _LINES // max(steps, 1)

    def advance(self) -> None:
        self._progress.advance(self._task)

    def record(self, step: int, values: Mapping[str, float]) -> None:
        for name, value in values.items():
            self._board.add_scalar(name, value, step)
        self._latest |= values
        summary = "  ".join(
            f"{name.rpartition('/')[2]} {value:#.4g}" for name, value in self._latest.items()
        )
        self._progress.update(self._task, description=summary)
        lines = step * _LINES // self._steps
        if self._progress.disable and lines > self._lines:
            self._lines = lines
            minutes, seconds = divmod(math.ceil(self._progress.tasks[0].time_remaining or 0), 60)
            self._progress.console.print(
                f"step {step}/{self._steps}  ETA {minutes}:{seconds:02}  {summary}", soft_wrap=True
            )


@contextmanager
def monitor(run: RunFolder, start: int, steps: int) -> Iterator[Monitor]:
    """Watch a run that has `start` of its `steps` behind it."""
    console = Console(stderr=True, highlight=False)
    progress = Progress(
        BarColumn(bar_width=None),
        MofNCompleteColumn(),
        TextColumn("ETA"),
        TimeRemainingColumn(),
        TextColumn("{task.description}"),
        console=console,
        refresh_per_second=2,
        disable=not (console.is_terminal or console.is_jupyter),
    )
    # The purge hides what an earlier attempt logged after its last checkpoint.
    with progress, SummaryWriter(str(run.logs), purge_step=start + 1) as board:
        yield Monitor(progress, board, start, steps)


def save_history(run: RunFolder, history: History) -> None:
    """Write the log as `logs/history.csv`."""
    text = io.StringIO()
    columns = dict.fromkeys(["step", *(name for row in history for name in row)])
    writer = csv.DictWriter(text, list(columns))
    writer.writeheader()
    writer.writerows(history)
    write_atomically(run.logs / "history.csv", text.getvalue())
