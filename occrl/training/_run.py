"""The run folder."""

import io
import json
import os
import pickle
import shlex
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any

import filelock
import safetensors.torch
import torch
from torch import Tensor, nn

from occrl.io import remove_partial_files, write_atomically


class RunFolder:
    """Where each file of a run lives, and how it is written and read."""

    def __init__(self, path: str | os.PathLike[str]) -> None:
        self.path = Path(path).expanduser()
        self.config = self.path / "config.toml"
        self.weights = self.path / "model.safetensors"
        self.checkpoint = self.path / "checkpoint.pt"
        self.metrics = self.path / "metrics.json"
        self.report = self.path / "report.html"
        self.figures = self.path / "figures"
        self.logs = self.path / "logs"
        self.lock_file = self.path / ".lock"
        self.resume_command = f"`occrl train {shlex.quote(str(self.config))} --resume`"

    @contextmanager
    def lock(self) -> Iterator[None]:
        """Keep other processes from training here. The system lets go if this one is killed."""
        self.path.mkdir(parents=True, exist_ok=True)
        with ExitStack() as stack:
            try:
                stack.enter_context(filelock.FileLock(self.lock_file, timeout=0))
            except filelock.Timeout:
                raise FileExistsError(
                    f"another process is training in {self.path}; stop it, or choose another "
                    "folder with --out"
                ) from None
            except (NotImplementedError, OSError):
                pass  # Some cluster file systems have no locks.
            for folder in (self.path, self.figures, self.logs):
                remove_partial_files(folder)
            yield

    def require_free(self) -> None:
        """Refuse a folder in which a new run would replace anything."""
        if self.path.is_file():
            raise FileExistsError(f"{self.path} is a file; choose a folder with --out")
        if self.config.exists():
            raise FileExistsError(
                f"{self.path} already holds a run; continue it with --resume, "
                "or choose another folder with --out"
            )
        # A scheduler's log may be there already, so only what a run would replace is in the way.
        for file in (
            self.weights,
            self.checkpoint,
            self.metrics,
            self.report,
            self.figures,
            self.logs,
        ):
            if file.exists():
                raise FileExistsError(f"{file} is in the way; choose another folder with --out")

    def create(self, config: str) -> None:
        self.require_free()
        write_atomically(self.config, config)

    def reopen(self, config: str, steps: int) -> None:
        """Prepare to continue the run until `steps`."""
        if self.checkpoint.exists():
            reached = self.load_checkpoint()["step"]
            if reached > steps:
                raise ValueError(f"{self.path} is at step {reached}, past train.steps = {steps}")
        # A run of no steps has never needed a checkpoint.
        elif self.weights.exists() and self.finished_steps() != 0:
            raise FileNotFoundError(
                f"cannot resume {self.path}: its {self.checkpoint.name} is gone"
            )
        write_atomically(self.config, config)

    def save_checkpoint(self, state: Mapping[str, Any]) -> None:
        buffer = io.BytesIO()
        torch.save(state, buffer)
        write_atomically(self.checkpoint, buffer.getvalue())

    def load_checkpoint(self) -> dict[str, Any]:
        try:
            return torch.load(self.checkpoint, map_location="cpu", weights_only=True)
        except (RuntimeError, EOFError, pickle.UnpicklingError) as error:
            raise ValueError(f"{self.checkpoint} is damaged, or is not a checkpoint") from error

    def save_weights(self, module: nn.Module) -> None:
        tensors = {name: value.cpu().contiguous() for name, value in module.state_dict().items()}
        write_atomically(self.weights, safetensors.torch.save(tensors))

    def load_weights(self, module: nn.Module) -> None:
        if not self.weights.exists():
            raise FileNotFoundError(
                f"{self.path} has no {self.weights.name} yet; finish the run with "
                f"{self.resume_command}"
            )
        try:
            self.restore(module, safetensors.torch.load(self.weights.read_bytes()))
        except safetensors.SafetensorError as error:
            raise ValueError(f"{self.weights} is damaged: {error}") from error

    def restore(self, module: nn.Module, state: Mapping[str, Tensor]) -> None:
        """Load what the weights' file or the checkpoint holds."""
        try:
            module.load_state_dict(state)
        except RuntimeError as error:
            raise ValueError(
                f"the weights in {self.path} do not fit the model in {self.config}"
            ) from error

    def finished_steps(self) -> int | None:
        """Return the step at which the run last finished, if its metrics are there to tell."""
        try:
            return json.loads(self.metrics.read_bytes())["steps"]
        except (OSError, ValueError, KeyError, TypeError):
            return None

    def save_metrics(self, metrics: Mapping[str, Any]) -> None:
        write_atomically(self.metrics, json.dumps(metrics, indent=2) + "\n")
