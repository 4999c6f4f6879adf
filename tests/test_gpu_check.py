"""The script of `make gpu-check`, on a made-up project in which most stages go wrong."""

import importlib
import os
import shutil
import sys
import time
from pathlib import Path

import pytest

PROJECT = {
    "pytest.ini": "[pytest]\nmarkers = gpu",
    "conftest.py": """
def pytest_addoption(parser):
    parser.addoption("--benchmark-quiet", action="store_true")
    parser.addoption("--benchmark-columns")
""",
    # It builds only without CUDA.
    "pip.py": """
import os, pathlib
assert os.environ["OCCRL_CUDA"] == "off", "nvcc is broken"
(site := pathlib.Path(os.environ["OCCRL_SITE"], "occrl")).mkdir(parents=True)
(site / "__main__.py").write_text("print('from the build')")
""",
    "occrl/__init__.py": "raise SystemExit('from the checkout')",
    "tests/matching/test_a.py": "import pytest\n@pytest.mark.gpu\ndef test_wrong(): assert 0",
    "tests/detection/test_b.py": "import pytest\n@pytest.mark.gpu\ndef test_right(): pass",
    "tests/attention/test_c.py": "import pytest\n@pytest.mark.gpu\ndef test_no(): pytest.skip()",
    "tests/training/test_d.py": "import pytest\n@pytest.mark.gpu\ndef test_graphed(): pass",
    "benchmarks/test_cuda_training.py": "def test_balls(): pass",
    "benchmarks/test_cuda.py": """
import os, pathlib, signal, time
def test_fails_first(): raise ValueError("the planted cause")
def test_hangs():
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    pathlib.Path("hanging").touch()
    time.sleep(60)
""",
    "benchmarks/test_cuda_attention.py": """
from tables import Comparison, markdown
def test_contenders_agree(): pass
def test_times(capsys):
    rows = [Comparison("Table", "slow", 1, {}, 1.2, 2), Comparison("Table", "quick", 1, {}, 3, 2)]
    with capsys.disabled():
        print(*markdown(rows), sep="\\n")
""",
}


@pytest.mark.skipif(sys.platform != "linux", reason="the script needs Linux")
def test_no_failure_hides_another_stage(tmp_path, monkeypatch, pytestconfig):
    monkeypatch.syspath_prepend(pytestconfig.rootpath / ".ci/gpu")
    check = importlib.import_module("check")
    monkeypatch.chdir(tmp_path)
    for name, text in PROJECT.items():
        Path(name).parent.mkdir(parents=True, exist_ok=True)
        Path(name).write_text(text)
    # No compute-sanitizer is on this path.
    Path("env").symlink_to(shutil.which("env"))
    variables = {
        "PATH": str(tmp_path),
        "PYTHONPATH": str(pytestconfig.rootpath / "benchmarks"),
        "PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1",
        "PYTEST_ADDOPTS": "-p xdist.plugin",
    }
    for name, value in variables.items():
        monkeypatch.setenv(name, value)
    monkeypatch.setattr(os, "sched_getaffinity", lambda _: {0})
    # Once the test hangs, the clock stands at that stage's deadline.
    started = time.monotonic()
    late = started + check.MATCHERS_TIMED
    monkeypatch.setattr("stages.monotonic", lambda: late if Path("hanging").exists() else started)

    assert not check.check(Path("report.md"), rehearse=False, started=started)

    report = Path("report.md").read_text("utf-8")
    table = report.split("\n\n")[1].splitlines()[2:]
    assert [[cell.strip() for cell in row.split("|")[1:4]] for row in table] == [
        ["build", "FAILED: exit status 1", ""],
        ["build-without-cuda", "passed", ""],
        ["occrl-check", "passed", ""],
        ["matchers", "FAILED: exit status 1", "1 failed, 1 passed"],
        ["attention", "FAILED: no test ran", "1 skipped"],
        ["attention-peers", "passed", "1 passed"],
        ["training", "passed", "1 passed"],
        ["memcheck", "FAILED: exit status 127", ""],
        ["racecheck", "FAILED: exit status 127", ""],
        ["matcher-times", "FAILED: out of time", "1 failed, 1 unfinished"],
        ["training-times", "passed", "1 passed"],
        ["attention-times", "passed; 1 of its targets **missed**", "1 passed"],
    ]
    for text in (
        "nvcc is broken",
        "from the build",
        "- matchers: `tests/matching/test_a.py::test_wrong` failed",
        "- matcher-times: `benchmarks/test_cuda.py::test_fails_first` failed",
        "- matcher-times: `benchmarks/test_cuda.py::test_hangs` unfinished",
        "ValueError: the planted cause",
        "- attention-times: Table: slow: 1.20×, for a target of 2×",
    ):
        assert text in report
    assert "ehearsal" not in report
