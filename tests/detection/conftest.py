import numpy as np
import pytest
import scipy.optimize
import torch

from occrl.matching._backend import core
from occrl.reference.detection import detr_costs


@pytest.fixture(
    params=[
        *(pytest.param(n, marks=pytest.mark.kernels) for n in [*core.Isa.__members__, "emulated"]),
        pytest.param("cuda", marks=pytest.mark.gpu),
    ]
)
def anywhere(request, select_isa, open_device):
    """The device for a test that runs on each instruction set, and then on the CUDA kernels."""
    if request.param in core.Isa.__members__:
        select_isa(request.param)
        return torch.device("cpu")
    return open_device(request.param)


@pytest.fixture(scope="session")
def batch():
    """Makes random outputs, and the given number of targets in each image."""

    def make(counts, queries=20, classes=7, device="cpu", dtype=torch.float32, seed=0):
        generator = torch.Generator().manual_seed(seed)

        def boxes(*shape):
            return (0.05 + 0.6 * torch.rand(*shape, 4, generator=generator)).to(device, dtype)

        logits = 2 * torch.randn(len(counts), queries, classes, generator=generator)
        outputs = {"logits": logits.to(device, dtype), "pred_boxes": boxes(len(counts), queries)}
        labels = [torch.randint(classes, (n,), generator=generator).to(device) for n in counts]
        return outputs, [{"class_labels": own, "boxes": boxes(len(own))} for own in labels]

    return make


@pytest.fixture(scope="session")
def pad():
    """The arguments of `padded`. Reading their padding would give a NaN or a bad label."""

    def arguments(outputs, targets):
        def stack(key, filler):
            return torch.nn.utils.rnn.pad_sequence([t[key] for t in targets], True, filler)

        logits = outputs["logits"]
        counts = torch.tensor([len(target["boxes"]) for target in targets], device=logits.device)
        labels, boxes = stack("class_labels", 10**9), stack("boxes", torch.nan)
        return logits, outputs["pred_boxes"], labels, boxes, counts

    return arguments


@pytest.fixture(scope="session")
def assert_best():
    """Checks that each image's pairs have the least total of the oracle's costs."""

    def check(pairs, outputs, targets, tolerance=1e-5, **settings):
        images = zip(pairs, outputs["logits"], outputs["pred_boxes"], targets, strict=True)
        for (queries, own), logits, boxes, target in images:
            assert queries.dtype == own.dtype == torch.int64
            assert queries.device.type == own.device.type == "cpu"
            values = logits, boxes, target["class_labels"], target["boxes"]
            cost = np.array(detr_costs(*(value.tolist() for value in values), **settings))
            best = scipy.optimize.linear_sum_assignment(cost)
            assert queries.tolist() == sorted(set(queries.tolist()))
            assert len(set(own.tolist())) == len(queries) == min(cost.shape)
            total = cost[queries.numpy(), own.numpy()].sum()
            assert total == pytest.approx(cost[best].sum(), abs=tolerance)

    return check
