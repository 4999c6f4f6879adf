"""Times one of our kernels beside its peers, and prints the ratios as Markdown tables."""

import time
from collections import defaultdict
from collections.abc import Callable, Mapping
from dataclasses import dataclass

import pytest
from pytest_benchmark.fixture import BenchmarkFixture

ROUND_SECONDS = 0.02


@dataclass(frozen=True)
class Timed:
    """A call that solves `problems` problems. A slow peer may take fewer than we do."""

    call: Callable[[], object]
    problems: int = 1


@dataclass(frozen=True)
class Comparison:
    """Microseconds per problem. `speedup` is over the fastest peer that the target names."""

    case: str
    ours: float
    peers: dict[str, float]
    speedup: float
    target: float | None


TABLES: dict[str, list[Comparison]] = defaultdict(list)


def _best_times(contenders: Mapping[str, Timed], rounds: int) -> dict[str, float]:
    """Contenders take turns, so that a slow spell of the machine touches all alike."""
    repeats, best = {}, {}
    for name, timed in contenders.items():
        start = time.perf_counter()
        timed.call()
        best[name] = time.perf_counter() - start
        repeats[name] = max(1, int(ROUND_SECONDS / best[name]))
    for _ in range(rounds):
        for name, timed in contenders.items():
            call, start = timed.call, time.perf_counter()
            for _ in range(repeats[name]):
                call()
            best[name] = min(best[name], (time.perf_counter() - start) / repeats[name])
    return {name: 1e6 * best[name] / timed.problems for name, timed in contenders.items()}


@pytest.fixture
def compare(benchmark: BenchmarkFixture) -> Callable[..., Comparison]:
    """Each contender is a pair: a call, and the number of problems that it solves."""

    def run(
        table: str,
        case: str,
        ours: tuple[Callable[[], object], int],
        peers: Mapping[str, tuple[Callable[[], object], int]],
        *,
        against: tuple[str, ...] = (),
        target: float | None = None,
        rounds: int = 5,
    ) -> Comparison:
        contenders = {name: Timed(*pair) for name, pair in {"occrl": ours, **peers}.items()}
        times = _best_times(contenders, rounds)
        own = times.pop("occrl")
        speedup = min(times[name] for name in against or times) / own
        result = Comparison(case, own, times, speedup, target)
        TABLES[table].append(result)
        benchmark.group = table
        benchmark.extra_info.update(vars(result))
        benchmark.pedantic(ours[0], rounds=rounds)
        return result

    return run


def _figure(value: float) -> str:
    return f"{value:,.0f}" if value >= 100 else f"{value:#.3g}"


def pytest_terminal_summary(terminalreporter: pytest.TerminalReporter) -> None:
    write = terminalreporter.write_line
    for title, rows in TABLES.items():
        peers = list(dict.fromkeys(name for row in rows for name in row.peers))
        write(f"\n{title} (microseconds per problem)\n")
        write("| " + " | ".join(["Work", "occrl", *peers, "Speed-up", "Target"]) + " |")
        write("| --- |" + " ---: |" * (len(peers) + 3))
        for row in rows:
            times = [_figure(row.peers[name]) if name in row.peers else "" for name in peers]
            target = "" if row.target is None else f"{row.target:g}×"
            if row.target is not None and row.speedup < row.target:
                target += ", **missed**"
            cells = [row.case, _figure(row.ours), *times, f"{_figure(row.speedup)}×", target]
            write("| " + " | ".join(cells) + " |")
    if TABLES and (path := terminalreporter.config.getoption("chart")):
        _draw_chart(path)
        write(f"\nChart: {path}")


def pytest_addoption(parser: pytest.Parser) -> None:
    parser.addoption("--chart", metavar="FILE", help="also draw every speed-up, as PNG or SVG")


def _draw_chart(path: str) -> None:
    """A panel for each table, in two columns. A bar starts at 1, so a lost case points left."""
    from matplotlib.figure import Figure

    tables = list(TABLES.items())
    lines = [tables[k : k + 2] for k in range(0, len(tables), 2)]
    heights = [max(len(rows) for _, rows in line) + 3 for line in lines]
    figure = Figure(figsize=(12, 0.22 * sum(heights)), layout="constrained")
    grid = figure.add_gridspec(len(lines), 2, height_ratios=heights)
    for index, (title, rows) in enumerate(tables):
        axes = figure.add_subplot(grid[index // 2, index % 2])
        speedups = [row.speedup for row in rows]
        colours = ["tab:blue" if row.speedup >= (row.target or 1) else "tab:red" for row in rows]
        bars = axes.barh(range(len(rows)), [s - 1 for s in speedups], left=1, color=colours)
        axes.bar_label(bars, [f"{_figure(s)}×" for s in speedups], padding=3, fontsize=8)
        axes.set_yticks(range(len(rows)), [row.case for row in rows], fontsize=8)
        axes.set(xscale="log", xlim=(min(0.9, 0.7 * min(speedups)), 1.5 * max(speedups)))
        axes.set(ylim=(heights[index // 2] - 3.4, -0.6), xticks=[1], xticklabels=["1×"])
        axes.minorticks_off()
        axes.axvline(1, color="black", linewidth=0.8)
        axes.spines[["top", "right", "left", "bottom"]].set_visible(False)
        axes.set_title(title, loc="left", fontsize=10)
    figure.suptitle("Speed-up over the fastest peer in the same run (log scale)")
    figure.savefig(path, dpi=100)
