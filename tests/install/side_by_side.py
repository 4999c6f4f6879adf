"""Uses both installed distributions in one process, importing them in the order named.

.ci/check-install runs this: python side_by_side.py occrl_matching occrl.matching
"""

import importlib
import importlib.metadata
import multiprocessing
import pickle
import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import torch

COSTS = np.random.default_rng(0).random((300, 20, 20))


def root_of(name):
    return name.partition(".")[0]


def check_names(first, second):
    assert first.__all__ == second.__all__
    for name in first.__all__:
        assert getattr(first, name) is not getattr(second, name)
    for package in (first, second):
        assert package.__file__.startswith(sys.prefix)
        assert importlib.metadata.version(root_of(package.__name__)) == first.__version__


def check_importing_ops(first, second):
    """This leaves the ops of `second` for its first tensor to register."""
    importlib.import_module(f"{first}.ops")
    assert hasattr(getattr(torch.ops, root_of(first)), "hungarian")
    assert not hasattr(getattr(torch.ops, root_of(second)), "hungarian")


def check_tensors(package):
    """Compiled calls must reach the package's own ops."""
    ops = set()

    def solve(cost):
        return package.hungarian(cost[0]), package.double_matching(cost).target

    def record(graph, _):
        ops.update(str(node.target) for node in graph.graph.nodes)
        return graph

    cost = COSTS[:4, :4, :4]
    expected = [part.tolist() for part in solve(cost)]
    for call in (torch.compile(solve, fullgraph=True, backend=record), solve):
        assert [part.tolist() for part in call(torch.from_numpy(cost))] == expected
    root = root_of(package.__name__)
    assert {f"{root}.hungarian.default", f"{root}.double_matching.default"} <= ops, ops


def check_detection_and_jax(name):
    root = root_of(name)
    detection = importlib.import_module(f"{root}.detection")
    assert detection.DetrMatcher.__module__.startswith(f"{root}.")
    boxes, labels = torch.rand(1, 4, 4), torch.zeros(1, 2, dtype=torch.int64)
    padded = torch.compile(detection.DetrMatcher().padded, fullgraph=True, backend="eager")
    found = padded(torch.zeros(1, 4, 3), boxes, labels, boxes[:, 2:], torch.tensor([2]))
    assert found.tolist() == [[-1, -1, 0, 1]]
    assert importlib.import_module(f"{name}.jax").hungarian([[2, 1], [1, 2]]).tolist() == [1, 0]


def check_pickling(package):
    result = package.double_matching(COSTS[:4, :4, :4])
    solve, copy = pickle.loads(pickle.dumps((package.double_matching, result)))
    assert solve is package.double_matching
    assert type(copy) is package.DoubleMatch
    np.testing.assert_equal(copy, result)


def solve_on_threads(name):
    return importlib.import_module(name).hungarian(COSTS, threads=3).tolist()


def check_thread_pools(names):
    """Each has a pool of its own, which a forked child must replace."""
    with ThreadPoolExecutor(4) as threads:
        results = list(threads.map(solve_on_threads, names * 4))
    with multiprocessing.get_context("fork").Pool(1) as child:
        results += child.map_async(solve_on_threads, names).get(timeout=120)
    assert all(result == results[0] for result in results)


def main(names):
    packages = [importlib.import_module(name) for name in names]
    check_names(*packages)
    check_thread_pools(names)
    check_importing_ops(*names)
    for package in packages:
        check_tensors(package)
        check_pickling(package)
        check_detection_and_jax(package.__name__)


if __name__ == "__main__":
    main(sys.argv[1:])
