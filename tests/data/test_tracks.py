import random
import re

import numpy as np
import pytest

from occrl.data import PairDataConfig, read_tracks, with_table
from occrl.data.tables import _layouts, _reading, _tracks, plain

# One film of three objects. The second is not seen in frames 4 and 5.
PLACES = np.random.default_rng(0).integers(80, 4000, (12, 3, 2)) / 8
PLACES[4:6, 1] = np.nan
SEEN = [(t, k, x, y) for t, row in enumerate(PLACES.tolist()) for k, (x, y) in enumerate(row)]
SEEN = [row for row in SEEN if not np.isnan(row[2])]


def lines(*parts):
    rows = [row for part in parts for row in ([part] if isinstance(part, str) else part)]
    return "\n".join(rows) + "\n"


def wide(cells, blank):
    for t, row in enumerate(PLACES.tolist()):
        yield t, ",".join(blank if np.isnan(x) else cells(x, y) for x, y in row)


def deeplabcut_head(individuals):
    columns = [
        ("model", name, part, coordinate)
        for name in individuals
        for part in ("tail", "thorax")
        for coordinate in ("x", "y", "likelihood")
    ]
    titles = "scorer", "individuals", "bodyparts", "coords"
    return [",".join(row) for row in zip(titles, *columns, strict=True)]


PLAIN = lines("frame,id,x,y", (f"{t},{k},{x},{y}" for t, k, x, y in SEEN))
SPOTS = "LABEL,ID,TRACK_ID,QUALITY,POSITION_X,POSITION_Y,POSITION_Z,POSITION_T,FRAME,RADIUS"
UNITS = [
    "Label,Spot ID,Track ID,Quality,X,Y,Z,T,Frame,Radius",
    "Label,Spot ID,Track ID,Quality,X,Y,Z,T,Frame,R",
    ",,,(quality),(micron),(micron),(micron),(sec),,(micron)",
]
SPOT_ROWS = [
    f"ID{n},{n},{k},9.5,{x},{y},0.0,{t / 2},{t},2.5" for n, (t, k, x, y) in enumerate(SEEN)
]
LAYOUTS = {
    "MOTChallenge": lines(
        f"{t + 1},{k + 1},{x - 3},{y - t},6,{2 * t},0,-1,-1,-1" for t, k, x, y in SEEN
    ),
    "MOTChallenge truth": lines(
        (f"{t + 1},{k + 1},{x - 3},{y - 4},6,8,1,1,0.5" for t, k, x, y in SEEN),
        "3,9,50,50,10,10,0,7,1",
    ),
    "SLEAP": lines(
        "track,frame_idx,instance.score,head.score,head.y,head.x,thorax.x,thorax.y,thorax.score",
        (f"fly_{k},{t},,{'0.9,1,2' if t % 2 else ',,'},{x},{y}," for t, k, x, y in SEEN[::-1]),
    ),
    "DeepLabCut": lines(
        deeplabcut_head(["a", "b", "c", "unseen", "single"]),
        (
            f"{t},{cells},,,,,,,1,2,1,3,4,1"
            for t, cells in wide(lambda x, y: f"7,8,0.01,{x},{y},0.9", ",,,-1,-1,-1")
        ),
    ),
    "TrackMate": lines(SPOTS, UNITS, SPOT_ROWS),
    "TrackMate 6": lines(SPOTS, SPOT_ROWS),
    "trackpy": lines(
        ",y,x,mass,size,ep,frame,particle",
        (f"{n},{y},{x},{900 + n},2.5,,{t},{k}.0" for n, (t, k, x, y) in enumerate(SEEN)),
    ),
    "trackpy indexed": lines(
        "frame,y,x,mass,frame,particle", (f"{t},{y},{x},900,{t},{k}" for t, k, x, y in SEEN)
    ),
    "idtracker.ai": lines(
        "seconds,x1,y1,x2,y2,x3,y3",
        (f"{t / 29.97:.3f},{cells}" for t, cells in wide("{:.3f},{:.3f}".format, "nan,nan")),
    ),
    "idtracker.ai untimed": lines(
        "x1,y1,x2,y2,x3,y3", (cells for _, cells in wide("{},{}".format, "nan,nan"))
    ),
    "": PLAIN,
}
SAVED = {
    "as exported": lambda text: text,
    "by Excel": lambda text: "\ufeff" + text.replace("\n", "\r\n") + ",,,\r\n\r\n",
    "in Germany": lambda text: re.sub(r"(\d)\.(\d)", r"\1,\2", text.replace(",", ";")),
    "with tabs": lambda text: text.replace(",", "\t"),
    "with spaces": lambda text: text.replace(",", " , "),
    "in quotes": lambda text: re.sub(r"[^,\n]+", r'"\g<0>"', text),
    "under a title": lambda text: 'Flies, 3" arena\n\n' + text,
    "with a blank line": lambda text: text.replace("\n", "\n  \n", 2),
    "with a last separator": lambda text: text.replace("\n", ",\n"),
}


