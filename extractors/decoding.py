"""Reads a video's pictures and sound in one pass, as a player would present them."""

import math
from collections.abc import Iterator
from fractions import Fraction
from functools import partial
from pathlib import Path
from typing import Any

import av
import numpy as np
from av.container import InputContainer
from av.sidedata.sidedata import Type as SideData
from av.stream import Disposition
from av.video.reformatter import VideoReformatter

from extractors.errors import VideoError
from extractors.media import Picture, Pixels, Sound

MAX_SECONDS = 4 * 3600
MAX_SIDE_PIXELS = 8192
MAX_ASPECT = 16
# Many Charades videos declare a pixel aspect such as 406:405, which the references ignore.
SQUARE_PIXEL_TOLERANCE = 0.01
# A healthy file may declare a little more than its packets cover, such as an audio codec's delay.
MISSING_SECONDS_TOLERANCE = 0.5
# A clock that goes back by more has restarted, as where two files were joined.
RESTART_SECONDS = 0.5


def open_container(path: Path) -> InputContainer:
    if path.stat().st_size == 0:
        raise VideoError("the file is empty")
    try:
        # FFmpeg's invented timestamps are out of order where AVI holds B-frames.
        return av.open(path, container_options={"protocol_whitelist": "file", "fflags": "-genpts"})
    except (av.InvalidDataError, av.EOFError) as error:
        raise VideoError("not a video, or its index is missing (an unfinished copy?)") from error


def picture_stream(container: InputContainer) -> av.VideoStream:
    for stream in container.streams.video:
        if not stream.disposition & Disposition.attached_pic:  # cover art
            if stream.codec_context is None:
                raise VideoError("its video codec is unknown")
            check_size(stream.codec_context.height, stream.codec_context.width)
            # Decoders run side by side, which is cheaper than threads within one.
            stream.codec_context.thread_count = 1
            return stream
    raise VideoError("it has no video stream")


def check_size(height: int, width: int) -> None:
    if max(height, width) > MAX_SIDE_PIXELS:
        raise VideoError(f"{width}x{height} is over the limit of {MAX_SIDE_PIXELS} pixels a side")


def check_length(seconds: float) -> None:
    if seconds > MAX_SECONDS:
        raise VideoError(f"it is longer than the limit of {MAX_SECONDS // 3600} hours")


def check_index(stream: av.stream.Stream, file_bytes: int) -> None:
    entries = stream.index_entries
    if len(entries) and (needed := entries[-1].pos + entries[-1].size) > file_bytes:
        raise VideoError(f"the file is cut short: it has {file_bytes:,} of {needed:,} bytes")


def declared_end(container: InputContainer, stream: av.VideoStream) -> float:
    """Where the header says that the packets end, for formats whose index a cut takes away."""
    if container.format.name == "avi":
        return float(stream.frames * (stream.time_base or 0))
    if container.format.name in ("matroska,webm", "flv"):
        return (container.duration or 0) / av.time_base
    return 0.0


def seconds_of(frame: av.VideoFrame | av.AudioFrame) -> float | None:
    stamp = frame.best_effort_timestamp
    return None if stamp is None or not frame.time_base else float(stamp * frame.time_base)


class Orientation:
    """The quarter turns and mirrorings of a frame's display matrix."""

    def __init__(self, frame: av.VideoFrame) -> None:
        matrix = frame.side_data.get(SideData.DISPLAYMATRIX)
        # A stored pixel (x, y) is shown at (a x + c y, b x + d y).
        a, b, _, c, d = np.frombuffer(bytes(matrix), np.int32)[:5] if matrix else (1, 0, 0, 0, 1)
        self.transposed = bool(abs(b) > abs(a))
        down, right = (b, c) if self.transposed else (d, a)
        self.steps = (-1 if down < 0 else 1), (-1 if right < 0 else 1)

    def upright(self, pixels: Pixels) -> Pixels:
        turned = pixels.swapaxes(0, 1) if self.transposed else pixels
        return turned[:: self.steps[0], :: self.steps[1]]


