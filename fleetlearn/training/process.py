"""Sets up a process whose job is to train."""

import ctypes

import torch

_M_TRIM_THRESHOLD, _M_MMAP_THRESHOLD = -1, -3  # from glibc's malloc.h


def prepare_for_training() -> None:
    torch.set_num_threads(1)
    torch.set_flush_denormal(True)  # vanishing gradients would take the CPU's slow path
    # Each step frees and takes the same few MiB. Left alone, glibc hands them back to the kernel each time.
    libc = ctypes.CDLL(None)
    libc.mallopt(_M_MMAP_THRESHOLD, 16 << 20)
    libc.mallopt(_M_TRIM_THRESHOLD, 64 << 20)
