import itertools

import numpy as np
import pytest

from occrl.metrics import identity_scores


def random_film(seed, length=30, ids=6):
    rng = np.random.RandomState(seed)
    for _ in range(length):
        true, found = (rng.permutation(ids)[: rng.randint(ids + 1)] for _ in range(2))
        yield true, found, rng.uniform(size=(len(true), len(found))) ** 2


# TrackEval 1.3.0 gave these.
@pytest.mark.parametrize(
    ("seed", "idf1", "switches"),
    [(0, 0.203593, 27), (1, 0.232323, 28), (2, 0.258824, 26), (3, 0.220859, 19)],
)
def test_scores_are_trackevals(seed, idf1, switches):
    assert identity_scores(random_film(seed))[:2] == (pytest.approx(idf1, abs=1e-6), switches)


@pytest.mark.parametrize("seed", range(5))
def test_idf1_has_the_best_pairing_of_ids(seed):
    frames, together = list(random_film(seed, ids=4)), np.zeros((4, 4))
    for true, found, similarity in frames:
        together[np.ix_(true, found)] += similarity >= 0.3
    best = max(together[range(4), order].sum() for order in itertools.permutations(range(4)))
    objects = sum(len(true) + len(found) for true, found, _ in frames)
    assert identity_scores(frames, 0.3).idf1 == pytest.approx(2 * best / objects)


def test_a_match_is_kept_while_it_is_allowed_and_remembered_through_a_gap():
    frames = [
        (["a", "b"], [7], [[0.9], [0]]),
        (["a"], [7, 8], [[0.5, 1]]),
        (["a"], [], []),
        (["a"], [8], [[1]]),
    ]
    assert identity_scores(frames[:3]).switches == 0
    assert identity_scores(frames) == (4 / 9, 1, {"a": 3, "b": 0})
    assert identity_scores([]) == (0, 0, {})


@pytest.mark.parametrize(
    ("frame", "message"),
    [
        (([1, 1], [2], [[1], [1]]), "no id twice"),
        (([1], [2, 3], [[1], [1]]), r"must be \[1, 2\], got \[2, 1\]"),
        (([1], [2], [[np.nan]]), "at most 1"),
        (([1], [2], [[14.0]]), "at most 1"),
    ],
)
def test_a_bad_frame_is_named(frame, message):
    with pytest.raises(ValueError, match=f"frame 1: .*{message}"):
        identity_scores([([], [], []), frame])