@pytest.fixture
def read(tmp_path):
    def write_and_read(text, *properties, **settings):
        (tmp_path / "t.csv").write_bytes(text.encode())
        return read_tracks(tmp_path / "t.csv", properties or None, **settings)

    return write_and_read


def rows_of(tracks):
    return list(zip(tracks.frames.tolist(), tracks.ids, *tracks.values.T.tolist(), strict=True))


def assert_is_the_film(tracks):
    numbers = {name: rank for rank, name in enumerate(dict.fromkeys(tracks.ids))}
    assert [(t, numbers[name], *rest) for t, name, *rest in rows_of(tracks)] == SEEN
    assert tracks.spans.tolist() == [[0, 11]] * 3
    assert (tracks.frames.dtype, tracks.spans.dtype, tracks.values.dtype) == ("i8", "i8", "f8")


@pytest.mark.parametrize("saved", SAVED)
@pytest.mark.parametrize("layout", LAYOUTS)
def test_every_layout_gives_the_same_table(read, layout, saved):
    text = SAVED[saved](LAYOUTS[layout])
    if (layout, saved) == ("idtracker.ai untimed", "with a blank line"):
        with pytest.raises(ValueError, match="may or may not be a frame"):
            read(text)
        return
    tracks = read(text)
    assert_is_the_film(tracks)
    assert not len(tracks.unidentified)
    assert tracks.first_frame == (int("MOT" in layout) if layout else None)
    assert not layout or layout.split()[0] in tracks.notes[0]
    assert_is_the_film(read(text, *tracks.properties))


@pytest.mark.parametrize("layout", LAYOUTS)
def test_a_runs_settings_serve_another_tools_table(read, layout, tmp_path):
    tracks, columns = (
        read(LAYOUTS[layout], "x", "y"),
        {"frame_column": "Slice", "id_column": "Cell"},
    )
    with pytest.raises(ValueError, match="no header with the columns slice and cell"):
        read(LAYOUTS[layout], **columns)
    assert not with_table(PairDataConfig(**columns), tmp_path / "t.csv").id_column
    assert_is_the_film(tracks)
    assert tracks.properties == ("x", "y")


def test_other_layouts_are_read_through_three_settings(read):
    text = lines("Cell No,Slice,id,x,y", (f"{k},{t + 5},{t * k},{x},{y}" for t, k, x, y in SEEN))
    tracks = read(text, frame_column="Slice", id_column="cell no", first_frame=5)
    assert_is_the_film(tracks)
    assert tracks.first_frame == 5
    assert read(LAYOUTS["MOTChallenge"], first_frame=0).frames[0] == 1
    assert_is_the_film(read(LAYOUTS["TrackMate"], frame_column="FRAME", id_column="TRACK_ID"))


