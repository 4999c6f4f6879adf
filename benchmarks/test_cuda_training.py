"""A whole training step of `balls` on a GPU, with its draw, beside its target and an eager one."""

import itertools
import time
from collections.abc import Callable
from unittest import mock

import pytest
import torch

from occrl.objects import ObjectsConfig, SlotMethod
from occrl.training import launch
from occrl.training._graphs import WARM_UP_STEPS
from occrl.training._stepper import Stepper

pytestmark = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a CUDA GPU")

TARGET_MS = 3


def steps(count: int, reason: str = "") -> tuple[Callable[[], None], int]:
    """Takes `count` steps for each wait for the GPU, as a run does between two rows of its log."""
    config = ObjectsConfig()
    fabric, method, indices = launch(config.train), SlotMethod(config), itertools.count()
    method.module.to(fabric.device)
    with mock.patch.object(method, "eager_reason", return_value=reason):
        stepper = Stepper(fabric, method, config.train, config.seed)
    for _ in range(WARM_UP_STEPS + 1):
        stepper.take(next(indices))

    def run() -> None:
        for _ in range(count):
            stepper.take(next(indices))
        torch.cuda.synchronize()

    return run, count


# The rehearsal shrinks a shape, which here is the steps between two waits.
@pytest.mark.parametrize("shape", [(25,)], ids=str)
def test_balls(
    compare: Callable[..., object], capsys: pytest.CaptureFixture[str], shape: tuple[int]
) -> None:
    ours = steps(*shape)
    assert "without CUDA graphs" not in capsys.readouterr().err
    target = f"a wait of {TARGET_MS} ms"
    peers = {
        target: (lambda: time.sleep(TARGET_MS / 1e3 * shape[0]), shape[0]),
        "eager": steps(2, "it is timed without them"),
    }
    table = f"A training step on {torch.cuda.get_device_name()}, over {target}"
    compare(table, "`balls`", ours, peers, against=(target,), target=1, rounds=5)
