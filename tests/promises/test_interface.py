"""A program that was written against a release keeps working.

Each JSON file here is what `interface.py` printed with that release installed.
"""

import json
import runpy
from pathlib import Path

import pytest

HERE = Path(__file__).parent
each_release = pytest.mark.parametrize(
    "release", sorted(HERE.glob("*.json")), ids=lambda path: path.stem
)


@pytest.fixture(scope="module")
def today():
    return runpy.run_path(str(HERE / "interface.py"))["describe"]()


def breaks(before, after):
    """Yields the parameters by which a call that fitted `before` might not fit `after`."""
    places = {name: index for index, (name, *_) in enumerate(after)}
    for index, (name, kind, *default) in enumerate(before):
        if name not in places:
            yield name
            continue
        _, new_kind, *new_default = after[places[name]]
        moved = "POSITIONAL" in kind and places[name] != index
        narrowed = new_kind not in (kind, "POSITIONAL_OR_KEYWORD")
        if moved or narrowed or (default and default != new_default):
            yield name
    known = {name for name, *_ in before}
    for name, kind, *default in after:
        if name not in known and not default and "VAR" not in kind:
            yield name


@each_release
def test_names_and_signatures(release, today):
    calls = json.loads(release.read_bytes())["calls"]
    assert not calls.keys() - today["calls"].keys()
    broken = {name: list(breaks(each, today["calls"][name])) for name, each in calls.items()}
    assert not {name: each for name, each in broken.items() if each}


@each_release
def test_results_unpack_as_they_did(release, today):
    tuples = json.loads(release.read_bytes())["tuples"]
    assert {name: today["tuples"][name] for name in tuples} == tuples


@each_release
def test_commands_and_flags(release, today):
    for name, before in json.loads(release.read_bytes())["commands"].items():
        after = today["commands"][name]
        assert [each for each in after if each in before or each[1]] == before, name


A, B = ["a", "POSITIONAL_OR_KEYWORD"], ["b", "POSITIONAL_OR_KEYWORD", "1"]


@pytest.mark.parametrize(
    "after",
    [
        [A],
        [B, A],
        [A, B[:2]],
        [A, [*B[:2], "2"]],
        [A, ["b", "KEYWORD_ONLY", "1"]],
        [A, B, ["c", "KEYWORD_ONLY"]],
    ],
)
def test_a_break_would_be_found(after):
    assert list(breaks([A, B], after))
    assert not list(breaks([A, B], [A, B, ["c", "KEYWORD_ONLY", "0"]]))
