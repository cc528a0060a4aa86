"""Keeps the daemon's memory near what it really uses."""

import ctypes

_M_MMAP_THRESHOLD, _M_ARENA_MAX = -3, -8  # from glibc's malloc.h


def give_memory_back_promptly() -> None:
    """Left alone, glibc keeps a heap for each thread, and in each the room for several encoders."""
    libc = ctypes.CDLL(None)
    libc.mallopt(_M_ARENA_MAX, 1)
    libc.mallopt(_M_MMAP_THRESHOLD, 128 << 10)
