import asyncio
import os
import socket

import pytest

from fleetlink.io.systemd import keep_watchdog, notify_ready


@pytest.fixture(params=["path", "abstract"])
def manager(request, tmp_path_factory, monkeypatch):
    path = str(tmp_path_factory.mktemp("sd") / "notify")
    with socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as listening:
        listening.bind(path if request.param == "path" else "\0" + path)
        listening.setblocking(False)
        monkeypatch.setenv("NOTIFY_SOCKET", path if request.param == "path" else "@" + path)
        monkeypatch.delenv("WATCHDOG_PID", raising=False)
        monkeypatch.setenv("WATCHDOG_USEC", "2000")
        yield listening


def test_readiness_then_the_watchdog_again_and_again(manager):
    async def hear():
        notify_ready()
        watchdog = asyncio.create_task(keep_watchdog())
        heard = [await asyncio.get_running_loop().sock_recv(manager, 100) for _ in range(3)]
        watchdog.cancel()
        return heard

    assert asyncio.run(asyncio.wait_for(hear(), 30)) == [b"READY=1", b"WATCHDOG=1", b"WATCHDOG=1"]


def test_the_watchdog_of_another_process_is_left_alone(manager, monkeypatch):
    monkeypatch.setenv("WATCHDOG_PID", str(os.getppid()))
    with pytest.raises(asyncio.TimeoutError):
        asyncio.run(asyncio.wait_for(keep_watchdog(), 0.02))
    with pytest.raises(BlockingIOError):
        manager.recv(100)
