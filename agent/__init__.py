"""The onboard unit. The car's own software needs only `Predictor`, `SampleWriter` and `RecentTrack`."""

import importlib
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from agent.samples.recent_track import RecentTrack
    from agent.samples.writer import SampleWriter
    from agent.serving.predictor import Predictor

__all__ = ["Predictor", "RecentTrack", "SampleWriter"]

# Loaded on first use, so that the daemon never carries onnxruntime.
_MODULES = {
    "Predictor": "agent.serving.predictor",
    "RecentTrack": "agent.samples.recent_track",
    "SampleWriter": "agent.samples.writer",
}


def __getattr__(name: str) -> Any:
    if name not in _MODULES:
        raise AttributeError(f"module 'agent' has no attribute {name!r}")
    return getattr(importlib.import_module(_MODULES[name]), name)
