"""What the property tests share."""

import tracemalloc

import pytest
from hypothesis import settings

from fleetlink.errors import Refused

seeded = settings(derandomize=True, database=None, deadline=None, max_examples=40)


def peak_bytes(refusing, *arguments):
    tracemalloc.start()
    try:
        with pytest.raises(Refused):
            refusing(*arguments)
        return tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
