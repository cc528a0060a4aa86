"""Images and numbers from a ROS 2 bag or an MCAP file. A signal's name is TOPIC.FIELD."""

import re
from collections.abc import Generator, Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from numbers import Real
from pathlib import Path
from typing import Any

import numpy as np
from rosbags.highlevel import AnyReader
from rosbags.typesys import Stores, get_typestore

from agent.sensors import ros_images
from agent.sensors.events import Event, Frame, Pixels, Reading, SensorError, cause_of

MAX_SKEW_S = 1.0  # no driver takes this long to publish, so the stamps are from different clocks
_MOST_NAMED = 12


class Bag:
    def __init__(self, path: Path) -> None:
        self._path = path
        with self._opened() as reader:
            self._topics, self.duration_s = reader.topics, reader.duration / 1e9

    def image_topic(self, asked: str | None) -> str:
        topics = [name for name, topic in self._topics.items() if topic.msgtype in ros_images.TYPES]
        chosen = [name for name in topics if asked is None or name.strip("/") == asked.strip("/")]
        if len(chosen) == 1:
            return chosen[0]
        if not topics:
            raise SensorError(self._path, "the bag has no topic of Image or CompressedImage messages")
        raise SensorError(
            self._path, f"choose the images with --topic or camera.topic, from: {_some(topics)}"
        )

    def topics(self) -> list[str]:
        return list(self._topics)

    def count(self, topic: str) -> int:
        return self._topics[topic].msgcount

    def resolve(self, names: Sequence[str]) -> list[str]:
        """A topic alone means its field `data`, as in std_msgs."""
        resolved, topics = [], {name.strip("/"): name for name in self._topics}
        for name in names:
            topic, _, field = name.partition(".")
            if topic.strip("/") not in topics:
                known = _some(list(self._topics))
                raise SensorError(
                    self._path, f"the bag has no topic {topic}. A signal is TOPIC.FIELD, from: {known}"
                )
            resolved.append(f"{topics[topic.strip('/')]}.{field or 'data'}")
        return resolved

    def events(self, images: str | None, names: Sequence[str] = ()) -> Generator[Event, None, None]:
        """As they were recorded. A message's time is its header's stamp, or without one its arrival."""
        wanted: dict[str, list[str]] = {images: []} if images else {}
        for name in names:
            wanted.setdefault(name.partition(".")[0], []).append(name)
        if empty := [topic for topic in wanted if not self.count(topic)]:
            raise SensorError(self._path, f"the bag has no message on {empty[0]}")
        skews_s: dict[str, float] = {}
        with self._opened() as reader:
            connections = [each for each in reader.connections if each.topic in wanted]
            for connection, arrived_ns, content in reader.messages(connections):
                message, topic = reader.deserialize(content, connection.msgtype), connection.topic
                time_s = _stamp_s(message) or arrived_ns / 1e9
                skews_s[topic] = time_s - arrived_ns / 1e9
                self._check_clocks(skews_s)
                if wanted[topic]:
                    yield Reading(time_s, {name: self._number(message, name) for name in wanted[topic]})
                if topic == images:
                    yield Frame(time_s, partial(self._pixels, message))

    def _check_clocks(self, skews_s: dict[str, float]) -> None:
        behind, ahead = min(skews_s, key=skews_s.__getitem__), max(skews_s, key=skews_s.__getitem__)
        if (apart_s := skews_s[ahead] - skews_s[behind]) > MAX_SKEW_S:
            raise SensorError(
                self._path, f"the clocks disagree: {ahead} is stamped {apart_s:.1f} s ahead of {behind}"
            )

    def _pixels(self, message: object) -> Pixels:
        try:
            return ros_images.pixels_of(message)
        except ValueError as error:
            raise SensorError(self._path, str(error)) from None

    def _number(self, message: object, name: str) -> float:
        value: Any = message
        for step in re.findall(r"\w+", name.partition(".")[2]):
            if step.isdecimal() and isinstance(value, list | np.ndarray):
                if int(step) >= len(value):
                    return float("nan")  # this message's array is shorter, so it gives no label
                value = value[int(step)]
            elif step in _fields(value):
                value = getattr(value, step)
            else:
                break
        else:
            if isinstance(value, Real | np.bool_):
                return float(value)
        hint = f". The fields there: {_some(_fields(value))}" if _fields(value) else ""
        raise SensorError(self._path, f"{name} is not a number{hint}")

    @contextmanager
    def _opened(self) -> Iterator[AnyReader]:
        if not self._path.exists():
            raise SensorError(self._path, "the bag does not exist")
        try:
            # Bags from before ROS 2 Iron do not describe their types.
            with AnyReader([self._path], default_typestore=get_typestore(Stores.ROS2_HUMBLE)) as reader:
                yield reader
        except SensorError:
            raise
        except Exception as error:  # rosbags passes on those of SQLite, YAML and each decompressor
            cause = cause_of(error).replace(str(self._path), "it")
            raise SensorError(self._path, f"this cannot be read as a bag of ROS messages: {cause}") from None


def _stamp_s(message: Any) -> float:
    stamp = getattr(getattr(message, "header", message), "stamp", None)
    return float(stamp.sec + stamp.nanosec / 1e9) if stamp is not None and hasattr(stamp, "nanosec") else 0.0


def _fields(message: object) -> list[str]:
    return [
        name for name in getattr(message, "__dataclass_fields__", ()) if name.islower() and name[0] != "_"
    ]


def _some(names: list[str]) -> str:
    return ", ".join(names[:_MOST_NAMED]) + ", ..." * (len(names) > _MOST_NAMED)
