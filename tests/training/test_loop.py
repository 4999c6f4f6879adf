import errno
import os
import signal

import pytest
import torch
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator
from torch import nn

from occrl.io._atomic import write_atomically
from occrl.training import Batch, TrainConfig, TrainingDivergedError, TrainingInterrupted
from occrl.training._loop import fit
from occrl.training._processes import launch
from occrl.training._random import Stream, seeded_weights, stream
from occrl.training._run import RunFolder
from occrl.training._stepper import rate_factor

CONFIG = TrainConfig(
    steps=12, warmup_steps=2, log_every=4, validate_every=6, checkpoint_every=5, accelerator="cpu"
)


class Game:
    """Two players with an optimiser each. `trouble` may spoil the loss at step 7."""

    def __init__(self, trouble=lambda loss: loss):
        with seeded_weights(0):
            self.module = nn.ModuleDict({"maker": nn.Linear(2, 2), "critic": nn.Linear(2, 1)})
        self.trouble = trouble

    def optimizers(self):
        return {name: torch.optim.Adam(net.parameters(), 0.1) for name, net in self.module.items()}

    def draw(self, index, rng):
        return Batch({"noise": torch.from_numpy(rng.random((8, 2))).float()}, variant=index == 6)

    def step(self, batch, update):
        noise = batch.tensors["noise"]
        for name, sign in (("critic", 1), ("maker", -1)):
            loss = sign * self.module["critic"](self.module["maker"](noise)).tanh().mean()
            update(name, self.trouble(loss) if batch.variant else loss)
        return {"maker": loss}

    def validate(self):
        return {"bias": self.module["critic"].bias.item()}

    def weights(self):
        return nn.utils.parameters_to_vector(self.module.parameters())


def play(game, folder, seed=0):
    return fit(launch(CONFIG), game, CONFIG, RunFolder(folder), seed)


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
def test_a_signal_saves_and_the_resumed_run_is_identical(tmp_path, number):
    whole = Game()
    history = play(whole, tmp_path / "whole").history
    assert [row["step"] for row in history] == [4, 6, 8, 12]

    def interrupt(loss):
        signal.raise_signal(number)
        return loss

    handler = signal.getsignal(number)
    with pytest.raises(TrainingInterrupted, match="saved at step 7") as caught:
        play(Game(interrupt), tmp_path / "broken")
    assert caught.value.signal == number
    assert signal.getsignal(number) is handler
    resumed = Game()
    assert play(resumed, tmp_path / "broken").history == history
    assert torch.equal(resumed.weights(), whole.weights())


def test_both_players_learn_and_the_seed_matters(tmp_path):
    first, second = Game(), Game()
    play(first, tmp_path / "first")
    play(second, tmp_path / "second", seed=1)
    assert (first.weights() != Game().weights()).all()
    assert not torch.equal(first.weights(), second.weights())


@pytest.mark.parametrize("spoil", [lambda loss: loss + torch.inf, lambda loss: (0 * loss).sqrt()])
def test_a_non_finite_loss_or_gradient_stops_the_run_at_its_last_checkpoint(tmp_path, spoil):
    with pytest.raises(TrainingDivergedError, match=r"critic loss .* at step 7"):
        play(Game(spoil), tmp_path)
    state = RunFolder(tmp_path).load_checkpoint()
    assert state["step"] == 5
    assert all(each.isfinite().all() for each in state["module"].values())


def test_a_signal_does_not_save_a_step_that_diverged(tmp_path):
    def spoil(loss):
        signal.raise_signal(signal.SIGTERM)
        return loss + torch.inf

    with pytest.raises(TrainingDivergedError, match="at step 7"):
        play(Game(spoil), tmp_path)
    assert RunFolder(tmp_path).load_checkpoint()["step"] == 5


def test_a_run_with_no_step_left_still_writes_its_log(tmp_path):
    play(Game(), tmp_path)
    log = tmp_path / "logs/history.csv"
    written = log.read_text()
    log.unlink()
    play(Game(), tmp_path)
    assert log.read_text() == written


def test_tensorboard_shows_each_step_once_after_a_crash(tmp_path):
    with pytest.raises(TrainingDivergedError):
        play(Game(lambda loss: loss + torch.inf), tmp_path)
    history = play(Game(), tmp_path).history
    events = EventAccumulator(str(tmp_path / "logs")).Reload().Scalars("validation/bias")
    assert [(each.step, each.value) for each in events] == [
        (row["step"], row["validation/bias"]) for row in history if "validation/bias" in row
    ]


def test_weights_that_overflow_are_not_saved(tmp_path):
    game = Game()
    game.module.register_buffer("statistic", torch.zeros(1))
    game.validate = lambda: {"statistic": game.module.statistic.fill_(torch.inf).item()}
    with pytest.raises(TrainingDivergedError, match="a weight is not finite at step 10"):
        play(game, tmp_path)
    assert RunFolder(tmp_path).load_checkpoint()["step"] == 5


def test_a_failed_write_keeps_the_old_file(tmp_path, monkeypatch):
    def full_disk(_):
        raise OSError(errno.ENOSPC, "No space left on device")

    write_atomically(tmp_path / "state", "old")
    monkeypatch.setattr(os, "fsync", full_disk)
    with pytest.raises(OSError, match=r"No space left.*state"):
        write_atomically(tmp_path / "state", "new")
    assert [each.read_text() for each in tmp_path.iterdir()] == ["old"]


def test_the_rate_rises_holds_and_falls():
    factors = [rate_factor(TrainConfig(steps=8, warmup_steps=2), step) for step in range(8)]
    assert factors == [0.5, 1, 1, 1, 1, 0.75, 0.5, 0.25]


def test_streams_differ_by_purpose_seed_step_and_rank():
    places = [(0, 0, 0), (1, 0, 0), (0, 1, 0), (0, 0, 1)]
    draws = {stream(purpose, *place).random() for purpose in Stream for place in places}
    assert len(draws) == len(Stream) * len(places)
