import io
import re
import zipfile

import numpy as np
import pytest
import torch
from PIL import Image

from occrl.data import PairDataConfig
from occrl.data.pairs._pairs import load_pairs

RNG = np.random.default_rng(0)
BEFORE, AFTER = RNG.integers(256, size=(2, 12, 16, 16, 3), dtype=np.uint8)
OFFSETS = (RNG.integers(-40, 40, size=(12, 2, 2)) / 4).astype(np.float32)
ARRAYS = {"before": BEFORE, "after": AFTER, "offsets": OFFSETS}
HEADER = "before,after,offset_0_x,offset_0_y,offset_1_x,offset_1_y"
CLEAN = f"{HEADER}\n" + "".join(
    f"é/{row}a.png,é/{row}b.png,{','.join(f'{x:g}' for x in each.flat)}\n"
    for row, each in enumerate(OFFSETS)
)


def load(source, scoring=False, **settings):
    path, given = (str(source), None) if hasattr(source, "suffix") else ("", source)
    return load_pairs(PairDataConfig(path, **settings), given, patch=4, scoring=scoring)


def assert_is_the_data(data):
    np.testing.assert_array_equal(data.frames(np.arange(12)), [BEFORE, AFTER])
    np.testing.assert_array_equal(data.offsets, OFFSETS)
    assert sorted([*data.train, *data.validation, *data.test]) == list(range(12))


@pytest.fixture
def table(tmp_path):
    (tmp_path / "é").mkdir()
    for row in range(12):
        Image.fromarray(BEFORE[row]).save(tmp_path / f"é/{row}a.png")
        Image.fromarray(AFTER[row]).save(tmp_path / f"é/{row}b.png")

    def write(text, encoding="utf-8"):
        (tmp_path / "pairs.CSV").write_bytes(text.encode(encoding))
        return tmp_path / "pairs.CSV"

    return write


def decimal_commas(text, delimiter):
    return re.sub(r"(\d)\.(\d)", r"\1,\2", text.replace(",", delimiter))


def reversed_columns(text):
    rows = (line.split(",") for line in text.splitlines())
    return "\n".join(",".join([*row[2:], "a note", row[1], row[0]]) for row in rows)


FORMS = {
    "clean": CLEAN,
    "bom": "\ufeff" + CLEAN,
    "crlf": CLEAN.replace("\n", "\r\n"),
    "cr": CLEAN.replace("\n", "\r"),
    "semicolons": CLEAN.replace(",", ";"),
    "decimal commas": decimal_commas(CLEAN, ";"),
    "tabs": decimal_commas(CLEAN, "\t"),
    "quoted decimal commas": re.sub(r"(-?\d+)\.(\d+)", r'"\1,\2"', CLEAN),
    "letter case": CLEAN.replace(HEADER, HEADER.upper().replace("_0_", " 0 ")),
    "blank rows": CLEAN.replace("\n", "\n\n,,,,,\n"),
    "title": "Moves, before and after\n\nsep=,\n" + CLEAN,
    "units": CLEAN.replace(HEADER, f"{HEADER}\n,,px,px,px,px"),
    "spaces": CLEAN.replace(",", " , "),
    "empty last column": CLEAN.replace("\n", ",\n"),
    "windows paths": CLEAN.replace("/", "\\"),
    "macos names": CLEAN.replace("é", "e\u0301"),
    "minus sign": CLEAN.replace("-", "\u2212"),
    "header again": CLEAN.replace("\né/5a", f"\n{HEADER}\né/5a"),
    "other columns": reversed_columns(CLEAN),
    "named objects": CLEAN.replace("_0_", "_red_ball_").replace("_1_", "_box_"),
    "numbered objects": CLEAN.replace("_0_", "_ball_0_").replace("_1_", "_ball_1_"),
}


@pytest.mark.parametrize("form", FORMS)
def test_every_form_of_a_table_gives_the_same_pairs(table, form):
    data = load(table(FORMS[form]))
    assert_is_the_data(data)
    assert data.config.property_names == ["x", "y"]


def with_cell(text):
    return re.sub(r"(é/3b.png),[^,]*", rf"\1,{text}", CLEAN)


