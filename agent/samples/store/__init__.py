"""Keeps a unit's samples on its disk."""
