"""A stand-in for the network finds bright squares, so these tests need no training."""

import csv
import dataclasses

import numpy as np
import pytest
import torch
from scipy import ndimage

from occrl.config import override
from occrl.data import PairDataConfig, load_pairs
from occrl.objects import ObjectModel, ObjectnessConfig, Slots
from occrl.objects._track_scores import track_scores
from occrl.objects.networks._finder import Found
from occrl.runs import encode_files

SIDE, FRAMES = 48, 24
TIME = np.arange(FRAMES)[:, None]
# Three squares wander, each in a band of its own.
PLACES = np.stack(
    [24 + 15 * np.sin(TIME / [5, 6, 7] + [0, 2, 4]), [8, 24, 40] + TIME % 2], 2
).round()


class Squares(torch.nn.Module):
    image_size, num_slots, width = SIDE, 2, 1

    def __init__(self, latents):
        super().__init__()
        self.offset_unit, self.latents = torch.nn.Parameter(torch.ones(1)), latents

    def infer(self, images, noise):
        return self.find(images, noise).slots

    def find(self, images, noise):
        labels = np.stack([ndimage.label(each[0] > 0.5)[0] for each in images])
        numbers = np.r_[1 : max(labels.max() + 1, self.num_slots), 0]
        masks = torch.from_numpy(labels[:, None] == numbers[:, None, None]).float()
        areas, line = masks.sum(dim=(2, 3)), torch.arange(SIDE) + 0.5
        x, y = (masks.sum(dim=across) @ line / areas.clamp(min=1) for across in (2, 3))
        latents = torch.stack(self.latents(x, y), dim=2)
        presence = (areas > 0) * torch.from_numpy(numbers > 0).float()
        return Found(Slots(latents, latents, latents), masks, presence, latents * 0 + 1)


def model_of(latents=lambda x, y: (x, y)):
    names = ",".join("xy"[: len(latents(*torch.ones(2)))])
    return ObjectModel(Squares(latents), override(ObjectnessConfig(), {"data.properties": names}))


def film(places):
    frames = np.full((len(places), SIDE, SIDE, 3), 30, np.uint8)
    for frame, each in zip(frames, places, strict=True):
        for x, y in np.array(each, int).reshape(-1, 2):
            frame[y - 2 : y + 2, x - 2 : x + 2] = 220
    return frames


COUNTS = [1, 0, 3, 1, 1, 1, 1, 1, 1, 2, 5, 1]
CROWDS = film([[(6 + 8 * i, 6 + 8 * i) for i in range(count)] for count in COUNTS])


def test_an_image_has_the_same_objects_alone_and_among_crowds(tmp_path):
    model = model_of()
    np.save(tmp_path / "film.npy", CROWDS)
    together = model.encode(CROWDS)
    assert together.is_object.tolist() == [[i < count for i in range(6)] for count in COUNTS]
    np.testing.assert_equal(model.encode(tmp_path / "film.npy").arrays(), together.arrays())
    np.testing.assert_allclose(together.masks.sum(axis=1), 1)
    assert (together.masks[:, -1, 0, 0] == 1).all()
    for row in (0, 1, 2):
        alone = model.encode(CROWDS[row : row + 1]).padded(6).arrays()
        np.testing.assert_equal({k: x[row : row + 1] for k, x in together.arrays().items()}, alone)
    shown = together.is_object
    np.testing.assert_array_equal(model.latents(CROWDS)[shown], together.latents[shown])


def test_files_are_padded_only_where_they_must_be(tmp_path, monkeypatch):
    model = model_of()
    monkeypatch.setattr("occrl.runs._encode.load", lambda run: model)
    np.save(source := tmp_path / "film.npy", CROWDS)
    for kind in ("npz", "csv", "txt"):
        encode_files(tmp_path / "run", source, tmp_path / f"x.{kind}", masks=True, seed=0)
    found = model.encode(CROWDS)
    with np.load(tmp_path / "x.npz") as saved:
        for name, values in (found.arrays() | {"track": model.track(found)}).items():
            np.testing.assert_array_equal(saved[name], values, strict=True)
    rows = csv.DictReader((tmp_path / "x.csv").read_text().splitlines())
    slots = [(t, slot) for t, count in enumerate(COUNTS) for slot in range(max(count, 1) + 1)]
    assert [(int(row["frame"]), int(row["slot"])) for row in rows] == slots
    assert len((tmp_path / "x.txt").read_text().splitlines()) == sum(COUNTS)
    monkeypatch.setattr("occrl.io._arrays.MAX_BYTES", found.masks.nbytes - 1)
    with pytest.raises(ValueError, match="pass masks=False"):
        model.encode(source)