def test_a_tools_other_columns_can_be_named(read):
    assert read(LAYOUTS["MOTChallenge truth"], "width", "visibility").values[0].tolist() == [6, 0.5]
    assert read(LAYOUTS["TrackMate"], "POSITION_T", "radius").values[-1].tolist() == [5.5, 2.5]
    assert read(LAYOUTS["DeepLabCut"], "tail.y").values[0].tolist() == [8]
    for names in (("head.x", "head.y"), ("head_x", "head_y")):
        tracks = read(LAYOUTS["SLEAP"], *names)
        assert (rows_of(tracks)[0], tracks.properties) == ((1, "fly_0", 2, 1), names)
        assert tracks.spans.tolist() == [[0, 11]] * 3


def test_z_is_a_property_if_it_varies(read):
    text = lines(SPOTS, SPOT_ROWS[:-1], SPOT_ROWS[-1].replace(",0.0,", ",1.5,"))
    assert read(text).properties == ("x", "y", "z")


def test_a_single_animal_is_one_track(read):
    head = deeplabcut_head(["a"])
    del head[1]
    for first in ("3", "labeled-data/clip/img003.png"):
        assert rows_of(read(lines(head, f"{first},1,2,0.9,3,4,0.8"))) == [(3, "0", 1, 2)]
    labels = lines((row.replace(",", ",,,", 1) for row in head), "data,clip,img07.png,,,,3,4,")
    assert rows_of(read(labels)) == [(7, "0", 3, 4)]
    sleap = "track,frame_idx,instance.score,head.x,head.y\n,0,,1,2\n,1,,3,4"
    assert rows_of(read(sleap)) == [(0, "0", 1, 2), (1, "0", 3, 4)]


def test_the_branches_of_a_track_are_not_joined(read):
    spots = [(0, 0), (0, 1), (0, 2), (0, 2), (0, 3), ("", 1), ("None", 3), (1, 2)]
    tracks = read(lines(SPOTS, (f"s,{n},{k},1,{n},0,0,0,{t},1" for n, (k, t) in enumerate(spots))))
    assert rows_of(tracks) == [(0, "0", 0, 0), (1, "0", 1, 0), (2, "1", 7, 0), (3, "0/2", 4, 0)]
    assert tracks.spans.tolist() == [[0, 1], [2, 2], [3, 3]]
    assert tracks.unidentified.tolist() == [1, 2, 2, 3]


@pytest.mark.parametrize("name", ["-1", "-1.0", "", "NaN", "None"])
def test_a_row_without_an_id_is_in_no_track(read, name):
    tracks = read(PLAIN + f"4,{name},5,6\n4,{name},7,8\n9,{name},,\n9,{name},-1,-1")
    assert_is_the_film(tracks)
    assert tracks.unidentified.tolist() == [4, 4]


def test_an_untracked_animal_counts_whichever_parts_it_shows(read):
    assert read(LAYOUTS["SLEAP"] + ",4,,0.9,1,2,,,\n,5,,,,,,,").unidentified.tolist() == [4]


@pytest.mark.parametrize(
    "cells",
    [",", "NaN,nan", "#N/A,3", "#DIV/0!,3", "-1,-1", "-1.0,-1.00", "inf,3", "3,-Infinity", "3"],
)
@pytest.mark.parametrize("names", ["x,y", "posX,posY", "east,north"])
def test_an_unknown_position_is_a_gap(read, cells, names):
    text = PLAIN.replace("x,y", names)
    assert_is_the_film(read(text + f"4,1,{cells}"))
    assert read(text + f"20,1,{cells}").spans[1].tolist() == [0, 20]


@pytest.mark.parametrize("names", ["x,y", "row,col", "bb_left,bb_top", "U (px),V (px)"])
def test_a_lost_object_may_keep_its_other_properties(read, names):
    assert read(f"frame,id,{names},area\n0,a,1,2,9\n1,a,-1,-1,9").frames.tolist() == [0]


def test_a_sparse_property_gets_a_note(read):
    assert (
        "2 of 3 rows are gaps for lack of a property, most often b"
        in read("frame,id,a,b\n0,1,2,3\n1,1,2,\n2,1,2,").notes[-1]
    )


