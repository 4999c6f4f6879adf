"""Tells a video that has lost frames from one whose frames come at a variable rate.

FFmpeg skips what it cannot read, and the frames after that would take the wrong numbers. The loss
shows as a jump in their times, but so does a pause in an intact film. So a jump counts as damage
only beside some other sign of it, and such a sign only beside a jump: intact files draw complaints
too. A picture that cannot be decoded, or is missing from the file's index, is damage by itself.
"""

import contextlib
import math
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np

# Times are rounded, but a lost frame doubles a step.
_UNEVEN = 1.5
_SLACK_SECONDS = 0.25
# Stricter settings object to the padding of a constant bit rate.
_STRICT = "crccheck+buffer+careful"
# Complaints that are not logged as errors.
_QUIET_COMPLAINTS = ("Continuity check failed", "extra picture", "concealing")
# Errors about what travels beside the pictures.
_HARMLESS = ("SEI", "APP fields", "mmco", "timescale not set", "chapter track", "overread 8")
_ZEROS = bytes(64)
# These codecs decode a blanked sector without complaint. H.264 and HEVC allow a run of zeros only
# before the 1 that starts a unit. The arithmetic coder of VP8 and VP9 writes no long one.
_BLANKED = {
    **dict.fromkeys(("h264", "hevc"), re.compile(_ZEROS + rb"[^\x00\x01]")),
    **dict.fromkeys(("vp8", "vp9"), re.compile(7 * _ZEROS + rb"[^\x00]")),
}
# In MPEG-1 and MPEG-2, a picture starts with 10 bits that give its place in its group.
_GROUP_START, _PICTURE_START = b"\0\0\1\xb8", re.compile(b"\0\0\1\0(..)", re.DOTALL)
_TRANSPORT_PACKETS, _SYNC_BYTE = (188, 192, 204), 0x47
_CHUNK_HEADER, _MAX_DROPPED = 8, 4


class DamageError(Exception):
    """Its message says where, and how it showed."""


@contextlib.contextmanager
def logged(av: Any, source: str = "", *, quiet_ones: bool = False) -> Iterator[list[str]]:
    """Fill a list with FFmpeg's complaints during the block, and keep them off the terminal.

    Args:
        source: the name of the one format or codec to listen to.
        quiet_ones: also hear its debugging, the only place where an MTS tells of a lost packet.
    """
    level, skipping = av.logging.get_level(), av.logging.get_skip_repeated()
    av.logging.set_level(av.logging.DEBUG if quiet_ones else av.logging.WARNING)
    av.logging.set_skip_repeated(False)
    complaints: list[str] = []
    try:
        with av.logging.Capture() as lines:
            yield complaints
    finally:
        av.logging.set_skip_repeated(skipping)
        av.logging.set_level(level)
    complaints += [
        text.strip()
        for rank, name, text in lines
        if source in ("", name)
        and (rank <= av.logging.ERROR or any(each in text for each in _QUIET_COMPLAINTS))
        and not any(each in text for each in _HARMLESS)
    ]


def require_sync_bytes(path: Path) -> None:
    """Each packet of an MTS has one. Damage can take a small picture and spare its counter."""
    content = np.memmap(path, mode="r")
    starts = (content[4 * (size == 192) :: size] == _SYNC_BYTE for size in _TRANSPORT_PACKETS)
    found = max(starts, key=np.mean)
    # A capture that starts in the middle of a packet has none in these places.
    if 0.5 < found.mean() < 1:
        raise DamageError(f"{found.argmin() / len(found):.0%} of the way in (a packet is lost)")


def is_short_of_its_header(path: Path) -> bool:
    """Whether an AVI has fewer bytes than it states."""
    with path.open("rb") as file:
        return 8 + int.from_bytes(file.read(8)[4:], "little") > path.stat().st_size


class _Clock:
    """The shortest and the longest step between the times of a stream."""

    def __init__(self) -> None:
        self.first = self.last = math.nan
        self.shortest, self.longest, self.longest_at = math.inf, 0.0, 0

    def tick(self, time: float | None, count: int) -> None:
        if time is None:
            return
        if math.isnan(self.first):
            self.first = time
        else:
            step = time - self.last
            self.shortest = min(self.shortest, step)
            if step > self.longest:
                self.longest, self.longest_at = step, count
        self.last = time

    def jumps_to(self, time: float | None) -> bool:
        return time is not None and time - self.last > _UNEVEN * self.shortest

    @property
    def uneven(self) -> bool:
        return self.longest > _UNEVEN * self.shortest


