"""Runs commands side by side until a deadline, and reads what each left behind."""

import json
import os
import signal
import subprocess
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from time import monotonic, sleep

# A stage is interrupted this many seconds before it is killed, so that pytest can print its tables.
GRACE = 4
_OUT_OF_TIME = "FAILED: out of time"


@dataclass(frozen=True)
class Stage:
    """A command, and the environment variables that it alone gets."""

    name: str
    command: list[str]
    variables: dict[str, str] = field(default_factory=dict)


@dataclass(frozen=True)
class Result:
    """`tests` has the outcome and the failure's text of each test that pytest started."""

    name: str
    outcome: str
    seconds: float
    log: str
    tests: dict[str, tuple[str, str]]

    @property
    def passed(self) -> bool:
        return self.outcome == "passed"

    def row(self) -> str:
        counts = Counter(outcome for outcome, _ in self.tests.values())
        tests = ", ".join(f"{count} {outcome}" for outcome, count in sorted(counts.items()))
        missed = f"; {count} of its targets **missed**" if (count := len([*self.misses()])) else ""
        return f"| {self.name} | {self.outcome}{missed} | {tests} | {self.seconds:.0f} |"

    def faults(self) -> Iterator[str]:
        for test, (outcome, _) in self.tests.items():
            if outcome in ("failed", "unfinished"):
                yield f"`{test}` {outcome}"

    def misses(self) -> Iterator[str]:
        """The rows of the benchmarks' tables that missed their targets, each after its title."""
        title = ""
        for line in self.log.splitlines():
            if line.endswith(":"):
                title = line.partition(", in microseconds")[0]
            elif line.endswith("**missed** |"):
                case, *_, speedup, target = line.strip("| ").split(" | ")
                yield f"{title}: {case}: {speedup}, for a target of {target.partition(',')[0]}"

    def output(self, most: int) -> list[str]:
        """The end of the log, and the failures that a stopped pytest had no time to print."""
        lines = self.log.splitlines()[-most:]
        if self.outcome == _OUT_OF_TIME:
            texts = [f"\n{test}\n{text}" for test, (_, text) in self.tests.items() if text]
            lines += "\n".join(texts).splitlines()[:most]
        return lines


class _Running:
    """A stage in a process group of its own, so that its workers end with it."""

    def __init__(self, stage: Stage, work: Path, environment: Mapping[str, str]) -> None:
        self.stage, self.started, self.interrupted = stage, monotonic(), False
        self.log, self.progress = work / f"{stage.name}.log", work / f"{stage.name}.jsonl"
        self.progress.touch()
        own = {**environment, **stage.variables, "OCCRL_PROGRESS": str(self.progress.resolve())}
        with self.log.open("wb") as log:
            # Through `env`, a program that is missing is a failure like any other.
            self.process = subprocess.Popen(
                ["env", *stage.command],
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
                env=own,
                start_new_session=True,
            )

    def send(self, number: int) -> None:
        with suppress(ProcessLookupError):
            os.killpg(self.process.pid, number)

    def finish(self) -> Result:
        self.send(signal.SIGKILL)
        # A process that is stuck in the driver may outlive even that.
        with suppress(subprocess.TimeoutExpired):
            self.process.wait(timeout=1)
        # A line that the kill cut short has no newline.
        *lines, _ = self.progress.read_text("utf-8").split("\n")
        tests = {test: (outcome, text) for test, outcome, text in map(json.loads, lines)}
        if self.interrupted:
            outcome = _OUT_OF_TIME
        elif self.process.returncode:
            outcome = f"FAILED: exit status {self.process.returncode}"
        elif "pytest" in self.stage.command and ("passed", "") not in tests.values():
            outcome = "FAILED: no test ran"
        else:
            outcome = "passed"
        log = self.log.read_text("utf-8", errors="replace")
        return Result(self.stage.name, outcome, monotonic() - self.started, log, tests)


def run_together(
    stages: Sequence[Stage], work: Path, environment: Mapping[str, str], deadline: float
) -> list[Result]:
    """Runs the stages, and keeps their logs in `work`. `deadline` is on the monotonic clock."""
    running = [_Running(stage, work, environment) for stage in stages]
    results = {}
    try:
        while running:
            sleep(0.05)
            left = deadline - monotonic()
            for each in list(running):
                if each.process.poll() is not None or (each.interrupted and left <= 0):
                    results[each.stage.name] = result = each.finish()
                    running.remove(each)
                    print(result.row(), flush=True)
                elif left <= GRACE and not each.interrupted:
                    each.interrupted = True
                    each.send(signal.SIGINT)
    finally:
        for each in running:
            each.send(signal.SIGKILL)
    return [results[stage.name] for stage in stages]
