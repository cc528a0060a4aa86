"""From signals to a frame's label. No I/O and no clock, so `add-data` and the recorder share it."""
