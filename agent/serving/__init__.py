"""Inference on the served files, in the user's own process."""
