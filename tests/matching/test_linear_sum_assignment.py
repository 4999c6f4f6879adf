"""The drop-in function against scipy's, alone and inside other libraries."""

import numpy as np
import pytest
import scipy.optimize
from scipy.optimize.tests import test_linear_assignment as scipy_tests

from occrl import linear_sum_assignment

pytestmark = pytest.mark.usefixtures("isa")


def scipy_cases():
    for name, test in vars(scipy_tests).items():
        if name.startswith("test_"):
            marks = [m for m in getattr(test, "pytestmark", []) if m.name == "parametrize"]
            for arguments in marks[0].args[1] if marks else [()]:
                yield pytest.param(test, arguments, id=name)


@pytest.mark.parametrize(("test", "arguments"), list(scipy_cases()))
def test_scipys_own_tests(test, arguments, monkeypatch):
    monkeypatch.setattr(scipy_tests, "linear_sum_assignment", linear_sum_assignment)
    test(*arguments)


def outcome(solve, *arguments):
    try:
        return [(side.dtype, type(side), side.tolist()) for side in solve(*arguments)]
    except (TypeError, ValueError) as error:
        return type(error), str(error)


@pytest.mark.parametrize("maximize", [False, True, 1])
@pytest.mark.parametrize(
    "cost",
    [
        [[4, 1], [2, 9], [0, 7]],
        ((True, False), (False, True)),
        [[2**70, 1], [1, 2**70]],
        [[]],
        [],
        3.0,
        None,
        [[None, 1]],
        [[1, 2], [3]],
        [["a"]],
        [[1j]],
        np.zeros((0, 3)),
        np.zeros((3, 0)),
        np.zeros((2, 2, 2)),
        np.array([[4, 1], [2, 9]], ">f4"),
        np.array([[4, 1], [2, 9]], np.uint64),
        np.array([[4, 1], [2, 9]], object),
        np.array([["1"]]),
        np.array([[1j]]),
        np.ma.array([[4, 1], [2, 9]], mask=[[0, 1], [0, 0]]),
        [[np.inf, 1], [2, 3]],
        [[-np.inf, 1], [2, 3]],
        [[np.inf, 1], [np.inf, 3]],
        [[np.nan]],
    ],
    ids=lambda cost: " ".join(repr(cost).split()),
)
def test_results_and_errors_are_scipys(cost, maximize):
    theirs = outcome(scipy.optimize.linear_sum_assignment, cost, maximize)
    assert outcome(linear_sum_assignment, cost, maximize) == theirs


def test_keywords_are_scipys():
    assert linear_sum_assignment(cost_matrix=np.eye(2), maximize=True)[1].tolist() == [0, 1]
