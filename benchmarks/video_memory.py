"""Measures `occrl encode` on a video and on the same ten times over.

python benchmarks/video_memory.py RUN VIDEO
"""

import multiprocessing
import resource
import sys
import tempfile
import time
from pathlib import Path

import av

from occrl.runs import encode_files

FRAMES = 300


def write_repeated(video: str, out: Path, times: int) -> None:
    with av.open(out, "w") as target:
        stream = target.add_stream("mpeg4", rate=25)
        for turn in range(times):
            with av.open(video) as source:
                for number, frame in zip(range(FRAMES), source.decode(video=0), strict=False):
                    if turn == number == 0:
                        stream.width, stream.height = frame.width, frame.height
                    frame.pts, frame.time_base = (
                        turn * FRAMES + number,
                        1 / stream.codec_context.rate,
                    )
                    target.mux(stream.encode(frame))
        target.mux(stream.encode())


def measure(run: Path, video: Path) -> None:
    start = time.process_time()
    frames = encode_files(run, video, video.with_suffix(".csv"), masks=False, seed=0)
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024
    print(f"{frames:,} frames: {time.process_time() - start:.1f} CPU s, peak {peak:.0f} MiB")


def main(run: str, video: str) -> None:
    with tempfile.TemporaryDirectory() as folder:
        for times in (1, 10):
            write_repeated(video, path := Path(folder, f"{times}.mp4"), times)
            process = multiprocessing.get_context("spawn").Process(
                target=measure, args=(Path(run), path)
            )
            process.start()
            process.join()


if __name__ == "__main__":
    main(*sys.argv[1:])
