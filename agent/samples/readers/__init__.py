"""Reads the files that users bring as batches that fit a task."""
