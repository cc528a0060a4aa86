"""The user's secret that marks a checkpoint as their own."""

import os
import secrets
import sys
import tempfile
from contextlib import suppress
from functools import cache
from pathlib import Path

KEY_BYTES = 32


def key_file() -> Path:
    """Outside every run's folder, so that it never travels with one."""
    state = Path(os.environ.get("XDG_STATE_HOME", ""))
    if not state.is_absolute():  # the XDG specification ignores a relative path
        state = Path("~/.local/state").expanduser()
    return state / "vehicle-agent/checkpoint.key"


def checkpoint_key() -> bytes:
    """Made at its first use."""
    try:
        if not (path := key_file()).exists():
            _create(path)
        if len(key := path.read_bytes()) == KEY_BYTES:
            return key
        return _for_this_process(f"{path} is damaged. Remove it")
    except (OSError, RuntimeError) as error:  # no home, or one that cannot be written
        return _for_this_process(f"{error}. Set XDG_STATE_HOME to a folder of your own")


def _create(path: Path) -> None:
    path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
    with tempfile.NamedTemporaryFile(dir=path.parent, buffering=0) as new, suppress(FileExistsError):
        new.write(secrets.token_bytes(KEY_BYTES))
        os.fsync(new.fileno())
        path.hardlink_to(new.name)  # of two runs that start together, the first one's key stays


@cache
def _for_this_process(cause: str) -> bytes:
    print(f"Checkpoints cannot be resumed without their key: {cause}.", file=sys.stderr)
    return secrets.token_bytes(KEY_BYTES)
