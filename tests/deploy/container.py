"""A board for the services: the real systemd, booted by systemd-nspawn with only a loopback network.

It has this machine's /usr, read-only, and this environment's Python and packages. All else is its own.
"""

import os
import shutil
import signal
import subprocess
import sys
import sysconfig
import time
import uuid
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

import psutil

from fleetlink.io.children import ending_with_us
from tests.deploy.bundle import run
from tests.support import needs

PYTHON = "/opt/board/bin/python"
_OWN_PYTHON = "/opt/python"  # this environment's may lie in a home folder, which a service cannot read
_PATIENCE_S = 300  # the trainer runs only while nothing else on this machine wants a core


class Container:
    def __init__(self, root, systemd_pid):
        self.root = root
        self._enter = [needs.program("nsenter"), "--all", "--target", systemd_pid]

    def run(self, *command):
        return run(*self._enter, *command, env={"PATH": "/usr/local/bin:/usr/sbin:/usr/bin"})

    def output(self, *command):
        done = self.run(*command)
        assert done.returncode == 0, done.stdout + done.stderr + self.journal()
        return done.stdout.strip()

    def show(self, service, name):
        return self.output("systemctl", "show", "--value", "--property", name, service)

    def journal(self):
        return self.run("journalctl", "--no-pager", "--output", "cat").stdout

    def wait_until(self, condition):
        return _wait_until(condition, self.journal)


@contextmanager
def booted(folder, files):
    """`files` maps paths in the container to this machine's."""
    needs.root()
    nspawn, root, log = needs.program("systemd-nspawn"), folder / "root", folder / "nspawn.log"
    needs.need(Path("/lib").is_symlink(), "a system whose /lib is a link into /usr")
    _make_root(root)
    version = f"python3.{sys.version_info.minor}"
    shared = {
        "/usr": "/usr",
        _OWN_PYTHON: sys.base_prefix,
        f"/opt/board/lib/{version}/site-packages": sysconfig.get_path("purelib"),
    }
    command = [nspawn, "--boot", "--directory", root, "--machine", f"board-{os.getpid()}", "--register=no"]
    command += ["--private-network", "--console=pipe", "--link-journal=no", "--resolv-conf=off"]
    command += ["--timezone=off", "--tmpfs=/usr/local:mode=755"]
    command += [f"--bind-ro={outside}:{inside}" for inside, outside in shared.items()]
    command += [f"--bind={outside}:{inside}" for inside, outside in files.items()]
    with ExitStack() as stack:
        groups = []
        if not Path("/run/systemd/system").exists():  # no systemd here to give it a control group
            command.append("--keep-unit")
            groups = [stack.enter_context(_child_group(parent)) for parent in _own_groups()]
        end_with_us = ending_with_us(signal.SIGTERM)

        def before_exec():
            end_with_us()
            for group in groups:
                (group / "cgroup.procs").write_text("0")

        process = subprocess.Popen(
            command,
            stdin=subprocess.DEVNULL,
            stdout=stack.enter_context(log.open("w")),
            stderr=subprocess.STDOUT,
            preexec_fn=before_exec,
        )
        stack.callback(process.wait, _PATIENCE_S)
        stack.callback(process.terminate)  # an orderly shutdown

        def systemd_pid():
            needs.need(process.poll() is None, f"a machine that allows containers: {log.read_text()}")
            with suppress(psutil.NoSuchProcess):
                children = psutil.Process(process.pid).children()
                return next((child.pid for child in children if child.name() == "systemd"), None)

        container = Container(root, _wait_until(systemd_pid, log.read_text))
        container.wait_until(
            lambda: container.run("systemctl", "is-active", "multi-user.target").returncode == 0
        )
        container.output("ldconfig")
        container.output(f"{_OWN_PYTHON}/bin/{version}", "-m", "venv", "--without-pip", "/opt/board")
        yield container


def _make_root(root):
    for folder in ("etc/ld.so.conf.d", "usr/bin", "var", "home", "root"):
        (root / folder).mkdir(parents=True)
    for name in ("bin", "sbin", "lib", "lib64"):
        (root / name).symlink_to(f"usr/{name}")
    shutil.copytree("/etc/alternatives", root / "etc/alternatives", symlinks=True)
    shutil.copy("/etc/os-release", root / "etc")
    (root / "etc/ld.so.conf").write_text(f"{_OWN_PYTHON}/lib\n")
    (root / "etc/machine-id").write_text(uuid.uuid4().hex + "\n")  # or it would enable every service in /usr


def _own_groups():
    """This process's control group, in each hierarchy in which systemd keeps track of services."""
    paths = dict(line.split(":", 2)[1:] for line in Path("/proc/self/cgroup").read_text().splitlines())
    for mount in psutil.disk_partitions(all=True):
        if mount.fstype == "cgroup2":
            yield Path(mount.mountpoint + paths[""])
        elif mount.fstype == "cgroup" and "name=systemd" in mount.opts:
            yield Path(mount.mountpoint + paths["name=systemd"])


@contextmanager
def _child_group(parent):
    needs.need(os.access(parent, os.W_OK), f"to make a control group in {parent}")
    group = parent / f"board-{os.getpid()}"
    group.mkdir()
    try:
        yield group
    finally:
        for folder, _, _ in os.walk(group, topdown=False):
            Path(folder).rmdir()


def _wait_until(condition, story):
    deadline_s = time.monotonic() + _PATIENCE_S
    while not (result := condition()):
        assert time.monotonic() < deadline_s, story()
        time.sleep(0.25)
    return result
