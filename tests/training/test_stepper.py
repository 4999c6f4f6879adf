"""How far a step moves the weights, and in which direction."""

import pytest
import torch
from torch import nn

from occrl.training import Batch, Stream, TrainConfig, launch, seeded_weights, stream
from occrl.training._stepper import Stepper

FLAT = {"warmup_steps": 0, "decay_fraction": 0, "clip_norm": 0, "accelerator": "cpu"}
SLOPES = {"steep": torch.tensor([3.0, -4.0]), "gentle": torch.tensor([0.3, 0.4])}
RATES = {"steep": 0.5, "gentle": 2.0}


class Hillside:
    """Two players go down one plane by plain descent, so each move shows a gradient and a rate."""

    def __init__(self):
        # Each coordinate is a tensor of its own, so a norm must be taken over several.
        self.parts = {name: [torch.zeros(1, requires_grad=True) for _ in "xy"] for name in SLOPES}
        self.draws = []

    def optimizers(self):
        return {name: torch.optim.SGD(self.parts[name], RATES[name]) for name in SLOPES}

    def place(self, name):
        return torch.cat(self.parts[name])

    def height(self):
        return 100 + sum(self.place(name) @ slope for name, slope in SLOPES.items())

    def draw(self, index, rng):
        self.draws.append((index, rng.random()))
        return Batch({})

    def step(self, batch, update):
        heights = {}
        for name in SLOPES:
            heights[name] = self.height()
            update(name, heights[name])
        return heights


def stepper(method, seed=0, saved=None, **settings):
    config = TrainConfig(**FLAT | settings)
    return Stepper(launch(config), method, config, seed, saved)


def moves(count, **settings):
    """Return each player's moves, `[count, 2]`."""
    method = Hillside()
    steps, places = stepper(method, **settings), [torch.zeros(2, 2)]
    for index in range(count):
        steps.take(index)
        places.append(torch.stack([method.place(name).detach() for name in SLOPES]))
    return dict(zip(SLOPES, torch.stack(places).diff(dim=0).unbind(1), strict=True))


def test_each_player_goes_down_its_own_fresh_gradient_at_its_own_rate():
    for name, moved in moves(3).items():
        torch.testing.assert_close(moved, (-RATES[name] * SLOPES[name]).expand(3, 2))


@pytest.mark.parametrize(
    ("limit", "lengths"), [(0.1, [0.1, 0.1]), (2, [2, 0.5]), (9, [5, 0.5]), (0, [5, 0.5])]
)
def test_clipping_shortens_each_long_gradient_to_the_limit_and_keeps_its_direction(limit, lengths):
    for (name, moved), length in zip(moves(2, clip_norm=limit).items(), lengths, strict=True):
        direction = SLOPES[name] / SLOPES[name].norm()
        torch.testing.assert_close(moved, (-RATES[name] * length * direction).expand(2, 2))


def test_every_optimiser_follows_the_schedule():
    shares = torch.tensor([1 / 3, 2 / 3, 1, 1, 1, 1, 1, 3 / 4, 2 / 4, 1 / 4])
    for name, moved in moves(10, steps=10, warmup_steps=3, decay_fraction=0.4).items():
        torch.testing.assert_close(moved, -RATES[name] * shares.outer(SLOPES[name]))


def test_optimisers_saved_during_the_warm_up_still_reach_their_peak_rates():
    first, method = stepper(Hillside(), warmup_steps=4), Hillside()
    first.take(0)
    stepper(method, saved=first.optimizer_states(), warmup_steps=4).take(3)
    for name, slope in SLOPES.items():
        torch.testing.assert_close(method.place(name), -RATES[name] * slope)


def test_the_record_has_each_loss_unclipped_and_the_second_player_sees_the_firsts_move():
    record = stepper(Hillside(), clip_norm=1).take(0)
    assert list(record.losses) == list(record.updates) == ["steep", "gentle"]
    assert record.values.tolist() == pytest.approx([100, 100 - RATES["steep"] * 5, 1, 1])


def test_each_step_draws_from_its_own_training_stream():
    method = Hillside()
    steps = stepper(method, seed=7)
    for index in (0, 1, 5):
        steps.take(index)
    assert method.draws == [(at, stream(Stream.TRAINING, 7, at).random()) for at in (0, 1, 5)]


class Thrice:
    """It runs one layer in the draw, before an update and after it."""

    def __init__(self):
        with seeded_weights(0):
            self.module = nn.Linear(1, 1, bias=False)

    def optimizers(self):
        return {"model": torch.optim.SGD(self.module.parameters(), 0.5)}

    def draw(self, index, rng):
        self.dtypes = [self.module(torch.ones(1, 1)).dtype]
        return Batch({"one": torch.ones(1, 1)})

    def step(self, batch, update):
        before = self.module(batch.tensors["one"])
        self.dtypes.append(before.dtype)
        update("model", before.float().sum())
        return {"before": before.sum(), "after": self.module(batch.tensors["one"]).sum()}


@pytest.mark.parametrize(
    ("precision", "dtype"), [("32-true", torch.float32), ("bf16-mixed", torch.bfloat16)]
)
def test_networks_run_at_the_chosen_precision_on_the_newest_weights(precision, dtype):
    method = Thrice()
    before, after, _ = stepper(method, precision=precision).take(0).values.tolist()
    assert (method.dtypes, method.module.weight.dtype) == ([dtype, dtype], torch.float32)
    assert after == pytest.approx(before - 0.5, abs=0.01)
