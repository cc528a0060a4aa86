import threading
import time

from agent.recorder import feed
from agent.recorder.sources import Source
from agent.sensors.events import Frame


def wait_for(condition):
    for _ in range(3000):
        if condition():
            return True
        time.sleep(0.01)


def start(series, delivered):
    running = threading.Event()
    running.set()
    return feed.Feed(Source(("camera",), series, stale_after_s=0.05), None, delivered.append, running)


def test_a_driver_that_never_returns_is_named_and_then_asks_for_a_new_process(monkeypatch):
    monkeypatch.setattr(feed, "STUCK_AFTER_S", 0.1)
    freed = threading.Event()

    def series():
        yield Frame(0, None)
        freed.wait()

    camera = start(series, [])
    assert wait_for(lambda: camera.is_stuck) and camera.problem == "camera: it has stalled"
    freed.set()
    camera.stop()


def test_a_drivers_own_error_is_named_without_its_words_and_the_sensor_is_opened_again(monkeypatch):
    monkeypatch.setattr(feed, "RETRY_S", 0.01)
    mended, delivered = threading.Event(), []

    def series():
        if not mended.is_set():
            raise RuntimeError("secret")
        yield Frame(0, None)

    camera = start(series, delivered)
    assert wait_for(lambda: camera.problem == "camera: reading it failed (RuntimeError)")
    mended.set()
    assert wait_for(lambda: delivered and camera.problem is None)
    camera.stop()
