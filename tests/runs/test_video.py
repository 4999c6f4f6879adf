import csv
import json
import re
import tracemalloc
from pathlib import Path

import av
import numpy as np
import pytest
import tifffile
from PIL import Image
from typer.testing import CliRunner

import occrl
from occrl import evaluate
from occrl.cli import app
from occrl.data import PairDataConfig, load_pairs, read_tracks, with_table
from occrl.runs import encode_files

FRAMES = 120
BRIEF = ["--set=train.steps=2", "--set=train.batch_size=2", "--set=data.image_size=16"]
TIME = np.arange(FRAMES)[:, None]
# Two squares wander in a frame of 96 × 64, one in each half.
PLACES = np.stack(
    [[24, 72] + 14 * np.sin(TIME / [3.1, 4.3]), 32 + 22 * np.sin(TIME / [5.3, 3.7] + 1)], axis=2
).round()


def run(*words):
    return CliRunner().invoke(app, list(map(str, words)), catch_exceptions=False)


def picture(places):
    image = Image.new("RGB", (96, 64), (30, 40, 30))
    for x, y in places.astype(int).tolist():
        image.paste((240, 220, 180), (x - 6, y - 5, x + 6, y + 5))
    return image


def write_video(path, places=PLACES, options=None):
    with av.open(path, "w", options=options) as container:
        stream = container.add_stream("mpeg4", rate=25, width=96, height=64, bit_rate=10**6)
        for each in places:
            container.mux(stream.encode(av.VideoFrame.from_image(picture(each))))
        container.mux(stream.encode())
    return path


def table(frames=range(FRAMES)):
    rows = (f"{t},{name},{x},{y}" for t in frames for name, (x, y) in enumerate(PLACES[t % FRAMES]))
    return "\n".join(["frame,id,x,y", *rows]) + "\n"


@pytest.fixture(scope="module")
def home(tmp_path_factory):
    root = tmp_path_factory.mktemp("video")
    write_video(root / "film.mp4")
    (root / "tracks.csv").write_text(table())
    (root / "frames").mkdir()
    for number, each in enumerate(PLACES, 1):
        picture(each).save(root / "frames" / f"shot{number}.png")
    return root


@pytest.fixture(scope="module")
def trained(home):
    # The second square is not tracked in every seventh frame, nor either in the last twenty.
    lines = [each for each in table(range(100)).splitlines() if not is_gap(each)]
    (home / "early.csv").write_text("\n".join(lines))
    settings = "train.steps=800", "data.image_size=32", f"data.tracks={home / 'early.csv'}"
    options = [f"--set={each}" for each in settings]
    result = run("train", "pairs", "--data", home / "film.mp4", "--out", home / "run", *options)
    assert (result.exit_code, "Warning" in result.output) == (0, False), result.output
    return home / "run"


def is_gap(line):
    frame, name, *_ = line.split(",")
    return name == "1" and int(frame) % 7 == 3


def load(home, text, tmp_path, source="frames", **settings):
    (tmp_path / "t.csv").write_text(text, encoding="utf-8")
    config = PairDataConfig(str(home / source), 16, tracks=str(tmp_path / "t.csv"), **settings)
    return load_pairs(config, None, patch=4)


def test_a_video_goes_to_tracks(home, trained, tmp_path):
    for source in ("film.mp4", "frames"):
        assert run("encode", trained, home / source, "--out", tmp_path / "found.csv").exit_code == 0
        rows = list(csv.DictReader((tmp_path / "found.csv").read_text().splitlines()))
        assert " ".join(rows[0]) == (
            "image slot is_object latent_x latent_y frame track presence centre_x centre_y "
            "x1 y1 x2 y2 spread_x spread_y"
        )
        assert {row["track"] for row in rows} == {"-1", "0", "1"}
        names = "centre_x", "centre_y", "latent_x", "latent_y"
        tracks = [[[row[n] for n in names] for row in rows if row["track"] == t] for t in "01"]
        found = np.array(sorted(tracks, key=lambda each: float(each[0][0])), float).swapaxes(0, 1)
        assert abs(found[..., :2] - PLACES).max() < 4
        assert (found[100:, :, 2:] - PLACES[100:]).std(axis=(0, 1)).max() < 1.5
    assert (trained / "figures/tracks.png").exists()