WHOLE = re.sub(r"\.\d+", "", CLEAN)
BAD_TABLES = {
    r"line 5 \(row 4 of the data\): offset_0_x is 'NaN'": with_cell("NaN"),
    "line 5 .*'1e999'; expected a finite number": with_cell("1e999"),
    "line 5 .*is ''.*0 for no change": with_cell(""),
    "line 5 .*'3 px'.*no unit": with_cell("3 px"),
    "line 5 .*7 cells under 6 columns": with_cell("1,5"),
    "use one decimal mark": with_cell('"1,5"'),
    "'1,250', where ',' could mark decimals or thousands": WHOLE + 'a,b,"1,250",0,0,0',
    "'1.250', where '.' could": WHOLE.replace(",", ";") + "a;b;1.250;0;0;0",
    "the column offset_1_y is missing": CLEAN.replace("offset_1_y", "note"),
    "the column offset_ball_0_yy is missing": FORMS["numbered objects"].replace("1_y", "1_yy"),
    "line 2 .*8 cells under 7": f"{HEADER},note\na,b,4,5,0,0,0,",
    "two columns named offset_0_x": CLEAN.replace("offset_1_y", "Offset_0_X"),
    "offset_x is not of the form": CLEAN.replace("offset_1_y", "offset_x"),
    "no column is named offset": CLEAN.replace("offset", "move"),
    "could be big or else big_a, big_b": CLEAN.replace("_0_", "_big_a_").replace("_1_", "_big_b_"),
    "has no header": CLEAN.partition("\n")[2],
    "holds no pairs": HEADER,
    r"line 5 .*gone\.png does not exist": CLEAN.replace("3a.png", "gone.png"),
    "line 5 .*after is empty": CLEAN.replace("é/3b.png", ""),
    "3 pairs are too few": "\n".join(CLEAN.splitlines()[:4]),
}


@pytest.mark.parametrize("message", BAD_TABLES)
def test_a_bad_table_is_named_with_its_line(table, message):
    with pytest.raises((ValueError, FileNotFoundError), match=message):
        load(table(BAD_TABLES[message]))


@pytest.mark.parametrize("encoding", ["utf-16", "cp1252"])
def test_another_encoding_is_named(table, encoding):
    with pytest.raises(ValueError, match="CSV UTF-8"):
        load(table(CLEAN, encoding))


def test_a_later_table_is_read_in_the_runs_order(table):
    np.testing.assert_array_equal(load(table(CLEAN), properties="y,x").offsets, OFFSETS[..., ::-1])
    with pytest.raises(ValueError, match="properties x, z, but these offsets have x, y"):
        load(table(CLEAN), scoring=True, properties="x,z")


def test_a_name_with_a_comma_can_be_stored(table):
    path = table(re.sub(r"offset_\d_[xy]", r'"\g<0>, px"', CLEAN))
    assert load(path).config.properties == "x_px,y_px"
    for stored in ("x_px,y_px", "x _px,y _px"):
        np.testing.assert_array_equal(load(path, scoring=True, properties=stored).offsets, OFFSETS)


def test_a_table_may_have_latents(table):
    rows = [
        line + "," + line.split(",", 2)[2].replace("offset", "latent") for line in CLEAN.split()
    ]
    np.testing.assert_array_equal(load(table("\n".join(rows))).latents[np.arange(12)], OFFSETS)


def test_mixed_sizes_are_read_with_a_note(table, tmp_path):
    Image.new("RGB", (50, 20), "red").save(tmp_path / "é/4b.png")
    data = load(table(CLEAN))
    assert (data.frames(np.array([4]))[1] == (255, 0, 0)).all()
    assert "2 sizes" in data.notes[0]


class Streamed(torch.utils.data.IterableDataset):
    def __iter__(self):
        for before, after, offsets in zip(BEFORE, AFTER, OFFSETS, strict=True):
            yield {"before": Image.fromarray(before), "after": after, "offsets": offsets.tolist()}


def test_files_arrays_and_datasets_give_the_same_pairs(tmp_path):
    np.savez_compressed(tmp_path / "pairs.npz", Before=BEFORE, AFTER=AFTER, offsets=OFFSETS)
    floats = (torch.from_numpy(each).permute(0, 3, 1, 2) / 255 for each in (BEFORE, AFTER))
    tensors = torch.utils.data.TensorDataset(*floats, torch.tensor(OFFSETS, requires_grad=True))
    found = [load(each) for each in (tmp_path / "pairs.npz", ARRAYS, tensors, Streamed())]
    for data in found:
        assert_is_the_data(data)
    assert len({tuple(data.test) for data in found}) == 1
    swapped = load(ARRAYS | {"before": AFTER, "after": BEFORE}, properties="x, y").config
    assert found[0].config.signature == found[1].config.signature != swapped.signature
    assert swapped.properties == "x,y"


