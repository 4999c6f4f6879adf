"""The one training loop. It knows no method: each hands it networks, a step and a validation."""

import math
import time
from collections import defaultdict
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any, Protocol

import numpy as np
import torch
from lightning_fabric import Fabric
from torch import Tensor, nn
from torch.optim import Optimizer

from occrl.training._config import TrainConfig
from occrl.training._monitor import History, Monitor, monitor, save_history
from occrl.training._processes import on_first_process, share_weights
from occrl.training._random import Stream, stream
from occrl.training._run import RunFolder
from occrl.training._signals import deferred_signals


class TrainingDivergedError(FloatingPointError):
    """A loss or a gradient was not finite. The last checkpoint is untouched."""


class TrainingInterrupted(KeyboardInterrupt):
    """SIGINT or SIGTERM arrived, and the run was saved. `signal` is the signal's number."""

    def __init__(self, message: str, signal: int) -> None:
        super().__init__(message)
        self.signal = signal


@dataclass(frozen=True)
class Step:
    """What a method gets for one step.

    Attributes:
        index: steps already taken.
        rng: the source of this step's batch and noise, and the only one that a method may use.
        device: where the networks are.
        update: `update(name, loss)` takes one step of the named optimiser down `loss`.
    """

    index: int
    rng: np.random.Generator
    device: torch.device
    update: Callable[[str, Tensor], None]


class Method(Protocol):
    """A way of learning, as the loop sees it."""

    @property
    def module(self) -> nn.Module:
        """Every network that is trained."""

    def optimizers(self) -> Mapping[str, Optimizer]:
        """Build the optimisers, at their peak learning rates."""

    def step(self, step: Step) -> Mapping[str, Tensor]:
        """Draw a batch, call `step.update` for each optimiser, and return the losses to log."""

    def validate(self) -> Mapping[str, float]:
        """Score the networks quickly on held-out data."""


@dataclass(frozen=True)
class Outcome:
    """The log of a finished run, and the seconds that it trained for, over all attempts."""

    history: History
    seconds: float


def rate_factor(config: TrainConfig, step: int) -> float:
    """The share of the peak learning rate at `step`: a ramp up, a plateau and a ramp down."""
    rising = (step + 1) / max(config.warmup_steps, 1)
    falling = (config.steps - step) / max(config.decay_fraction * config.steps, 1)
    return min(rising, 1.0, falling)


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
        self.seed = seed
        method.module.to(fabric.device).train()
        self.optimizers = method.optimizers()
        self.peak_rates = [group["lr"] for group in self._groups()]
        self.step, self.seconds = 0, 0.0
        self.history: History = []
        self.losses: defaultdict[str, list[float]] = defaultdict(list)
        if on_first_process(fabric, run.checkpoint.exists):
            self._restore(on_first_process(fabric, run.load_checkpoint))
        share_weights(fabric, method.module)

    def train(self, watcher: Monitor | None) -> Outcome:
        with deferred_signals() as received:
            while self.step < self.config.steps:
                start = time.perf_counter()
                self._take_step()
                if watcher:
                    self._observe(watcher)
                self.seconds += time.perf_counter() - start
                stop = self._agree_on_signal(received)
                if stop or self._due(self.config.checkpoint_every):
                    on_first_process(self.fabric, self._save)
                if stop:
                    raise TrainingInterrupted(
                        f"saved at step {self.step}; continue with "
                        f"`occrl train {self.run.config} --resume`",
                        stop,
                    )
        # Batch normalisation's statistics are each process's own until now.
        share_weights(self.fabric, self.method.module)
        return Outcome(self.history, self.seconds)

    def _groups(self) -> list[dict[str, Any]]:
        return [group for each in self.optimizers.values() for group in each.param_groups]

    def _take_step(self) -> None:
        factor = rate_factor(self.config, self.step)
        for group, peak in zip(self._groups(), self.peak_rates, strict=True):
            group["lr"] = peak * factor
        rng = stream(Stream.TRAINING, self.seed, self.step, self.fabric.global_rank)
        with self.fabric.autocast():
            losses = self.method.step(Step(self.step, rng, self.fabric.device, self._update))
        if self.fabric.is_global_zero:
            for name, loss in losses.items():
                self.losses[name].append(loss.item())
        self.step += 1

    def _update(self, name: str, loss: Tensor) -> None:
        optimizer = self.optimizers[name]
        parameters = [each for group in optimizer.param_groups for each in group["params"]]
        with torch.autocast(self.fabric.device.type, enabled=False):
            optimizer.zero_grad()
            # Naming the inputs keeps one player's loss out of the other's gradients.
            loss.backward(inputs=parameters)
            gradients = [each.grad for each in parameters if each.grad is not None]
            # One flat vector needs one all-reduce and one norm. Unlike DistributedDataParallel,
            # it also lets a method call its networks in any order and any number of times.
            flat = torch.cat([*(each.flatten() for each in gradients), loss.detach().view(1)])
            if self.fabric.world_size > 1:
                flat = self.fabric.strategy.all_reduce(flat, reduce_op="mean")
            norm, mean_loss = torch.stack([flat[:-1].norm(), flat[-1]]).tolist()
            if not (math.isfinite(norm) and math.isfinite(mean_loss)):
                raise self._diverged(f"the {name} loss or its gradient", self.step + 1)
            if 0 < self.config.clip_norm < norm:
                flat *= self.config.clip_norm / norm
            parts = flat[:-1].split([each.numel() for each in gradients])
            for gradient, part in zip(gradients, parts, strict=True):
                gradient.copy_(part.view_as(gradient))
            optimizer.step()
        # Autocast keeps half-precision copies of the weights, which are now stale.
        torch.clear_autocast_cache()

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
                "optimizers": {name: each.state_dict() for name, each in self.optimizers.items()},
            }
        )
        save_history(self.run, self.history)

    def _restore(self, state: Mapping[str, Any]) -> None:
        self.step, self.seconds, self.history = state["step"], state["seconds"], state["history"]
        self.losses.update(state["losses"])
        self.method.module.load_state_dict(state["module"])
        for name, optimizer in self.optimizers.items():
            optimizer.load_state_dict(state["optimizers"][name])
