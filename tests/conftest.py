import os
import sys

import pytest

os.environ["ORT_DISABLE_TELEMETRY"] = "1"
os.environ["OMP_NUM_THREADS"] = "1"  # on a busy machine, torch's threads mostly spin for each other


@pytest.fixture(autouse=True)
def ordinary_imports():
    """Invoking a command sets this for its children. Later tests must not inherit it."""
    yield
    os.environ.pop("PYTHONSAFEPATH", None)


@pytest.fixture(autouse=True)
def ordinary_floats():
    """Training flushes subnormals to zero for its whole thread, which later tests must not inherit."""
    if "torch" in sys.modules:
        sys.modules["torch"].set_flush_denormal(False)
