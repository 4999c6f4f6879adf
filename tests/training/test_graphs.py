"""Graphed training, on a GPU and on the stand-in, which refuses all that a step may not do."""

import shutil
import signal
import weakref
from pathlib import Path

import numpy as np
import pytest
import torch
from torch import nn

from occrl import runs
from occrl.config import override
from occrl.training import (
    Batch,
    RunFolder,
    TrainingDivergedError,
    TrainingInterrupted,
    _graphs,
    _stepper,
    fit,
    launch,
)
from occrl.training._graphs import WARM_UP_STEPS

OLD_RUNS = Path(__file__).parents[1] / "runs/format-1"
TRAIN = {"steps": 6, "batch_size": 2, "warmup_steps": 4, "validate_every": 0, "log_every": 5}
SCENE = {"scene": {"image_size": 16, "objects": 2}}
SMALL = SCENE | {"model": {"width": 16, "iterations": 2}}
COUNTERPARTS = {"counterparts": 2, "counterparts_every": 2, "leak_penalty": 0.1}
STACKED = {
    "model.discriminator": "stacked",
    "loss.discriminator_noise": 0.3,
    "loss.mismatched_weight": 1,
}
# The preset, its overrides, and the number of variants that are taken often enough for a graph.
CASES = {
    "balls": ("balls", SMALL | {"loss.latent_start": 5, "train.steps": 10}, 2),
    "bf16": ("balls", SMALL | {"loss.matcher": "hungarian", "train.precision": "bf16-mixed"}, 1),
    "shapes": (
        "shapes",
        SMALL
        | {
            "scene.distractors": "angle",
            "scene.background": "texture",
            "model.fit_background": True,
        },
        1,
    ),
    "minimum": ("balls", SMALL | {"scene.moved": 1, "loss.matcher": "minimum"}, 1),
    "plain": ("balls-plain", SMALL | {"loss.latent_start": 0}, 1),
    "paper": ("balls-paper", SMALL | {"loss.latent_start": 0}, 1),
    "pairs": ("pairs", {"data.path": str(OLD_RUNS / "pairs.npz"), "model.iterations": 2}, 1),
    "fitted": ("pairs-slots", {"data.path": str(OLD_RUNS / "pairs.npz")}, 1),
    "convnet": ("convnet", SCENE | {"model.width": 2, "train.batch_size": 4}, 1),
    "counterparts": (
        "digits",
        {"loss": COUNTERPARTS | {"adversarial_every": 2}, "train.steps": 16},
        2,
    ),
    "stacked": ("digits", STACKED | {"model.normalization": "batch"}, 1),
    "siamese": (
        "digits",
        {"model": {"discriminator": "siamese", "networks": "modulated", "softmax_sum": 1}},
        1,
    ),
    "labels": ("digits-mathieu", {"model.normalization": "instance"}, 1),
}


def build(case, accelerator, **overrides):
    preset, settings, _ = CASES[case]
    config = override(runs.PRESETS[preset], {"train": TRAIN | {"accelerator": accelerator}})
    config = override(override(config, settings), overrides)
    return runs.build(preset, config)


def eager(method):
    method.eager_reason = lambda device: "the test says so"
    return method


def train(method, folder):
    config = method.config.train
    return fit(launch(config), method, config, RunFolder(folder), seed=0).history


def weights(method):
    return torch.cat([each.detach().cpu().flatten() for each in method.module.parameters()])


def assert_alike(gpu, found, expected, start, share=0.1):
    """A GPU adds in no fixed order, and Adam magnifies the rounding of a gradient near zero."""
    share = 0 if gpu.accelerator == "cpu" else share
    assert (weights(found) - weights(expected)).norm() <= share * (weights(expected) - start).norm()
    assert not torch.equal(weights(expected), start)


def stop_after(method, steps):
    draw = method.draw

    def interrupted(index, rng):
        if index == steps - 1:
            signal.raise_signal(signal.SIGINT)
        return draw(index, rng)

    method.draw = interrupted
    return method


@pytest.mark.parametrize("case", CASES)
def test_graphed_training_is_eager_training(gpu, case, tmp_path, caplog):
    graphed, plain = build(case, gpu.accelerator), eager(build(case, gpu.accelerator))
    start = weights(plain)
    history = train(graphed, tmp_path / "graphed")
    assert "Note" not in caplog.text
    assert len(gpu.graphs) == CASES[case][2]
    assert all(each.replays >= 2 for each in gpu.graphs)
    expected = train(plain, tmp_path / "plain")
    assert len(gpu.graphs) == CASES[case][2]
    assert_alike(gpu, graphed, plain, start)
    tolerance = 0 if gpu.accelerator == "cpu" else 0.05
    assert history == [pytest.approx(row, rel=tolerance, abs=0) for row in expected]


@pytest.mark.parametrize("case", CASES)
def test_each_variant_has_fixed_shapes_and_images_travel_as_bytes(case):
    method, layouts = build(case, "cpu"), {}
    for index in range(12):
        tensors, variant = method.draw(index, np.random.default_rng(index))
        layout = {name: (each.shape, each.stride(), each.dtype) for name, each in tensors.items()}
        assert layouts.setdefault(variant, layout) == layout
        floats = "backgrounds", "pixel_noise"
        images = [each for name, each in tensors.items() if each.ndim > 3 and name not in floats]
        assert all(each.dtype == torch.uint8 for each in images)