def test_minus_one_is_a_place_where_the_table_shows_that(read):
    assert len(read("frame,id,x,y\n0,a,-2,-1.5\n1,a,-1,-1\n2,a,-1,0").frames) == 3
    assert rows_of(read("frame,id,x,y\n0,a,-1,-1\n1,a,-1,4", "x")) == [(1, "a", -1)]
    boxes = "1,1,-1,-1,4,6,1,1,1\n2,1,-1,-1,-1,-1,1,1,1\n3,1,-1,-1,0,0,1,1,1\n4,1,-3,-3,4,4,1,1,1"
    assert read(boxes, "left", "top").values.tolist() == [[-1, -1], [-3, -3]]
    assert rows_of(read(boxes)) == [(0, "1", 1, 2), (3, "1", -1, -1)]


@pytest.mark.parametrize(
    ("name", "cell"),
    [
        ("time", lambda t, k: t / 25 + k / 1000),
        ("t (s)", lambda t, k: t / 25 + k / 1000),
        ("Timestamp_ms", lambda t, k: 1.7e12 + 40 * t + k),
        ("Zeit", lambda t, k: t / 25),
        ("clock", lambda t, k: f"00:00:{t:02}"),
        ("day", lambda t, k: f"{t + 1:02}.03.2024"),
        ("picture", lambda t, k: f"{t:04}.png"),
        ("file_name", lambda t, k: f"{t * t:04}"),
        ("score", lambda t, k: "" if t % 3 else 0.5),
        ("x_confidence", lambda t, k: k / 4),
        ("class_id", lambda t, k: k % 2),
        ("Unnamed: 0", lambda t, k: 3 * t + k),
        ("trial", lambda t, k: "2nd try"),
        ("note", lambda t, k: '"two\nlines, quoted"'),
        ("empty", lambda t, k: ""),
    ],
)
def test_an_extra_column_is_no_property(read, name, cell):
    text = lines(f"{name},frame,id,x,y", (f"{cell(t, k)},{t},{k},{x},{y}" for t, k, x, y in SEEN))
    assert_is_the_film(tracks := read(text))
    assert plain(name) in tracks.notes[0]


@pytest.mark.parametrize("name", ["angle", "speed (px per frame)", "image_x", "h", "lifetime"])
def test_any_other_column_of_numbers_is_one(read, name):
    assert read(PLAIN.replace(",x,y", f",{name},w")).properties == (plain(name), "w")


def test_a_time_is_read_if_it_is_named(read):
    assert read("frame,id,time,x\n0,a,0.5,3", "time", "x").values.tolist() == [[0.5, 3]]


@pytest.mark.parametrize("delimiter", "\t;|")
@pytest.mark.parametrize("mark", ".,")
def test_three_decimals_are_decimals(read, delimiter, mark):
    text = "frame id x y area\n1 1 260.512 1.250 120\n2 1 -1 -1 0\n3 1 26.001 0 98"
    tracks = read(text.replace(" ", delimiter).replace(".", mark))
    assert tracks.values.tolist() == [[260.512, 1.25, 120], [26.001, 0, 98]]


@pytest.mark.parametrize("marks", [",.", ".,", "\u00a0,", " ,", "'."])
def test_thousands_separators_are_read_where_they_can_be_nothing_else(read, marks):
    text = "frame;id;x;y\n;;(px);(px)\n0;a;1,007;1\n1;a;-1,260.5;2,000\n2;a;998.125;3"
    tracks = read(text.translate(str.maketrans(",.", marks)))
    assert tracks.values.T.tolist() == [[1007, -1260.5, 998.125], [1, 2000, 3]]


@pytest.mark.parametrize("layout", ["SLEAP", "DeepLabCut"])
def test_a_long_tables_body_part_is_chosen_on_a_sample(read, monkeypatch, layout):
    monkeypatch.setattr(_tracks, "_SAMPLE", 3)
    assert read(LAYOUTS[layout].replace("0.9,1,2", ",,")).properties == ("thorax_x", "thorax_y")


