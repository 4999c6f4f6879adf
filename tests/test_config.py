import json
import re
from pathlib import Path

import numpy as np
import pytest

from occrl.config import override, parse_assignment, settings_of, to_toml
from occrl.objects import ObjectsConfig
from occrl.runs._registry import PRESETS, resolve


def test_a_file_round_trips_however_it_was_saved(tmp_path):
    config = override(ObjectsConfig(), {"scene": {"objects": np.int64(4)}, "loss.matcher": "lp"})
    assert (config.scene.objects, config.loss.matcher) == (4, "lp")
    path = tmp_path / "config.toml"
    path.write_text(to_toml("balls", config), encoding="utf-8-sig", newline="\r\n")
    assert resolve(path) == ("balls", config)


@pytest.mark.parametrize(
    ("assignment", "message"),
    [
        ("scene.object=4", "nearest is 'scene.objects'"),
        ("steps=4", "nearest is 'train.steps'"),
        ("model.matcher=lp", "nearest is 'loss.matcher'"),
        ("train.steps=2.5", "train.steps must be a whole number"),
        ("train.steps=true", "train.steps must be a whole number"),
        ("train.steps=-1", "train.steps must be at least 0"),
        ("train.learning_rate=nan", "train.learning_rate must be a finite number"),
        ("scene.identical=1", "scene.identical must be true or false"),
        ("scene.objects=40", "scene.objects must be from 1 to 31"),
        ("loss.matcher=greedy", "one of exact, lp, hungarian"),
        ("model.slots=2", "too few for 3 objects"),
        ("scene.image_size=50", "multiple of model.patch"),
        ("train.steps", "expected KEY=VALUE"),
    ],
)
def test_bad_settings_name_their_cause(assignment, message):
    with pytest.raises(ValueError, match=re.escape(message)):
        override(ObjectsConfig(), dict([parse_assignment(assignment)]))


def test_assignments_are_read_as_people_type_them():
    typed = ["train.steps = 1e3", "scene.identical=True", "loss.matcher='lp'", "scene.radius=.1"]
    config = override(ObjectsConfig(), dict(map(parse_assignment, typed)))
    values = config.train.steps, config.scene.identical, config.loss.matcher, config.scene.radius
    assert values == (1000, True, "lp", 0.1)


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b"", "holds no settings"),
        (b"format = 2", "has format 2"),
        (b"preset = 'bals'", "preset must be one of balls"),
        (b"[train]\nsteps = 1,5", "not valid TOML.*line 2"),
        (b"preset;balls\r\ntrain.learning_rate;0,5", "not valid TOML.*rate = 0.5"),
        (b"My first run\nseed = 1", "not valid TOML.*line 1.*# before a title"),
        (b"data.path = 'pairs.csv'", "unknown key .* no preset named"),
        (b"seed = 1\nSeed = 2", "sets a key twice"),
        pytest.param(b" " * 2_000_000, "over 1 MB", id="huge"),
        ("seed = 1".encode("utf-16"), "save it as UTF-8"),
    ],
)
def test_bad_files_are_named(tmp_path, content, message):
    (tmp_path / "mine.toml").write_bytes(content)
    with pytest.raises(ValueError, match=rf"mine\.toml.*{message}"):
        resolve(tmp_path / "mine.toml")


def test_letter_case_and_blank_lines_do_not_matter(tmp_path):
    (tmp_path / "mine.toml").write_text('# Mine\n\nPRESET = "Balls"\n\n[Loss]\n\nMatcher = "LP"\n')
    assert resolve(tmp_path / "mine.toml")[1] == override(ObjectsConfig(), {"loss.matcher": "lp"})


def test_the_manual_lists_every_key_with_its_default():
    page = (Path(__file__).parents[1] / "docs/configuration.md").read_text(encoding="utf-8")
    every, scenes, pairs, factors = (
        {
            key: json.loads(value)
            for key, value in re.findall(r"^\| `(.+?)` \| (.+?) \|", text, re.M)
        }
        for text in page.split("\n## ")[1:]
    )

    def without(table, *prefixes):
        return {key: value for key, value in table.items() if not key.startswith(prefixes)}

    assert every | scenes == settings_of(PRESETS["balls"])
    assert every | without(scenes, "scene", "eval") | pairs == settings_of(PRESETS["pairs"])
    assert factors == without(settings_of(PRESETS["digits"]), *every)
