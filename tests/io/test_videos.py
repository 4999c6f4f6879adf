"""Each frame of these films shows its own number, as bars."""

import contextlib
import socket
import warnings
from fractions import Fraction
from pathlib import Path

import av
import numpy as np
import pytest

from occrl.io import Recording, Resizer, read_images

COUNT = 60
KINDS = {
    "h264.mp4": ("libx264", "aac"),
    "h264.mkv": ("libx264", "aac"),
    "mpeg4.mkv": ("mpeg4", "aac"),
    "vp9.webm": ("libvpx-vp9", "libopus"),
    "h264.mts": ("libx264", "ac3"),
    "mpeg4.avi": ("mpeg4", "mp2"),
    "mjpeg.avi": ("mjpeg", "mp2"),
    "mpeg2.mpg": ("mpeg2video", "mp2"),
    "wmv2.wmv": ("wmv2", "wmav2"),
}
STEADY = np.arange(COUNT)
VARIABLE = np.cumsum(np.random.default_rng(0).integers(1, 5, COUNT)) - 1
PAUSED = STEADY + 30 * (STEADY > 20) + 40 * (STEADY == COUNT - 1)


def bars(number):
    bits = (number + 1) >> np.arange(8) & 1
    return np.broadcast_to((60 + 140 * bits.repeat(16))[:, None], (64, 128, 3)).astype(np.uint8)


def write(path, times=STEADY, *, sound=False, rate=25, prepare=None, coding=(), **options):
    codec, audio = KINDS[path.name]
    with av.open(path, "w", **options) as container:
        if prepare:
            prepare(container)
        video = container.add_stream(
            codec, rate, {"g": "12", "bf": "2" * (codec[:5] == "mpeg2") or "0"} | dict(coding)
        )
        video.width, video.height = 128, 64
        video.pix_fmt = "yuvj420p" if codec == "mjpeg" else "yuv420p"
        speaker = (
            container.add_stream(audio, 48_000, layout="mono", bit_rate=64_000) if sound else None
        )
        for number, time in enumerate(times.tolist()):
            frame = av.VideoFrame.from_ndarray(bars(number))
            frame.pts, frame.time_base = time, Fraction(1, rate)
            container.mux(video.encode(frame))
            if speaker:
                tone = np.sin(np.arange(1920, dtype=np.float32) / 9)[None]
                samples = av.AudioFrame.from_ndarray(tone, "fltp", "mono")
                samples.sample_rate, samples.pts = 48_000, 1920 * number
                container.mux(speaker.encode(samples))
        for stream in filter(None, (video, speaker)):
            container.mux(stream.encode())
    return path


def numbers_in(path):
    shades = [np.asarray(each)[..., 0].reshape(64, 8, 16).mean((0, 2)) for each in Recording(path)]
    return ((np.array(shades) > 130) @ 2 ** np.arange(8) - 1).tolist()


@pytest.mark.parametrize("name", KINDS)
def test_an_intact_film_is_read_whole_at_any_rate_with_no_warning(name, tmp_path):
    for times in (STEADY, VARIABLE, PAUSED):
        assert numbers_in(write(tmp_path / name, times)) == list(range(COUNT))
    assert numbers_in(write(tmp_path / name, sound=True)) == list(range(COUNT))
    if name != "mpeg2.mpg":
        assert numbers_in(write(tmp_path / name, rate=1)) == list(range(COUNT))