def test_python_and_the_npz_agree(home, trained, tmp_path):
    model = occrl.load(trained)
    found = model.encode(home / "film.mp4")
    assert found.masks.shape == (FRAMES, 3, 32, 32)
    assert (
        encode_files(trained, home / "film.mp4", tmp_path / "x.npz", masks=True, seed=0) == FRAMES
    )
    with np.load(tmp_path / "x.npz") as saved:
        np.testing.assert_array_equal(saved["track"], model.track(found))
        for name in ("latents", "masks", "presence", "centres", "boxes", "spread", "appearance"):
            np.testing.assert_array_equal(saved[name], getattr(found, name), strict=True)


def test_a_run_without_objectness_has_the_same_columns(home, trained, tmp_path):
    headers = []
    for each in (trained, Path(__file__).parent / "format-1/pairs-full-size"):
        run("encode", each, home / "frames", "--out", tmp_path / "x.csv")
        headers.append(re.sub("(latent|spread)_.", "", (tmp_path / "x.csv").read_text().split()[0]))
    assert headers[0] == headers[1]


def test_memory_does_not_grow_with_the_video(trained, tmp_path):
    peaks = []
    for times in (1, 6):
        video = write_video(tmp_path / "long.mp4", np.tile(PLACES, (times, 1, 1)))
        tracemalloc.start()
        encode_files(trained, video, tmp_path / "x.csv", masks=False, seed=0)
        peaks.append(tracemalloc.get_traced_memory()[1])
        tracemalloc.stop()
    assert peaks[1] < peaks[0] + FRAMES * 5 * 32 * 32 * 3 / 4


def test_scoring_knows_the_runs_own_table_from_anothers(home, trained):
    assert evaluate(trained).items() <= json.loads((trained / "metrics.json").read_bytes()).items()
    with pytest.raises(ValueError, match="--tracks"):
        evaluate(trained, data=home / "frames")
    result = run("eval", trained, "--data", home / "frames", "--tracks", home / "tracks.csv")
    scores = json.loads(result.stdout)
    assert not scores["held_out"]
    assert scores["offset_r2"] > 0.95
    result = run("encode", trained, home / "film.mp4", "--out", home / "early.csv")
    assert "the run's own data" in result.output


def test_a_failure_is_the_commands_last_line(home, tmp_path):
    tracks = f"--set=data.tracks={home / 'tracks.csv'}"
    for preset in ("pairs", "pairs-slots"):
        options = "--out", tmp_path / preset
        result = run("train", preset, "--data", home / "frames", tracks, *options, *BRIEF)
        assert result.output.splitlines()[-1].startswith(
            "Warning: The slots have not found the obj"
        )


def test_pairs_are_near_and_far_and_the_splits_share_no_frame(home, tmp_path):
    data = load(home, table(), tmp_path)
    first, second = data.pairs.T
    gaps = abs(second - first)[data.train]
    assert min((gaps <= 3).mean(), (gaps > 40).mean()) > 0.1
    expected = [sorted(each) for each in (PLACES[second] - PLACES[first]).tolist()]
    assert data.offsets.tolist() == expected
    frames = [set(data.pairs[rows].flat) for rows in (data.train, data.validation, data.test)]
    assert sum(map(len, frames)) == len(set.union(*frames))
    np.testing.assert_array_equal(data.images[9], picture(PLACES[9]).resize((16, 16), 2))


@pytest.mark.parametrize("gap", ["", "{},1,,", "{},1,NaN,nan", "{},1,#N/A,3"])
def test_a_gap_is_an_unknown_offset(gap, home, tmp_path):
    lines = [gap.format(x.split(",")[0]) if is_gap(x) else x for x in table().splitlines()]
    data = load(home, "\n".join(lines), tmp_path)
    np.testing.assert_array_equal(data.unknown, (data.pairs % 7 == 3).any(axis=1))
    assert not data.offsets[data.unknown == 1, 1].any()