class Video:
    """One video file. `duration` and `frames` are the picture's, known once `read` has ended."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self.duration, self.frames = 0.0, 0
        self._reformatter = VideoReformatter()
        self._previous: Picture | None = None
        self._decode_time, self._clock_restarted = -math.inf, False
        self._audio_format: tuple[str, str, int] | None = None
        # Sound can precede the first picture in the file, yet its times count from that picture.
        with open_container(path) as container:
            stream = picture_stream(container)
            check_length(float((stream.duration or 0) * (stream.time_base or 0)))
            for each in (stream, *container.streams.audio):
                check_index(each, path.stat().st_size)
            first = next(container.decode(stream), None)
            if first is None:
                raise VideoError("it has no frame that can be decoded")
            self.has_audio = bool(container.streams.audio)
            self._origin = seconds_of(first) or 0.0
            self._orientation = Orientation(first)
            self._first_size = first.height, first.width
            self._frame_seconds = float(1 / (stream.guessed_rate or Fraction(25)))
            self._time_error = min(float(stream.time_base or 0), 1e-3) / 2

    def read(self, *, pictures: bool, sound: bool) -> Iterator[Picture | Sound]:
        with open_container(self.path) as container:
            video = picture_stream(container)
            audio = container.streams.best("audio") if sound else None
            if audio is not None and audio.codec_context is None:
                raise VideoError("its audio codec is unknown")
            packets_end = 0.0
            for packet in container.demux():
                # Joining two transport streams flags a packet although nothing is lost.
                if packet.is_corrupt and container.format.name != "mpegts":
                    raise VideoError(f"the file is cut short or damaged at {packets_end:.1f} s")
                end = self._end_of(packet, is_video=packet.stream is video)
                packets_end = max(packets_end, end)
                if packet.stream is video:
                    self.duration = max(self.duration, end - self._origin)
                    self.frames += bool(packet.size and not packet.is_discard)
                    check_length(self.duration)
                    if pictures:
                        yield from (self._picture(frame, video) for frame in video.decode(packet))
                elif packet.stream is audio and isinstance(audio, av.AudioStream):
                    for frame in audio.decode(packet):
                        yield from self._sounds(frame)
            declared = declared_end(container, video)
            if packets_end < declared - MISSING_SECONDS_TOLERANCE:
                raise VideoError(
                    f"the file is cut short: it ends at {packets_end:.1f} of {declared:.1f} s"
                )

    def _start_of(self, frame: av.VideoFrame | av.AudioFrame) -> float | None:
        seconds = seconds_of(frame)
        return None if seconds is None else seconds - self._origin

    def _end_of(self, packet: "av.Packet[Any]", *, is_video: bool) -> float:
        if not packet.size or packet.is_discard:
            return 0.0
        tick = float(packet.time_base or 0)
        seconds = (packet.duration or 0) * tick or (self._frame_seconds if is_video else 0.0)
        stamp = packet.dts if packet.pts is None else packet.pts
        if is_video and packet.dts is not None:
            self._clock_restarted |= packet.dts * tick < self._decode_time - RESTART_SECONDS
            self._decode_time = packet.dts * tick
            stamp = None if self._clock_restarted else stamp
        return seconds + (self._origin + self.duration if stamp is None else stamp * tick)

    def _picture(self, frame: av.VideoFrame, stream: av.VideoStream) -> Picture:
        start = self._start_of(frame)
        if self._previous is None:
            start = 0.0
        elif start is None or start <= self._previous.start:  # a raw stream, or a restarted clock
            start = self._previous.end
        if frame.is_corrupt:
            raise VideoError(f"the picture is damaged at {start:.1f} s")
        seconds = float(frame.duration * (frame.time_base or 0)) or self._frame_seconds
        check_length(start + seconds)
        size = self._display_size(frame, stream)
        to_rgb = partial(self._rgb, frame)
        self._previous = Picture(start, start + seconds, self._time_error, size, to_rgb)
        return self._previous

    def _display_size(self, frame: av.VideoFrame, stream: av.VideoStream) -> tuple[float, float]:
        check_size(frame.height, frame.width)
        # The container's pixel aspect overrides the codec's, but describes only the first size.
        source = stream if (frame.height, frame.width) == self._first_size else stream.codec_context
        aspect = float(source.sample_aspect_ratio or 1)
        if abs(aspect - 1) <= SQUARE_PIXEL_TOLERANCE:
            aspect = 1.0
        height, width = frame.height, frame.width * aspect
        if max(height / width, width / height) > MAX_ASPECT:
            raise VideoError(f"its shape is over the limit of {MAX_ASPECT}:1")
        return (width, height) if self._orientation.transposed else (height, width)

    def _rgb(self, frame: av.VideoFrame) -> Pixels:
        rgb = self._reformatter.reformat(
            frame, format="rgb24", src_color_range=frame.color_range, threads=1
        )
        return self._orientation.upright(np.asarray(rgb.to_ndarray(), np.uint8))

    def _sounds(self, frame: av.AudioFrame) -> Iterator[Sound]:
        audio_format = frame.format.name, frame.layout.name, frame.sample_rate
        if audio_format != self._audio_format:
            self._audio_format = audio_format
            self._to_float = av.AudioResampler("flt")
        start = self._start_of(frame)
        check_length(start or 0.0)
        for packed in self._to_float.resample(frame):
            channels = packed.layout.nb_channels
            samples = np.asarray(packed.to_ndarray(), np.float32).reshape(-1, channels)
            mono = samples @ np.full(channels, 1 / channels, np.float32)
            yield Sound(start, frame.sample_rate, mono)
