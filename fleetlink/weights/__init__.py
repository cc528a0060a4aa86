"""The shared encoder as flat arrays: its layout, and how its values are coded and added."""