def test_a_table_is_read_as_a_spreadsheet_saves_it(home, tmp_path):
    lines = table().replace(",", ";").replace(".", ",").splitlines()[:0:-1]
    rows = [f"{index};{line};seen" for index, line in enumerate(lines)]
    text = "\r\n".join(["\ufeffFlies;;;;;", ";Frame;ID;X;Y;Note", *rows, ";;;;;"])
    plain, saved = load(home, table(), tmp_path), load(home, text, tmp_path)
    np.testing.assert_array_equal(saved.offsets, plain.offsets)
    assert (saved.config.properties, saved.config.signature) == ("x,y", plain.config.signature)
    chosen = load(home, text, tmp_path, properties="Y")
    assert (np.sort(chosen.offsets[..., 0]) == np.sort(plain.offsets[..., 1])).all()


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (table(range(1, 50)), "could count from 0 or from 1; set data.first_frame"),
        (table(range(500, 550)), "set data.first_frame=500"),
        (table(range(200)), "rows up to frame 199, but the last frame of .* is 119"),
        (table(range(5)), "covers 5 frames"),
        ("frame,id,x\n" + "".join(f"{t},{t},1\n" for t in range(40)), "must keep its id"),
        ("frame,id,x\n" + "".join(f"{t},a,1\n" for t in range(40)), "every offset is 0"),
        (
            "frame,id,x\n" + "".join(f"{t // 40},{t % 40},1\n" for t in range(800)),
            "40 tracks at frame 0",
        ),
    ],
    ids=lambda text: text[-20:],
)
def test_a_bad_table_is_refused_with_its_cause(text, message, home, tmp_path):
    with pytest.raises(ValueError, match=message):
        load(home, text, tmp_path, "film.mp4")


def shifted(frames, by):
    """The rows of these frames of the film, with `by` added to their numbers."""
    header, *rows = table(frames).splitlines()
    return "\n".join(
        [header, *(f"{int(t) + by},{rest}" for t, rest in (r.split(",", 1) for r in rows))]
    )


def as_mot(frames):
    rows = ((t, i, *each) for t in frames for i, each in enumerate(PLACES[t]))
    return "".join(f"{t + 1},{i + 1},{x - 6},{y - 5},12,10,1,-1,-1,-1\n" for t, i, x, y in rows)


def assert_rows_meet_their_frames(data):
    """The squares' mean place in each stored image moves by the mean of the offsets."""
    bright = data.images[np.arange(len(data.images))][..., 0].clip(40) - 40.0
    centres = np.stack([bright.sum(axis) @ np.arange(16) for axis in (1, 2)], axis=1)
    centres *= [6, 4] / bright.sum(axis=(1, 2))[:, None]
    moved = centres[data.pairs[:, 1]] - centres[data.pairs[:, 0]]
    assert abs(moved - data.offsets.mean(axis=1)).mean() < 0.5


ALL, HOLED = range(40), [t for t in range(40) if t not in (11, 12)]
NUMBERED = {
    "from 1, by name": (ALL, "{:06}", 1, shifted(ALL, 1)),
    "from 1, a part by name": (ALL, "{:06}", 1, shifted(range(5, 30), 1)),
    "from 1, a table from 0": (ALL, "{:06}", 1, table(range(30))),
    "from 0, a whole table from 1": (ALL, "{}", 0, shifted(ALL, 1)),
    "from 20, by name": (ALL, "cam2_frame{:04}_ch1", 20, shifted(range(3, 18), 20)),
    "from 20, a table from 0": (ALL, "frame{:04}", 20, table(ALL)),
    "a stretch of a longer table": (range(20, 60), "{}", 0, table()),
    "every third file": (range(0, 120, 3), "{}", 0, table()),
    "missing files, by name": (HOLED, "{}", 0, table(range(30))),
    "missing files, a whole table from 0": (HOLED, "{}", 1, table(ALL)),
    "MOTChallenge": (ALL, "{:06}", 1, as_mot(range(4, 30))),
    "MOTChallenge beside files from 0": (ALL, "{}", 0, as_mot(range(4, 30))),
    "MOTChallenge with missing files": (HOLED, "{:06}", 1, as_mot(range(30))),
}


