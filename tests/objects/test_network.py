import pytest
import torch
from torch.utils._python_dispatch import TorchDispatchMode

from occrl.objects import ModelConfig, ObjectNetwork

SIDE, WIDTH = 16, 8
SWITCHES = {
    "default": {},
    "plain": {"seeding": False, "locality": False, "subtract_background": False},
    "fitted": {"fit_background": True, "centred_decoder": True},
    "paper": {"architecture": "paper"},
}


def build(**switches):
    torch.manual_seed(0)
    config = ModelConfig(width=WIDTH, **switches)
    return ObjectNetwork(config, objects=2, properties=2, image_size=SIDE)


@pytest.fixture(params=SWITCHES)
def network(request):
    return build(**SWITCHES[request.param])


class Operations(TorchDispatchMode):
    def __init__(self):
        super().__init__()
        self.tags, self.names = set(), set()

    def __torch_dispatch__(self, operation, types, args=(), kwargs=None):
        self.names.add(operation.overloadpacket.__name__)
        # Indexing has the tag of a changing shape, which is true only of a boolean index.
        if operation is torch.ops.aten.index.Tensor:
            assert all(each is None or each.dtype == torch.int64 for each in args[1])
        else:
            self.tags.update(operation.tags)
        return operation(*args, **(kwargs or {}))


def test_a_pass_neither_reads_values_nor_draws_nor_copies_from_the_host(network):
    images, noise = torch.rand(2, 3, SIDE, SIDE), torch.randn(2, 3, WIDTH)
    rows = torch.arange(1, SIDE, 4)
    with Operations() as seen:
        slots = network(images, noise)
        drawn, _ = network.decode(slots.vectors, rows, rows)
        network.contrast(network.level(images))
        (drawn.sum() + slots.latents.sum()).backward()
    assert {"convolution", "convolution_backward"} <= seen.names
    assert not seen.names & {"lift_fresh", "nonzero", "masked_select"}
    tag = torch.Tag
    assert not seen.tags & {
        tag.data_dependent_output,
        tag.dynamic_output_shape,
        tag.nondeterministic_seeded,
    }


def test_decode_takes_indices_as_well_as_slices(network):
    vectors = torch.randn(2, 3, WIDTH)
    rows, columns = slice(1, None, 4), slice(0, None, 2)
    every = torch.arange(SIDE)
    expected = network.decode(vectors, rows, columns)
    assert expected[0].shape == (2, 3, 4, 8)
    for indices in [(every[rows], every[columns]), (rows, every[columns]), (every[rows], columns)]:
        torch.testing.assert_close(network.decode(vectors, *indices), expected, rtol=0, atol=0)