class Audit:
    """Decodes one stream of a container, and accounts for every frame.

    Args:
        complaints: those made while the container was opened.
        stated_seconds: its length by its header, or 0.

    Attributes:
        count: of the frames so far.
        cut_off: whether the file was found to end early.
    """

    def __init__(
        self, av: Any, container: Any, stream: Any, complaints: list[str], stated_seconds: float
    ) -> None:
        self._av, self._container, self._stream = av, container, stream
        self._format, self._stated_seconds = container.format.name, stated_seconds
        # Complaints are gathered from this thread alone.
        stream.codec_context.thread_count = 1
        stream.codec_context.options = {"err_detect": _STRICT}
        self.count, self.cut_off = 0, False
        self._first_signs, self._signs, self._latest_signs = complaints, complaints[:1], list[str]()
        self._clock, self._end, self._sound_ends = _Clock(), 0.0, dict[int, float]()
        self._listed, self._chunks = len(stream.index_entries), _Chunks(stream)
        self._packets = self._discarded = self._padded = 0
        self._places: list[int] = []
        self._starts_on_key = self._shows_key = True

    def frames(self) -> Iterator[Any]:
        """Yield the frames. A `DamageError` may come after frames whose numbers are wrong."""
        ready, fault, incomplete = list[Any](), "", False
        for packet in self._demuxed():
            if fault:
                raise DamageError(f"near frame {self.count:,} ({fault})")
            yield from map(self._counted, ready)
            (ready, fault), incomplete = self._decoded(packet), packet.is_corrupt
            if not (fault or incomplete):
                self._signs, self._latest_signs = (self._signs + self._latest_signs)[:1], []
        # Trouble with the last packet, or after it, is where the file was cut off.
        self.cut_off |= bool(fault or incomplete or self._latest_signs) or self._ends_early()
        if not self.cut_off:
            yield from map(self._counted, ready)
            yield from self._held_back()
        self._require_no_loss()

    def _held_back(self) -> Iterator[Any]:
        """Yield the frames that the decoder keeps until it has those that are shown before them."""
        frames, fault = self._decoded(None)
        # MPEG's containers state no length, so only this shows that those others were cut off.
        steady = self._format in ("mpeg", "mpegts") and not self._clock.uneven
        for frame in frames:
            if fault or (steady and self._clock.jumps_to(frame.time)):
                self.cut_off = True
                return
            yield self._counted(frame)

    def _demuxed(self) -> Iterator[Any]:
        """Yield the stream's packets, and take note of all the container's."""
        packets = self._container.demux()
        while True:
            with logged(self._av, self._format, quiet_ones=self._format == "mpegts") as complaints:
                packet = next(packets, None)
            self._latest_signs += complaints
            if packet is None:
                return
            self._latest_signs += ["a packet is incomplete"] * packet.is_corrupt
            if not packet.size:
                continue
            self._note_time(packet)
            self._chunks.note(packet, self._packets)
            if packet.stream is self._stream:
                self._starts_on_key &= bool(
                    self._packets or packet.is_keyframe or packet.is_discard
                )
                self._packets += 1
                self._discarded += packet.is_discard
                if self._format == "mpeg":
                    self._inspect(bytes(packet))
                yield packet

    def _inspect(self, content: bytes) -> None:
        """In an MPG, damage can swallow small pictures whole, and becomes the tail of another."""
        self._padded += _ZEROS in content
        if _GROUP_START in content:
            if self._group_has_a_gap:
                self._latest_signs.append("a group of pictures has a gap")
            self._places = []
        if picture := _PICTURE_START.search(content):
            self._places.append(int.from_bytes(picture[1]) >> 6)

    @property
    def _group_has_a_gap(self) -> bool:
        return sorted(self._places) != list(range(len(self._places)))

    def _note_time(self, packet: Any) -> None:
        if packet.pts is None:
            return
        start = float(packet.pts * packet.time_base)
        length = float((packet.duration or 0) * packet.time_base)
        self._end = max(self._end, start + length)
        # A WMV can lose a whole packet without complaint, but its sound has no variable rate.
        if self._format == "asf" and packet.stream.type == "audio" and length:
            if start - self._sound_ends.get(packet.stream.index, start) > length / 2:
                self._signs.append("its sound has a gap")
            self._sound_ends[packet.stream.index] = start + length

    def _decoded(self, packet: Any) -> tuple[list[Any], str]:
        """Return the frames that are ready, and what is wrong with the packet."""
        try:
            with logged(self._av) as complaints:
                frames = self._stream.decode(packet)
        except self._av.FFmpegError as error:
            return [], error.strerror
        blanked = packet and _BLANKED.get(self._stream.codec_context.name)
        if any(each.is_corrupt for each in frames) or (blanked and blanked.search(bytes(packet))):
            complaints.append("a picture is incomplete")
        return frames, "".join(complaints[:1])

    def _counted(self, frame: Any) -> Any:
        self._clock.tick(frame.time, self.count)
        self._shows_key &= bool(self.count or frame.key_frame)
        self.count += 1
        return frame

    def _ends_early(self) -> bool:
        if self._format == "mpeg":
            return self._stream.codec_context.name.endswith("video") and self._group_has_a_gap
        if self._format == "mpegts":
            return all(self._container.size % size for size in _TRANSPORT_PACKETS)
        if (
            self._format == "avi"
            and self._chunks.count + self._chunks.dropped < self._stream.frames
        ):
            return True
        slack = max(_SLACK_SECONDS, 2 * self._clock.longest)
        return self._packets < self._listed or 0 < self._end < self._stated_seconds - slack

    def _require_no_loss(self) -> None:
        clock, signs = self._clock, self._signs
        # AVI has no times but the count of its chunks, which closes up over a loss.
        if self._format == "avi" and self.cut_off and self._chunks.skipped_at is not None:
            raise DamageError(f"near frame {self._chunks.skipped_at:,} (a part cannot be read)")
        # A file that was cut off ends within a few packets of the last that could be read.
        unread = self._container.size - self._chunks.end
        if self.cut_off and self._stated_seconds and unread > 4 * self._chunks.longest:
            raise DamageError(f"near frame {self.count:,} (its rest cannot be read)")
        late = clock.first > _UNEVEN * clock.shortest > 0
        if self._format == "avi":
            late = self._chunks.count < self._stream.frames
        if self._first_signs and late:
            raise DamageError(f"at its start ({self._first_signs[0]})")
        unshown = self._packets - self._discarded - self.count
        if not self._starts_on_key and (unshown or not self._shows_key):
            raise DamageError("at its start (its first key frame is missing)")
        # Some encoders pad most of their packets, or write one for each half of a frame.
        if 0 < self._padded < self._packets / 2:
            signs.append("a picture is partly blank")
        if not self.cut_off and 0 < unshown < self.count / 2:
            signs.append("some of its packets hold no picture")
        if clock.shortest < 0 and self._discarded:
            signs.append("its times run backwards")
        if signs and clock.uneven and self._format != "avi":
            raise DamageError(f"near frame {clock.longest_at:,} ({signs[0]})")


class _Chunks:
    """Follows the packets through the file. In an AVI, each comes straight after the last.

    Attributes:
        end: where the last packet ended.
        longest: the most bytes by which a packet has moved that on.
        count: of an AVI's chunks of video, with the empty ones that stand for dropped frames.
        dropped: the most empty ones in a row. As many may follow the last frame.
        skipped_at: the frame at which bytes of an AVI were first passed over.
    """

    def __init__(self, stream: Any) -> None:
        self._stream = stream
        self.end = stream.index_entries[0].pos if len(stream.index_entries) else 0
        self.longest = self.count = self.dropped = 0
        self.skipped_at: int | None = None

    def note(self, packet: Any, frame: int) -> None:
        if packet.pos is None:
            return
        own = packet.stream is self._stream and packet.dts is not None
        dropped = packet.dts - self.count if own else _MAX_DROPPED
        if self.end and packet.pos - self.end > _CHUNK_HEADER * (dropped + 3):
            self.skipped_at = frame if self.skipped_at is None else self.skipped_at
        self.longest = max(self.longest, packet.size, packet.pos - (self.end or packet.pos))
        self.end = packet.pos + packet.size
        if own:
            self.count, self.dropped = packet.dts + 1, max(self.dropped, dropped)