def tracked(tmp_path, values, *, names=None, shown=PLACES, scoring=True):
    np.save(tmp_path / "film.npy", film(shown))
    rows = (
        f"{t},{k if names is None else names[t, k]},{','.join(map(str, values[t, k]))}"
        for t, k in np.ndindex(values.shape[:2])
    )
    header = "frame,id," + ",".join("xy"[: values.shape[2]])
    (tmp_path / "t.csv").write_text("\n".join([header, *rows]))
    config = PairDataConfig(str(tmp_path / "film.npy"), SIDE, tracks=str(tmp_path / "t.csv"))
    config = dataclasses.replace(config, properties=header.removeprefix("frame,id,"))
    return load_pairs(config, None, patch=4, scoring=scoring)


PERFECT = {"idf1": 1, "switches": 0, "missed_tracks": []}


@pytest.mark.parametrize(
    "unit",
    [
        lambda x, y: (x, y),
        lambda x, y: (0.01 * y + 7, 500 - 30 * x),
        lambda x, y: (x / (1 + y / 150), y / (1 + y / 150)),
    ],
    ids=["pixels", "turned", "perspective"],
)
def test_a_table_may_be_in_any_unit(unit, tmp_path):
    data = tracked(tmp_path, np.stack(unit(*PLACES.T), axis=2).swapaxes(0, 1))
    model = model_of(lambda x, y: [1.03 * each + 90 for each in unit(x, y)])
    assert track_scores(model, data) == PERFECT


def test_properties_that_give_no_place_give_no_scores(tmp_path):
    assert track_scores(model_of(lambda x, y: (x,)), tracked(tmp_path, PLACES[..., :1])) == {}


def test_a_missed_track_is_named_and_counts(tmp_path):
    scores = track_scores(model_of(), tracked(tmp_path, PLACES, shown=PLACES[:, 1:]))
    assert scores == {"idf1": 0.8, "switches": 0, "missed_tracks": ["0"]}
    data = tracked(tmp_path, PLACES)
    np.save(tmp_path / "film.npy", film(PLACES[:, :0]))
    assert track_scores(model_of(), data) == PERFECT | {"idf1": 0, "missed_tracks": list("012")}


def test_an_object_in_a_gap_of_the_table_is_not_an_extra_one(tmp_path):
    values = PLACES.copy()
    values[5:12, 1] = np.nan
    assert track_scores(model_of(), tracked(tmp_path, values)) == PERFECT
    assert track_scores(model_of(), tracked(tmp_path, PLACES[:, 1:]))["idf1"] == 0.8


def test_a_runs_own_data_is_scored_on_its_test_frames_only(tmp_path):
    own = tracked(tmp_path, PLACES, scoring=False)
    assert set(own.test_frames) == set(own.pairs[own.test].flat)
    names = np.tile([0, 1, 2], (FRAMES, 1))
    names[np.setdiff1d(np.arange(FRAMES), own.test_frames)[-4:]] = 1, 0, 2
    assert (
        track_scores(model_of(), tracked(tmp_path, PLACES, names=names, scoring=False)) == PERFECT
    )
    assert track_scores(model_of(), tracked(tmp_path, PLACES, names=names))["switches"] >= 2


def test_a_table_too_crowded_for_training_can_be_scored(tmp_path):
    grid = 4 + 7 * np.indices((6, 6)).reshape(2, -1).T + TIME[:12, None] // 4
    data = tracked(tmp_path, grid, shown=grid)
    assert (data.offsets.shape[1], set(data.unknown)) == (31, {5})
    assert track_scores(model_of(), data) == PERFECT


def test_training_names_a_track_that_never_moves(tmp_path):
    values = PLACES.copy()
    values[:, 1] = 24 + np.random.default_rng(0).normal(0, 0.2, (FRAMES, 2))
    values[:, 2] = 40 + TIME / 20
    assert tracked(tmp_path, values, scoring=False).notes[-1].startswith("track 1 never moves, so")
    assert not any("never" in each for each in tracked(tmp_path, PLACES, scoring=False).notes)
