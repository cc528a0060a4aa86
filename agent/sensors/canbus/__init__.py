"""A car's CAN bus and its logs, decoded by a DBC file. Nothing here sends a frame."""
