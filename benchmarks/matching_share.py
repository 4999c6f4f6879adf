"""Prints the share of a `balls-seeded` training step that matching takes, as a Markdown table.

The steps are the first of a run, when untrained latents make matching hardest.
"""

import tempfile
import time
from typing import Any
from unittest import mock

import torch

from occrl.config import override
from occrl.objects import SlotMethod, _losses
from occrl.runs import PRESETS
from occrl.training import TrainConfig
from occrl.training._loop import fit
from occrl.training._processes import launch
from occrl.training._run import RunFolder
from occrl.training._stepper import Stepper

TRAIN = TrainConfig(steps=200, validate_every=0, accelerator="cpu")


def seconds_per_step(matcher: str) -> tuple[float, float]:
    """Return the processor time of a step, and of building and solving its matchings."""
    method = SlotMethod(override(PRESETS["balls-seeded"], {"loss.matcher": matcher}))
    spent = {"take": 0.0, "match_slots": 0.0}

    def timing(owner: object, name: str) -> Any:
        original = getattr(owner, name)

        def timed(*arguments: Any) -> Any:
            start, before = time.thread_time(), spent[name]
            result = original(*arguments)
            # Assigned, not added, so that a recursive call counts once.
            spent[name] = before + time.thread_time() - start
            return result

        return mock.patch.object(owner, name, timed)

    with (
        tempfile.TemporaryDirectory() as folder,
        timing(Stepper, "take"),
        timing(_losses, "match_slots"),
    ):
        fit(launch(TRAIN), method, TRAIN, RunFolder(folder), seed=0)
    return spent["take"] / TRAIN.steps, spent["match_slots"] / TRAIN.steps


if __name__ == "__main__":
    torch.set_num_threads(1)
    times = {matcher: seconds_per_step(matcher) for matcher in ("exact", "lp", "hungarian")}
    print("| Matcher | Step, ms | Matching, ms | Share |\n| --- | --- | --- | --- |")
    for matcher, (step, matching) in times.items():
        print(f"| `{matcher}` | {1e3 * step:.1f} | {1e3 * matching:.2f} | {matching / step:.1%} |")
