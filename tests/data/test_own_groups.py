import errno
import tracemalloc

import numpy as np
import pytest
import torch
from PIL import Image

from occrl.data import DataConfig
from occrl.data.groups._own import load_groups
from occrl.io._store import Store

IMAGES = np.random.default_rng(0).integers(256, size=(120, 8, 8), dtype=np.uint8)
NAMES = np.array(["Äpfel", "b", "猫"])[np.arange(120) % 3]


def load(source, **settings):
    path, given = (str(source), None) if hasattr(source, "suffix") else ("", source)
    return load_groups(DataConfig("groups", path, **{"image_size": 0} | settings), given)


def save(root, images=IMAGES, names=NAMES):
    for row, (image, name) in enumerate(zip(images, names, strict=True)):
        (root / name).mkdir(parents=True, exist_ok=True)
        Image.fromarray(image).save(root / name / f"{row:04}.{'PNG' if row % 2 else 'png'}")
    return root


def contents(part):
    return [
        (part.names[group], part.images[row].tobytes()) for row, group in enumerate(part.groups)
    ]


def parts(splits):
    return [contents(each) for each in (splits.train, splits.validation, splits.test)]


def test_folders_arrays_and_datasets_give_the_same_splits(tmp_path):
    np.savez(tmp_path / "all.npz", images=IMAGES, groups=NAMES)
    config, splits = load(tmp_path / "all.npz")
    assert (config.image_size, config.channels, config.hold_out) == (8, 1, "images")
    assert [len(each) for each in parts(splits)] == [84, 12, 24]
    everything = sorted(each for part in parts(splits) for each in part)
    assert everything == sorted(zip(NAMES, map(bytes, IMAGES), strict=True))
    tensors = [(torch.from_numpy(a)[None] / 255, b) for a, b in zip(IMAGES, NAMES, strict=True)]
    keyed = [{"image": Image.fromarray(a), "label": b} for a, b in zip(IMAGES, NAMES, strict=True)]
    for source in (save(tmp_path / "folders"), {"images": IMAGES, "groups": NAMES}, tensors, keyed):
        assert parts(load(source)[1]) == parts(splits)


def test_stray_files_change_nothing(tmp_path):
    clean = parts(load(save(tmp_path))[1])
    for name in (".DS_Store", "b/._0001.png", "b/Thumbs.db", "__MACOSX/b/1.png", ".git/a.png"):
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text("not a picture")
    (tmp_path / "empty").mkdir()
    assert load(tmp_path)[1].notes == []
    for name in ("README.txt", "b/photo.heic"):
        (tmp_path / name).touch()
    _, splits = load(tmp_path)
    assert parts(splits) == clean
    assert splits.notes == [f"skipped {tmp_path / 'README.txt'} and 1 more files"]


def test_colour_and_mixed_sizes(tmp_path):
    Image.new("RGB", (300, 200), "red").save(save(tmp_path) / "b/wide.webp", lossless=True)
    config, splits = load(tmp_path)
    assert (config.image_size, config.channels) == (8, 3)
    assert any(("b", bytes([255, 0, 0] * 64)) in part for part in parts(splits))


def test_the_folders_of_a_split_are_kept(tmp_path):
    save(tmp_path / "train", IMAGES[:90], NAMES[:90])
    save(tmp_path / "Test", IMAGES[90:], NAMES[90:])
    train, validation, test = parts(load(tmp_path)[1])
    assert sorted(test) == sorted(zip(NAMES[90:], map(bytes, IMAGES[90:]), strict=True))
    assert (len(train), len(validation)) == (81, 9)
    (tmp_path / "Test").rename(tmp_path / "eval")
    with pytest.raises(ValueError, match="holds a split, but eval is not"):
        load(tmp_path)


def test_many_classes_in_the_folders_of_a_split_are_all_trained_on(tmp_path):
    names = (np.arange(120) % 30).astype(str)
    save(tmp_path / "train", names=names)
    save(tmp_path / "test", IMAGES[:30], names[:30])
    splits = load(tmp_path)[1]
    assert (len(splits.train.names), splits.classes) == (30, True)


def test_a_class_may_be_called_train(tmp_path):
    names = np.array(["test", "train"])[np.arange(120) % 2]
    assert load(save(tmp_path, names=names))[1].train.names == ["test", "train"]


@pytest.mark.parametrize(
    ("groups", "hold_out", "whole"),
    [(30, "auto", True), (30, "images", False), (10, "auto", False), (10, "groups", True)],
)
def test_many_groups_are_held_out_whole(groups, hold_out, whole):
    _, splits = load({"images": IMAGES, "groups": np.arange(120) % groups}, hold_out=hold_out)
    assert set(splits.train.names).isdisjoint(splits.test.names) == whole != splits.classes


@pytest.mark.parametrize(
    ("groups", "message"),
    [
        ([*NAMES[:-1], "lonely"], "the group 'lonely' has only one image"),
        ([*"abcdef" * 19, *"aaa", *["few"] * 3], "3 images in the group 'few' are too few"),
        (["same"] * 120, "one group, 'same'"),
        (NAMES[:-1], "images has 120, groups has 119"),
        ([0, 1, np.nan] * 40, "row 2: the group is nan"),
        (np.eye(120), "a group is one name or number"),
    ],
)
def test_bad_groups_are_named(groups, message):
    with pytest.raises(ValueError, match=message):
        load({"images": IMAGES, "groups": groups})


def test_bad_folders_are_named(tmp_path):
    with pytest.raises(ValueError, match="has no folders"):
        load(save(tmp_path) / "b")
    (tmp_path / "b/again").symlink_to(tmp_path)
    with pytest.raises(ValueError, match="again is a link"):
        load(tmp_path)


def test_an_absurd_dataset_is_refused_unread():
    with pytest.raises(ValueError, match="over 10,000,000 items"):
        load(range(10**9))


def test_memory_does_not_grow_with_the_images(tmp_path):
    def peak(count):
        names = [str(row % 2) for row in range(count)]
        folder = save(tmp_path / str(count), np.resize(IMAGES, (count, 8, 8)), names)
        tracemalloc.start()
        try:
            assert load(folder, image_size=128)[1].train.images[np.arange(8)].shape[1] == 128
            return tracemalloc.get_traced_memory()[1]
        finally:
            tracemalloc.stop()

    small = peak(40)
    assert peak(400) - small < 0.02 * 360 * 128 * 128 * 3


def test_a_full_temporary_folder_is_named():
    class Full:
        def seek(self, _):
            raise OSError(errno.ENOSPC, "No space left on device")

    store = Store((2,))
    store._file = Full()
    with pytest.raises(OSError, match=r"No space left.*TMPDIR"):
        store.append(np.zeros(2))
