"""Recorded drives and live sensors for tests: videos, CAN logs, bags, an RTSP camera and a CAN adapter."""

import io
import os
import socket
import struct
import threading
import time
import tty
from contextlib import suppress
from fractions import Fraction

import av
import numpy as np
from PIL import Image
from rosbags.rosbag2 import StoragePlugin, Writer
from rosbags.typesys import Stores, get_typestore

from agent.samples.store.sample_store import SampleStore
from fleetlearn.model_file import load_model
from hw_tests.local_fleet import LocalFleet

DBC = """VERSION ""

BO_ 37 STEERING: 2 XXX
 SG_ ANGLE : 0|16@1- (0.001,0) [-32|32] "rad" XXX

BO_ 180 WHEELS: 2 XXX
 SG_ SPEED : 0|16@1+ (0.01,0) [0|650] "km/h" XXX
"""
MODEL = """
[encoder.camera]
module = "conv"
shape = [32, 48, 3]

[tasks.steering]
kind = "regression"
shape = [32, 48, 3]
"""


def frame(number, height=32, width=48):
    """Unlike any other, with its number in its colour."""
    blocks = np.random.default_rng(number).integers(0, 256, (4, 6, 3), np.uint8)
    pixels = np.array(Image.fromarray(blocks).resize((width, height), Image.Resampling.NEAREST))
    pixels[: height // 4] = 8 + 16 * (number % 16)
    pixels[: height // 4, width // 2 :] = 8 + 16 * (number // 16 % 16)
    return pixels


def number_of(pixels):
    height, width = pixels.shape[:2]
    return sum(
        int(pixels[height // 10, width * at // 4].mean() // 16) * worth for at, worth in [(1, 1), (3, 16)]
    )


def write_video(path, frames, rate_hz=20, times_s=None, crf=10):
    with av.open(str(path), "w") as container:
        stream = container.add_stream("libx264", rate_hz, options={"crf": str(crf), "preset": "veryfast"})
        stream.codec_context.time_base, stream.codec_context.thread_count = Fraction(1, 90_000), 1
        for number, pixels in enumerate(frames):
            if not number:
                stream.height, stream.width = pixels.shape[:2]
            picture = av.VideoFrame.from_ndarray(pixels, format="rgb24")
            picture.pts = round(90_000 * (times_s[number] if times_s else number / rate_hz))
            container.mux(stream.encode(picture))
        container.mux(stream.encode())
    return path


def angle_bytes(angle):
    return struct.pack("<h", round(1000 * angle))


def log_lines(time_s, angle, speed=50):
    return (
        f"({time_s:.6f}) can0 025#{angle_bytes(angle).hex()}\n"
        f"({time_s:.6f}) can0 0B4#{struct.pack('<H', round(100 * speed)).hex()}\n"
    )


def write_drive(folder, seconds=3, start_s=500.0, missing=lambda _t: False):
    """Frame `n` is at n / 20 s. The angle is the time since the first frame, and the speed ten times that."""
    write_video(folder / "drive.mp4", map(frame, range(20 * seconds)))
    times_s = [step / 100 for step in range(100 * seconds) if not missing(step / 100)]
    (folder / "drive.log").write_text("".join(log_lines(start_s + t, t, 10 * t) for t in times_s))
    (folder / "car.dbc").write_text(DBC)
    return folder / "drive.mp4", folder / "drive.log", folder / "car.dbc"


def write_bag(path, storage="MCAP", encoding="bgr8", count=40, skew_s=0.0):
    """As `write_drive`. Images arrive 0.2 s after their stamp, and `/angle` has no stamp."""
    store = get_typestore(Stores.ROS2_HUMBLE)

    def message(kind, *fields):
        return store.types[kind.replace("/", "/msg/")](*fields)

    def header(time_s):
        return message(
            "std_msgs/Header", message("builtin_interfaces/Time", *divmod(round(time_s * 1e9), 10**9)), ""
        )

    def image(number, time_s):
        if encoding in ("jpeg", "png"):
            Image.fromarray(frame(number)).save(content := io.BytesIO(), encoding)
            data = np.frombuffer(content.getvalue(), np.uint8)
            return message("sensor_msgs/CompressedImage", header(time_s), encoding, data)
        rows = np.pad(frame(number)[..., ::-1].reshape(32, -1), [(0, 0), (0, 4)])
        return message("sensor_msgs/Image", header(time_s), 32, 48, encoding, 0, rows.shape[1], rows.ravel())

    records = []
    for number in range(count):
        t, vector = number / 20, message("geometry_msgs/Vector3", number / 2, 0.0, 0.0)
        twist = message("geometry_msgs/Twist", vector, vector)
        records += [
            (t + 0.2, "/camera/image", image(number, 1000 + t + skew_s)),
            (t, "/angle", message("std_msgs/Float32", t)),
            (t, "/twist", message("geometry_msgs/TwistStamped", header(1000 + t), twist)),
        ]
    with Writer(path, version=9, storage_plugin=StoragePlugin[storage]) as writer:
        kinds = {topic: each.__msgtype__ for _, topic, each in records}
        topics = {topic: writer.add_connection(topic, kind, typestore=store) for topic, kind in kinds.items()}
        for t, topic, each in sorted(records, key=lambda record: record[0]):
            writer.write(topics[topic], round((1000 + t) * 1e9), store.serialize_cdr(each, kinds[topic]))
    return path


class _Device:
    """Runs `_run` in a thread for the time of a `with` block."""

    stalled = False

    def __enter__(self):
        self._ended = threading.Event()
        self._thread = threading.Thread(target=self._run, daemon=True)
        self._thread.start()
        return self

    def __exit__(self, *_):
        self._ended.set()
        self._thread.join(10)


class Adapter(_Device):
    """An slcan adapter on a pseudo-terminal. The angle is `angle_at(time.time())`, 50 times a second."""

    def __init__(self, link, angle_at=lambda _time_s: 0.25):
        self._link, self._angle_at, self.source = link, angle_at, f"can:slcan:{link}"
        self._master, self._slave = os.openpty()
        tty.setraw(self._slave)
        os.set_blocking(self._master, False)
        link.symlink_to(os.ttyname(self._slave))
        self.commands = b""

    def _run(self):
        while not self._ended.wait(0.02):
            with suppress(BlockingIOError):
                self.commands += os.read(self._master, 1000)
            if self.commands.endswith((b"L\r", b"O\r")) and not self.stalled:
                with suppress(BlockingIOError):
                    os.write(
                        self._master, f"t0252{angle_bytes(self._angle_at(time.time())).hex()}\r".encode()
                    )
        with suppress(BlockingIOError):
            self.commands += os.read(self._master, 1000)
        self._link.unlink()
        os.close(self._master)
        os.close(self._slave)


class RtspCamera(_Device):
    """On loopback, with H.264 over RTP in the RTSP connection. Frame `n` is sent at `sent[n % 256]`."""

    _SDP = "v=0\r\ns=camera\r\nt=0 0\r\nm=video 0 RTP/AVP 96\r\na=rtpmap:96 H264/90000\r\na=control:video\r\n"

    def __init__(self, port=0):
        self._server = socket.create_server(("127.0.0.1", port))
        self._server.settimeout(0.1)
        self.port, self.sent = self._server.getsockname()[1], {}
        self.source = f"rtsp://user:secret@127.0.0.1:{self.port}/front"

    def _run(self):
        with self._server:
            while not self._ended.is_set():
                with suppress(OSError), self._server.accept()[0] as connection:
                    if self._agree(connection):
                        self._stream(connection)

    def _agree(self, connection):
        while request := connection.recv(4096).decode():
            body = self._SDP * request.startswith("DESCRIBE")
            number = request.partition("CSeq: ")[2].split()[0]
            headers = "Session: 1\r\nTransport: RTP/AVP/TCP;unicast;interleaved=0-1\r\n" * (not body)
            answer = (
                f"RTSP/1.0 200 OK\r\nCSeq: {number}\r\n{headers}Content-Length: {len(body)}\r\n\r\n{body}"
            )
            connection.sendall(answer.encode())
            if request.startswith("PLAY"):
                return True
        return False

    def _stream(self, connection):
        encoder = av.CodecContext.create("libx264", "w")
        encoder.width, encoder.height, encoder.pix_fmt, encoder.time_base = 48, 32, "yuv420p", Fraction(1, 20)
        encoder.options = {"tune": "zerolatency", "crf": "10", "g": "10"}
        start_s, number, count = time.time(), 0, 0
        while not self._ended.wait(0.05) and not self.stalled:
            picture = av.VideoFrame.from_ndarray(frame(number % 256), format="rgb24")
            picture.pts, now_s = number, time.time()
            self.sent[number % 256], number = now_s, number + 1
            units = b"".join(map(bytes, encoder.encode(picture))).split(b"\0\0\1")[1:]
            for place, unit in enumerate(units, 1):
                count, marker = count + 1, 128 * (place == len(units))
                head = struct.pack(
                    ">BBHII", 128, 96 + marker, count % 65536, round((now_s - start_s) * 9e4), 1
                )
                packet = head + unit.rstrip(b"\0")
                connection.sendall(b"$\0" + struct.pack(">H", len(packet)) + packet)
        while self.stalled and not self._ended.wait(0.05):
            pass


def fleet(folder, model=MODEL):
    (folder / "model.toml").write_text(model)
    return LocalFleet(folder, load_model(str(folder / "model.toml"), seed=0))


def samples(unit):
    spec = unit.model().tasks["steering"]
    with SampleStore(unit.samples).snapshot("steering", spec, "train", "holdout") as found:
        return found.take(np.arange(len(found))), found.y


def stored(unit):
    """The labels, by their frames' numbers."""
    return {number_of(x): float(y[0]) for x, y in zip(*samples(unit), strict=True)}


def configure(unit, text):
    with unit.settings_file.open("a") as file:
        file.write(f"\n{text}\n")