def spoiled(value):
    offsets = OFFSETS.copy()
    offsets[7, 1, 0] = value
    return offsets


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"offsets": spoiled(np.nan)}, "row 7: offsets holds NaN"),
        ({"offsets": spoiled(-np.inf)}, "row 7: offsets holds -inf"),
        ({"after": AFTER[:11]}, "before has 12, after has 11, offsets has 12"),
        ({"offsets": OFFSETS[:, 0]}, r"must be \[objects, properties\]"),
        ({"offsets": np.ones((12, 40, 2))}, "limits are 31 objects"),
        ({"before": 0 * BEFORE, "after": 0 * AFTER}, "every image is blank"),
        ({"offsets": 0 * OFFSETS}, "every offset is 0"),
        ({"offsets": OFFSETS.astype(object)}, "offsets in .* could run code"),
        ({"before": BEFORE / 255}, "before in .*float64; expected uint8"),
        ({"before": BEFORE.transpose(0, 3, 1, 2)}, r"\[N, H, W, C\]"),
        ({"latents": np.ones((12, 3, 2))}, r"latents is \[3, 2\], but offsets is \[2, 2\]"),
        ({"masks": np.ones((12, 2, 8, 8))}, r"expected \[objects, 16, 16\]"),
        ({"masks": np.ones((12, 3, 16, 16)), "latents": OFFSETS}, "3 masks, but 2 latents"),
    ],
)
def test_bad_arrays_are_named(tmp_path, change, message):
    np.savez(tmp_path / "pairs.npz", **ARRAYS | change)
    with pytest.raises(ValueError, match=message):
        load(tmp_path / "pairs.npz")


def test_an_absurd_array_is_refused_by_its_header(tmp_path):
    header = io.BytesIO()
    shape = {"descr": "|u1", "fortran_order": False, "shape": (10**9, 64, 64, 3)}
    np.lib.format.write_array_header_1_0(header, shape)
    with zipfile.ZipFile(tmp_path / "pairs.npz", "w") as archive:
        for name in ARRAYS:
            archive.writestr(f"{name}.npy", header.getvalue())
    with pytest.raises(ValueError, match="limit of 8 GiB"):
        load(tmp_path / "pairs.npz")


@pytest.mark.parametrize(
    ("item", "message"),
    [
        ((BEFORE[0], AFTER[0]), r"item 1 of the dataset must be \(before, after, offsets\)"),
        ((BEFORE[0] / 100 - 1, AFTER[0], OFFSETS[0]), "item 1 .*before runs from -1.*normalised"),
        ((BEFORE[0], AFTER[0], OFFSETS[0, :1]), r"item 1 .*first pair has \[2, 2\]"),
    ],
)
def test_a_bad_item_is_named(item, message):
    with pytest.raises(ValueError, match=message):
        load([(BEFORE[0], AFTER[0], OFFSETS[0]), item])


def test_masks_are_one_for_each_object_or_a_map_of_numbers():
    numbers = RNG.integers(3, size=(12, 16, 16))
    masks = np.stack([numbers == 1, numbers == 2], axis=1)
    for form in (masks, masks * np.uint8(255), masks * 0.9, masks * [[[1]], [[9]]], numbers):
        np.testing.assert_array_equal(load(ARRAYS | {"masks": form}).masks[np.arange(12)], masks)


@pytest.mark.parametrize(("shape", "size"), [((5, 5), 16), ((18, 30), 32), ((90, 200), 64)])
def test_the_size_follows_the_images(shape, size):
    images = np.resize(BEFORE, (12, *shape))
    assert load(ARRAYS | {"before": images, "after": images}).config.image_size == size


def test_only_other_data_is_scored_whole():
    own = load(ARRAYS)
    again = load(ARRAYS, scoring=True, signature=own.config.signature)
    other = load(ARRAYS | {"offsets": -OFFSETS}, scoring=True, signature=own.config.signature)
    assert (list(again.test), len(other.test)) == (list(own.test), 12)


def test_an_object_with_only_blank_cells_is_no_object(tmp_path):
    Image.fromarray(np.eye(8, dtype=np.uint8) * 255).save(tmp_path / "a.png")
    rows = ["a.png,a.png,1,2,,", "a.png,a.png,NaN,nan,3,4"] * 6
    header = "before,after,offset_a_x,offset_a_y,offset_b_x,offset_b_y"
    (tmp_path / "pairs.csv").write_text("\n".join([header, *rows]))
    data = load_pairs(PairDataConfig(str(tmp_path / "pairs.csv")), None, patch=4)
    assert data.offsets[:2].tolist() == [[[1, 2], [0, 0]], [[0, 0], [3, 4]]]
