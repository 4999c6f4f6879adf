"""The one training loop. It knows no method: each hands it networks, a step and a validation."""

import time
from collections import defaultdict
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from lightning_fabric import Fabric

from occrl.training._config import TrainConfig
from occrl.training._memory import kept_memory
from occrl.training._method import Method
from occrl.training._monitor import History, Monitor, monitor, save_history
from occrl.training._processes import on_first_process, share_weights
from occrl.training._run import RunFolder
from occrl.training._signals import deferred_signals
from occrl.training._stepper import Record, Stepper


class TrainingDivergedError(FloatingPointError):
    """A loss or a gradient was not finite. The last checkpoint is untouched."""


class TrainingInterrupted(KeyboardInterrupt):
    """The run was told to stop, or lost its terminal, and was saved. `signal` says how."""

    def __init__(self, message: str, signal: int) -> None:
        super().__init__(message)
        self.signal = signal


class TrainingWarning(UserWarning):
    """A run has finished, but its scores show that it did not learn what it should have."""


@dataclass(frozen=True)
class Outcome:
    """The log of a finished run, and the seconds that it trained for, over all attempts."""

    history: History
    seconds: float


def fit(fabric: Fabric, method: Method, config: TrainConfig, run: RunFolder, seed: int) -> Outcome:
    """Train to `config.steps`, from the run's checkpoint if it has one."""
    loop = _Loop(fabric, method, config, run, seed)
    if not fabric.is_global_zero:
        return loop.train(None)
    with monitor(run, loop.step, config.steps) as watcher:
        return loop.train(watcher)


class _Loop:
    def __init__(
        self, fabric: Fabric, method: Method, config: TrainConfig, run: RunFolder, seed: int
    ) -> None:
        self.fabric, self.method, self.config, self.run = fabric, method, config, run
        method.module.to(fabric.device).train()
        self.step, self.seconds = 0, 0.0
        self.history: History = []
        self.losses: defaultdict[str, list[float]] = defaultdict(list)
        self.unread: list[Record] = []
        optimizers = None
        if on_first_process(fabric, run.checkpoint.exists):
            state = on_first_process(fabric, run.load_checkpoint)
            self._restore(state)
            optimizers = state["optimizers"]
        share_weights(fabric, method.module)
        self.stepper = Stepper(fabric, method, config, seed, optimizers)

    def train(self, watcher: Monitor | None) -> Outcome:
        config = self.config
        if self.step >= config.steps:
            # An attempt that was killed may have saved its last checkpoint, but not the log.
            on_first_process(self.fabric, lambda: save_history(self.run, self.history))
        intervals = config.log_every, config.validate_every, config.checkpoint_every
        with kept_memory(), deferred_signals() as received:
            while self.step < config.steps:
                start = time.perf_counter()
                self.unread.append(self.stepper.take(self.step))
                self.step += 1
                if any(map(self._due, intervals)):
                    self._read()
                if watcher:
                    self._observe(watcher)
                self.seconds += time.perf_counter() - start
                stop = self._agree_on_signal(received)
                if stop or self._due(config.checkpoint_every):
                    self._read()
                    on_first_process(self.fabric, self._save)
                if stop:
                    raise TrainingInterrupted(
                        f"saved at step {self.step}; continue with {self.run.resume_command}",
                        stop,
                    )
        # Batch normalisation's statistics are each process's own until now.
        share_weights(self.fabric, self.method.module)
        return Outcome(self.history, self.seconds)

    def _read(self) -> None:
        """Wait for the steps in hand, refuse the first that was not finite, and keep the losses."""
        if not self.unread:
            return
        values = iter(torch.cat([each.values for each in self.unread]).tolist())
        for step, record in enumerate(self.unread, self.step - len(self.unread) + 1):
            losses = {name: next(values) for name in record.losses}
            for name in record.updates:
                if not next(values):
                    raise self._diverged(f"the {name} loss or its gradient", step)
            if self.fabric.is_global_zero:
                for name, loss in losses.items():
                    self.losses[name].append(loss)
        self.unread.clear()

    @staticmethod
    def _diverged(what: str, step: int) -> TrainingDivergedError:
        return TrainingDivergedError(
            f"{what} is not finite at step {step}; try a lower train.learning_rate"
        )

    def _observe(self, watcher: Monitor) -> None:
        watcher.advance()
        row: dict[str, float] = {}
        if self._due(self.config.log_every):
            row |= {f"loss/{name}": float(np.mean(each)) for name, each in self.losses.items()}
            self.losses.clear()
        if self._due(self.config.validate_every):
            self.method.module.eval()
            row |= {f"validation/{name}": each for name, each in self.method.validate().items()}
            self.method.module.train()
        if row:
            self.history.append({"step": self.step, **row})
            watcher.record(self.step, row)

    def _due(self, interval: int) -> bool:
        return interval > 0 and (self.step % interval == 0 or self.step == self.config.steps)

    def _agree_on_signal(self, received: list[int]) -> int:
        """Return a signal that any process has had, or 0, so that all stop at the same step."""
        number = received[0] if received else 0
        if self.fabric.world_size == 1:
            return number
        local = torch.tensor(number, device=self.fabric.device)
        return int(self.fabric.strategy.all_reduce(local, reduce_op="max"))

    def _save(self) -> None:
        if not all(each.isfinite().all() for each in self.method.module.state_dict().values()):
            raise self._diverged("a weight", self.step)
        self.run.save_checkpoint(
            {
                "step": self.step,
                "seconds": self.seconds,
                "history": self.history,
                "losses": dict(self.losses),
                "module": self.method.module.state_dict(),
                "optimizers": self.stepper.optimizer_states(),
            }
        )
        save_history(self.run, self.history)

    def _restore(self, state: Mapping[str, Any]) -> None:
        self.step, self.seconds, self.history = state["step"], state["seconds"], state["history"]
        self.losses.update(state["losses"])
        self.run.restore(self.method.module, state["module"])