@pytest.mark.filterwarnings("ignore:.*is cut off")
@pytest.mark.parametrize(("times", "sound"), [(STEADY, False), (STEADY, True), (VARIABLE, False)])
@pytest.mark.parametrize("name", KINDS)
def test_damage_never_renumbers_a_frame(name, times, sound, tmp_path):
    whole, refusals = write(tmp_path / name, times, sound=sound).read_bytes(), 0
    for at in np.random.default_rng(1).integers(len(whole) // 8, len(whole) - 512, 15):
        (tmp_path / name).write_bytes(whole[:at] + bytes(512) + whole[at + 512 :])
        refusals += 1
        with contextlib.suppress(ValueError):
            found = numbers_in(tmp_path / name)
            refusals -= len(found) == COUNT
            assert found == list(range(len(found)))
    assert refusals


@pytest.mark.parametrize("name", KINDS)
def test_a_cut_off_film_is_read_up_to_the_cut(name, tmp_path):
    options = {"options": {"movflags": "faststart"}} if name.endswith("mp4") else {}
    whole = write(tmp_path / name, sound=True, **options).read_bytes()
    for share in (0.41, 0.47, 0.53):
        (tmp_path / name).write_bytes(whole[: int(share * len(whole))])
        with warnings.catch_warnings(record=True, action="always") as heard:
            found = numbers_in(tmp_path / name)
        assert 10 < len(found) < COUNT
        assert found == list(range(len(found)))
        # An MPG does not state its length.
        assert name.endswith("mpg") or f"cut off after {len(found)} frames" in str(heard[0].message)


@pytest.mark.parametrize("name", ["mpeg2.mpg", "mpeg4.avi", "h264.mts"])
def test_the_padding_of_a_constant_bit_rate_is_no_damage(name, tmp_path):
    rate = dict.fromkeys(("b", "minrate", "maxrate", "bufsize"), "900k") | {"nal-hrd": "cbr"}
    assert write(tmp_path / name, coding=rate).stat().st_size > 10**5
    assert numbers_in(tmp_path / name) == list(range(COUNT))


def test_no_blanked_sector_of_an_mts_goes_unnoticed(tmp_path):
    whole = write(path := tmp_path / "h264.mts").read_bytes()
    for at in (*range(0, 2000, 97), *range(len(whole) - 2512, len(whole) - 512, 97)):
        path.write_bytes(whole[:at] + bytes(512) + whole[at + 512 :])
        with pytest.raises(ValueError, match=r"damaged|no pictures"):
            numbers_in(path)


def test_an_avi_with_pauses_shows_a_lost_start_and_a_lost_end(tmp_path):
    whole = write(path := tmp_path / "mjpeg.avi", PAUSED).read_bytes()
    start = whole.index(b"movi")
    for at in range(start - 490, start, 35):
        path.write_bytes(whole[:at] + np.random.default_rng(at).bytes(512) + whole[at + 512 :])
        with pytest.raises(ValueError, match="damaged"):
            numbers_in(path)
    # What is lost here is shorter than a pause, and the cut is between two frames.
    whole = write(path, STEADY + 30 * (STEADY > 20)).read_bytes()
    path.write_bytes(whole[: whole.rindex(b"00dc", 0, whole.rindex(b"idx1"))])
    with pytest.warns(UserWarning, match="cut off"):
        numbers_in(path)


def test_a_film_with_no_index_or_no_bytes_is_refused(tmp_path):
    whole = write(path := tmp_path / "h264.mp4").read_bytes()
    for content, message in ((whole[: len(whole) // 2], "cut off"), (b"", "empty")):
        path.write_bytes(content)
        with pytest.raises(ValueError, match=message):
            numbers_in(path)


@pytest.mark.parametrize(
    ("matrix", "shown"),
    [
        ((1, 0, 0, 1), lambda x: x),
        ((0, 0, 0, 0), lambda x: x),
        ((-1, 0, 0, 1), np.fliplr),
        ((1, 0, 0, -1), np.flipud),
        ((-1, 0, 0, -1), lambda x: np.rot90(x, 2)),
        ((0, 1, -1, 0), lambda x: np.rot90(x, -1)),
        ((0, -1, 1, 0), np.rot90),
        ((0, 1, 1, 0), np.transpose),
        ((0, -1, -1, 0), lambda x: np.rot90(x, 2).T),
    ],
)
def test_the_display_matrix_is_applied(matrix, shown, tmp_path):
    corner = np.zeros((32, 64), np.uint8)
    corner[:16, :16] = 255
    with av.open(path := tmp_path / "a.mp4", "w") as container:
        stream = container.add_stream("mpeg4", 25, width=64, height=32)
        container.mux(stream.encode(av.VideoFrame.from_ndarray(corner, "gray")) + stream.encode())
    content = bytearray(path.read_bytes())
    at = content.index(b"tkhd") + 44
    a, b, c, d = matrix
    content[at : at + 20] = (np.array([a, b, 0, c, d]) << 16).astype(">i4").tobytes()
    path.write_bytes(content)
    (frame,) = Recording(path)
    np.testing.assert_allclose(np.asarray(frame)[..., 0], shown(corner), atol=20)


def test_a_title_in_latin_1_does_not_matter(tmp_path):
    path = write(tmp_path / "mpeg4.avi", prepare=lambda each: each.metadata.update(title="caf#"))
    path.write_bytes(path.read_bytes().replace(b"caf#", "café".encode("latin-1")))
    assert numbers_in(path) == list(range(COUNT))


def test_a_cover_is_not_the_film(tmp_path):
    with av.open(path := tmp_path / "a.mkv", "w") as container:
        streams = [container.add_stream("mpeg4", 25, width=128, height=64) for _ in range(2)]
        for stream, numbers in zip(streams, ([99], range(9)), strict=True):
            for number in numbers:
                container.mux(stream.encode(av.VideoFrame.from_ndarray(bars(number))))
            container.mux(stream.encode())
    assert numbers_in(path) == list(range(9))


def test_a_deep_film_keeps_its_depth(tmp_path):
    values = np.arange(530, 594, dtype=np.uint16).reshape(8, 8).repeat(2, 0).repeat(2, 1)
    with av.open(path := tmp_path / "a.mkv", "w") as container:
        stream = container.add_stream("ffv1", 25, width=16, height=16, pix_fmt="gray16le")
        container.mux(stream.encode(av.VideoFrame.from_ndarray(values, "gray16le")))
        container.mux(stream.encode())
    np.testing.assert_array_equal(
        read_images(path, Resizer(16, levels="530,785"))[0][0, ..., 0], values - 530
    )


def test_a_playlist_reaches_neither_a_server_nor_another_file(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    write(tmp_path / "h264.mp4")
    with socket.create_server(("127.0.0.1", 0)) as server:
        address = f"http://127.0.0.1:{server.getsockname()[1]}/a.ts"
        lists = {
            "a.ts": f"#EXTM3U\n#EXT-X-TARGETDURATION:1\n#EXTINF:1,\n{address}\n#EXT-X-ENDLIST\n",
            "a.mp4": "ffconcat version 1.0\nfile h264.mp4\n",
        }
        for name, text in lists.items():
            Path(name).write_text(text)
            with pytest.raises(ValueError, match="is no video"):
                numbers_in(Path(name))
        server.setblocking(False)
        with pytest.raises(BlockingIOError):
            server.accept()