def write_frames(folder, frames, pattern, first):
    folder.mkdir()
    for t in frames:
        picture(PLACES[t]).save(folder / f"{pattern.format(t + first)}.png")


@pytest.mark.parametrize("case", NUMBERED)
def test_a_row_meets_the_file_that_it_describes(case, tmp_path):
    *naming, text = NUMBERED[case]
    write_frames(tmp_path / "frames", *naming)
    assert_rows_meet_their_frames(load(tmp_path, text, tmp_path))


def test_a_missing_file_is_refused_if_the_table_does_not_use_the_names(tmp_path):
    write_frames(tmp_path / "frames", HOLED, "{}", 1)
    with pytest.raises(ValueError, match=r"14\.png follows 11\.png.*data\.first_frame"):
        load(tmp_path, table(range(30)), tmp_path)
    (note,) = load(tmp_path, table(range(30)), tmp_path, first_frame=0).notes
    assert note == "14.png follows 11.png, and is taken for frame 11"


@pytest.mark.parametrize(
    ("text", "settings"),
    [
        (shifted(range(FRAMES), 1), {}),
        (shifted(range(60, FRAMES), 1), {}),
        (shifted(range(50), 1), {"first_frame": 1}),
        (table(range(1, 50)), {"first_frame": 0}),
        (shifted(range(50), 500), {"first_frame": 500}),
        (as_mot(range(50)), {}),
        (table().replace("frame,id", "Bild,Tier"), {"frame_column": "bild", "id_column": "Tier"}),
    ],
    ids=range(7),
)
def test_a_row_meets_its_frame_of_a_video(text, settings, home, tmp_path):
    assert_rows_meet_their_frames(load(home, text, tmp_path, "film.mp4", **settings))


def test_an_object_with_no_id_is_an_unknown_offset(home, tmp_path):
    data = load(home, table() + "7,-1,3,4\n7,-1,9,9", tmp_path)
    np.testing.assert_array_equal(data.unknown, 2 * (data.pairs == 7).any(axis=1))


