"""The limit on a process's open files, of which each connection takes one."""

import resource


def raise_open_file_limit() -> int:
    """Programs start at 1,024 for the sake of select(). Those that do without it may ask for more."""
    _, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (hard, hard))
    return hard
