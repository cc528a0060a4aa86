"""Sets a process up for checking many cars' updates."""

import ctypes
import gc

from epc_server.runtime.signatures import Sodium
from fleetlink.security.identity import SIGNATURE_SCHEME

_M_TRIM_THRESHOLD, _M_MMAP_THRESHOLD = -1, -3  # from malloc.h
_KEPT_BYTES = 32 << 20  # the most that glibc allows, see mallopt(3)
_COLLECT_AFTER = 50_000  # new objects; Python's 700 has it walk a large fleet's books again and again


def tune_process() -> None:
    """glibc would hand each update's arrays back to the kernel, and fault them in again for the next."""
    for option in (_M_TRIM_THRESHOLD, _M_MMAP_THRESHOLD):
        ctypes.CDLL(None).mallopt(option, _KEPT_BYTES)
    gc.set_threshold(_COLLECT_AFTER)


def use_sodium() -> None:
    """In the running task, and in those that it starts."""
    SIGNATURE_SCHEME.set(Sodium())
