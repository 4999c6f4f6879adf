"""The stages of `make gpu-check`, and its report.

It installs nothing outside `build`, and uses no network. A rehearsal runs the same commands, and
differs only in their environment.
"""

import argparse
import os
import shutil
import signal
import subprocess
import sys
import time
from pathlib import Path

from stages import Result, Stage, run_together

HERE = Path(__file__).resolve().parent
WORK = Path("build/gpu-check")
# When each phase must end, in seconds from the start. What one leaves over goes to the next.
BUILT, BUILT_WITHOUT_CUDA, TESTED = 180, 240, 310
MATCHERS_TIMED, TRAINING_TIMED, ATTENTION_TIMED = 365, 390, 468
LOG_LINES = 200

PYTEST = [sys.executable, "-m", "pytest", "--quiet", "--tb=short", "-p", "no:cacheprovider"]
ATTENTION_BENCHMARKS = "benchmarks/test_cuda_attention.py"
REHEARSAL = """\
**This is a rehearsal. No GPU was used, and it shows nothing about one.** It ran the commands of
`make gpu-check` on a build without CUDA. A few tests ran on the emulator and in Triton's
interpreter, compute-sanitizer was a stand-in, and the benchmarks ran on the CPU at small sizes, so
their times and targets mean nothing.
"""


def build(name: str, **variables: str) -> Stage:
    # The build folder is as deep as build/editable, so that a compiler cache can serve both.
    options = ["--no-index", "--no-build-isolation", "--no-deps", "-Cbuild-dir=build/gpu"]
    command = [sys.executable, "-m", "pip", "install", *options, f"--target={WORK}/site", "."]
    shutil.rmtree("build/gpu", ignore_errors=True)
    return Stage(name, command, variables)


def in_parallel(name: str, sixteenths: int, *tests: str) -> Stage:
    """Tests that take this share of the cores."""
    workers = max(1, min(len(os.sched_getaffinity(0)), 16) * sixteenths // 16)
    # Under xdist, pytest-benchmark before 5.3 warns as it starts, and warnings are errors.
    options = ["-p", "no:benchmark", f"--numprocesses={workers}", "--dist=worksteal"]
    return Stage(name, [*PYTEST, *options, *tests], {"TORCHINDUCTOR_COMPILE_THREADS": "4"})


def sanitized(tool: str) -> Stage:
    sanitizer = ["compute-sanitizer", "--tool", tool, "--error-exitcode", "1"]
    tests = [*PYTEST, "-m", "gpu", "tests/matching/test_cuda.py"]
    # Without torch's cache, each tensor is an allocation of its own, with bounds for memcheck.
    variables = {"PYTORCH_NO_CUDA_MEMORY_CACHING": "1"}
    return Stage(tool, [*sanitizer, "--report-api-errors", "no", *tests], variables)


def timed(name: str, benchmarks: str) -> Stage:
    return Stage(name, [*PYTEST, "--benchmark-quiet", "--benchmark-columns=min", benchmarks])


def environment(rehearse: bool) -> dict[str, str]:
    def before(name: str, folder: Path) -> dict[str, str]:
        return {name: os.pathsep.join(filter(None, [str(folder), os.environ.get(name)]))}

    variables = {
        **os.environ,
        **before("PYTHONPATH", HERE),
        "OCCRL_SITE": str((WORK / "site").resolve()),
        "OCCRL_CUDA": "on",
        "OMP_NUM_THREADS": "1",
        "PYTEST_PLUGINS": "progress",
        "PYTHONUNBUFFERED": "1",
        # Otherwise the compiler moves Triton's cache as it starts, and stages would not share it.
        "TRITON_CACHE_DIR": str((WORK / "triton").resolve()),
        "TORCHINDUCTOR_CACHE_DIR": str((WORK / "inductor").resolve()),
    }
    if rehearse:
        variables |= before("PATH", HERE / "stand-ins")
        variables |= {"CUDA_VISIBLE_DEVICES": "", "OCCRL_CUDA": "off"}
        variables["PYTEST_PLUGINS"] += ",rehearsal"
    return variables


def report(results: list[Result], rehearse: bool) -> str:
    lines = [f"# {'Rehearsal of the ' * rehearse}GPU check, {time.strftime('%F', time.gmtime())}\n"]
    lines += [REHEARSAL] * rehearse
    lines += ["| Stage | Outcome | Tests | Seconds |", "| --- | --- | --- | ---: |"]
    lines += [result.row() for result in results]
    sections = {
        "Tests that did not pass": [f"- {r.name}: {line}" for r in results for line in r.faults()],
        "Missed targets": [f"- {r.name}: {line}" for r in results for line in r.misses()],
    }
    for title, items in sections.items():
        lines += [f"\n## {title}\n", *items] if items else []
    for result in results:
        lines += [f"\n## {result.name}\n", "```", *result.output(LOG_LINES), "```"]
    return "\n".join(lines) + "\n"


def check(path: Path, rehearse: bool, started: float) -> bool:
    """Whether every stage passed. The report is rewritten after each phase."""
    shutil.rmtree(WORK, ignore_errors=True)
    WORK.mkdir(parents=True)
    path.parent.mkdir(parents=True, exist_ok=True)
    results: list[Result] = []

    def phase(until: float, *stages: Stage) -> None:
        results.extend(run_together(stages, WORK, environment(rehearse), started + until))
        path.write_text(report(results, rehearse), "utf-8")

    phase(BUILT, build("build"))
    if not results[0].passed:
        # Slot attention needs no CUDA code of ours, so it can still be tested and timed.
        phase(BUILT_WITHOUT_CUDA, build("build-without-cuda", OCCRL_CUDA="off"))
    phase(
        TESTED,
        Stage("occrl-check", [sys.executable, "-m", "occrl", "check"]),
        in_parallel("matchers", 4, "-m", "gpu", "tests/matching", "tests/detection"),
        in_parallel("attention", 6, "-m", "gpu", "tests/attention"),
        in_parallel("attention-peers", 4, f"{ATTENTION_BENCHMARKS}::test_contenders_agree"),
        in_parallel("training", 4, "-m", "gpu", "tests/training"),
        sanitized("memcheck"),
        sanitized("racecheck"),
    )
    # Each of these has the GPU to itself.
    phase(MATCHERS_TIMED, timed("matcher-times", "benchmarks/test_cuda.py"))
    phase(TRAINING_TIMED, timed("training-times", "benchmarks/test_cuda_training.py"))
    phase(ATTENTION_TIMED, timed("attention-times", f"{ATTENTION_BENCHMARKS}::test_times"))
    return all(result.passed for result in results)


def main() -> int:
    started = time.monotonic()
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("report", type=Path, help="the Markdown file to write")
    parser.add_argument("--rehearse", action="store_true", help="use stand-ins for the GPU")
    options = parser.parse_args()
    probe = [sys.executable, "-c", "import sys, torch; sys.exit(not torch.cuda.is_available())"]
    if not options.rehearse and subprocess.run(probe, timeout=120).returncode:
        parser.error(f"the torch of {sys.executable} sees no GPU; `make gpu-rehearsal` needs none")
    # As an exception, this ends the stages too.
    signal.signal(signal.SIGTERM, lambda *_: sys.exit("terminated"))
    passed = check(options.report, options.rehearse, started)
    print(f"Report{' of the rehearsal' * options.rehearse}: {options.report}")
    return 0 if passed else 1


if __name__ == "__main__":
    sys.exit(main())
