"""Tests may skip on a user's machine for want of a program, root or the large data, but never in CI."""

import os
import shutil
from pathlib import Path

import pytest


def need(present, what):
    if not present:
        (pytest.fail if os.environ.get("CI") else pytest.skip)(f"needs {what}")


def program(name):
    path = shutil.which(name, path=f"{os.environ['PATH']}:/usr/sbin:/sbin")
    need(path, f"the program {name}")
    return path


def root():
    need(os.geteuid() == 0, "root")


def data(relative=""):
    """The large data, in the folder that DATA names."""
    folder = os.environ.get("DATA")
    need(folder and (Path(folder) / relative).exists(), f"DATA=DIR, a folder that holds {relative}")
    return Path(folder).resolve() / relative