@pytest.mark.parametrize("source", ["damaged.mkv", "frames"])
def test_damage_past_the_table_is_found_before_training(source, tmp_path):
    content = bytearray(write_video(tmp_path / "damaged.mkv").read_bytes())
    content[len(content) * 3 // 4 : len(content) * 3 // 4 + 512] = bytes(512)
    (tmp_path / "damaged.mkv").write_bytes(content)
    write_frames(tmp_path / "frames", range(50), "{}", 0)
    (tmp_path / "frames/45.png").write_bytes(b"")
    with pytest.raises(ValueError, match="is damaged"):
        load(tmp_path, table(range(40)), tmp_path, source)


def test_scoring_takes_the_settings_of_another_table(home, trained, tmp_path):
    (tmp_path / "t.csv").write_text(shifted(range(50), 1).replace("frame", "Bild"))
    line = "eval", trained, "--data", home / "film.mp4", "--tracks", tmp_path / "t.csv"
    assert "data.first_frame" in run(*line, "--set=data.frame_column=Bild").stderr
    result = run(*line, "--set=data.frame_column=Bild", "--set=data.first_frame=1")
    assert json.loads(result.stdout)["offset_r2"] > 0.95
    assert "can set only" in run(*line, "--set=data.image_size=16").stderr


def test_a_habit_of_counting_from_1_is_kept_for_plain_tables_only(tmp_path):
    for text, first in ((shifted(range(9, 50), 1), 1), (table(), -1), (as_mot(ALL), -1)):
        (tmp_path / "t.csv").write_text(text)
        config = PairDataConfig(tracks="own.csv", first_frame=1)
        assert with_table(config, tmp_path / "t.csv").first_frame == first


def test_the_report_names_files_but_not_their_folders(home, trained):
    page = (trained / "report.html").read_text(encoding="utf-8")
    assert "film.mp4" in page
    assert str(home) not in page


def test_motchallenges_format_has_the_boxes_and_true_frame_numbers(trained, tmp_path):
    write_frames(tmp_path / "frames", HOLED, "{:06}", 1)
    assert run("encode", trained, tmp_path / "frames", "--out", tmp_path / "a.txt").exit_code == 0
    rows = np.loadtxt(tmp_path / "a.txt", delimiter=",")
    assert rows[:, :2].tolist() == [[t + 1, track] for t in HOLED for track in (1, 2)]
    assert (rows[:, 7:] == -1).all()
    found = read_tracks(tmp_path / "a.txt").values.reshape(-1, 2, 2)
    assert abs(np.sort(found, axis=1) - np.sort(PLACES[HOLED], axis=1)).max() < 5


@pytest.mark.parametrize("name", ["a.tif", "a.gif", "a.png", "a.npy"])
def test_every_command_reads_a_stack_as_it_reads_a_folder(name, home, trained, tmp_path):
    first, *rest = images = [picture(each) for each in PLACES]
    if name == "a.npy":
        np.save(tmp_path / name, np.stack(images))
    else:
        first.save(tmp_path / name, save_all=True, append_images=rest)
    stack, folder = load(tmp_path, table(), tmp_path, name), load(home, table(), tmp_path)
    np.testing.assert_array_equal(stack.frames(stack.test), folder.frames(folder.test))
    model = occrl.load(trained)
    found = model.encode(tmp_path / name, masks=False)
    assert found.masks is None
    np.testing.assert_array_equal(found.boxes, model.encode(home / "frames").boxes)
    run("encode", trained, tmp_path / name, "--out", tmp_path / "x.npz")
    with np.load(tmp_path / "x.npz") as saved:
        np.testing.assert_array_equal(saved["latents"], found.latents)


def test_a_dim_film_trains_as_its_8_bit_copy_and_new_frames_are_scaled_alike(home, tmp_path):
    bright = np.stack([np.asarray(picture(each))[..., 0] > 99 for each in PLACES])
    dim = (530 + 60 * bright).astype(np.uint16)
    dim[:, 0, 0] = 60_000
    tifffile.imwrite(tmp_path / "dim.tif", dim)
    tifffile.imwrite(tmp_path / "copy.tif", bright * np.uint8(255))
    settings = {"data.tracks": home / "tracks.csv", "data.image_size": 16, "train.steps": 1}
    deep, copy = (
        load(tmp_path, table(), tmp_path, name).images[np.arange(FRAMES)].astype(int)
        for name in ("dim.tif", "copy.tif")
    )
    assert abs(deep - copy)[:, 1:].max() <= 1
    occrl.train("pairs", data=tmp_path / "dim.tif", out=tmp_path / "run", overrides=settings)
    model = occrl.load(tmp_path / "run")
    assert model.config.data.levels == "530,590"
    # Fainter objects must stay fainter, so the new frames are not measured.
    faint = (530 + 20 * bright[:4]).astype(np.uint16)
    tifffile.imwrite(tmp_path / "faint.tif", faint, photometric="minisblack")
    run("encode", tmp_path / "run", tmp_path / "faint.tif", "--out", tmp_path / "x.npz")
    expected = model.encode(bright[:4] * np.uint8(85)).latents
    with np.load(tmp_path / "x.npz") as saved:
        np.testing.assert_array_equal(saved["latents"], model.encode(faint).latents)
    np.testing.assert_allclose(model.encode(faint).latents, expected, atol=0.05)
    with pytest.raises(ValueError, match=r"from 5530 to 5550.*data\.levels = 530,590"):
        model.encode(faint + 5000)


def test_too_many_masks_are_refused_at_once(home, trained, tmp_path, monkeypatch):
    monkeypatch.setattr("occrl.io._arrays.MAX_BYTES", 4 * 3 * 32 * 32 * (FRAMES - 1))
    line = "encode", trained, home / "film.mp4", "--out", tmp_path / "x.npz"
    assert run(*line, "--no-masks").exit_code == 0
    monkeypatch.delattr("occrl.io._video.Video.frames")
    assert "pass --no-masks" in run(*line).stderr
    with pytest.raises(ValueError, match="pass masks=False"):
        occrl.load(trained).encode(home / "film.mp4")
