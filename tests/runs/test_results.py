"""What `encode` may replace, and what it says when it cannot write."""

import errno
import io
import os
import stat
from pathlib import Path

import pytest
from typer.testing import CliRunner

from occrl.cli import app
from occrl.io import replacing

FIXTURES = Path(__file__).with_name("format-1")


def encode(out, *options, images=FIXTURES / "pairs.npz", run="pairs"):
    line = "encode", FIXTURES / run, images, "--out", out, *options
    return CliRunner().invoke(app, list(map(str, line)), catch_exceptions=False)


@pytest.mark.parametrize("name", ["b.csv", "b.txt", "b.npz"])
def test_only_an_unchanged_result_is_replaced_without_force(name, tmp_path):
    out = tmp_path / name
    out.write_text("1,1,5,5,9,9,1,-1,-1,-1\n")
    out.chmod(0o600)
    assert "--force" in encode(out).stderr
    assert out.read_text() == "1,1,5,5,9,9,1,-1,-1,-1\n"
    assert encode(out, "--force").exit_code == encode(out, "--seed=1").exit_code == 0
    assert stat.S_IMODE(out.stat().st_mode) == 0o600
    out.write_bytes(corrected := out.read_bytes() + b"\n1")
    assert encode(out).exit_code == 1
    assert out.read_bytes() == corrected


def test_a_link_stays_a_link(tmp_path):
    (tmp_path / "link.csv").symlink_to("real.csv")
    assert encode(tmp_path / "link.csv").exit_code == 0
    assert (tmp_path / "link.csv").is_symlink()
    assert (tmp_path / "real.csv").read_text().startswith("image,slot")


def test_of_two_writers_one_leaves_its_whole_result(tmp_path):
    with replacing(tmp_path / "a") as first:
        first.write(b"1" * 10**5)
        with replacing(tmp_path / "a") as second:
            second.write(b"2" * 10**6)
        first.write(b"1")
    assert [each.read_bytes() for each in tmp_path.iterdir()] == [b"1" * (10**5 + 1)]


def test_a_failure_names_its_cause(tmp_path, monkeypatch):
    name = "o.npz"
    assert "gone.mp4 does not exist" in encode(tmp_path / name, images="gone.mp4").stderr

    def full(*_, **__):
        raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

    monkeypatch.setattr(os, "fsync", full)
    assert f"No space left on device: '{tmp_path / name}'" in encode(tmp_path / name).stderr
    monkeypatch.setattr("tempfile.TemporaryFile", lambda **_: io.FileIO("/dev/full", "r+"))
    assert (
        "(No space left on device); name a larger folder in TMPDIR"
        in encode(tmp_path / name).stderr
    )
    assert not list(tmp_path.iterdir())


def test_a_model_with_no_boxes_cannot_write_motchallenges_format(tmp_path):
    assert "finds no boxes" in encode(tmp_path / "a.txt", run="groups").stderr
