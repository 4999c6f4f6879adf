"""Times `read_tracks` on long and wide layouts. A row is one object in one frame.

python benchmarks/read_tracks.py [ROWS ...]
"""

import multiprocessing
import platform
import resource
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import pandas as pd

from occrl.data import read_tracks

OBJECTS = 10
PARTS = ("head", "thorax", "abdomen")
# For each long layout, its header and a row.
LONG = {
    "plain": ("frame,id,x,y", "{t},{k},{x},{y}"),
    "MOTChallenge": ("", "{u},{k},{x:.2f},{y:.2f},20.5,40.5,1,-1,-1,-1"),
    "SLEAP": (
        "track,frame_idx,instance.score," + ",".join(f"{p}.x,{p}.y,{p}.score" for p in PARTS),
        "track_{k},{t},{s}" + ",{x},{y},{s}" * len(PARTS),
    ),
    "TrackMate": (
        "LABEL,ID,TRACK_ID,QUALITY,POSITION_X,POSITION_Y,POSITION_Z,POSITION_T,FRAME,"
        + ",".join(f"FEATURE_{n}" for n in range(10)),
        "ID{t}{k},{t}{k},{k},{s},{x},{y},0.0,{t}.0,{t}" + ",{s}" * 10,
    ),
    "trackpy": (",y,x,mass,size,ecc,frame,particle", "{t}{k},{y},{x},{s},{s},{s},{t},{k}"),
}


def lines(layout: str, frames: int) -> Iterator[str]:
    if layout == "DeepLabCut":
        coordinates = "x", "y", "likelihood"
        columns = [("m", f"a{k}", p, c) for k in range(OBJECTS) for p in PARTS for c in coordinates]
        titles = "scorer", "individuals", "bodyparts", "coords"
        yield from map(",".join, zip(titles, *columns, strict=True))
    elif layout == "idtracker.ai":
        yield "seconds," + ",".join(f"x{k + 1},y{k + 1}" for k in range(OBJECTS))
    else:
        yield LONG[layout][0]
    rng = np.random.default_rng(0)
    for t in range(frames):
        objects = rng.uniform(0, [1000, 1000, 1], (OBJECTS, 3)).tolist()
        if layout == "DeepLabCut":
            yield f"{t}" + "".join(f",{x},{y},{s}" * len(PARTS) for x, y, s in objects)
        elif layout == "idtracker.ai":
            yield f"{t / 25:.3f}" + "".join(f",{x:.3f},{y:.3f}" for x, y, _ in objects)
        else:
            for k, (x, y, s) in enumerate(objects):
                yield LONG[layout][1].format(t=t, u=t + 1, k=k, x=x, y=y, s=repr(s))


def measure(layout: str, path: Path) -> None:
    start = resource.getrusage(resource.RUSAGE_SELF)
    try:
        outcome = f"{len(read_tracks(path).frames):,} rows"
    except ValueError as error:
        outcome = f"refused ({error})"
    end = resource.getrusage(resource.RUSAGE_SELF)
    print(
        f"{layout}, {path.stat().st_size / 2**20:.0f} MiB: {outcome}, "
        f"{end.ru_utime - start.ru_utime:.2f} s user, "
        f"{end.ru_stime - start.ru_stime:.2f} s system, "
        f"peak {end.ru_maxrss / 1024:.0f} MiB"
    )


def main(*sizes: str) -> None:
    print(f"{platform.machine()}, Python {platform.python_version()}, pandas {pd.__version__}")
    with tempfile.TemporaryDirectory() as folder:
        for layout in (*LONG, "DeepLabCut", "idtracker.ai"):
            for rows in map(int, sizes or (100_000, 1_000_000)):
                with (path := Path(folder, "tracks.csv")).open("w") as file:
                    file.writelines(f"{line}\n" for line in lines(layout, rows // OBJECTS))
                context = multiprocessing.get_context("spawn")
                (process := context.Process(target=measure, args=(layout, path))).start()
                process.join()


if __name__ == "__main__":
    main(*sys.argv[1:])
