import numpy as np
import torch

import occrl
from occrl.data.groups._groups import GroupedImages
from occrl.factors import Features
from occrl.factors._losses import leak
from occrl.factors.szabo._counterparts import Counterparts


class Leaky:
    """Its varying feature is the view, shifted far by the group."""

    def encode(self, images):
        values = 255 * images.flatten(1)
        return Features(values[:, :1] + 100 * values[:, 1:2], values)


def test_counterparts_have_the_same_view_in_another_group():
    groups, views = np.indices((4, 9)).reshape(2, -1)[:, np.random.default_rng(0).permutation(36)]
    images = np.stack([views, groups], axis=1).astype(np.uint8).reshape(36, 1, 2, 1)
    pool, rng = Counterparts(50), np.random.default_rng(0)
    pool.refresh(Leaky(), GroupedImages.from_labels(images, groups), rng)
    rows, counterparts = pool.sample(500, rng)
    assert len(set(rows)) == 36
    assert (views[rows] == views[counterparts]).all()
    assert (groups[rows] != groups[counterparts]).all()


def test_a_small_group_beside_a_large_one_takes_little_encoding():
    groups, views = np.repeat([0, 1], [200, 2]), np.r_[:200, 99:101]
    images = np.stack([views, groups], axis=1).astype(np.uint8).reshape(-1, 1, 2, 1)
    network, encoded = Leaky(), []
    network.encode = lambda batch: encoded.append(len(batch)) or Leaky().encode(batch)
    pool, rng = Counterparts(400), np.random.default_rng(0)
    pool.refresh(network, GroupedImages.from_labels(images, groups), rng)
    assert sum(encoded) < 2000
    rows, counterparts = pool.sample(500, rng)
    assert (views[rows] == views[counterparts]).all()
    assert (groups[rows] != groups[counterparts]).all()


def test_the_leak_is_the_variance_of_what_a_pair_shares():
    first, second, shared = torch.randn(3, 20_000, 2, generator=torch.Generator().manual_seed(0))
    assert abs(leak(first + 5, second + 5)) < 0.05
    assert abs(leak(first + 3 * shared, second + 3 * shared) - 18) < 0.5


def test_a_run_resumes_exactly_between_two_matchings(tmp_path):
    settings = {
        "loss": {"counterparts": 4, "counterparts_every": 3, "leak_penalty": 0.1},
        "train": {"decay_fraction": 0, "batch_size": 4, "accelerator": "cpu"},
        "eval": {"pairs": 8, "images": 8, "classifier_steps": 1},
    }
    for name, steps in (("whole", 13), ("parts", 10), ("parts", 13)):
        overrides = settings | {"train.steps": steps}
        occrl.train("digits", out=tmp_path / name, overrides=overrides, resume=True)
    whole, parts = (tmp_path / name / "model.safetensors" for name in ("whole", "parts"))
    assert whole.read_bytes() == parts.read_bytes()
    assert "loss/counterpart" in (tmp_path / "whole/logs/history.csv").read_text()
