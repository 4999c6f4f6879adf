"""What an experiment is: the runs that it needs, and what it makes of them."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any


@dataclass(frozen=True)
class Run:
    """A training run, as `occrl.train` takes it. Equal runs are trained once, whoever asks."""

    preset: str
    overrides: Mapping[str, Any] = field(default_factory=dict)
    seed: int = 0
    data: Path | None = None


@dataclass(frozen=True)
class Trained:
    """A finished run.

    Attributes:
        folder: for `occrl.load`.
        config: its whole configuration.
        metrics: its `metrics.json`.
        seconds: wall time, with scoring and the report, over all attempts.
        cpu_seconds: processor time for the same, summed over threads.
    """

    folder: Path
    config: Any
    metrics: Mapping[str, Any]
    seconds: float
    cpu_seconds: float


@dataclass(frozen=True)
class Results:
    """What an experiment found.

    Attributes:
        values: the findings, as JSON can hold them. Every run's metrics are written beside these.
        markdown: the findings for a reader, without a title or the figures.
        figures: PNG files by name. Each is saved as `<experiment>-<name>.png`.
    """

    values: Mapping[str, Any]
    markdown: str
    figures: Mapping[str, bytes] = field(default_factory=dict)


@dataclass(frozen=True)
class Experiment:
    """One of a paper's tables, figures or claims.

    Attributes:
        title: a line that says what it shows.
        plan: from `--data`, if given, to the runs under keys of the experiment's choosing.
        present: from the finished runs, under the same keys, to the results.
        quick: from a run to the overrides that make it take seconds.
        seeds: how often to repeat each run unless asked otherwise; `present` then gets them under
            `(key, seed)`. With 0, the plan chooses its own seeds.
    """

    title: str
    plan: Callable[[Path | None], Mapping[Any, Run]]
    present: Callable[[Mapping[Any, Trained]], Results]
    quick: Callable[[Run], Mapping[str, Any]]
    seeds: int = 0

    def runs(self, data: Path | None = None, seeds: int | None = None) -> dict[Any, Run]:
        """Return the plan, with a run for each seed."""
        plan = self.plan(data)
        if not self.seeds:
            if seeds is not None:
                raise ValueError(
                    "this experiment chooses its own seeds, so it takes no number of them"
                )
            return dict(plan)
        if seeds is not None and seeds < 1:
            raise ValueError(f"seeds must be at least 1, got {seeds}")
        return {
            (key, seed): replace(run, seed=seed)
            for seed in range(seeds or self.seeds)
            for key, run in plan.items()
        }


def markdown_table(header: Sequence[str], rows: Iterable[Sequence[object]]) -> str:
    """Lay out a table, with no final newline."""
    lines = [header, ["---"] * len(header), *rows]
    return "\n".join("| " + " | ".join(map(str, line)) + " |" for line in lines)
