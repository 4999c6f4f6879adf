"""One step of training: the draw, the losses, the gradients and the optimisers."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

import torch
from lightning_fabric import Fabric
from torch import Tensor

from occrl.training._config import TrainConfig
from occrl.training._graphs import GpuSteps, note_eager
from occrl.training._method import Batch, Method
from occrl.training._random import Stream, stream


class Record(NamedTuple):
    """What a step found. It stays on the device, since reading it would wait for the step."""

    losses: Sequence[str]
    updates: Sequence[str]
    values: Tensor
    """Each of the losses, then for each update 1 if its loss and gradient were finite, or 0."""


def rate_factor(config: TrainConfig, step: int) -> float:
    """The share of the peak learning rate at `step`: a ramp up, a plateau and a ramp down."""
    rising = (step + 1) / max(config.warmup_steps, 1)
    falling = (config.steps - step) / max(config.decay_fraction * config.steps, 1)
    return min(rising, 1.0, falling)


def _is_gpu(device: torch.device) -> bool:
    return device.type == "cuda"


class Stepper:
    """Takes a method's steps. Its module must be on the device already.

    Args:
        saved: what `optimizer_states` returned, on any device.
    """

    def __init__(
        self,
        fabric: Fabric,
        method: Method,
        config: TrainConfig,
        seed: int,
        saved: Mapping[str, Any] | None = None,
    ) -> None:
        self.fabric, self.method, self.config, self.seed = fabric, method, config, seed
        self._optimizers = method.optimizers()
        self._peak_rates = [group["lr"] for group in self._groups()]
        if saved is not None:
            for name, optimizer in self._optimizers.items():
                optimizer.load_state_dict(saved[name])
        # A graph would keep a number as it was at the capture. Adam's CUDA kernel reads float32.
        dtype = torch.float32 if fabric.device.type == "cuda" else torch.float64
        for group in self._groups():
            group["lr"] = torch.tensor(group["lr"], dtype=dtype, device=fabric.device)
        self._launch: Callable[[Batch], Record] = self._step
        if _is_gpu(fabric.device):
            if (cause := self._eager_reason()) and fabric.is_global_zero:
                note_eager(cause)
            self._launch = GpuSteps(self._step, self._groups(), fabric.device, capture=not cause)

    def take(self, index: int) -> Record:
        """Take the step that follows `index` others. A GPU may still be at it afterwards."""
        rng = stream(Stream.TRAINING, self.seed, index, self.fabric.global_rank)
        with self._autocast():
            batch = self.method.draw(index, rng)
        factor = rate_factor(self.config, index)
        for group, peak in zip(self._groups(), self._peak_rates, strict=True):
            group["lr"].fill_(peak * factor)
        record = self._launch(batch)
        return record._replace(values=record.values.clone())

    def optimizer_states(self) -> dict[str, Any]:
        """Return them in a form that does not depend on the device, or on graphs."""
        states = {name: each.state_dict() for name, each in self._optimizers.items()}
        for state in states.values():
            state["param_groups"] = [
                group | {"lr": group["lr"].item()} for group in state["param_groups"]
            ]
        return states

    def _groups(self) -> list[dict[str, Any]]:
        return [group for each in self._optimizers.values() for group in each.param_groups]

    def _eager_reason(self) -> str:
        if self.fabric.world_size > 1:
            return "several processes share their gradients"
        for kind in map(type, self.method.module.modules()):
            # A graph would silently drop whatever its Python does from step to step.
            if kind.__module__.partition(".")[0] not in ("torch", "occrl"):
                return f"{kind.__name__} is a module of your own"
        return self.method.eager_reason(self.fabric.device)

    def _autocast(self) -> torch.autocast:
        kind, mixed = self.fabric.device.type, self.config.precision == "bf16-mixed"
        # Torch does not support capturing its cache of half-precision weights.
        return torch.autocast(kind, torch.bfloat16 if mixed else None, mixed, kind != "cuda")

    def _step(self, batch: Batch) -> Record:
        updates: list[str] = []
        finite: list[Tensor] = []

        def update(name: str, loss: Tensor) -> None:
            updates.append(name)
            finite.append(self._update(name, loss))

        with self._autocast():
            losses = self.method.step(batch, update)
        values = torch.stack([each.detach().float() for each in (*losses.values(), *finite)])
        return Record(list(losses), updates, values)

    def _update(self, name: str, loss: Tensor) -> Tensor:
        """Return whether the loss and its gradient were finite. Every process finds the same."""
        optimizer = self._optimizers[name]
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
            norm = flat[:-1].norm().double()
            finite = (norm + flat[-1]).isfinite()
            if self.fabric.world_size > 1:
                parts = flat[:-1].split([each.numel() for each in gradients])
                for gradient, part in zip(gradients, parts, strict=True):
                    gradient.copy_(part.view_as(gradient))
            if self.config.clip_norm > 0 and gradients:
                factor = (torch.full_like(norm, self.config.clip_norm) / norm).clamp(max=1)
                torch._foreach_mul_(gradients, factor.float())
            optimizer.step()
        # Autocast keeps half-precision copies of the weights, which are now stale.
        torch.clear_autocast_cache()
        return finite