def test_values_are_pythons_floats(read):
    rng = random.Random(0)
    texts = [f"{rng.uniform(0, 1000):.{rng.randrange(25)}{rng.choice('ef')}}" for _ in range(500)]
    tracks = read(lines("frame,id,x", (f"{t},a,{text}" for t, text in enumerate(texts))))
    assert tracks.values[:, 0].tolist() == list(map(float, texts))


def test_a_name_with_a_comma_can_be_stored(read):
    text = PLAIN.replace("x,y", '"x, px","y, px"')
    assert read(text).properties == ("x_px", "y_px")
    for names in (("x_px", "y_px"), ("x _px", "y _px"), ("X, px", "Y, px")):
        assert_is_the_film(tracks := read(text, *names))
        assert_is_the_film(read(text, *",".join(tracks.properties).split(",")))


@pytest.mark.parametrize(
    ("one", "other"),
    [("male", "Male"), ("01", "1"), ("é", "e\u0301"), ("fly 7", "FLY\u00a007"), ("2", "2.0e+00")],
)
def test_two_spellings_are_one_id_unless_a_frame_has_both(read, one, other):
    text = f"frame,id,x\n0,{one},1\n1,{other},2\n"
    assert (len({*read(text).ids}), read(text).spans.tolist()) == (1, [[0, 1]])
    assert sorted(read(text + f"1,{one},3").spans.tolist()) == [[0, 1], [1, 1]]


def test_ids_that_only_look_alike_stay_apart(read):
    names = ["1", "10", "1.1", "1.10", "1.01", "1.000", "1e1", str(2**53), str(2**53 + 1)]
    text = lines("frame,id,x", (f"{t},{name},1" for t, name in enumerate(names)))
    assert read(text).ids.tolist() == names


def test_a_long_cell_is_read_whole(read):
    start, small = "é" * 40, "0." + "0" * 40
    tracks = read(f"frame,id,x\n0,{start}a,{small}1\n\n0,{start}b,{small}2,\n")
    assert rows_of(tracks) == [(0, f"{start}a", 1e-41), (0, f"{start}b", 2e-41)]


def test_a_crowd_is_read(read):
    assert len(read(lines("frame,id,x", (f"0,{k},{k % 7}" for k in range(200)))).spans) == 200


