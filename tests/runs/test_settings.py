"""Every setting of every preset either changes the run or is refused."""

import dataclasses
import hashlib
import itertools
import json
from pathlib import Path
from typing import Literal, get_args, get_origin, get_type_hints

import numpy as np
import pytest
import torch
from PIL import Image
from torch.optim.optimizer import register_optimizer_step_post_hook

import occrl
from occrl.config import idle_settings, override, settings_of, to_toml
from occrl.runs import PRESETS, _runs, build
from occrl.runs._settings import require_effect
from occrl.training import RunFolder, fit, launch

FIXTURES = Path(__file__).with_name("format-1")
SMALL = {
    "train.steps": 4,
    "train.batch_size": 3,
    "train.warmup_steps": 2,
    "train.decay_fraction": 0.5,
    "train.log_every": 2,
    "train.validate_every": 0,
    "train.checkpoint_every": 4,
    "scene.image_size": 16,
    "scene.objects": 2,
    "data.image_size": 16,
    "data.test_fraction": 0.2,
    "data.validation_fraction": 0.2,
    "model.width": 4,
    "model.patch_channels": 2,
    "model.decoder_width": 4,
    "model.varying": 3,
    "model.common": 3,
    "model.discriminator_width": 2,
    "loss.latent_start": 1,
    "loss.slot_cue": 0.01,
    "loss.counterparts_every": 1,
    "eval.scenes": 8,
    "eval.validation_scenes": 8,
    "eval.pairs": 8,
    "eval.images": 8,
    "eval.classifier_steps": 1,
}
# For other settings, a switch is flipped, a choice is the next one, and a number is made larger.
OTHER = {
    "train.accelerator": "cuda",
    "train.clip_norm": 1e-6,
    "train.checkpoint_every": 1,
    "train.decay_fraction": 1.0,
    "scene.targets": "x,size",
    "scene.distractors": "angle",
    "scene.gap": 0.3,
    "scene.moved": 1,
    "scene.image_size": 24,
    "data.image_size": 24,
    "data.path": "elsewhere",
    "data.properties": "a,b",
    "data.signature": "0",
    "data.tracks": "tracks.csv",
    "data.frame_column": "t",
    "data.id_column": "who",
    "data.category": "other",
    "data.levels": "0,9000",
    "data.channels": 1,
    "data.kind": "groups",
    "data.test_fraction": 0.4,
    "data.validation_fraction": 0.4,
    "loss.adversarial_every": 2,
    "eval.images": 100,
    "data.hold_out": "groups",
    "model.encoder_revision": "0",
    "model.slots": 5,
    "model.patch": 2,
    "model.smallest_map": 16,
    "loss.slot_cue": 1e4,
    "loss.matcher": "hungarian",
}


@pytest.fixture(scope="module")
def data(tmp_path_factory):
    """A little data of each kind. The user's own has 16 bits."""
    root, rng = tmp_path_factory.mktemp("data"), np.random.default_rng(0)
    frames = rng.integers(4000, size=(2, 40, 4, 4, 3), dtype=np.uint16).repeat(4, 2).repeat(4, 3)
    np.savez(root / "pairs.npz", before=frames[0], after=frames[1], offsets=rng.random((40, 2, 2)))
    np.savez(root / "groups.npz", images=np.concatenate(frames), groups=np.arange(80) % 10)
    np.savez(
        root / "sprites.npz",
        index=rng.integers(4, size=(3, 24, 60, 60)),
        palette=rng.integers(256, size=(4, 4), dtype=np.uint8),
        **dict(zip(("train", "val", "test"), np.arange(24).reshape(3, 8), strict=True)),
    )
    for category, mesh, view in itertools.product(("car", "chair"), range(15), range(4)):
        (folder := root / "views" / category / str(mesh)).mkdir(parents=True, exist_ok=True)
        Image.fromarray(rng.integers(256, size=(16, 16, 3), dtype=np.uint8)).save(
            folder / f"view_{view:03}.png"
        )
    named = {kind: root / f"{kind}.npz" for kind in ("pairs", "groups", "sprites")}
    return named | {"mnist": FIXTURES / "strokes.npz", "views": root / "views", "digits": ""}


