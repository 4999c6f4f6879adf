import csv
import json
import socket
import tracemalloc
from pathlib import Path

import av
import numpy as np
import pytest
from PIL import Image
from typer.testing import CliRunner

import occrl
from occrl.cli import app
from occrl.data import PairDataConfig, load_pairs
from occrl.experiments import evaluate
from occrl.io import frames_at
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


def write_video(path, places=PLACES, options=None, rotation=0):
    with av.open(path, "w", options=options) as container:
        stream = container.add_stream("mpeg4", rate=25, width=96, height=64, bit_rate=10**6)
        if rotation:
            stream.set_display_rotation(rotation)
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
        for name in ("latents", "masks", "presence", "centres", "boxes", "spread"):
            np.testing.assert_array_equal(saved[name], getattr(found, name), strict=True)


def test_a_run_without_objectness_gets_tracks_of_a_video_only(home, tmp_path):
    old = Path(__file__).parent / "format-1/pairs"
    for source, tracked in (("film.mp4", True), ("frames", False)):
        run("encode", old, home / source, "--out", tmp_path / "x.csv")
        assert (",frame,track," in (tmp_path / "x.csv").read_text()) == tracked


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
    assert "table of tracks" in result.output


def test_a_failure_is_the_commands_last_line(home, tmp_path):
    tracks = f"--set=data.tracks={home / 'tracks.csv'}"
    for architecture in ("objectness", "small"):
        options = "--out", tmp_path / architecture, f"--set=model.architecture={architecture}"
        result = run("train", "pairs", "--data", home / "frames", tracks, *options, *BRIEF)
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
        (table(range(1, FRAMES + 1)), "counted from 0, so subtract 1"),
        (table(range(200)), "rows up to frame 199, but the last frame of .* is 119"),
        (table(range(5)), "covers 5 frames"),
        (table() + "7,1.0,3,4", r"line 242 .*: id 1.0 has another row in frame 7"),
        (table() + "7.5,1,3,4", "frame is '7.5'; expected a whole number"),
        (table() + "7,,3,4", "id is ''"),
        (table() + "7,2,3 px,4", "x is '3 px'; expected a finite number"),
        (table().replace("frame", "time"), "no header with the columns frame and id"),
        ("frame,id,x\n" + "".join(f"{t},{t},1\n" for t in range(40)), "must keep its id"),
        ("frame,id,x\n" + "".join(f"{t},a,1\n" for t in range(40)), "every offset is 0"),
        ("frame,id,x\n" + "".join(f"0,{t},1\n" for t in range(40)), "40 tracks at frame 0"),
        ("frame,id,note\n0,1,here", "no column beside frame and id holds numbers"),
    ],
    ids=lambda text: text[-20:],
)
def test_a_bad_table_is_refused_with_its_cause(text, message, home, tmp_path):
    with pytest.raises(ValueError, match=message):
        load(home, text, tmp_path, "film.mp4")


def test_a_missing_frame_file_gets_a_note(home, tmp_path):
    (tmp_path / "some").mkdir()
    for number in {*range(30)} - {11}:
        picture(PLACES[number]).save(tmp_path / "some" / f"{number}.png")
    (note,) = load(tmp_path, table(range(20)), tmp_path, "some").notes
    assert "12.png follows 10.png" in note


def test_a_cut_off_video_gives_its_frames_or_an_error(home, tmp_path, capsys):
    for name, options in {"a.mp4": {"movflags": "faststart"}, "a.mkv": None}.items():
        whole = write_video(tmp_path / name, options=options).read_bytes()
        assert len(list(frames_at(tmp_path / name))) == FRAMES
        assert not capsys.readouterr().err
        (tmp_path / name).write_bytes(whole[: len(whole) // 2])
        assert 30 < len(list(frames_at(tmp_path / name))) < 90
        assert "is cut off after" in capsys.readouterr().err
    for content, message in (((home / "film.mp4").read_bytes()[:9000], "cut off"), (b"", "empty")):
        (tmp_path / "b.mp4").write_bytes(content)
        with pytest.raises(ValueError, match=message):
            list(frames_at(tmp_path / "b.mp4"))


def test_a_phones_video_is_turned_upright(tmp_path):
    (frame,) = frames_at(write_video(tmp_path / "a.mp4", PLACES[:1], rotation=-90))
    upright = picture(PLACES[0]).transpose(Image.Transpose.ROTATE_270)
    assert abs(np.asarray(frame, int) - upright).mean() < 4


def test_a_playlist_reaches_neither_a_server_nor_another_file(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    write_video(tmp_path / "other.mp4", PLACES[:2])
    with socket.create_server(("127.0.0.1", 0)) as server:
        address = f"http://127.0.0.1:{server.getsockname()[1]}/a.ts"
        lists = {
            "a.m3u8": f"#EXTM3U\n#EXT-X-TARGETDURATION:1\n#EXTINF:1,\n{address}\n#EXT-X-ENDLIST\n",
            "a.mp4": "ffconcat version 1.0\nfile other.mp4\n",
        }
        for name, text in lists.items():
            Path(name).write_text(text)
            with pytest.raises(ValueError, match="is no video"):
                list(frames_at(Path(name)))
        server.setblocking(False)
        with pytest.raises(BlockingIOError):
            server.accept()
