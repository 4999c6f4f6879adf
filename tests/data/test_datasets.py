import functools
import gzip
import hashlib
import http.server
import threading

import h5py
import numpy as np
import pytest

from occrl.data import DataConfig
from occrl.data._splitting import divide
from occrl.data.groups import _mnist
from occrl.data.groups._datasets import load_splits
from occrl.data.groups._groups import GroupedImages
from occrl.data.groups._sprites import open_sprites
from occrl.factors.szabo._presets import FACTOR_PRESETS

RNG = np.random.default_rng(0)
ARRAYS = [
    array.astype(np.uint8)
    for count in (40, 6)
    for array in (RNG.integers(256, size=(count, 28, 28)), np.arange(count) % 2)
]


def write_idx(folder, pack=gzip.compress, rename=lambda name: name):
    for name, array in zip(_mnist._CHECKSUMS, ARRAYS, strict=True):
        header = bytes([0, 0, 8, array.ndim]) + np.array(array.shape, ">u4").tobytes()
        (folder / rename(name)).parent.mkdir(parents=True, exist_ok=True)
        (folder / rename(name)).write_bytes(pack(header + array.tobytes()))


def assert_is_ours(splits):
    training = np.concatenate([splits.train.images, splits.validation.images])
    assert np.array_equal(training[..., 0], ARRAYS[0])
    assert np.array_equal(splits.test.images[..., 0], ARRAYS[2])
    assert np.array_equal(splits.test.groups, ARRAYS[3])


@pytest.mark.parametrize("form", ["gzipped", "plain", "torchvision", "kaggle", "npz"])
def test_mnist_in_each_form(form, tmp_path):
    if form == "npz":
        np.savez(tmp_path / "any.npz", **dict(zip(_mnist._KEYS, ARRAYS, strict=True)))
    elif form == "plain":
        write_idx(tmp_path, bytes, lambda name: name[:-3].replace("-idx", ".idx"))
    elif form == "kaggle":
        write_idx(tmp_path, bytes, lambda name: name[:-3].replace("-idx", ".idx"))
        write_idx(tmp_path, bytes, lambda name: f"{name[:-3]}/{name[:-3]}")
    else:
        write_idx(tmp_path / "FashionMNIST/raw" if form == "torchvision" else tmp_path)
    assert_is_ours(load_splits(DataConfig("mnist", str(tmp_path), 28))[1])


@pytest.mark.parametrize(
    ("pack", "message"),
    [
        (lambda content: content[:-1], "header promises"),
        (lambda content: gzip.compress(content)[:-9], "is damaged"),
        (lambda content: b"<html>", "not an IDX file"),
    ],
)
def test_a_broken_idx_file_is_named(pack, message, tmp_path):
    write_idx(tmp_path, pack)
    with pytest.raises(ValueError, match=f"train-images.*{message}"):
        load_splits(DataConfig("mnist", str(tmp_path), 28))


def test_two_different_sets_in_one_folder_are_refused(tmp_path):
    write_idx(tmp_path / "MNIST")
    write_idx(tmp_path / "Fashion", lambda content: content[:-1] + bytes([content[-1] ^ 1]))
    with pytest.raises(ValueError, match="hold train-images, and they differ"):
        load_splits(DataConfig("mnist", str(tmp_path), 28))


def test_mnist_is_downloaded_checked_and_cached(tmp_path, monkeypatch):
    write_idx(tmp_path / "mirror")
    handler = functools.partial(http.server.SimpleHTTPRequestHandler, directory=tmp_path / "mirror")
    config = DataConfig("mnist", image_size=28)
    with http.server.HTTPServer(("127.0.0.1", 0), handler) as server:
        monkeypatch.setenv("OCCRL_MNIST_URL", f"http://127.0.0.1:{server.server_port}")
        monkeypatch.setenv("OCCRL_CACHE", str(tmp_path / "cache"))
        monkeypatch.setenv("no_proxy", "127.0.0.1")
        threading.Thread(target=server.serve_forever, args=(0.01,)).start()
        try:
            with pytest.raises(OSError, match=r"cannot download .* --data .*MD5"):
                load_splits(config)
            for file in (tmp_path / "mirror").iterdir():
                digest = hashlib.md5(file.read_bytes()).hexdigest()
                monkeypatch.setitem(_mnist._CHECKSUMS, file.name, f"md5:{digest}")
            assert_is_ours(load_splits(config)[1])
            for file in (tmp_path / "mirror").iterdir():
                file.unlink()
            assert_is_ours(load_splits(config)[1])
        finally:
            server.shutdown()


def test_sprites_from_mat_files_keep_twins_in_one_split(tmp_path):
    images = RNG.integers(256, size=(14, 3, 60, 60, 3), dtype=np.uint8)
    for character, poses in enumerate(images):
        with h5py.File(tmp_path / f"sprites_{character}.mat", "w") as file:
            rows = poses.transpose(0, 3, 2, 1).reshape(3, -1) / 255
            parts = [
                file.create_dataset(name, data=part)
                for name, part in (("a", rows[:1]), ("b", rows[1:]))
            ]
            file.create_dataset(
                "sprites", data=[[part.ref] for part in parts], dtype=h5py.ref_dtype
            )
    _, splits = load_splits(DataConfig("sprites", str(tmp_path), 60))
    parts = splits.train, splits.validation, splits.test
    assert sorted(body for part in parts for body in {int(n) // 2 for n in part.names}) == [
        *range(7)
    ]
    for part in parts:
        assert np.array_equal(
            part.images, images[np.array(part.names, int)[part.groups], part.views]
        )


def test_the_original_sprites_equal_the_npz(test_data):
    original = open_sprites(test_data / "sprites/original_sample")
    packed = open_sprites(test_data / "sprites")
    assert original.characters == [7, 249, 584]
    for character in original.characters:
        assert np.array_equal(original.poses(character), packed.poses(character))
    for ours, theirs in zip(original.published(), packed.published(), strict=True):
        assert set(ours) == set(theirs)


@pytest.mark.parametrize("preset", ["cars", "chairs", "cars-paper"])
def test_the_generated_identities_are_as_many_as_the_papers_cars(preset):
    config = FACTOR_PRESETS[preset].data
    assert [len(part) for part in divide(config.generated, config, "meshes")] == [3000, 33, 300]


def test_pairs_share_a_group_and_strangers_do_not():
    data = GroupedImages.from_labels(np.zeros((103, 1, 1, 1)), np.repeat([5, 7, 9], [100, 2, 1]))
    first, second = data.pairs(3000, np.random.default_rng(0))
    assert np.array_equal(data.groups[first], data.groups[second])
    assert np.bincount(data.groups[first]) == pytest.approx(1000, rel=0.1)
    assert np.mean(first[first < 100] == second[first < 100]) < 0.03
    first, second = data.strangers(300, np.random.default_rng(0))
    assert (data.groups[first] != data.groups[second]).all()
