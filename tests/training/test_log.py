"""What the loop calls, in which mode, and what it writes down."""

import pytest
import torch
from torch import nn

from occrl.training import Batch, RunFolder, TrainConfig, fit, launch


class Counter:
    """Its loss at each step is the square of the step's index."""

    def __init__(self):
        self.module, self.calls = nn.Linear(1, 1).eval(), []
        self.module.register_buffer("taken", torch.tensor(0))

    def optimizers(self):
        return {"model": torch.optim.SGD(self.module.parameters(), 0.1)}

    def draw(self, index, rng):
        return Batch({"index": torch.tensor(index)})

    def step(self, batch, update):
        index = batch.tensors["index"]
        self.calls.append((index.item(), self.module.training))
        self.module.taken += 1
        update("model", self.module.bias.sum())
        return {"square": index.square()} | ({"odd": index} if index % 2 else {})

    def validate(self):
        self.calls.append(("validate", self.module.training))
        return {"calls": len(self.calls)}


def count(run, **settings):
    method, config = Counter(), TrainConfig(accelerator="cpu", **settings)
    return method, fit(launch(config), method, config, run, 0)


def test_steps_are_in_training_mode_and_validation_is_not(tmp_path):
    method, outcome = count(RunFolder(tmp_path), steps=3, validate_every=2)
    scoring = ("validate", False)
    assert method.calls == [(0, True), (1, True), scoring, (2, True), scoring]
    assert [(row["step"], row["validation/calls"]) for row in outcome.history] == [(2, 3), (3, 5)]


def test_a_row_averages_a_loss_over_the_steps_that_had_it_since_the_last_row(tmp_path):
    _, outcome = count(RunFolder(tmp_path), steps=9, log_every=4, validate_every=0)
    assert outcome.history == [
        {"step": 4, "loss/square": (0 + 1 + 4 + 9) / 4, "loss/odd": (1 + 3) / 2},
        {"step": 8, "loss/square": (16 + 25 + 36 + 49) / 4, "loss/odd": (5 + 7) / 2},
        {"step": 9, "loss/square": 64},
    ]


def test_checkpoints_come_at_their_interval_and_at_the_end(tmp_path):
    run, saved = RunFolder(tmp_path), []
    run.save_checkpoint = saved.append
    count(run, steps=7, checkpoint_every=3)
    assert [state["step"] for state in saved] == [3, 6, 7]


@pytest.mark.parametrize("steps", [2, 4])
def test_a_resumed_run_takes_the_steps_left_and_keeps_its_buffers_and_seconds(tmp_path, steps):
    run = RunFolder(tmp_path)
    count(run, steps=2)
    run.save_checkpoint(run.load_checkpoint() | {"seconds": 1e6})
    method, outcome = count(run, steps=steps, validate_every=0)
    assert method.calls == [(index, True) for index in range(2, steps)]
    assert method.module.taken == steps
    assert outcome.seconds >= 1e6
    assert run.load_checkpoint()["seconds"] == outcome.seconds