def test_graphs_share_their_memory_and_hold_none_during_an_eager_step(monkeypatch, gpu):
    if gpu.accelerator != "cpu":
        pytest.skip("it watches the stand-in's graphs")
    alive, beside_eager = weakref.WeakSet(), []
    capture = _graphs.GpuSteps._capture

    def watched(self, inputs):
        captured = capture(self, inputs)
        alive.add(gpu.graphs.pop())
        return captured

    def step(batch):
        if not torch._C._len_torch_dispatch_stack():
            beside_eager.append(len(alive))
        return batch.tensors["x"] + batch.variant

    monkeypatch.setattr(_graphs.GpuSteps, "_capture", watched)
    steps = _graphs.GpuSteps(step, [], torch.device("cpu"), capture=True)
    for index, variant in enumerate([0] * 5 + [1, 0] * 5):
        assert steps(Batch({"x": torch.tensor([index])}, variant)) == index + variant
    assert beside_eager == [0] * 2 * WARM_UP_STEPS
    assert len(alive) == 2
    assert len({each.pool() for each in alive}) == 1


def test_a_stride_that_does_not_divide_the_image_has_a_graph_for_each_grid(gpu, tmp_path):
    settings = {"loss": {"pixel_stride": 3, "latent_start": 0}, "train": {"steps": 14}}
    graphed, plain = (build("balls", gpu.accelerator, **settings) for _ in range(2))
    start = weights(plain)
    train(graphed, tmp_path / "graphed")
    train(eager(plain), tmp_path / "plain")
    assert len(gpu.graphs) > 1
    assert_alike(gpu, graphed, plain, start)


@pytest.mark.parametrize(("case", "stop"), [("bf16", 5), ("counterparts", 15)])
def test_a_graphed_run_resumes_with_graphs_and_on_the_cpu(gpu, case, stop, tmp_path, monkeypatch):
    def make(accelerator=gpu.accelerator):
        return build(case, accelerator, train={"steps": 2 * stop, "precision": "32-true"})

    whole, resumed, on_cpu = make(), make(), make("cpu")
    start = weights(whole)
    train(whole, tmp_path / "whole")
    with pytest.raises(TrainingInterrupted):
        train(stop_after(make(), stop), tmp_path / "parts")
    for state in RunFolder(tmp_path / "parts").load_checkpoint()["optimizers"].values():
        for group in state["param_groups"]:
            assert (type(group["lr"]), group["capturable"]) == (float, False)
    shutil.copytree(tmp_path / "parts", tmp_path / "copy")
    gpu.graphs.clear()
    train(resumed, tmp_path / "parts")
    assert any(each.replays for each in gpu.graphs)
    assert_alike(gpu, resumed, whole, start)

    monkeypatch.setattr(_stepper, "_is_gpu", lambda device: False)
    train(on_cpu, tmp_path / "copy")
    # The CPU rounds otherwise, and may then match other counterparts.
    assert_alike(gpu, on_cpu, whole, start, share=0.5)


def test_a_run_from_the_cpu_resumes_with_graphs(gpu, tmp_path, monkeypatch):
    with monkeypatch.context() as patches:
        patches.setattr(_stepper, "_is_gpu", lambda device: False)
        with pytest.raises(TrainingInterrupted):
            train(stop_after(build("stacked", "cpu"), 1), tmp_path / "graphed")
    shutil.copytree(tmp_path / "graphed", tmp_path / "plain")
    graphed, plain = build("stacked", gpu.accelerator), eager(build("stacked", gpu.accelerator))
    start = weights(plain)
    train(graphed, tmp_path / "graphed")
    train(plain, tmp_path / "plain")
    assert [each.replays for each in gpu.graphs] == [TRAIN["steps"] - 1 - WARM_UP_STEPS]
    assert_alike(gpu, graphed, plain, start)


def test_a_replay_that_diverges_names_its_step_and_is_not_saved(gpu, tmp_path):
    method = build("stacked", gpu.accelerator, train={"steps": 12, "checkpoint_every": 5})
    draw = method.draw

    def spoiled(index, rng):
        batch = draw(index, rng)
        if index == 6:
            batch.tensors["noise"].fill_(torch.nan)
        return batch

    method.draw = spoiled
    with pytest.raises(TrainingDivergedError, match=r"discriminator loss .* at step 7;"):
        train(method, tmp_path)
    assert any(each.replays for each in gpu.graphs)
    state = RunFolder(tmp_path).load_checkpoint()
    assert state["step"] == 5
    assert all(each.isfinite().all() for each in state["module"].values())


@pytest.mark.parametrize(
    "offence",
    [
        lambda loss: loss.item(),
        lambda loss: bool(loss),
        lambda loss: loss.detach().cpu().numpy(),
        lambda loss: loss.new_tensor([1, 2]),
        lambda loss: loss[None][loss[None] > 0],
    ],
    ids=["item", "bool", "numpy", "host data", "mask"],
)
def test_a_failed_capture_is_told_once_and_the_run_goes_on(gpu, offence, tmp_path, caplog):
    method, plain = build("stacked", gpu.accelerator), eager(build("stacked", gpu.accelerator))
    start, step = weights(plain), method.step

    def offending(batch, update):
        losses = step(batch, update)
        offence(losses["swap"])
        return losses

    method.step = offending
    train(method, tmp_path / "failed")
    assert caplog.text.count("the capture failed") == 1
    assert not any(each.replays for each in gpu.graphs)
    train(plain, tmp_path / "plain")
    assert_alike(gpu, method, plain, start)


def test_what_cannot_be_captured_is_told_once_and_not_tried(gpu, tmp_path, caplog):
    class Mine(nn.Module):
        pass

    own = build("stacked", gpu.accelerator)
    own.module["mine"] = Mine()
    many = build("minimum", gpu.accelerator, model={"slots": 11}, loss={"matcher": "exact"})
    for cause, method in {"Mine is a module of your own": own, "over 10 slots": many}.items():
        train(method, tmp_path / cause)
        assert caplog.text.count(cause) == 1
    assert not gpu.graphs
