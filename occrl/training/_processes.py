"""The processes that `torchrun` starts, and what keeps them in step."""

import os
from collections.abc import Callable
from typing import TypeVar, cast

import torch
from lightning_fabric import Fabric
from lightning_fabric.plugins.environments import LightningEnvironment
from torch import nn

from occrl.training._config import TrainConfig

Result = TypeVar("Result")


def launch(config: TrainConfig) -> Fabric:
    """Join the processes that `torchrun` started, if it did, and choose this one's device."""
    if config.accelerator == "cuda" and not torch.cuda.is_available():
        raise ValueError("train.accelerator is cuda, but torch finds no GPU")
    on_gpu = config.accelerator != "cpu" and torch.cuda.is_available()
    # Fabric insists that devices times nodes is torchrun's world size.
    devices = int(os.environ.get("LOCAL_WORLD_SIZE", 1))
    world_size = int(os.environ.get("WORLD_SIZE", 1)) if "LOCAL_WORLD_SIZE" in os.environ else 1
    if on_gpu and devices > (gpus := torch.cuda.device_count()):
        raise ValueError(
            f"each of this host's {devices} processes needs its own GPU, but torch finds {gpus}; "
            f"pass --nproc-per-node {gpus} to torchrun, or set train.accelerator=cpu"
        )
    fabric = Fabric(
        accelerator="cuda" if on_gpu else "cpu",
        strategy="ddp" if world_size > 1 else "auto",
        devices=devices,
        num_nodes=world_size // devices,
        precision=config.precision,
        # Without torchrun this is one process, whatever number of tasks Slurm has allotted.
        plugins=None if "LOCAL_WORLD_SIZE" in os.environ else LightningEnvironment(),
    )
    fabric.launch()
    fabric.barrier()
    return fabric


def on_first_process(fabric: Fabric, work: Callable[[], Result]) -> Result:
    """Do `work` once, and give every process its result or its error, so that none waits on."""
    outcome: Result | Exception | None = None
    if fabric.is_global_zero:
        try:
            outcome = work()
        except (OSError, ValueError, FloatingPointError) as error:
            outcome = error
    outcome = fabric.broadcast(outcome)
    if isinstance(outcome, Exception):
        raise outcome
    return cast(Result, outcome)


def share_weights(fabric: Fabric, module: nn.Module) -> None:
    """Give every process the first one's weights and buffers."""
    if fabric.world_size > 1:
        state = {name: each.cpu() for name, each in module.state_dict().items()}
        module.load_state_dict(fabric.broadcast(state))