IDTRACKER = LAYOUTS["idtracker.ai"].splitlines()
BAD = {
    r"t\.csv, line 36 .*: id 1.0 has another row in frame 7": PLAIN + "7,1.0,3,4",
    "frame is '7.5'; expected a whole number": PLAIN + "7.5,1,3,4",
    "frame is ''": PLAIN + ",1,3,4",
    "frame is '1e30'": PLAIN + "1e30,1,3,4",
    "frame is 'Total'": PLAIN + "Total,,3,4",
    "the frame is -2, but the first is 0": PLAIN + "-2,1,3,4",
    "line 36 .*x is '3 px'; expected a finite number": PLAIN + "4,1,3 px,4",
    "x is '1_0'": PLAIN + "4,1,1_0,4",
    "line 2 .*size is '3 px'": "frame,id,x,size\n0,a,1,3 px",
    "x is '3,5'; expected": 'frame,id,x\n0,a,"1,234.5"\n1,a,"3,5"',
    "y is '1,07'; expected": 'frame,id,x,y\n0,a,"1,234,567","1,07"',
    "line 4 .* holds the total, not an object": "id,frame,x\na,1,2\na,2,3\nTotal,3,5",
    "line 5 .*y is 'lost'": 'frame,id,x,y,note\n0,a,1,2,"two\nlines"\n\n1,a,1,lost,',
    "line 36 has 5 cells under 4": PLAIN + "4,1,3,5,4",
    "line 2 has 5 cells under 4": "frame,id,x,y\n4,1,3,5,4",
    "line 3 has 6 cells under 5": "frame,id,x,y,note\n0,1,3,4,\n1,1,3,5,4,",
    "line 36: a quote is never closed": PLAIN + '4,"1,3,4\n5,1,3,4',
    "line 36 has a NUL": PLAIN + "4,1,3\x005,4",
    "'1.020', where '.' could mark decimals or thousands": "frame;id;x\n0;a;980\n1;a;1.020",
    "frame is '1,000', where": 'frame,id,x\n500,a,1\n"1,000",a,2',
    "use one decimal mark": PLAIN + '4,1,"3,5",4',
    "x is beyond the limit": PLAIN + "4,1,1e30,4",
    "two columns named x": PLAIN.replace("x,y", "x,X"),
    "two columns named frame": PLAIN.replace("x,y", "x,frame"),
    "no header with the columns frame and id.*data.frame_column": PLAIN.replace("frame", "time"),
    "no header": "t,cell,a,b,c,d,e,f,g\n" + LAYOUTS["MOTChallenge truth"],
    "no header with": "frame,x1,y1,x2,y2\n0,1,2,3,4",
    "no column beside frame and id holds numbers": "frame,id,note\n0,1,here",
    "no row with an id in which all of x, y are known": "frame,id,x,y\n0,1,2,\n1,1,,3",
    "has no rows": "frame,id,x,y\n",
    "is empty": "",
    "detections, not tracks": "1,-1,5,5,9,9,0.9,-1,-1,-1",
    "no row has an id": "track,frame_idx,a.x,a.y\n,0,1,2\n,0,3,4",
    "line 1 .*the frame is 0, but the first is 1.*data.first_frame": "0,1,5,5,9,9,1,1,1",
    "width is '-9'; a table with no header": "1,1,5,5,-9,9,1,1,1",
    "line 5 .*seconds is '0.133'; expected even steps": lines(IDTRACKER[:4], IDTRACKER[5:]),
    "line 2 .*seconds is '0.067'": lines(IDTRACKER[0], IDTRACKER[3:]),
    "line 2 .*seconds is '0.100'": lines(IDTRACKER[0], IDTRACKER[4]),
    "line 4 .* follows a blank row": "x1,y1\n1,2\n,\n3,4",
    "x2 lacks its other coordinate": "x1,y1,x2\n1,2,3",
    "tail_y of b is 'a'": lines(deeplabcut_head("ab"), "0,1,2,1,,,,1,a,1,,,"),
    "first row's video": lines(deeplabcut_head("a"), "a/img1.png,1,2", "b/img2.png,1,2"),
}


@pytest.mark.parametrize("message", BAD)
def test_a_bad_table_is_refused_with_its_cause(read, message):
    with pytest.raises(ValueError, match=message):
        read(BAD[message])


def test_a_wrong_property_is_refused(read):
    with pytest.raises(ValueError, match="the property z is not among x, y"):
        read(PLAIN, "x", "z")
    with pytest.raises(ValueError, match="names the column x twice"):
        read(PLAIN, "x", "X")


@pytest.mark.parametrize(
    ("module", "limit", "layout"),
    [
        (_reading, "MAX_BYTES", ""),
        (_reading, "MAX_ROWS", ""),
        (_reading, "MAX_CELLS", ""),
        (_layouts, "MAX_ROWS", "idtracker.ai"),
    ],
)
def test_a_table_beyond_a_limit_is_refused(read, monkeypatch, module, limit, layout):
    monkeypatch.setattr(module, limit, 30)
    with pytest.raises(ValueError, match="limit"):
        read(LAYOUTS[layout])


def test_camel_case_and_the_unused_columns_of_motchallenge_are_not_properties(tmp_path):
    rows = [f"{t},{t * t % 7},1,{t},{t % 3},0.{t + 1},-1,-1" for t in range(9)]
    header = "frame,frameIndex,id,bb_left,bb_top,detectionScore,x,y"
    (tmp_path / "t.csv").write_text("\n".join([header, *rows]))
    assert read_tracks(tmp_path / "t.csv").properties == ("bb_left", "bb_top")
