"""Frames from a video file, a V4L2 camera or an RTSP stream."""

import math
from collections.abc import Generator, Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import Any

import av
import numpy as np
from av.container import InputContainer

from agent.sensors.events import Frame, Note, Pixels, SensorError, cause_of
from agent.sensors.settings import CameraSettings, is_stream

CAMERA = "the camera"  # its address may hold a password


class Video:
    def __init__(self, path: Path, note: Note) -> None:
        self._path, self._note = path, note
        if path.exists() and not path.is_file():
            raise SensorError(path, "a video must be a file")
        with self._opened() as container:
            if container.format.flags & av.format.Flags.no_timestamps.value:
                raise SensorError(
                    path, "this is a bare stream, whose frames have no times. Record to MP4 or MKV"
                )
            stream = container.streams.video[0]
            self.duration_s = (container.duration or 0) / av.time_base
            self.count = stream.frames or round(self.duration_s * float(stream.guessed_rate or 0))
            """About how many frames it has."""

    def frames(self) -> Generator[Frame, None, None]:
        with self._opened() as container:
            latest_s = -math.inf
            for frame in _decoded(container, self._path, self._note):
                if frame.time_s < latest_s:
                    raise SensorError(
                        self._path,
                        f"its frames' times go back at {latest_s:.3f} s, as when videos are joined or an AVI "
                        "file has B-frames. Split it there, or encode it as MP4",
                    )
                latest_s = frame.time_s
                yield frame

    def _opened(self) -> Any:
        # A playlist that is named like a video must not make us fetch anything.
        return _opened(f"file:{self._path}", self._path, options={"protocol_whitelist": "file"})


def watch(settings: CameraSettings, note: Note) -> Generator[Frame, None, None]:
    """Until the camera fails or stalls, which raises."""
    if is_stream(settings.source):
        # Over UDP, a lost packet smears every frame up to the next key frame.
        address, kind, options = settings.source, "rtsp", {"rtsp_transport": "tcp"}
    else:
        asked = {"video_size": settings.size, "framerate": settings.rate_hz, "input_format": settings.format}
        address, kind = settings.source.removeprefix("v4l2:"), "v4l2"
        options = {key: str(value) for key, value in asked.items() if value}
    timeouts_s = (2 * settings.stale_after_s, settings.stale_after_s)  # opening waits for a key frame
    with _opened(address, CAMERA, format=kind, options=options, timeout=timeouts_s) as container:
        yield from _decoded(container, CAMERA, note)
    raise SensorError(CAMERA, "its stream has ended or stalled")


@contextmanager
def _opened(address: str, name: object, **options: Any) -> Iterator[InputContainer]:
    try:
        with av.open(address, "r", metadata_errors="replace", **options) as container:
            if not container.streams.video:
                raise SensorError(name, "it holds no video")
            yield container
    except av.ExitError:
        raise SensorError(name, "it has stalled, and gives no frames") from None
    except av.InvalidDataError:
        raise SensorError(name, "it is no video, or was cut off before its index was written") from None
    except (av.FFmpegError, OSError) as error:
        raise SensorError(name, f"it cannot be read: {cause_of(error)}") from None


def _decoded(container: InputContainer, name: object, note: Note) -> Iterator[Frame]:
    stream = container.streams.video[0]
    stream.codec_context.thread_count = 1  # more would take the car's cores, and each delays by a frame
    for number, packet in enumerate(container.demux(stream), 1):
        try:
            frames = packet.decode()
        except av.InvalidDataError:
            note("damaged frames", f"frame {number}")
            continue
        for frame in frames:
            assert isinstance(frame, av.VideoFrame)
            if frame.is_corrupt or frame.pts is None:
                note("damaged frames", f"frame {number}")
            else:
                yield Frame(frame.time, partial(_upright, frame))


def _upright(frame: av.VideoFrame) -> Pixels:
    """A camera that hangs upside down says so in the file."""
    pixels = frame.to_ndarray(format="rgb24")
    return np.ascontiguousarray(np.rot90(pixels, round(frame.rotation / 90)), np.uint8)
