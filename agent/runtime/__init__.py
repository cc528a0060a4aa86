"""The daemon: it drives the core with real links, clocks and files."""
