"""Runs the manual: the code blocks of each page, in order, in one folder and one namespace."""

import re
import shlex
import subprocess
import sys
from pathlib import Path

import av
import pytest
import trimesh
from PIL import Image
from refresh import GENERATED, PAGES, refreshed
from typer.testing import CliRunner

from occrl.cli import app
from occrl.config import parse_assignment, settings_of
from occrl.data import read_tracks
from occrl.data.pairs._table import PairTable
from occrl.runs import PRESETS, resolve

ROOT = Path(__file__).parents[1]
OTHERS = [ROOT / "CHANGELOG.md", ROOT / "CONTRIBUTING.md", *ROOT.glob("csrc/**/README.md")]
BRIEF = {
    "train.steps": 2,
    "train.batch_size": 2,
    "train.validate_every": 0,
    "eval.scenes": 8,
    "eval.pairs": 16,
    "eval.images": 8,
    "eval.classifier_steps": 1,
}


def blocks(page):
    """Each is padded to its line in the page, for tracebacks."""
    text = page.read_text(encoding="utf-8")
    found = re.finditer(r"^```(\w*)\n(.*?)^```", text, re.MULTILINE | re.DOTALL)
    return [(each[1], "\n" * text.count("\n", 0, each.start(2)) + each[2]) for each in found]


def write_flies():
    with av.open("flies.mp4", "w") as video, Path("tracks.csv").open("w") as table:
        stream = video.add_stream("mpeg4", rate=25, width=32, height=32)
        print("frame,id,x,y", file=table)
        for frame in range(16):
            image = Image.new("RGB", (32, 32))
            image.paste("white", (frame, frame, frame + 5, frame + 5))
            video.mux(stream.encode(av.VideoFrame.from_image(image)))
            print(frame, 0, frame, frame, sep=",", file=table)
        video.mux(stream.encode())


def run_command(words):
    if "train" in words:
        known = settings_of(PRESETS[words[words.index("train") + 1]])
        words += [f"--set={key}={value}" for key, value in BRIEF.items() if key in known]
        words += ["--set=data.generated=8"] * bool(
            known.get("data.generated") and "--data" not in words
        )
    words += ["--quick"] * ("reproduce" in words)
    if "render" in words:
        Path("meshes").mkdir()
        for length in range(1, 7):
            trimesh.creation.box([length, 1, 2]).export(f"meshes/{length}.obj")
    if "flies.mp4" in words and "train" in words:
        write_flies()
    if words[0] == "occrl":
        result = CliRunner().invoke(app, words[1:], catch_exceptions=False)
        assert result.exit_code == 0, result.output
    elif words[0] == "torchrun":
        subprocess.run([sys.executable, "-m", "torch.distributed.run", *words[1:]], check=True)
    elif words[0] == "pip":
        # .ci/check-install runs these.
        assert (ROOT / words[-1] / "pyproject.toml").exists()
    else:
        # .ci/run makes the README's targets. The others time things, or need a GPU.
        assert words[0] == "make"
        subprocess.run([*words, "--dry-run"], cwd=ROOT, check=True, capture_output=True)


@pytest.mark.parametrize("page", [p for p in PAGES if blocks(p)], ids=lambda p: p.name)
def test_examples_run(page, tmp_path, monkeypatch, own_presets):
    monkeypatch.chdir(tmp_path)
    names = {"__name__": "example"}
    for language, block in blocks(page):
        if "import jax" in block:
            # JAX's threads would make every later fork in this process warn.
            subprocess.run([sys.executable, "-c", block], check=True)
        elif language == "diff":
            added = "\n".join(re.findall(r"^\+(.*)", block, re.MULTILINE))
            exec(added, names)
        elif language == "python":
            exec(compile(block, str(page), "exec"), names)
        elif language == "sh":
            for line in filter(None, block.splitlines()):
                run_command(shlex.split(line, comments=True))
        else:
            (path := tmp_path / f"example.{language}").write_text(block.lstrip())
            if language == "csv" and not block.lstrip().startswith("before"):
                assert len(read_tracks(path).frames)
            else:
                {"toml": resolve, "csv": PairTable}[language](path)


@pytest.mark.parametrize("page", PAGES, ids=lambda p: p.name)
def test_tables_of_figures_follow_from_their_records(page):
    text = page.read_text("utf-8")
    assert text == refreshed(text), "run `make tables`"
    # The table of choices, which is headed Setting, has its own test.
    written = re.sub(r"(?m)^\| Setting \| MNIST(.+\n)+", "", GENERATED.sub("", text))
    assert not re.findall(r"\| \**(?:[\d,]+\.\d+[×%]?|[\d,]+[×%])\** (?=[|(/])", written)


def test_the_table_of_choices_has_the_presets_values():
    text = (ROOT / "docs/factors.md").read_text("utf-8")
    table = text.partition("| Setting | MNIST")[2].partition("\n\n")[0]
    rows = [[cell.strip(" `") for cell in line.split("|")[1:6]] for line in table.splitlines()[2:]]
    assert len(rows) > 10
    for key, *cells in rows:
        for name, cell in zip(("mnist", "sprites", "cars", "chairs"), cells, strict=True):
            shown = parse_assignment(f"{key}={cell.replace(',', '')}")[1]
            assert shown == settings_of(PRESETS[f"{name}-plain"])[key], (name, key)


def test_every_setting_is_listed():
    text = (ROOT / "docs/configuration.md").read_text("utf-8")
    assert not {k for each in PRESETS.values() for k in settings_of(each) if f"`{k}`" not in text}


@pytest.mark.parametrize("page", PAGES + OTHERS, ids=lambda p: str(p.relative_to(ROOT)))
def test_links_lead_somewhere(page):
    for name, anchor in re.findall(
        r"\]\((?!https?:)([^)#\s]*)#?([^)\s]*)\)", page.read_text("utf-8")
    ):
        target = page.parent / name if name else page
        assert target.exists()
        # `make docs` checks the anchors of the API reference.
        if anchor and target.parent.name != "reference":
            headings = re.findall(r"^#+ (.*)", target.read_text("utf-8"), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", h).lower().replace(" ", "-") for h in headings]