def shrunk(preset, data):
    config = PRESETS[preset]
    own = settings_of(config)
    small = SMALL | {"data.path": data[own.get("data.kind", "pairs")]}
    small |= {"model.stages": min(own.get("model.stages", 0), 2)}
    small |= {"model.discriminator_halvings": min(own.get("model.discriminator_halvings", 0), 1)}
    small |= {"loss.counterparts": min(own.get("loss.counterparts", 0), 2)}
    # On maps of one pixel, torch's convolutions in bfloat16 are not finite on a CPU.
    small |= {"scene.image_size": 32} if preset == "convnet" else {}
    idle = idle_settings(config)
    return override(config, {key: small[key] for key in small.keys() & own.keys() - idle.keys()})


def another_value(config, key):
    *sections, name = key.split(".")
    section = getattr(config, sections[0]) if sections else config
    value, kind = getattr(section, name), get_type_hints(type(section))[name]
    if OTHER.get(key, value) != value:
        return OTHER[key]
    if get_origin(kind) is Literal:
        return dict(itertools.pairwise(2 * get_args(kind)))[value]
    if key == "model.encoder":
        return str(FIXTURES)
    return not value if kind is bool else value + 1 if kind is int else 1.5 * value or 0.3


def observations(preset, config, folder):
    """Yield what a run does, the cheapest first. Its configuration is no part of that."""
    method, saves = build(preset, config), []
    yield digest(method.model.module), method.model.property_names
    run = RunFolder(folder)
    run.save_checkpoint = saves.append
    history = fit(launch(config.train), method, config.train, run, config.seed).history
    yield digest(method.model.module), history, len(saves)
    method.module.eval()
    # On so few images, the classifier's verdicts need not change with its number of steps.
    steps = []
    with register_optimizer_step_post_hook(lambda *_: steps.append(None)):
        scores = json.dumps([method.validate(), method.evaluate()])
    yield scores, steps


def digest(module):
    values = (each.flatten().float() for each in module.state_dict().values())
    return hashlib.sha256(torch.cat(list(values)).numpy()).hexdigest()


@pytest.mark.skipif(torch.cuda.is_available(), reason="a GPU's sums differ from run to run")
@pytest.mark.parametrize("preset", list(PRESETS))
def test_each_setting_changes_the_run_or_is_refused(preset, data, tmp_path):
    base = shrunk(preset, data)
    require_effect(preset, base, {})
    usual, idle = list(observations(preset, base, tmp_path)), []
    # Untrained, one start is the best for every image. tests/objects/test_network.py covers it.
    for key in settings_of(base).keys() - {"model.starts"}:
        change = {key: another_value(base, key)}
        change |= {"loss.counterparts_every": 1} if key == "loss.counterparts" else {}
        try:
            require_effect(preset, config := override(base, change), change)
            seen = zip(observations(preset, config, tmp_path), usual, strict=True)
            idle += [key] * all(found == expected for found, expected in seen)
        except (ValueError, FileNotFoundError):
            continue
    assert not idle


@pytest.mark.parametrize("preset", ["balls-paper", "digits", "mnist", "cars", "sprites-paper"])
def test_a_setting_that_is_refused_as_idle_would_change_nothing(preset, data, tmp_path):
    base = shrunk(preset, data)
    keys = idle_settings(base).keys() - {"data.signature", "model.centred_decoder"}
    config = override(base, {key: another_value(base, key) for key in keys})
    assert len(keys) > 3
    assert list(observations(preset, config, tmp_path)) == list(
        observations(preset, base, tmp_path)
    )


def test_a_class_with_no_arguments_is_a_preset():
    for kind in {type(each) for each in PRESETS.values()}:
        assert kind() in PRESETS.values()


def test_an_idle_setting_is_refused_however_it_is_given(tmp_path, monkeypatch):
    monkeypatch.setattr(_runs, "build", lambda *_: 1 / 0)
    config = override(PRESETS["digits"], {"loss.mismatched_weight": 3})
    (tmp_path / "a.toml").write_text(to_toml("digits", config))
    message = "loss.mismatched_weight has no effect unless model.discriminator is stacked"
    for source, changes in (
        ("digits", {"loss.mismatched_weight": 3}),
        (config, {}),
        (tmp_path / "a.toml", {}),
    ):
        with pytest.raises(ValueError, match=message):
            occrl.train(source, overrides=changes)
    # Neither a preset's own value nor one that training recorded is the user's change.
    plain = override(PRESETS["mnist-plain"], {"data.channels": 1, "loss.adversarial_weight": 0})
    with pytest.raises(ZeroDivisionError):
        occrl.train(dataclasses.replace(plain, seed=1))


def test_no_method_inherits_from_another():
    methods = {each.method for each in _runs.BUILDERS.values()}
    assert not any(issubclass(*pair) for pair in itertools.permutations(methods, 2))
