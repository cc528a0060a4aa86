"""A car's samples: how they are read from files, and where they are kept. They never leave the car."""

from agent.samples.batch import Batch
from agent.samples.readers.reading import read_frames, read_inputs, read_labelled

__all__ = ["Batch", "read_frames", "read_inputs", "read_labelled"]
